//! `-- COMMAND`, and vLLM on Ascend.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;
use warpwatch_testbed::{Tool, engine_stand_in, require};

use super::stand_in::{Scene, StandIn, assert_tables_match_journal, failure, report};
use crate::harness::{eventually, signal};

/// A free port, below those that the kernel hands out to other tests meanwhile.
fn free_port(lane: u16) -> String {
    let first = 20_000 + 1000 * lane + u16::try_from(std::process::id() % 500).unwrap();
    (first..first + 500)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
        .to_string()
}

/// A capture that starts a stand-in for vLLM.
fn launching(scene: &Scene, python: &Path, lane: u16, flags: &[&str]) -> Command {
    let port = free_port(lane);
    let mut command = scene.capture(&format!("http://127.0.0.1:{port}"));
    command.arg("--").args(scene.engine(python, "vllm", &[&["--port", &port], flags].concat()));
    command
}

#[track_caller]
fn assert_server_and_worker_have_ended(scene: &Scene) {
    let pids = scene.events("listening")[0]["pids"].as_array().unwrap().clone();
    assert_eq!(pids.len(), 2);
    for pid in pids {
        // A zombie has no command line.
        assert_eq!(fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default(), b"");
    }
}

#[test]
fn a_command_is_started_awaited_and_stopped_with_all_that_it_started() {
    let (python, scene) = (require!(Tool::Python("3.12")), Scene::new());
    let flags = ["--worker", "--startup", "1", "--lag", "0"];
    let report = report(launching(&scene, &python, 0, &flags).env("WARPWATCH_RANKS", "2"));
    assert_tables_match_journal(&report, &scene, 2);
    assert_server_and_worker_have_ended(&scene);
    assert!(fs::read_to_string(scene.path("saved/server.log")).unwrap().contains("ports"));
}

#[test]
fn a_signal_stops_a_server_that_is_still_starting() {
    let (python, scene) = (require!(Tool::Python("3.12")), Scene::new());
    let flags = ["--worker", "--startup", "3600"];
    let mut capture = launching(&scene, &python, 1, &flags).spawn().unwrap();
    eventually("the server listens", || scene.events("listening").pop());
    signal(capture.id(), Signal::SIGINT);
    assert_eq!(capture.wait().unwrap().code(), Some(1));
    assert_server_and_worker_have_ended(&scene);
}

#[test]
fn a_command_that_gives_no_server_is_explained() {
    let python = require!(Tool::Python("3.12"));
    let exits = ["exited with 2 before it was ready", "unrecognized arguments: --tp"];
    failure(&mut launching(&Scene::new(), &python, 2, &["--tp"]), &exits);
    let scene = Scene::new();
    let mut slow = launching(&scene, &python, 2, &["--startup", "3600"]);
    failure(slow.env("WARPWATCH_READY_TIMEOUT", "0.5s"), &["was not ready", "--ready-timeout"]);

    let server = StandIn::start(&python, "vllm", &[]);
    let witness = server.scene.path("was-run");
    failure(server.capture().args(["--", "touch"]).arg(&witness), &["already answers"]);
    assert!(!witness.exists());
}

#[test]
fn on_ascend_raw_profiles_are_exported_and_npu_smi_gives_the_hbm_breakdown() {
    let (python, scene) = (require!(Tool::Python("3.12")), Scene::new());
    let tools = engine_stand_in("ascend");
    let report = report(
        launching(&scene, &python, 3, &["--device", "npu"])
            .env("PATH", format!("{}:{}", tools.display(), std::env::var("PATH").unwrap()))
            .env("ENGINE_JOURNAL", scene.path("journal"))
            .env("PYTHONPATH", tools)
            .env("PYTHONDONTWRITEBYTECODE", "1")
            .env("WARPWATCH_NPU_PYTHON", &python),
    );
    assert_tables_match_journal(&report, &scene, 2);
    let hbm = &report["traces"][0]["ascend"]["hbm"]["serving"];
    let mebibytes = ["idle", "weights", "kv_cache", "activations", "used"]
        .map(|part| hbm[format!("{part}_bytes")].as_u64().map(|bytes| bytes >> 20));
    assert_eq!(mebibytes, [3000, 14 * 1024, 30 * 1024, 51_048 - 49_000, 51_048].map(Some));
}

#[test]
fn a_raw_profile_that_cannot_be_exported_is_kept() {
    let python = require!(Tool::Python("3.12"));
    let server = StandIn::start(&python, "vllm", &["--device", "npu", "--ranks", "1"]);
    let mut capture = server.capture();
    capture.args(["--workload", "decode", "--npu-python"]).arg(&python);
    let report = failure(&mut capture, &["No module named 'torch_npu'", "--npu-python"]);
    let copy = Path::new(report["serving"]["stages"][0]["files"][0].as_str().unwrap());
    assert!(copy.join("profiler_info_0.json").is_file());
}
