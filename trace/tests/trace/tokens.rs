//! Token traces, and the decode steps of serving traces.

use serde_json::{Value, json};
use warpwatch_testbed::{Tool, require};
use warpwatch_trace::{Request, analyze};

use crate::made::{Made, json_of};

/// A name, a start and a duration, in milliseconds.
type Operation = (&'static str, f64, f64);

fn listed(tokens: &[Vec<Operation>]) -> Value {
    let tokens = tokens.iter().enumerate().map(|(id, operations)| {
        let operations = operations.iter().map(|(name, start, duration)| {
            json!({"name": name, "start_time": start, "duration": duration})
        });
        json!({"id": id, "text": format!("t{id}"), "operations": operations.collect::<Vec<_>>()})
    });
    json!({"tokens": tokens.collect::<Vec<_>>()})
}

fn outcome(text: &str) -> Result<Value, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), text).unwrap();
    let request = Request { paths: vec![file.path().into()], ..Request::default() };
    let report = analyze(&request, &|_| ()).map_err(|error| error.to_string())?;
    Ok(serde_json::to_value(report).unwrap()["traces"][0].take())
}

fn report(trace: &Value) -> Value {
    outcome(&trace.to_string()).unwrap()
}

fn column(rows: &Value, key: &str) -> Vec<Value> {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

/// Tokens of 10 ms, 50 ms apart. The third also loads for 20 ms, and the fifth waits for 8 ms.
fn generation() -> Vec<Vec<Operation>> {
    let token = |at: u8| {
        let start = f64::from(at) * 50.0;
        let wait = if at == 4 { 8.0 } else { 0.0 };
        let mut operations = vec![("matmul", start, 7.5), ("softmax", start + 7.5 + wait, 2.5)];
        operations.extend((at == 2).then_some(("kvload", start + 10.0, 20.0)));
        operations
    };
    (0..6).map(token).collect()
}

#[test]
fn the_slowest_tokens_are_explained_by_what_grew() {
    let report = report(&listed(&generation()));
    let tokens = &report["tokens"];
    assert_eq!(column(&tokens["list"], "latency_us"), [10e3, 10e3, 30e3, 10e3, 18e3, 10e3]);
    assert_eq!([&tokens["latency"]["p50_us"], &tokens["latency"]["p99_us"]], [10e3, 30e3]);
    assert_eq!([&tokens["interval"]["p50_us"], &tokens["interval"]["max_us"]], [50e3, 70e3]);
    assert_eq!(column(&tokens["slowest"], "text"), ["t2", "t4"]);
    assert_eq!(column(&tokens["slowest"], "operation"), [json!("kvload"), Value::Null]);
    assert_eq!(column(&tokens["slowest"], "cause_excess_us"), [20e3, 8e3]);

    let heat = &tokens["heat_map"]["rows"];
    assert_eq!(column(heat, "operation"), ["matmul", "kvload", "softmax"]);
    assert_eq!(heat[1]["cells_us"], json!([null, null, 20e3, null, null, null]));

    let findings = report["findings"].as_array().unwrap();
    assert!(findings.iter().all(|finding| finding["kind"] != "slow_step"), "time is claimed twice");
    let slow = findings.iter().find(|finding| finding["kind"] == "slow_tokens").unwrap();
    assert_eq!(slow["cost_us"], 28e3);
}

#[test]
fn shuffled_events_give_the_report_of_the_same_tokens_in_a_list() {
    let mut events = Vec::new();
    for (id, operations) in generation().iter().enumerate() {
        events.extend(operations.iter().map(|(name, start, duration)| {
            json!({
                "token_id": id, "token_text": format!("t{id}"), "op_name": name,
                "timestamp": start.to_string(), "duration": duration,
            })
        }));
    }
    fastrand::Rng::with_seed(1).shuffle(&mut events);
    let (events, list) = (report(&json!({"events": events})), report(&listed(&generation())));
    assert_eq!(events["tokens"], list["tokens"]);
    assert_eq!(events["summary"]["kernel_time_us"], 80e3);
}

#[test]
fn tokens_that_each_start_at_zero_are_laid_end_to_end_with_no_interval() {
    let report = report(&listed(&[vec![("a", 0.0, 4.0), ("b", 4.0, 1.0)], vec![("a", 0.0, 6.0)]]));
    assert_eq!(column(&report["tokens"]["list"], "start_us"), [0.0, 5e3]);
    assert_eq!(report["summary"]["busy_us"], 11e3);
    assert!(report["tokens"].get("interval").is_none());
    assert!(report["source"]["notes"].to_string().contains("laid end to end"));
}

#[test]
fn tokens_that_overlap_keep_their_own_operations() {
    let first = vec![("a", 0.0, 4.0), ("b", 9.0, 1.0)];
    let report = report(&listed(&[first, vec![("a", 3.0, 4.0), ("b", 7.0, 5.0)]]));
    assert_eq!(column(&report["tokens"]["list"], "latency_us"), [10e3, 9e3]);
    assert_eq!(column(&report["tokens"]["list"], "idle_us"), [5e3, 0.0]);
    assert_eq!(report["summary"]["busy_us"], 12e3);
}

#[test]
fn epoch_milliseconds_keep_their_nanoseconds() {
    let report = outcome(
        r#"{"events": [{"token_id": 0.0, "op_name": "a", "timestamp": 1750000000000.000001, "duration": 1e-6},
            {"token_id": 0, "op_name": "b", "timestamp": 1750000000000.000004, "duration": 0.000001}]}"#,
    );
    assert_eq!(report.unwrap()["tokens"]["latency"]["max_us"], 0.004);
}

#[test]
fn a_token_trace_gets_no_figure_that_it_does_not_hold() {
    let mut report = report(&listed(&generation()));
    report["source"].take();
    for word in ["stall", "occupancy", "cache", "launch_delay"] {
        assert!(!report.to_string().contains(word), "{word} in {report}");
    }
}

#[test]
fn a_long_generation_is_listed_in_part_and_keeps_its_slowest_token() {
    let token = |at| vec![("a", f64::from(at) * 10.0, if at == 4321 { 9.0 } else { 1.0 })];
    let tokens = &report(&listed(&(0..6400).map(token).collect::<Vec<_>>()))["tokens"];
    let list = column(&tokens["list"], "latency_us");
    assert!(list.contains(&json!(9e3)) && list.len() < 4100);
    assert_eq!(tokens["omitted"], 6400 - list.len());
    assert_eq!(tokens["heat_map"]["columns"][43], "4300–4399");
    assert_eq!(tokens["heat_map"]["rows"][0]["cells_us"][43], 1080.0);
}

#[test]
fn an_operation_that_cannot_be_read_is_counted_and_named() {
    let mut trace = listed(&generation());
    trace["tokens"][1]["operations"][0]["duration"] = "7,5".into();
    let source = &report(&trace)["source"];
    assert_eq!(source["skipped_events"], 1);
    assert!(source["notes"].to_string().contains("operation 2 has the duration"), "{source}");

    for (text, cause) in [
        (r#"{"tokens": [{"id": 0, "operations": []}]}"#, "no token has an operation"),
        (r#"{"tokens": [{"operations": [{"name": "a", "duration": 1}]}]}"#, "0 has no start"),
        (r#"{"tokens": [{"operations": [7]}]}"#, "line 1 column"),
        (r#"{"tokens": [{"operations": [{"duration": NaN}]}]}"#, "NaN"),
        (r#"{"events": [{"op_name": "a", "timestamp": 0, "duration": 1}]}"#, "no `token_id`"),
    ] {
        let message = outcome(text).unwrap_err();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_prefill_between_decode_steps_shows_in_the_interval_and_not_in_the_latency() {
    let mut trace = Made::default();
    for (name, start, length) in [
        ("step[DECODE bs=4]", 0, 80),
        ("step[DECODE bs=4]", 100, 80),
        ("step[EXTEND bs=1 toks=512]", 200, 700),
        ("step[DECODE bs=5]", 1000, 90),
    ] {
        trace.host("user_annotation", name, start, 50);
        trace.kernel("gemm", 7, start + 5, length).launched_at(start + 1);
    }
    let list = &trace.report()["tokens"]["list"];
    assert_eq!(column(list, "latency_us"), [80.0, 80.0, 90.0]);
    assert_eq!(column(list, "interval_us"), [Value::Null, json!(100.0), json!(910.0)]);
    assert_eq!(column(list, "requests"), [4, 4, 5]);
}

#[test]
fn real_decode_traces_have_a_heat_map_and_a_training_trace_has_no_tokens() {
    let corpus = require!(Tool::Corpus).join("kineto");
    for file in ["sglang_qwen3_decode.json.gz", "vllm_decode_full_graph.json.gz"] {
        let tokens = &json_of(&corpus.join(file))["traces"][0]["tokens"];
        assert_eq!(tokens["count"], 1, "{file} has one graph launch");
        assert!(tokens["heat_map"]["rows"].as_array().unwrap().len() > 5);
    }
    assert!(json_of(&corpus.join("mi250_minitoy.json.gz"))["traces"][0].get("tokens").is_none());
}
