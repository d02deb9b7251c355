//! A burst of a replayed trace gives that trace back.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use warpwatch_testbed::{
    Driven, Tool, perfetto_summary, require, simulated_libcuda, simulated_libcudart,
    simulated_libcupti, workload,
};

use super::{CUPTI_13, Capture, Captured, events, small_replay, tell};
use crate::harness::{succeeds, warpwatch};

#[expect(clippy::cast_possible_truncation, reason = "a burst's times have few digits")]
fn nanos(micros: &Value) -> i64 {
    (micros.as_f64().unwrap() * 1000.0).round() as i64
}

/// The Python frames around the call that launched some work, outermost first.
fn stack_of<'a>(work: &Value, calls: &[&Value], frames: &[&'a Value]) -> Vec<&'a str> {
    let is_its = |call: &&&Value| call["args"]["correlation"] == work["args"]["correlation"];
    let call = calls.iter().find(is_its).expect("the work has a call");
    let span = |event: &Value| (nanos(&event["ts"]), nanos(&event["ts"]) + nanos(&event["dur"]));
    let (start, end) = span(call);
    assert!(start <= nanos(&work["ts"]), "{work} starts before {call}");
    let around = frames.iter().filter(|frame| {
        frame["tid"] == call["tid"] && span(frame).0 <= start && end <= span(frame).1
    });
    around.map(|frame| frame["name"].as_str().unwrap()).collect()
}

/// `expected` is what the workload read from the original trace.
fn assert_is_the_replay(captured: &Captured, expected: &Value) {
    let trace = captured.trace();
    let calls = [events(&trace, "cuda_driver"), events(&trace, "cuda_runtime")].concat();
    let frames = events(&trace, "python_function");
    for (category, list) in
        [("kernel", "kernels"), ("gpu_memcpy", "copies"), ("gpu_memset", "memsets")]
    {
        let (seen, wanted) = (events(&trace, category), expected[list].as_array().unwrap());
        assert_eq!(seen.len(), wanted.len(), "{list}: {}", captured.log);
        for (seen, wanted) in seen.into_iter().zip(wanted) {
            let arguments = &seen["args"];
            let found = json!({
                "name": seen["name"], "duration_nanos": nanos(&seen["dur"]), "stream": arguments["stream"],
                "grid": arguments["grid"], "block": arguments["block"], "bytes": arguments["bytes"],
                "registers": arguments["registers per thread"], "shared_memory": arguments["shared memory"],
                "in_graph": arguments["graph id"].is_number(),
            });
            for (key, value) in found.as_object().unwrap() {
                assert_eq!(*value, wanted[key], "{key} of {seen}");
            }
            let name = |frame: &Value| {
                let text = |key: &str| frame[key].as_str().unwrap();
                format!("{}({}): {}", text("file"), frame["line"], text("function"))
            };
            let callers: Vec<_> = wanted["stack"].as_array().unwrap().iter().map(name).collect();
            let callers: Vec<_> = callers.iter().map(String::as_str).collect();
            let stack = stack_of(seen, &calls, &frames);
            // No probe sees a memset.
            assert!(list == "memsets" || stack.ends_with(&callers), "{stack:?} is not {callers:?}");
        }
    }
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn replay_in_a_burst(job: &mut Driven) -> Captured {
    let capture = Capture::start(job.pid());
    tell(job, "go");
    capture.stop()
}

#[test]
fn an_unprepared_job_in_its_own_namespaces_gives_a_real_traces_kernels_twice() {
    require!(root);
    let trace = require!(Tool::Corpus).join("kineto/b200_eager_rank0of8.json.gz");
    let (python, perfetto) = (require!(Tool::Python("3.12")), require!(Tool::Perfetto));
    let expected = tempfile::NamedTempFile::new().unwrap();
    let mut command = Command::new("unshare");
    command.args(["--user", "--map-root-user", "--pid", "--mount", "--net", "--ipc", "--uts"]);
    command.args(["--time", "--monotonic=86400", "--fork", "--mount-proc", "--kill-child"]);
    command.arg(python).args([workload("replayed_trace.py"), trace]);
    command
        .arg("--libcuda")
        .arg(simulated_libcuda())
        .arg("--libcupti")
        .arg(simulated_libcupti(CUPTI_13));
    let mut job = Driven::start(command.arg("--expected").arg(expected.path()));
    let expected = read_json(expected.path());
    let kernels = expected["kernels"].as_array().unwrap();
    assert!(kernels.len() == 768 && kernels.iter().all(|kernel| kernel["caller"].is_object()));
    let kernel_nanos: u64 =
        kernels.iter().map(|kernel| kernel["duration_nanos"].as_u64().unwrap()).sum();

    for bursts in 1..=2 {
        let captured = replay_in_a_burst(&mut job);
        assert_is_the_replay(&captured, &expected);
        assert!(captured.log.contains("768 of 768 launches have their caller"), "{}", captured.log);
        assert!(captured.log.contains("CUPTI is still attached"), "{}", captured.log);
        assert_eq!(tell(&mut job, "truth")["cupti"]["attached"], true);
        let cupti =
            json!({"attaches": bursts, "finalizes": bursts, "attached": false, "dropped": 0});
        assert_eq!(tell(&mut job, "sync")["cupti"], cupti);

        let loaded: Value =
            serde_json::from_str(&perfetto_summary(&perfetto, &captured.path())).unwrap();
        assert_eq!(
            loaded["slices"]["kernel"],
            json!({"count": 768, "duration_nanos": kernel_nanos})
        );
        let works: usize =
            expected.as_object().unwrap().values().map(|list| list.as_array().unwrap().len()).sum();
        assert_eq!((&loaded["flows"], &loaded["problems"]), (&json!(works), &json!({})));
    }
    job.finish();
}

#[test]
fn a_job_started_with_the_library_loads_the_cupti_of_its_runtime_and_analyze_names_its_lines() {
    require!(root);
    let folder = tempfile::tempdir().unwrap();
    let [library, expected] = ["burst.so", "expected.json"].map(|name| folder.path().join(name));
    let setting = succeeds(warpwatch(&["capture", "--write-library"]).arg(&library));
    assert_eq!(setting, format!("CUDA_INJECTION64_PATH={}\n", library.display()).as_bytes());
    for file in [simulated_libcudart(), simulated_libcupti(130_501)] {
        std::fs::copy(&file, folder.path().join(file.file_name().unwrap())).unwrap();
    }
    let mut command = small_replay(&require!(Tool::Python("3.13")));
    command
        .arg("--libcudart")
        .arg(folder.path().join("libcudart.so.13"))
        .arg("--expected")
        .arg(&expected);
    let mut job = Driven::start(command.env("CUDA_INJECTION64_PATH", &library));

    let captured = replay_in_a_burst(&mut job);
    assert_is_the_replay(&captured, &read_json(&expected));
    let mappings = std::fs::read_to_string(format!("/proc/{}/maps", job.pid())).unwrap();
    assert!(!mappings.contains("memfd:warpwatch-burst.so"), "it was loaded a second time");
    let report = String::from_utf8(succeeds(warpwatch(&["analyze"]).arg(captured.path()))).unwrap();
    for text in ["model/linear.py:21", "model/norm.py:7", "pieced together from stacks"] {
        assert!(report.contains(text), "{text}:\n{report}");
    }
    // The job has made no call since, so this takes over the CUPTI that is still attached.
    assert_is_the_replay(&replay_in_a_burst(&mut job), &read_json(&expected));
    let cupti = json!({"attaches": 1, "finalizes": 1, "attached": false, "dropped": 0});
    assert_eq!(tell(&mut job, "sync")["cupti"], cupti);
    job.finish();
}

#[test]
fn cuda_12s_records_are_read_from_a_cupti_that_the_operator_names() {
    require!(root);
    let expected = tempfile::NamedTempFile::new().unwrap();
    for version in [24, 28] {
        let mut command = small_replay(&require!(Tool::DebianPython));
        let mut job = Driven::start(command.arg("--expected").arg(expected.path()));
        let cupti = simulated_libcupti(version);
        let flags = ["--duration", "30s", "--cupti", cupti.to_str().unwrap(), "--format=json"];
        let capture = Capture::spawn(job.pid(), &flags).until("Recording");
        tell(&mut job, "go");
        let captured = capture.stop();
        assert_is_the_replay(&captured, &read_json(expected.path()));
        let printed: Value = serde_json::from_str(captured.log.lines().last().unwrap()).unwrap();
        assert_eq!(printed["bursts"][0]["summary"]["kernels"], 6);
        job.finish();
    }
}
