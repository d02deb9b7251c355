//! Explanations by a language model, and the tools that it shares with `warpwatch mcp`.

mod conversations;
mod llama;
mod mcp;
mod report;
mod schedule;
mod scripted;

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Reply, Server, eventually, warpwatch};

const FROM: &str = "2023-11-14T22:00:00Z";
const CHANGE: &str = "2023-11-14T22:10:00Z";
const TO: &str = "2023-11-14T22:20:00Z";
const TRAIN: &str = r#"{service="train"}"#;

/// A server with no model, whose service `train` spends 5% and then 20% in `log_metrics`.
fn host() -> Server {
    let host = Server::start_with(&["--detect-schedule", "off"]);
    for (version, time, logging) in [(40, FROM, 500), (41, CHANGE, 2000)] {
        let folded = format!(
            "main (train.py:9);log_metrics (train.py:212) {logging}000000\n\
             main (train.py:9);forward (model.py:40) {}000000\n",
            10_000 - logging
        );
        let labels = format!(r#"{{service="train",version="{version}"}}"#);
        ingest(&host, &labels, time, &folded);
    }
    ingest(&host, r#"{service="serve"}"#, CHANGE, "decode_token (serve.py:77) 3000000000\n");
    host
}

fn ingest(host: &Server, labels: &str, time: &str, folded: &str) {
    let parameters = [("labels", labels), ("time", time), ("duration", "10s")];
    host.post("/api/v1/ingest", &parameters, "", folded.as_bytes()).json();
}

/// Another server on the host's database, with a model.
fn with_model(host: &Server, url: &str, more: &[&str]) -> Command {
    let mut command = warpwatch(&["server", "--listen", "127.0.0.1:0", "--detect-schedule", "off"]);
    command.args(["--clickhouse-url", &host.clickhouse_url()]);
    command.args(["--llm-url", url, "--llm-model", "tiny"]).args(more);
    command
}

/// Asks about the change in `train`.
fn explain(server: &Server) -> Reply {
    server.post("/api/v1/explain", &[("query", TRAIN), ("from", CHANGE), ("to", TO)], "", b"")
}

/// Stores the change in `train` as a regression, as a review would have.
fn seed(host: &Server, id: &str) {
    let record = json!({
        "id": id, "service": "train", "type": "cpu", "kind": "costlier_function",
        "subject": "log_metrics", "started_at": CHANGE, "detected_at": TO,
        "summary": "train has been 18% slower.",
        "slowdown": 0.184, "cost": 0.1875, "gpu_hours_per_day": 35.25,
        "causes": [
            {"frame": "log_metrics (train.py:212)", "before": 0.05, "after": 0.2375, "explains": 1.0},
        ],
        "separators": [{"name": "version", "before": "40", "after": "41"}],
        "evidence": [],
        "before": {"query": TRAIN, "from": FROM, "to": CHANGE},
        "after": {"query": TRAIN, "from": CHANGE, "to": TO},
    });
    let row = json!({"id": id, "service": "train", "record": record.to_string()});
    host.sql(&format!("INSERT INTO regressions (id, service, record) FORMAT JSONEachRow {row}"));
}

fn progress(server: &Server, id: &str) -> Value {
    server.get(&format!("/api/v1/regressions/{id}/explanation"), &[]).json()
}

/// Waits until a regression has an explanation or an error.
fn outcome(server: &Server, id: &str) -> Value {
    eventually("the model has been asked", || {
        Some(progress(server, id)).filter(|now| now["state"] == "done" || now["error"].is_string())
    })
}
