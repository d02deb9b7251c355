//! An endpoint that speaks both protocols, and says what a test tells it to.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

/// One reply.
#[derive(Clone)]
pub enum Step {
    Text(String),
    Calls(Vec<(&'static str, Value)>),
    /// A status, a message and `Retry-After`.
    Error(u16, &'static str, Option<u32>),
    Body(String),
    Stall,
}

/// An answer that the evidence bears out.
pub fn true_answer() -> Value {
    let summary = "`log_metrics` rose from 5% to 20%.";
    json!({"summary": summary, "cause": "It logs more.", "fix": "Log less.", "severity": "high"})
}

impl Step {
    pub fn answer() -> Self {
        Self::Calls(vec![("answer", true_answer())])
    }

    pub fn answer_as_text() -> Self {
        Self::Text(format!("```json\n{}\n```", true_answer()))
    }

    async fn respond(self, path: &str) -> Response {
        let (text, calls) = match self {
            Self::Text(text) => (text, Vec::new()),
            Self::Calls(calls) => (String::new(), calls),
            Self::Error(status, message, wait) => {
                let wait = wait.map(|seconds| [("retry-after", seconds.to_string())]);
                let body = Json(json!({"error": {"message": message}}));
                return (StatusCode::from_u16(status).unwrap(), wait, body).into_response();
            }
            Self::Body(body) => return body.into_response(),
            Self::Stall => std::future::pending().await,
        };
        let calls = calls.into_iter().enumerate().map(|(n, call)| (format!("call{n}"), call));
        let reply = if path == "/v1/messages" {
            let calls = calls.map(|(id, (name, input))| {
                json!({"type": "tool_use", "id": id, "name": name, "input": input})
            });
            let text = [json!({"type": "text", "text": text})];
            let content: Value = text.into_iter().chain(calls).collect();
            json!({"content": content, "usage": {"input_tokens": 4000, "output_tokens": 100}})
        } else {
            assert_eq!(path, "/v1/chat/completions");
            let calls = calls.map(|(id, (name, arguments))| {
                let function = json!({"name": name, "arguments": arguments.to_string()});
                json!({"id": id, "type": "function", "function": function})
            });
            let calls: Value = calls.collect();
            json!({
                "choices": [{"message": {"role": "assistant", "content": text, "tool_calls": calls}}],
                "usage": {"prompt_tokens": 4000, "completion_tokens": 100},
            })
        };
        Json(reply).into_response()
    }
}

#[derive(Clone)]
pub struct Request {
    pub headers: HeaderMap,
    pub body: Value,
    pub at: Instant,
}

impl Request {
    /// The names of the tools on offer.
    pub fn tools(&self) -> Vec<&str> {
        let tools = self.body["tools"].as_array().into_iter().flatten();
        tools.map(|tool| tool.get("function").unwrap_or(tool)["name"].as_str().unwrap()).collect()
    }
}

#[derive(Default)]
struct Script {
    steps: VecDeque<Step>,
    requests: Vec<Request>,
}

pub struct Scripted {
    pub url: String,
    script: Arc<Mutex<Script>>,
    _runtime: Runtime,
}

impl Scripted {
    pub fn start(steps: &[Step]) -> Self {
        let script = Arc::new(Mutex::new(Script::default()));
        let shared = script.clone();
        let handle = move |uri: Uri, headers, Json(body)| async move {
            let step = {
                let Script { steps, requests } = &mut *shared.lock().unwrap();
                requests.push(Request { headers, body, at: Instant::now() });
                if steps.len() > 1 { steps.pop_front() } else { steps.front().cloned() }
            };
            step.unwrap().respond(uri.path()).await
        };
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(axum::serve(listener, Router::new().fallback(handle)).into_future());
        let started = Self { url, script, _runtime: runtime };
        started.will(steps);
        started
    }

    /// Starts afresh with these replies, of which the last repeats.
    pub fn will(&self, steps: &[Step]) {
        let steps = steps.iter().cloned().collect();
        *self.script.lock().unwrap() = Script { steps, requests: Vec::new() };
    }

    pub fn requests(&self) -> Vec<Request> {
        self.script.lock().unwrap().requests.clone()
    }
}
