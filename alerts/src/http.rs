//! The HTTP client for destinations and models.

use std::time::Duration;

/// A client that follows no redirect, so that a secret goes only where it was meant to.
pub fn client(timeout: Duration) -> reqwest::Result<reqwest::Client> {
    // An error means that it has been installed already.
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but is far lighter to build"
    )]
    rustls::crypto::ring::default_provider().install_default().ok();
    reqwest::Client::builder()
        .user_agent(concat!("warpwatch/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(10))
        .timeout(timeout)
        .build()
}
