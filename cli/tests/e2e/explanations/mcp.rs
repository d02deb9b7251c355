//! `warpwatch mcp`, as an assistant uses it.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use warpwatch_profile::Batch;
use warpwatch_profile::wire::metric::Kind;
use warpwatch_profile::wire::{BatchId, Metric};

use super::{CHANGE, FROM, TO, TRAIN, host, ingest, seed};
use crate::agents::push;
use crate::analyze::{folder, trace};
use crate::harness::{Server, warpwatch};

/// The command ends when this is dropped, since that closes its input.
struct Session {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Session {
    fn start(server: &Server) -> Self {
        let mut command = warpwatch(&["mcp", "--server", &server.url]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut session = Self { output: BufReader::new(child.stdout.take().unwrap()), child };
        let client = json!({"name": "test", "version": "1"});
        let hello =
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
        let greeting = session.ask("initialize", &hello);
        assert_eq!(greeting["result"]["serverInfo"]["name"], "warpwatch");
        session.send(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        session
    }

    fn send(&mut self, message: &Value) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    fn ask(&mut self, method: &str, params: &Value) -> Value {
        self.send(&json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}));
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap()
    }

    fn try_call(&mut self, name: &str, arguments: &Value) -> Result<String, String> {
        let reply = self.ask("tools/call", &json!({"name": name, "arguments": arguments}));
        let text = reply["result"]["content"][0]["text"].as_str().unwrap().to_owned();
        if reply["result"]["isError"] == true { Err(text) } else { Ok(text) }
    }

    /// Calls a tool about the whole range, unless the arguments say otherwise.
    fn call(&mut self, name: &str, mut arguments: Value) -> Value {
        if !name.contains("regression") && !name.contains("trace") {
            let fields = arguments.as_object_mut().unwrap();
            fields.entry("from").or_insert(json!(FROM));
            fields.entry("to").or_insert(json!(TO));
        }
        let text = self.try_call(name, &arguments).unwrap();
        assert!(text.len() <= 6000, "{text}");
        serde_json::from_str(&text).unwrap()
    }
}

fn add_power_readings(host: &Server) {
    let mut batch = Batch {
        id: BatchId { agent: 1, epoch: 1, sequence: 1 },
        // The first minute of the range.
        start_unix_nanos: 1_699_999_200_000_000_000,
        duration_nanos: 10_000_000_000,
        ..Batch::default()
    };
    for (labels, value) in [("gpu='0'", 100.0), ("gpu='1'", 300.0)] {
        let metric = Metric { name: "gpu_power_watts".into(), kind: Kind::Gauge.into(), value };
        batch.series.entry(labels.parse().unwrap()).or_default().metrics.push(metric);
    }
    tokio::runtime::Runtime::new().unwrap().block_on(push(host, &batch)).unwrap();
}

#[test]
fn each_tool_answers_from_the_server() {
    let host = host();
    seed(&host, "r1");
    add_power_readings(&host);
    let mut mcp = Session::start(&host);
    let listed = mcp.ask("tools/list", &json!({}));
    let tools = listed["result"]["tools"].as_array().unwrap();
    assert_eq!(tools.len(), 11);
    assert!(tools.iter().all(|tool| tool["annotations"]["readOnlyHint"] == true));
    assert_eq!(tools[3]["inputSchema"]["required"], json!(["function"]));

    let labels = mcp.call("list_labels", json!({}));
    assert_eq!(labels["labels"][0], json!({"name": "service", "values": ["serve", "train"]}));

    let top = mcp.call("top_functions", json!({"query": TRAIN, "limit": 1}));
    let forward = json!({
        "frame": "forward (model.py:40)",
        "self": "17.5 s", "self_share": "87.5%", "total": "17.5 s", "total_share": "87.5%",
    });
    assert_eq!(top["functions"], json!([forward]));
    assert_eq!(top["cut"], "only 1 of 3 functions are shown");

    let diff = mcp.call("diff", json!({"query": TRAIN, "from": CHANGE}));
    let logging = json!({
        "frame": "log_metrics (train.py:212)",
        "before": "5%", "after": "20%", "change": "15%", "ratio": "4x",
        "change_without_callees": "15%",
    });
    assert_eq!((&diff["grew"], &diff["baseline"]["from"]), (&json!([logging]), &json!(FROM)));
    let diff = mcp.call("diff", json!({"query": TRAIN, "from": CHANGE, "normalize": "second"}));
    assert_eq!(diff["shrank"][0]["change"], "-150 ms");

    let stacks = mcp.call("stacks", json!({"query": TRAIN, "function": "log_metrics"}));
    let caller = json!({"frame": "main (train.py:9)", "total": "2.5 s", "share": "12.5%"});
    assert_eq!(stacks["callers"], json!([caller]));
    assert_eq!(stacks["stacks"][0]["root_first"], json!([caller["frame"], logging["frame"]]));
    let stacks = mcp.call("stacks", json!({"query": TRAIN, "function": "main"}));
    assert_eq!(stacks["callees"][0]["frame"], forward["frame"]);

    let series = mcp.call("series", json!({"group_by": "service"}));
    let line = &series["series"][0];
    assert_eq!(
        json!([series["times"][10], line["labels"], line["values"][9], line["values"][10]]),
        json!([CHANGE, {"service": "train"}, null, "10 s"])
    );

    let power = json!({
        "name": "gpu_power_watts", "series": 2, "min": "100 W", "mean": "200 W", "max": "300 W",
    });
    assert_eq!(mcp.call("gpu_metrics", json!({}))["metrics"], json!([power]));
    let metrics = mcp.call("gpu_metrics", json!({"metrics": "gpu_power_watts"}));
    assert_eq!(metrics["series"][1]["values"][0], "300 W");

    assert_eq!(mcp.call("list_regressions", json!({"state": "muted"}))["regressions"], json!([]));
    let id = &mcp.call("list_regressions", json!({}))["regressions"][0]["id"];
    let regression = mcp.call("read_regression", json!({"id": id}));
    assert_eq!(regression["step_slowdown"], "18.4%");
    assert_eq!(regression["causes"][0]["frame"], logging["frame"]);

    let uploaded = host.post("/api/v1/traces", &[("name", "run.json")], "", &trace(300)).json();
    let listed = &mcp.call("list_traces", json!({}))["traces"][0];
    assert_eq!(json!([listed["id"], listed["busy"]]), json!([uploaded["id"], "1.4 ms"]));
    let report = mcp.call("read_trace", json!({"id": listed["id"]}));
    assert_eq!(report["findings"][0]["title"], uploaded["first_finding"]);
    assert!(uploaded["first_finding"].as_str().unwrap().contains("loader"), "{uploaded}");

    drop(mcp.child.stdin.take());
    assert!(mcp.child.wait().unwrap().success());
}

#[test]
fn large_replies_are_cut_and_failures_are_explained() {
    let mut host = host();
    let long = "x".repeat(2000);
    let lines: Vec<_> = (1..=99).map(|n| format!("walk;walk;k{n}<{long}> (gpu) {n}\n")).collect();
    ingest(&host, "service='wide'", FROM, &lines.concat());
    let mut mcp = Session::start(&host);
    let top = mcp.call("top_functions", json!({"query": "service='wide'", "limit": 1000}));
    assert!(top["cut"].as_str().unwrap().contains("left out"));
    let short = top["functions"][0]["frame"].as_str().unwrap();
    assert!(short.starts_with("k99<x") && short.ends_with("x> (gpu)") && short.contains('…'));
    assert_eq!(mcp.call("stacks", json!({"function": short}))["matches"][0]["total"], "99 ns");
    // 1 + 2 + ... + 99, and only once for all the recursion.
    assert_eq!(mcp.call("stacks", json!({"function": "walk"}))["matches"][0]["total"], "4.95 µs");

    for (tool, arguments, words) in [
        ("series", json!({"from": "yesterday"}), "is not a time"),
        ("diff", json!({"service": "train"}), "unknown argument"),
        ("read_regression", json!({"id": "none"}), "no such regression"),
    ] {
        assert!(mcp.try_call(tool, &arguments).unwrap_err().contains(words), "{words}");
    }
    assert_eq!(mcp.ask("tools/call", &json!({"name": "mute"}))["error"]["code"], -32602);
    host.stop(Signal::SIGTERM);
    assert!(mcp.try_call("diff", &json!({})).unwrap_err().contains("cannot reach the server"));

    // A local trace needs no server.
    let folder = folder();
    let [path, baseline] = ["run.json", "old.json"].map(|name| folder.path().join(name));
    std::fs::write(&baseline, trace(100)).unwrap();
    let kernels = mcp.call("analyze_trace", json!({"path": path, "part": "kernels", "limit": 1}));
    let row = kernels["rows"][0].as_array().unwrap();
    assert!(row.contains(&json!("sgemm_nn")) && row.contains(&json!("1.20 ms")), "{kernels}");
    assert_eq!(kernels["cut"], "only 1 of 2 rows are shown");
    let changes = json!({"path": path, "baseline": baseline, "part": "baseline"});
    let rows = mcp.call("analyze_trace", changes)["rows"].to_string();
    assert!(rows.contains("sgemm_nn") && rows.contains("200 µs"), "{rows}");
    for (arguments, words) in [
        (json!({"path": path, "part": "lunch"}), "use one of Findings"),
        (json!({"path": folder.path().join("absent")}), "absent: cannot read it"),
        (json!({"path": "/dev/stdin"}), "neither a file nor a folder"),
    ] {
        assert!(mcp.try_call("analyze_trace", &arguments).unwrap_err().contains(words), "{words}");
    }
}
