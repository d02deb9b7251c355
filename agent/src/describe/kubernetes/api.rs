//! The two requests that are made of the Kubernetes API: list this node's pods, and watch them.

use std::ffi::OsString;
use std::fs;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustls::crypto::CryptoProvider;
use serde::Deserialize;
use serde::de::IgnoredAny;
use ureq::tls::{PemItem, TlsConfig, parse_pem};

use super::pod::Pod;

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// The server ends each watch after this long. Well past it, the connection must have died.
const WATCH: Duration = Duration::from_mins(5);
const PATIENCE: Duration = Duration::from_secs(30);
const MAX_RESPONSE_BYTES: u64 = 256 << 20;

/// Where the API is, and which node to ask it about.
#[derive(Debug, PartialEq, Eq)]
pub struct Api {
    pub url: String,
    /// The folder that holds `token` and `ca.crt`.
    pub credentials: PathBuf,
    pub node: String,
}

/// Why the pods could not be had.
#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("cannot read {0}: {1}")]
    Credentials(PathBuf, io::Error),
    #[error("the service account was refused; grant it `list` and `watch` on pods")]
    Forbidden,
    #[error(transparent)]
    Request(#[from] ureq::Error),
    /// The parser's own message is left out, since it can quote the answer.
    #[error("the answer broke off or is not a list of pods")]
    Answer,
}

#[derive(Deserialize)]
pub struct PodList {
    pub metadata: ListMetadata,
    pub items: Vec<Pod>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListMetadata {
    pub resource_version: String,
}

/// One line of a watch. The server sends `type` first, so the object is never held whole.
#[derive(Deserialize)]
#[serde(tag = "type", content = "object", rename_all = "UPPERCASE")]
pub enum Event {
    Added(Pod),
    Modified(Pod),
    Deleted(Pod),
    /// Has only a resource version.
    Bookmark(Pod),
    /// Usually that the resource version is too old to go on from.
    Error(IgnoredAny),
}

impl Api {
    /// The API that the agent's environment points to, if any.
    pub fn configured(variable: impl Fn(&str) -> Option<OsString>, host: &str) -> Option<Self> {
        let text = |name| variable(name)?.into_string().ok().filter(|value| !value.is_empty());
        let credentials = text("WARPWATCH_KUBERNETES_CREDENTIALS");
        let credentials = PathBuf::from(credentials.as_deref().unwrap_or(SERVICE_ACCOUNT));
        if let Some(url) = text("WARPWATCH_KUBERNETES_URL") {
            let node = text("NODE_NAME").unwrap_or_else(|| host.to_owned());
            return Some(Self { url: url.trim_end_matches('/').to_owned(), credentials, node });
        }
        let (address, port) = (text("KUBERNETES_SERVICE_HOST")?, text("KUBERNETES_SERVICE_PORT")?);
        // A pod's host name is its own, not its node's.
        let Some(node) = text("NODE_NAME") else {
            tracing::info!("pods will not be named; for that, set NODE_NAME from spec.nodeName");
            return None;
        };
        let address = if address.contains(':') { format!("[{address}]") } else { address };
        Some(Self { url: format!("https://{address}:{port}"), credentials, node })
    }

    pub fn list(&self) -> Result<PodList, ApiError> {
        // Version 0 is served from the server's cache. Any other makes etcd read every pod.
        let answer = self.get(&[("resourceVersion", "0")], PATIENCE)?;
        serde_json::from_reader(answer).map_err(|_| ApiError::Answer)
    }

    /// The changes after `version`, as they happen.
    pub fn watch(
        &self,
        version: &str,
    ) -> Result<impl Iterator<Item = Result<Event, ApiError>> + use<>, ApiError> {
        let query = [
            ("watch", "true"),
            ("resourceVersion", version),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", &WATCH.as_secs().to_string()),
        ];
        let events = serde_json::Deserializer::from_reader(self.get(&query, WATCH + PATIENCE)?);
        Ok(events.into_iter().map(|event| event.map_err(|_| ApiError::Answer)))
    }

    fn get(&self, query: &[(&str, &str)], limit: Duration) -> Result<impl Read + use<>, ApiError> {
        // Both are read for each request, because the kubelet replaces them as they expire.
        let token = read(&self.credentials.join("token"))?;
        let authorities = read(&self.credentials.join("ca.crt"))?;
        let authorities = parse_pem(authorities.as_bytes()).filter_map(|item| match item {
            Ok(PemItem::Certificate(certificate)) => Some(certificate),
            _ => None,
        });
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(cryptography())
            .root_certs(authorities.into());
        let client = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .https_only(true)
            .proxy(None)
            .max_redirects(0)
            .timeout_connect(Some(PATIENCE))
            .timeout_global(Some(limit));
        let request = (client.build().new_agent())
            .get(format!("{}/api/v1/pods", self.url))
            .query("fieldSelector", format!("spec.nodeName={}", self.node))
            .query_pairs(query.iter().copied())
            .header("Accept", "application/json")
            .header("Authorization", format!("Bearer {}", token.trim()));
        let body = match request.call() {
            Err(ureq::Error::StatusCode(403)) => return Err(ApiError::Forbidden),
            answer => answer?.into_body(),
        };
        Ok(BufReader::new(body.into_with_config().limit(MAX_RESPONSE_BYTES).reader()))
    }
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is far lighter to build")]
pub fn cryptography() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn read(path: &Path) -> Result<String, ApiError> {
    fs::read_to_string(path).map_err(|error| ApiError::Credentials(path.to_owned(), error))
}
