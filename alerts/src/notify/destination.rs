//! Where messages go, and one attempt to get one there.

use std::error::Error;
use std::fmt;
use std::time::{Duration, SystemTime};

use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, RequestBuilder, Response};
use serde_json::Value;
use sha2::{Digest, Sha256};
use url::Url;
use warpwatch_profile::time::Time;

use super::message::Message;
use super::retry::{Failure, retry_after};
use super::{alertmanager, slack, webhook};

const PATIENCE: Duration = Duration::from_secs(15);

/// The options' values. One value can hold several URLs with space between, as a variable must.
#[derive(Clone, Copy, Default)]
pub struct Settings<'a> {
    /// Alertmanagers' base URLs.
    pub alertmanager_urls: &'a [String],
    /// Slack's incoming webhooks.
    pub slack_webhook_urls: &'a [String],
    /// Signed webhooks.
    pub webhook_urls: &'a [String],
    /// One for them all, or one for each.
    pub webhook_secrets: &'a [String],
}

#[derive(Clone)]
enum Protocol {
    Alertmanager,
    Slack,
    Webhook(webhook::Secret),
}

/// A place that is told of regressions. It displays as its option, since any part of a URL can be a secret.
#[derive(Clone)]
pub struct Destination {
    name: String,
    key: String,
    url: Url,
    protocol: Protocol,
    http: Client,
}

fn urls(values: &[String]) -> Vec<&str> {
    values.iter().flat_map(|value| value.split_whitespace()).collect()
}

impl Settings<'_> {
    /// Checks every value. An error never repeats one.
    pub fn destinations(&self) -> Result<Vec<Destination>, String> {
        const MAKE: &str = "make one with `echo whsec_$(openssl rand -base64 32)`";
        let webhooks = urls(self.webhook_urls);
        let secrets = (self.webhook_secrets.iter().filter(|_| !webhooks.is_empty()))
            .map(|text| text.parse().map(Protocol::Webhook))
            .collect::<Result<Vec<_>, _>>()
            .map_err(|problem| format!("a --webhook-secret {problem}; {MAKE}"))?;
        if secrets.len() != 1 && secrets.len() != webhooks.len() {
            return Err(format!(
                "give one --webhook-secret for every --webhook-url, or one for them all; {MAKE}"
            ));
        }
        let mut all = Vec::<Destination>::new();
        for (option, urls, protocols) in [
            ("--alertmanager-url", urls(self.alertmanager_urls), vec![Protocol::Alertmanager]),
            ("--slack-webhook-url", urls(self.slack_webhook_urls), vec![Protocol::Slack]),
            ("--webhook-url", webhooks, secrets),
        ] {
            for (at, (url, protocol)) in urls.iter().zip(protocols.iter().cycle()).enumerate() {
                let number = if urls.len() > 1 { format!(" #{}", at + 1) } else { String::new() };
                let new = Destination::new(option, &number, url, protocol.clone())?;
                if let Some(twin) = all.iter().find(|old| old.key == new.key) {
                    return Err(format!("{new} is the same as {twin}; remove one"));
                }
                all.push(new);
            }
        }
        Ok(all)
    }
}

impl Destination {
    fn new(option: &str, number: &str, url: &str, protocol: Protocol) -> Result<Self, String> {
        let name = format!("{option}{number}");
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url =
            url.ok_or_else(|| format!("{name} is not a URL; start it with http:// or https://"))?;
        if matches!(protocol, Protocol::Alertmanager) {
            let base = url.path().trim_end_matches('/').trim_end_matches("/api/v2/alerts");
            url.set_path(&format!("{base}/api/v2/alerts"));
        }
        // Without the password, so that a new one repeats no message, and none can be guessed from the hash.
        let place = (url.origin().ascii_serialization(), &url[url::Position::BeforePath..]);
        let key = hex::encode(&Sha256::digest(format!("{option} {}{}", place.0, place.1))[..8]);
        let http = crate::http::client(&url, PATIENCE)
            .map_err(|error| format!("cannot use {name}: {}", root_cause(&error.without_url())))?;
        Ok(Self { name, key, url, protocol, http })
    }

    /// What stands for it in the database.
    pub(super) fn key(&self) -> &str {
        &self.key
    }

    /// Whether it holds alerts that fire until they are stopped, and that expire unless repeated.
    pub(super) fn holds_alerts(&self) -> bool {
        matches!(self.protocol, Protocol::Alertmanager)
    }

    pub(super) async fn send(&self, message: &Message<'_>) -> Result<(), Failure> {
        let now = Time::now();
        match &self.protocol {
            Protocol::Alertmanager => self.send_alerts(std::slice::from_ref(message)).await,
            Protocol::Slack => self.finish(self.post(slack::body(message).to_string())).await,
            Protocol::Webhook(secret) => {
                let body = webhook::body(message, now).to_string();
                let headers = secret.sign(&message.id, now, &body).into_iter();
                let request = headers
                    .fold(self.post(body), |request, (name, value)| request.header(name, value));
                self.finish(request).await
            }
        }
    }

    /// Sends several at once to an Alertmanager.
    pub(super) async fn send_alerts(&self, messages: &[Message<'_>]) -> Result<(), Failure> {
        let alerts = messages.iter().map(|message| alertmanager::alert(message, Time::now()));
        self.finish(self.post(alerts.collect::<Value>().to_string())).await
    }

    fn post(&self, json: String) -> RequestBuilder {
        self.http.post(self.url.clone()).header(CONTENT_TYPE, "application/json").body(json)
    }

    async fn finish(&self, request: RequestBuilder) -> Result<(), Failure> {
        let response = request.send().await.map_err(|error| self.unanswered(error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        let retry_after = retry_after(response.headers(), SystemTime::now());
        let is_busy = matches!(status.as_u16(), 408 | 429 | 502..=504);
        let code = match self.protocol {
            Protocol::Slack => slack_code(response).await.map(|code| format!(" ({code})")),
            _ => None,
        };
        let fix = match status.as_u16() {
            300..=399 => "; redirects are not followed, so give the final URL",
            401 | 403 => "; check the URL and its credentials",
            404 | 405 | 410 => "; check the URL",
            _ => "",
        };
        Err(Failure {
            reason: format!("it answered {status}{}{fix}", code.unwrap_or_default()),
            holds_others: is_busy || retry_after.is_some(),
            retry_after,
        })
    }

    fn unanswered(&self, error: reqwest::Error) -> Failure {
        let cause = if error.is_timeout() {
            "no answer in time".into()
        } else {
            // An error about a certificate names the host.
            root_cause(&error.without_url()).replace(self.url.host_str().unwrap_or("\0"), "HOST")
        };
        let reason = format!("it cannot be reached ({cause}); check the URL and the network");
        Failure { reason, holds_others: true, retry_after: None }
    }
}

/// Slack's reason, such as `channel_is_archived`. Any other body may repeat the URL, and is dropped.
async fn slack_code(mut response: Response) -> Option<String> {
    let body = response.chunk().await.ok()??;
    let is_code = (1..=48).contains(&body.len())
        && body.iter().all(|byte| byte.is_ascii_lowercase() || *byte == b'_');
    is_code.then(|| String::from_utf8_lossy(&body).into_owned())
}

fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
