//! HTTP requests to an engine.

use std::fmt;
use std::io::ErrorKind;
use std::net::{IpAddr, TcpStream, ToSocketAddrs};
use std::str::FromStr;
use std::time::Duration;

use serde_json::Value;
use ureq::http::{Response, Uri};
use ureq::{Body, Timeout};

use crate::Error;
use crate::error::excerpt;

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const MOST_REPLY_BYTES: u64 = 16 << 20;

/// The root of an engine's routes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    host: String,
    port: u16,
    path: String,
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const WRONG: &str = "it is not a plain HTTP URL; use a form such as http://127.0.0.1:8000";
        let text = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
        let uri = text.parse::<Uri>().map_err(|_| WRONG)?;
        let (authority, host) = uri.authority().zip(uri.host()).ok_or(WRONG)?;
        let port = if authority.as_str() == host { Some(80) } else { uri.port_u16() };
        if uri.scheme_str() != Some("http") || uri.query().is_some() || host.is_empty() {
            return Err(WRONG);
        }
        if authority.as_str().contains('@') {
            return Err("it holds a password; give the server's key with --api-key");
        }
        // Clients of the OpenAI API are given the root with `/v1`.
        let path = uri.path().trim_end_matches('/').trim_end_matches("/v1");
        Ok(Self { host: host.to_owned(), port: port.ok_or(WRONG)?, path: path.to_owned() })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "http://{}:{}{}", self.host, self.port, self.path)
    }
}

impl Address {
    /// Its host's name or number.
    pub fn host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    pub(crate) fn port(&self) -> u16 {
        self.port
    }

    /// Whether it can only mean this machine.
    pub fn is_local(&self) -> bool {
        let is_own = |address: IpAddr| address.is_loopback() || address.is_unspecified();
        self.host == "localhost" || self.host().parse().is_ok_and(is_own)
    }

    pub(crate) fn ports_above(&self, offset: u16) -> Self {
        Self { port: self.port.saturating_add(offset), ..self.clone() }
    }

    /// Whether anything takes a connection there.
    pub(crate) fn is_open(&self) -> bool {
        let mut addresses = (self.host(), self.port).to_socket_addrs().into_iter().flatten();
        addresses.any(|address| TcpStream::connect_timeout(&address, CONNECT_LIMIT).is_ok())
    }
}

/// An answer, read to its end.
pub(crate) struct Reply {
    pub status: u16,
    pub text: String,
}

impl Reply {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// What a success holds, and otherwise null.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).ok().filter(|_| self.is_success()).unwrap_or_default()
    }
}

/// The words of an error, wherever an engine puts them.
pub(crate) fn complaint(reply: &Value) -> Option<&str> {
    let places = ["/error/message", "/error", "/message", "/detail"];
    places.iter().find_map(|place| reply.pointer(place)?.as_str())
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let json = serde_json::from_str(&self.text).unwrap_or_default();
        match excerpt(complaint(&json).unwrap_or(&self.text)) {
            said if said.is_empty() => write!(f, "{}", self.status),
            said => write!(f, "{} ({said})", self.status),
        }
    }
}

/// An address, and how to talk to it.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub address: Address,
    key: Option<String>,
    http: ureq::Agent,
}

impl Endpoint {
    pub fn new(address: Address, key: Option<String>, limit: Duration) -> Self {
        let config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            // The key goes only where it was meant to.
            .max_redirects(0)
            // A connection that the server has since closed would lose a request to stop.
            .max_idle_connections(0)
            .proxy(ureq::Proxy::try_from_env().filter(|_| !address.is_local()))
            .timeout_connect(Some(CONNECT_LIMIT))
            .timeout_global(Some(limit));
        Self { address, key, http: config.build().new_agent() }
    }

    pub fn at(&self, address: Address) -> Self {
        Self { address, ..self.clone() }
    }

    pub fn url(&self, route: &str) -> String {
        format!("{}{route}", self.address)
    }

    pub fn get(&self, route: &str) -> Result<Reply, Error> {
        let response = self.authorised(self.http.get(self.url(route))).call();
        self.read(route, self.admitted(route, response)?)
    }

    pub fn post(&self, route: &str, json: Option<&Value>) -> Result<Reply, Error> {
        self.read(route, self.open(route, json)?)
    }

    /// Posts, and returns once the answer begins.
    pub fn open(&self, route: &str, json: Option<&Value>) -> Result<Response<Body>, Error> {
        let request = self.authorised(self.http.post(self.url(route)));
        let response = match json {
            Some(json) => request.content_type("application/json").send(json.to_string()),
            None => request.send(""),
        };
        self.admitted(route, response)
    }

    pub fn read(&self, route: &str, mut response: Response<Body>) -> Result<Reply, Error> {
        let bytes = response.body_mut().with_config().limit(MOST_REPLY_BYTES).read_to_vec();
        let bytes = bytes.map_err(|error| self.no_answer(route, error))?;
        Ok(Reply {
            status: response.status().as_u16(),
            text: String::from_utf8_lossy(&bytes).into(),
        })
    }

    pub fn no_answer(&self, route: &str, cause: impl fmt::Display) -> Error {
        Error::NoAnswer { url: self.url(route), cause: cause.to_string() }
    }

    fn authorised<T>(&self, request: ureq::RequestBuilder<T>) -> ureq::RequestBuilder<T> {
        match &self.key {
            Some(key) => request.header("Authorization", format!("Bearer {key}")),
            None => request,
        }
    }

    fn admitted(
        &self,
        route: &str,
        response: Result<Response<Body>, ureq::Error>,
    ) -> Result<Response<Body>, Error> {
        match response {
            Ok(response) if matches!(response.status().as_u16(), 401 | 403) => {
                Err(Error::Unauthorised(self.url(route)))
            }
            Ok(response) => Ok(response),
            Err(error) if may_have_arrived(&error) => Err(self.no_answer(route, error.into_io())),
            Err(error) => {
                Err(Error::Unreachable { url: self.url(route), cause: error.into_io().to_string() })
            }
        }
    }
}

fn may_have_arrived(error: &ureq::Error) -> bool {
    match error {
        ureq::Error::Io(error) => matches!(
            error.kind(),
            ErrorKind::UnexpectedEof
                | ErrorKind::ConnectionReset
                | ErrorKind::ConnectionAborted
                | ErrorKind::TimedOut
                | ErrorKind::Interrupted
                | ErrorKind::BrokenPipe
        ),
        ureq::Error::Timeout(stage) => !matches!(stage, Timeout::Resolve | Timeout::Connect),
        ureq::Error::Protocol(_) => true,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_read_as_users_write_it() {
        for (text, root) in [
            ("localhost:8000", Some("http://localhost:8000")),
            ("http://gpu-7/llm/v1/", Some("http://gpu-7:80/llm")),
            ("http://[::1]:30000/", Some("http://[::1]:30000")),
            ("https://gpu-7", None),
            ("http://gpu-7:99999", None),
            ("http://user:secret@gpu-7:1", None),
        ] {
            assert_eq!(text.parse::<Address>().ok().map(|url| url.to_string()).as_deref(), root);
        }
    }
}
