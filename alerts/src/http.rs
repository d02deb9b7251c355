//! The HTTP client for destinations and models.

use std::time::Duration;

use url::{Host, Url};

/// A client that follows no redirect, so that a secret goes only where it was meant to.
pub fn client(url: &Url, timeout: Duration) -> reqwest::Result<reqwest::Client> {
    // An error means that it has been installed already.
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but is far lighter to build"
    )]
    rustls::crypto::ring::default_provider().install_default().ok();
    let builder = reqwest::Client::builder();
    // A proxy cannot reach this machine's loopback.
    let is_local = match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    if is_local { builder.no_proxy() } else { builder }
        .user_agent(concat!("warpwatch/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(10))
        .timeout(timeout)
        .build()
}
