//! One request to the model's endpoint.

use std::error::Error;
use std::time::{Duration, SystemTime};

use reqwest::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use reqwest::{Response, StatusCode};
use serde_json::Value;
use warpwatch_store::Token;

use super::{Model, Protocol, excerpt};

const MAX_REPLY_BYTES: usize = 1 << 20;

/// Why a request gave no reply.
pub(super) struct Failure {
    pub remedy: Remedy,
    /// The cause and the fix, with no secret.
    pub message: String,
}

pub(super) enum Remedy {
    /// Send it again, after this long if the endpoint said.
    Retry(Option<Duration>),
    /// Ask in another way.
    Rephrase,
    None,
}

impl Model {
    pub(super) async fn post(&self, body: String) -> Result<Value, Failure> {
        let mut request = self.http.post(self.url.clone()).header(CONTENT_TYPE, "application/json");
        if self.protocol == Protocol::Anthropic {
            request = request.header("anthropic-version", "2023-06-01");
        }
        request = match (&self.key, self.protocol) {
            (Some(key), Protocol::OpenAi) => request.bearer_auth(key.reveal()),
            (Some(key), Protocol::Anthropic) => request.header("x-api-key", key.reveal()),
            (None, _) => request,
        };
        let response = request.body(body).send().await.map_err(|error| self.unreachable(error))?;
        let status = response.status();
        let wait = response.headers().get(RETRY_AFTER).and_then(retry_after);
        let text = self.read(response).await?;
        match serde_json::from_str(&text) {
            Ok(reply) if status.is_success() => Ok(reply),
            Err(_) if status.is_success() => Err(self
                .failure(Remedy::None, "answered with something other than JSON; check --llm-url")),
            reply => Err(self.refusal(status, wait, &reply.unwrap_or(Value::Null))),
        }
    }

    async fn read(&self, mut response: Response) -> Result<String, Failure> {
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.unreachable(error))? {
            if bytes.len() + chunk.len() > MAX_REPLY_BYTES {
                return Err(self.failure(Remedy::None, "sent more than 1 MiB; check --llm-url"));
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn failure(&self, remedy: Remedy, what: &str) -> Failure {
        Failure { remedy, message: format!("the model at {} {what}", self.origin()) }
    }

    fn unreachable(&self, error: reqwest::Error) -> Failure {
        let error = error.without_url();
        let causes = std::iter::successors(Some(&error as &dyn Error), |&one| one.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        let what = format!("cannot be reached ({cause}); check that it runs, and --llm-url");
        self.failure(Remedy::Retry(None), &what)
    }

    fn refusal(&self, status: StatusCode, wait: Option<Duration>, reply: &Value) -> Failure {
        let places = ["/error/message", "/error", "/message", "/detail"];
        let said = places.iter().find_map(|place| reply.pointer(place)?.as_str());
        let mut said = said.unwrap_or_default().to_owned();
        let secrets =
            [self.key.as_ref().map(Token::reveal), self.url.query(), Some(self.url.path())];
        // A local server's key is often a stand-in such as `x`, which is in every other word.
        for secret in secrets.into_iter().flatten().filter(|secret| secret.len() > 4) {
            said = said.replace(secret, "***");
        }
        let (remedy, fix) = match status.as_u16() {
            // The message may quote a part of the key.
            401 | 403 => {
                said.clear();
                (Remedy::None, "check --llm-api-key")
            }
            400 | 413 | 422 => (Remedy::Rephrase, "check --llm-model and the size of its context"),
            // llama.cpp answers 500 when its template takes no tools, or it cannot read a call.
            500 if ["tool", "Failed to parse"].iter().any(|word| said.contains(word)) => {
                (Remedy::Rephrase, "check the server's chat template")
            }
            408 | 429 | 500.. => (Remedy::Retry(wait), "try again later"),
            _ => (Remedy::None, "check --llm-url, --llm-protocol and --llm-model"),
        };
        let said = if said.is_empty() { said } else { format!(" ({})", excerpt(&said, 300)) };
        self.failure(remedy, &format!("answered {}{said}; {fix}", status.as_u16()))
    }
}

/// The header holds seconds or a date.
fn retry_after(header: &HeaderValue) -> Option<Duration> {
    let text = header.to_str().ok()?.trim();
    if let Ok(seconds) = text.parse() {
        return Duration::try_from_secs_f64(seconds).ok();
    }
    let date = httpdate::parse_http_date(text).ok()?;
    Some(date.duration_since(SystemTime::now()).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_read_as_seconds_or_a_date() {
        let wait = |text| retry_after(&HeaderValue::from_static(text));
        assert_eq!(wait("7"), Some(Duration::from_secs(7)));
        assert_eq!(wait("Sun, 06 Nov 1994 08:49:37 GMT"), Some(Duration::ZERO));
        assert!(wait("Thu, 31 Dec 2099 00:00:00 GMT").unwrap() > Duration::from_hours(24));
        assert_eq!([wait("-1"), wait("soon"), wait("1e99")], [None; 3]);
    }
}
