//! Which model to ask, and how much.

use std::str::FromStr;
use std::time::Duration;

use url::Url;
use warpwatch_store::Token;

/// How an endpoint is spoken to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// Chat completions, which most local servers speak too.
    OpenAi,
    /// The Messages API.
    Anthropic,
}

impl FromStr for Protocol {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "openai" => Ok(Self::OpenAi),
            "anthropic" => Ok(Self::Anthropic),
            _ => Err("use openai or anthropic"),
        }
    }
}

/// What one explanation, and one day, may use.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    /// From start to end, with waits and tool calls.
    pub time: Duration,
    /// Tokens in one reply.
    pub reply_tokens: u32,
    /// Tokens read and written over all requests.
    pub total_tokens: u64,
    /// Replies that may call tools before the model must answer. `None` offers it no tools at all.
    pub tool_rounds: Option<u32>,
    /// Requests in a UTC day, from all servers together.
    pub calls_per_day: u32,
}

/// A model behind an HTTP endpoint.
pub struct Model {
    pub(super) name: String,
    pub(super) protocol: Protocol,
    /// Never shown, since its path or query may hold a secret.
    pub(super) url: Url,
    pub(super) key: Option<Token>,
    pub(super) bounds: Bounds,
    pub(super) http: reqwest::Client,
}

impl Model {
    /// `url` is the API's base, or the whole route. With no `protocol`, the URL decides.
    pub fn new(
        url: &str,
        protocol: Option<Protocol>,
        name: &str,
        key: Option<Token>,
        bounds: Bounds,
    ) -> Result<Self, String> {
        let (url, protocol) = route(url, protocol)?;
        // The explanation's own deadline comes first, and has the better message.
        let http = crate::http::client(&url, bounds.time * 2)
            .map_err(|error| format!("cannot set up HTTPS: {error}; install CA certificates"))?;
        Ok(Self { name: name.to_owned(), protocol, url, key, bounds, http })
    }

    /// The scheme, host and port.
    pub(super) fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }
}

fn route(base: &str, protocol: Option<Protocol>) -> Result<(Url, Protocol), &'static str> {
    let mut url = (Url::parse(base.trim()).ok())
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or("--llm-url is not an HTTP URL; use a form such as http://127.0.0.1:8080/v1")?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("--llm-url holds a user or password; give the secret as --llm-api-key");
    }
    let path = url.path().trim_end_matches('/').to_owned();
    let is_anthropic = url.host_str() == Some("api.anthropic.com") || path.ends_with("/messages");
    let protocol =
        protocol.unwrap_or(if is_anthropic { Protocol::Anthropic } else { Protocol::OpenAi });
    // By custom an OpenAI base holds the version, and an Anthropic one does not.
    let (end, lacks_version) = match protocol {
        Protocol::OpenAi => ("/chat/completions", path.is_empty()),
        Protocol::Anthropic => ("/messages", !path.ends_with("/v1")),
    };
    let version = if lacks_version { "/v1" } else { "" };
    url.set_path(&if path.ends_with(end) { path } else { format!("{path}{version}{end}") });
    Ok((url, protocol))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_base_in_any_usual_form_leads_to_the_route() {
        let anthropic = Some(Protocol::Anthropic);
        for (base, protocol, whole) in [
            ("http://m.example:8080", None, "http://m.example:8080/v1/chat/completions"),
            ("https://m.example/v1/", None, "https://m.example/v1/chat/completions"),
            ("https://m.example/d/x?v=1", None, "https://m.example/d/x/chat/completions?v=1"),
            ("https://m.example/chat/completions", None, "https://m.example/chat/completions"),
            ("https://api.anthropic.com", None, "https://api.anthropic.com/v1/messages"),
            ("https://m.example/v1/messages", None, "https://m.example/v1/messages"),
            ("https://m.example/proxy", anthropic, "https://m.example/proxy/v1/messages"),
            ("https://m.example/v1", anthropic, "https://m.example/v1/messages"),
        ] {
            assert_eq!(route(base, protocol).unwrap().0.as_str(), whole);
        }
    }
}
