//! One request, and the moments at which its tokens came.

use std::io::{BufRead, BufReader, Read};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::endpoint::complaint;
use crate::engine::Dialect;
use crate::error::excerpt;
use crate::server::Server;
use crate::{Error, Workload};

/// SGLang repeats the whole answer in each event.
const MOST_EVENT_BYTES: u64 = 16 << 20;

/// How many tokens had come, how long after the request was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Arrival {
    pub after: Duration,
    pub tokens: u32,
}

/// The first and the last tokens of an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Timing {
    pub first: Arrival,
    pub last: Arrival,
}

fn request(server: &Server, prompt: &[u32], tokens: u32) -> (&'static str, Value) {
    let (route, mut body) = match server.engine.dialect {
        Dialect::Generate => {
            let sampling = json!({"max_new_tokens": tokens, "temperature": 0, "ignore_eos": true});
            ("/generate", json!({"input_ids": prompt, "sampling_params": sampling}))
        }
        Dialect::Completions => {
            let usage = json!({"include_usage": true, "continuous_usage_stats": true});
            let body = json!({
                "prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": true,
                "stream_options": usage,
            });
            ("/v1/completions", body)
        }
    };
    body["stream"] = true.into();
    if let Some(model) = &server.model {
        body["model"] = model.as_str().into();
    }
    (route, body)
}

/// The tokens of the answer after this event. One event can bring several, or none.
fn tokens_after(event: &Value, before: u32) -> u32 {
    let counts = ["/meta_info/completion_tokens", "/usage/completion_tokens"];
    let counted = counts.iter().find_map(|place| event.pointer(place)?.as_u64()?.try_into().ok());
    let has_text = event.pointer("/choices/0/text").or(event.get("text")).is_some();
    counted.unwrap_or(before.saturating_add(has_text.into()))
}

/// Sends a prompt. It hangs up, which ends the request, once `is_enough` holds for its tokens.
pub(crate) fn time(
    server: &Server,
    workload: Workload,
    prompt: &[u32],
    mut is_enough: impl FnMut(u32) -> bool,
) -> Result<Timing, Error> {
    let (endpoint, stage) = (&server.serving, workload.stage.name());
    let (route, body) = request(server, prompt, workload.output_tokens);
    let failure = |what: String| Error::Workload(format!("{} {what}", endpoint.url(route)));
    let sent = Instant::now();
    let response = endpoint.open(route, Some(&body))?;
    if !response.status().is_success() {
        let reply = endpoint.read(route, response)?;
        let fix = match reply.status {
            400 | 413 | 422 => format!("check --{stage}-input, --{stage}-output and --model"),
            404 | 405 => "check --engine and --model".to_owned(),
            _ => "see the server's log".to_owned(),
        };
        return Err(failure(format!("answered the {stage} workload with {reply}; {fix}")));
    }
    let mut events = BufReader::new(response.into_body().into_reader());
    let (mut timing, mut line) = (None::<Timing>, Vec::new());
    loop {
        line.clear();
        let read = events.by_ref().take(MOST_EVENT_BYTES).read_until(b'\n', &mut line);
        let after = sent.elapsed();
        if read.map_err(|error| endpoint.no_answer(route, error))? == 0 {
            break;
        }
        // A server that does not stream sends one event, with no prefix.
        let event = line.strip_prefix(b"data:").unwrap_or(&line);
        let Ok(event) = serde_json::from_slice::<Value>(event) else { continue };
        if !event["error"].is_null() {
            let said = excerpt(complaint(&event).unwrap_or_default());
            return Err(failure(format!("failed in the {stage} workload: {said}")));
        }
        let before = timing.map_or(0, |timing| timing.last.tokens);
        let last = Arrival { after, tokens: tokens_after(&event, before) };
        if last.tokens > before {
            timing = Some(Timing { first: timing.map_or(last, |timing| timing.first), last });
            if is_enough(last.tokens) && last.tokens < workload.output_tokens {
                break;
            }
        }
    }
    timing.ok_or_else(|| failure(format!("gave no token in the {stage} workload; check --engine")))
}
