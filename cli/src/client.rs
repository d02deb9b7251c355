//! How a command reaches a server's HTTP API.

mod capture;

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use ureq::http::{Method, Uri};
use warpwatch_store::{DataFolder, Token};

pub use self::capture::conclude;
use crate::output::usage;
use crate::server::data_dir;

/// The options of a command that talks to a server.
#[derive(Clone, clap::Args)]
#[group(id = "client-options")]
pub struct Args {
    /// The server's URL
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:7410", value_parser = parse_server)]
    pub server: Uri,
    /// The server's token [default: for a server on this machine, the one in its data folder]
    #[arg(long)]
    pub token: Option<String>,
    /// The data folder [default: /var/lib/warpwatch for root, else ~/.local/share/warpwatch]
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
}

fn parse_server(text: &str) -> Result<Uri, &'static str> {
    let text = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    (text.parse::<Uri>().ok())
        .filter(|uri| uri.scheme_str() == Some("http") && uri.query().is_none())
        .ok_or("it is not a plain HTTP URL; use a form such as http://127.0.0.1:7410")
}

fn is_loopback(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

impl Args {
    /// The token that was given. Failing that, the local server's, which goes only to loopback.
    pub fn token(&self) -> Result<Option<Token>> {
        if let Some(given) = &self.token {
            return given.parse().map(Some).map_err(usage);
        }
        let folder = data_dir(self.data_dir.as_deref()).ok().filter(|_| is_loopback(&self.server));
        Ok(folder.and_then(|folder| DataFolder::read_token(&folder).ok()))
    }

    /// The body of a successful reply to `GET /api/v1/ROUTE`.
    pub fn get(&self, route: &str, parameters: &[(&str, &str)]) -> Result<Vec<u8>> {
        self.call(&Method::GET, route, parameters, None)
    }

    /// The same for `PUT`.
    pub fn put(&self, route: &str, json: &serde_json::Value) -> Result<Vec<u8>> {
        self.call(&Method::PUT, route, &[], Some(json))
    }

    /// The same for `POST`, with no body.
    pub fn post(&self, route: &str) -> Result<Vec<u8>> {
        self.call(&Method::POST, route, &[], None)
    }

    /// The same for `POST`, with a body.
    pub fn post_json(&self, route: &str, json: &serde_json::Value) -> Result<Vec<u8>> {
        self.call(&Method::POST, route, &[], Some(json))
    }

    fn call(
        &self,
        method: &Method,
        route: &str,
        parameters: &[(&str, &str)],
        json: Option<&serde_json::Value>,
    ) -> Result<Vec<u8>> {
        let server = self.server.to_string();
        let server = server.trim_end_matches('/');
        let config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(ureq::Proxy::try_from_env().filter(|_| !is_loopback(&self.server)))
            .timeout_connect(Some(Duration::from_secs(10)))
            .timeout_global(Some(Duration::from_mins(5)));
        let (http, url) = (config.build().new_agent(), format!("{server}/api/v1/{route}"));
        let request = match *method {
            Method::PUT => http.put(url).content_type("application/json"),
            Method::POST if json.is_some() => http.post(url).content_type("application/json"),
            Method::POST => http.post(url),
            _ => http.get(url).force_send_body(),
        };
        let mut request = request.query_pairs(parameters.iter().copied());
        if let Some(token) = self.token()? {
            request = request.header("Authorization", format!("Bearer {}", token.reveal()));
        }
        let body = json.map(ToString::to_string).unwrap_or_default();
        let mut response = request.send(body).map_err(|error| {
            let cause = error.into_io();
            anyhow!("cannot reach the server at {server}: {cause}; start it with `warpwatch up`, or check --server")
        })?;
        let status = response.status();
        let body = response
            .body_mut()
            .with_config()
            .read_to_vec()
            .context("the server's reply was cut short")?;
        if status.is_success() {
            return Ok(body);
        }
        let problem: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        match (status.as_u16(), problem["detail"].as_str()) {
            (401, _) => {
                bail!("the token is missing or wrong; set WARPWATCH_TOKEN to the token of {server}")
            }
            (400, Some(detail)) => Err(usage(detail)),
            (_, Some(detail)) => bail!("{detail}"),
            (_, None) => {
                bail!("{server} answered {status}; check that --server names a Warpwatch server")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_local_token_is_found_only_for_loopback() {
        let folder = tempfile::tempdir().unwrap();
        DataFolder::read_or_make_token(folder.path()).unwrap();
        for (server, found) in [
            ("localhost:7410", true),
            ("http://[::1]:7410", true),
            ("http://127.0.0.1.example:7410", false),
            ("http://localhost@gpu-7.example", false),
        ] {
            let args = Args {
                server: parse_server(server).unwrap(),
                token: None,
                data_dir: Some(folder.path().into()),
            };
            assert_eq!(args.token().unwrap().is_some(), found, "{server}");
        }
    }
}
