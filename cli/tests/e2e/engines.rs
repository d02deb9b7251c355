//! `warpwatch capture --url`, against the stand-ins in `testbed/engines`.

mod launch;
mod refusals;
pub mod stand_in;

use std::collections::BTreeSet;
use std::fs;

use serde_json::json;
use warpwatch_testbed::{Tool, require};

use self::stand_in::{StandIn, assert_tables_match_journal, failure, report};
use crate::harness::succeeds;

#[test]
fn each_engine_gives_every_ranks_tables_for_both_workloads() {
    let python = require!(Tool::Python("3.12"));
    let check = |engine: &str, flags: &[&str]| {
        let server = StandIn::start(&python, engine, &["--api-key", "sesame"]);
        // An earlier run's traces, under a name that each engine could have given.
        let older = server.scene.traces().join("rank0.1.pt.trace.json");
        let kernel = json!({"ph": "X", "cat": "kernel", "name": "older", "ts": 1, "dur": 1});
        fs::write(older, json!({"traceEvents": [kernel]}).to_string()).unwrap();
        let report = report(server.capture().args(["--api-key", "sesame"]).args(flags));
        assert_eq!(report["serving"]["engine"], engine);
        assert_tables_match_journal(&report, &server.scene, 2);
        // Only this engine's traces have no marks of steps.
        let notes = report["serving"]["notes"].to_string();
        assert_eq!(notes.contains("tables include that step"), engine == "tokenspeed", "{notes}");
        assert_eq!(server.scene.profiler_events(), ["start", "stop", "start", "stop"], "{engine}");
    };
    std::thread::scope(|scope| {
        for engine in ["sglang", "vllm", "tokenspeed"] {
            scope.spawn(move || check(engine, &[]));
        }
        check("tensorrt-llm", &["--engine", "TensorRT-LLM"]);
    });
}

#[test]
fn the_workloads_have_the_lengths_and_rounds_that_were_asked_for_and_no_prompt_twice() {
    let python = require!(Tool::Python("3.12"));
    let server = StandIn::start(&python, "vllm", &["--ranks", "1"]);
    let lengths = ["--prefill-input", "300", "--decode-input", "7", "--concurrency", "2"];
    let report = report(server.capture().args(lengths).args(["--ranks", "1"]));

    let requests = server.scene.events("request");
    let shapes: Vec<_> = (requests.iter())
        .map(|one| json!([one["prompt"].as_array().unwrap().len(), one["tokens"], one["recorded"]]))
        .collect();
    // Two at once: two warm-ups, a timed round, and then three steps.
    let expected = [(300, 1, false, 6), (300, 1, true, 6), (7, 12, false, 6), (7, 12, true, 2)]
        .map(|(input, output, recorded, times)| vec![json!([input, output, recorded]); times]);
    assert_eq!(shapes, expected.concat());
    let beginnings: BTreeSet<_> = requests.iter().map(|one| one["prompt"][0].as_u64()).collect();
    assert_eq!(beginnings.len(), requests.len());

    let [prefill, decode] = [0, 1].map(|stage| &report["serving"]["stages"][stage]);
    assert_eq!(prefill["with_profiler"]["requests"], 6);
    assert!(prefill["without_profiler"]["per_token"].is_null());
    assert_eq!(decode["without_profiler"]["tokens"], 24);
    for state in ["without_profiler", "with_profiler"] {
        // The stand-in sleeps for 2 ms before its first token.
        assert!(decode[state]["first_token"]["median_us"].as_f64().unwrap() >= 2000.0);
        assert!(decode[state]["per_token"]["median_us"].is_number());
    }
}

#[test]
fn markdown_leads_with_the_latency_and_shows_one_rank_of_each_workload() {
    let python = require!(Tool::Python("3.12"));
    let server = StandIn::start(&python, "sglang", &["--context", "1030", "--lag", "0"]);
    let file = server.scene.path("report.md");
    assert_eq!(succeeds(server.capture().arg("-o").arg(&file)), b"");
    let text = fs::read_to_string(file).unwrap();
    assert!(text.starts_with("# Capture of SGLang\n\n## Latency"), "{text}");
    for part in ["flash_fwd_kernel", "gemv_decode_kernel", "model.py:57", "(rank 0, decode)"] {
        assert!(text.contains(part), "{part} is not in {text}");
    }
    assert!(!text.contains("(rank 1, decode)\n"), "{text}");
    // The usual prompt does not fit, so it is cut, and the report says so.
    let sent = server.scene.events("request")[0]["prompt"].as_array().unwrap().len();
    assert!((1000..1024).contains(&sent), "{sent}");
    assert!(
        text.contains(&format!("prompts have {sent} tokens, and not the usual 4090")),
        "{text}"
    );
}

#[test]
fn a_recording_that_ended_by_itself_is_not_stopped_since_the_next_is_someone_elses() {
    let python = require!(Tool::Python("3.12"));
    let server = StandIn::start(&python, "sglang", &["--busy", "--lag", "0"]);
    let report = report(server.capture().args(["--workload", "decode"]));
    assert_eq!(server.scene.profiler_events(), ["start", "stopped itself"]);
    assert!(report["serving"]["notes"][0].as_str().unwrap().contains("recording itself"));
    assert_eq!(report["traces"].as_array().unwrap().len(), 2);
}

#[test]
fn a_rank_that_never_writes_fails_the_capture_but_not_the_report() {
    let python = require!(Tool::Python("3.12"));
    let server = StandIn::start(&python, "vllm", &["--remote-ranks", "1"]);
    let flags = ["--workload", "prefill", "--file-timeout", "1s"];
    let report = failure(server.capture().args(flags), &["only 1 of 2 ranks", "--ranks"]);
    assert_eq!(report["traces"][0]["summary"]["kernel_count"], 3);
}

#[test]
fn an_engine_on_a_cpu_gives_its_latency_and_files_and_says_why_there_are_no_tables() {
    let python = require!(Tool::Python("3.12"));
    let server = StandIn::start(&python, "sglang", &["--device", "cpu", "--lag", "0"]);
    let report = failure(&mut server.capture(), &["no GPU events", "no kernel tables"]);
    assert_eq!(report["traces"], json!([]));
    let decode = &report["serving"]["stages"][1];
    assert_eq!(decode["without_profiler"]["tokens"], 12);
    assert!(fs::metadata(decode["files"][1].as_str().unwrap()).unwrap().len() > 0);
}
