//! A replayed trace, as CUPTI sees it, against the trace's file.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use warpwatch_testbed::{
    Driven, Tool, require, simulated_libcuda, simulated_libcudart, simulated_libcupti, workload,
};

use crate::stdout;

/// Replays once under CUPTI, and reads Python's stack in each call's entry callback.
const OBSERVE: &str = r#"
import json, sys
from ctypes import CDLL
from pathlib import Path
from cupti_client import *
from replayed_trace import Driver, Replayer, expected, read_launches
launches, cuda, cupti = read_launches(Path(sys.argv[1])), Driver(sys.argv[2]), Cupti(sys.argv[3])
cuda.initialize()
replayer = Replayer(cuda, CDLL(sys.argv[4]), launches)
callers, depth = [], 0
def on_call(name, is_exit):
    global depth
    if depth == 0:
        frame = sys._getframe(2)
        code = frame.f_code
        caller = {"file": code.co_filename, "line": frame.f_lineno, "function": code.co_name}
        callers.append(None if code.co_name == "follow" else caller)
    depth += -1 if is_exit else 1
cupti.record()
cupti.subscribe(on_call)
replayer.replay()
records = cupti.flush()
calls = {r["correlation"]: r for r in records if r["kind"] in (DRIVER, RUNTIME)}
def work(r):
    return {"duration_nanos": r["end"] - r["start"], "stream": r["stream"],
            "caller": callers[r["correlation"] - 1], "call": calls[r["correlation"]]["name"].split("_v")[0]}
print(json.dumps({
    "expected": expected(launches),
    "kernels": [dict(work(r), name=r["name"], grid=[r["gx"], r["gy"], r["gz"]],
                     block=[r["bx"], r["by"], r["bz"]], registers=r["registers"],
                     shared_memory=r["static"] + r["dynamic"], in_graph=r["graph"] != 0)
                for r in records if r["kind"] == KERNEL],
    "copies": [dict(work(r), bytes=r["bytes"]) for r in records if r["kind"] == MEMCPY],
    "memsets": [dict(work(r), bytes=r["bytes"]) for r in records if r["kind"] == MEMSET],
}))
"#;

/// What CUPTI saw, which must be what the workload says it expects.
fn observe(python: &Path, trace: &Path) -> Value {
    let mut command = Command::new(python);
    command.env("PYTHONPATH", workload("")).args(["-c", OBSERVE]).arg(trace);
    command.args([simulated_libcuda(), simulated_libcupti(130_001), simulated_libcudart()]);
    let seen: Value = serde_json::from_str(&stdout(&command.output().unwrap())).unwrap();
    for list in ["kernels", "copies", "memsets"] {
        let expected = seen["expected"][list].as_array().unwrap();
        assert_eq!(seen[list].as_array().unwrap().len(), expected.len(), "{list}");
        for (index, expected) in expected.iter().enumerate() {
            for (key, value) in seen[list][index].as_object().unwrap() {
                assert_eq!(value, &expected[key], "{key} of {list}[{index}]");
            }
        }
    }
    seen
}

fn column(seen: &Value, key: &str) -> Value {
    seen["kernels"].as_array().unwrap().iter().map(|kernel| kernel[key].clone()).collect()
}

#[test]
fn a_made_trace_replays_with_its_names_shapes_durations_and_callers() {
    for python in [require!(Tool::Python("3.9")), require!(Tool::Python("3.13"))] {
        let seen = observe(&python, &workload("small_trace.json"));
        let durations = json!([412_353, 37_121, 5_007, 999, 250_250, 4_993]);
        assert_eq!(column(&seen, "duration_nanos"), durations);
        assert_eq!(column(&seen, "in_graph"), json!([false, false, false, false, true, true]));
        let odd = json!({
            "name": r#"odd "name" \ with .entry {braces}; and é"#, "call": "cuLaunchKernelEx",
            "duration_nanos": 999, "stream": 20, "grid": [2, 3, 4], "block": [8, 4, 2],
            "registers": 255, "shared_memory": 7, "in_graph": false,
            "caller": {"file": "model/ops.py", "line": 3, "function": "<lambda>"},
        });
        assert_eq!(seen["kernels"][3], odd);
        assert_eq!(seen["kernels"][0]["caller"]["function"], "project");
        assert_eq!(seen["kernels"][2]["caller"]["function"], "forward");
    }
}

#[test]
fn a_real_trace_replays_with_every_kernel_under_a_python_caller() {
    let python = require!(Tool::DebianPython);
    let trace = require!(Tool::Corpus).join("kineto/b200_eager_rank0of8.json.gz");
    let callers = column(&observe(&python, &trace), "caller");
    assert_eq!(callers.as_array().unwrap().iter().filter(|caller| caller.is_object()).count(), 768);
}

fn start(python: &Path, options: &[&str]) -> Driven {
    let mut command = Command::new(python);
    command.args([workload("replayed_trace.py"), workload("small_trace.json")]).args(options);
    Driven::start(command.arg("--libcuda").arg(simulated_libcuda()))
}

fn answer(job: &mut Driven, line: &str) -> Value {
    job.send(line);
    serde_json::from_str(&job.wait_until_done()).unwrap()
}

#[test]
fn it_replays_once_for_each_line_and_leaves_a_preloaded_cupti_unused() {
    let python = require!(Tool::DebianPython);
    let cupti = simulated_libcupti(130_001);
    let mut job = start(&python, &["--libcupti", cupti.to_str().unwrap()]);
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", job.pid())).unwrap();
    assert!(maps.contains("libcupti.so.13"));
    let replays = ["", "truth", "", "sync"].map(|line| answer(&mut job, line));
    assert_eq!(replays.each_ref().map(|truth| &truth["graph_replays"]), [1, 1, 2, 2]);
    assert_eq!(replays[3]["cupti"]["attaches"], 0);
    job.finish();
}

#[test]
fn an_endless_replay_stops_at_the_next_line() {
    let mut job = start(&require!(Tool::DebianPython), &["--endless"]);
    job.go();
    let truth = answer(&mut job, "stop");
    assert!(truth["replays"].as_u64().unwrap() > 0);
    assert_eq!(truth["graph_replays"], truth["replays"]);
    assert_eq!(answer(&mut job, "truth")["replays"], truth["replays"]);
    job.finish();
}
