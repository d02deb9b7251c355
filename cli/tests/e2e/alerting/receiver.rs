//! Stands in for Slack or a webhook's receiver.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::Router;
use axum::http::{HeaderMap, StatusCode, Uri};
use base64::Engine;
use ring::hmac;
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

use crate::harness::eventually;

/// The path of every receiver's URL, which must show nowhere.
pub const SECRET_PATH: &str = "hunter2";

#[derive(Clone)]
pub struct Request {
    pub headers: HeaderMap,
    pub text: String,
    pub json: Value,
    pub at: Instant,
    pub status: u16,
}

impl Request {
    pub fn id(&self) -> &str {
        self.headers["webhook-id"].to_str().unwrap()
    }

    pub fn is_signed_with(&self, key: &[u8]) -> bool {
        let header = |name| self.headers[name].to_str().unwrap();
        let signed = [header("webhook-id"), header("webhook-timestamp"), &self.text].join(".");
        let tag = header("webhook-signature").strip_prefix("v1,").unwrap();
        let tag = base64::engine::general_purpose::STANDARD.decode(tag).unwrap();
        hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, key), signed.as_bytes(), &tag).is_ok()
    }
}

pub struct Receiver {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
    _runtime: Runtime,
}

impl Receiver {
    pub fn accepting() -> Self {
        Self::answering(|_, _| (200, None))
    }

    /// `answer` gets the count of earlier requests and the body. It gives a status and `Retry-After`.
    pub fn answering(answer: fn(usize, &str) -> (u16, Option<u64>)) -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let seen = requests.clone();
        let handle = move |uri: Uri, headers: HeaderMap, text: String| async move {
            let mut seen = seen.lock().unwrap();
            let (status, retry_after) = answer(seen.len(), &text);
            let json = serde_json::from_str(&text).unwrap();
            seen.push(Request { headers, text, json, at: Instant::now(), status });
            let headers = retry_after.map(|seconds| [("retry-after", seconds.to_string())]);
            // Many web frameworks' error pages repeat the path.
            (StatusCode::from_u16(status).unwrap(), headers, format!("POST {uri}"))
        };
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/{SECRET_PATH}", listener.local_addr().unwrap());
        runtime.spawn(axum::serve(listener, Router::new().fallback(handle)).into_future());
        Self { url, requests, _runtime: runtime }
    }

    /// All requests so far, once there are at least so many.
    pub fn wait_for(&self, count: usize) -> Vec<Request> {
        eventually(&format!("there are {count} requests"), || {
            Some(self.requests.lock().unwrap().clone()).filter(|seen| seen.len() >= count)
        })
    }

    /// The same, as their `webhook-id`s.
    pub fn ids(&self, count: usize) -> Vec<String> {
        self.wait_for(count).iter().map(|request| request.id().to_owned()).collect()
    }
}
