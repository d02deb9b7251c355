//! Each workload follows the protocol and does the work that it claims.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use warpwatch_testbed::{
    Driven, Runtime, TRUTH_FILE_VARIABLE, Tool, compile_cuda, require, simulated_libcuda,
    simulated_libnccl, simulated_library_path, workload,
};

use crate::stdout;

fn run_for_json(command: &mut Command) -> Value {
    let mut job = Driven::start(command);
    let printed = job.run();
    job.finish();
    serde_json::from_str(&printed).unwrap()
}

#[test]
fn simulated_training_reports_its_launches_on_the_oldest_python() {
    let python = require!(Tool::Python("3.9"));
    let truth = run_for_json(
        Command::new(python)
            .arg(workload("simulated_training.py"))
            .args(["--wait", "--steps", "3", "--libcuda"])
            .arg(simulated_libcuda()),
    );
    // Six blocks of four linear layers each, and the head.
    assert_eq!(truth["launches"]["ampere_sgemm_128x64_tn"], 3 * (6 * 4 + 1));

    let names = truth["launches"].as_object().unwrap().keys();
    let demangled = stdout(&Command::new("c++filt").args(names).output().unwrap());
    assert!(demangled.contains("at::native::") && !demangled.contains("_Z"), "{demangled}");
}

fn run_simulated(python: &Path, name: &str, options: &[&str]) -> Value {
    let mut command = Command::new(python);
    run_for_json(
        command.arg(workload(name)).args(options).arg("--libcuda").arg(simulated_libcuda()),
    )
}

fn nccl_option() -> String {
    format!("--libnccl={}", simulated_libnccl().display())
}

#[test]
fn simulated_training_can_fill_every_view() {
    let options = ["--wait", "--steps=3", "--graph", &nccl_option()];
    let truth = run_simulated(&require!(Tool::DebianPython), "simulated_training.py", &options);
    assert_eq!(truth["graph_replays"], 3);
    assert_eq!(truth["collective_bytes"], json!({"ncclAllReduce": 3 * 6 * 2_000_000 * 4}));
    let copies = json!({"host_to_device": 3 * 8 * 512 * 4, "device_to_host": 3 * 4});
    assert_eq!(truth["copy_bytes"], copies);
}

#[test]
fn graph_serving_replays_what_it_captured_and_reuses_a_handle() {
    let python = require!(Tool::Python("3.9"));
    let truth = run_simulated(&python, "graph_serving.py", &["--replays=8", "--warm"]);
    let replayed = json!({
        "decode_attention": 8 * 4, "decode_gemm": 8 * 8, "sample": 8 + 2,
        "prefill_attention": 2 * 2, "rotary": 2 * 3, "verify_draft": 4 * 5,
    });
    assert_eq!(truth["replayed_launches"], replayed);
    assert_eq!(truth["graph_replays"], 8 + 2 + 4);
    assert_eq!(truth["replayed_copy_bytes"], json!({"device_to_device": 2 * 4096}));
    assert_eq!(truth["copy_bytes"], json!({}));
    assert_eq!([&truth["launches"]["heartbeat"], &truth["launches"]["rotary"]], [1 + 3, 1]);
    assert_eq!(truth["before_ready"]["captured_launches"]["rotary"], 3);
    assert_eq!(truth["handle_reused"], true);
}

#[test]
fn transfers_reports_the_bytes_that_it_asked_for() {
    let options = ["--times=1", &nccl_option()];
    let truth = run_simulated(&require!(Tool::Python("3.9")), "transfers.py", &options);
    let copies = json!({
        "host_to_device": 2 * (1000 + 2000 + 7000 + 500 * 20),
        "device_to_host": 2 * (3000 + 4000 + 8000),
        "device_to_device": 2 * (5000 + 6000),
        "peer": 2 * 9000,
    });
    assert_eq!(truth["copy_bytes"], copies);
    let collectives = json!({
        "ncclAllReduce": 1000 * 4, "ncclAllGather": 1100 * 2, "ncclReduceScatter": 1200 * 2,
        "ncclBroadcast": 1300, "ncclReduce": 1400 * 8, "ncclSend": 1500 * 4, "ncclRecv": 1600 * 8,
    });
    assert_eq!(truth["collective_bytes"], collectives);
    let allocated = json!({"allocated_bytes": 5_u64 << 30});
    assert_eq!(truth["by_function"]["Allocations.allocate_plain"], allocated);
}

#[test]
fn saxpy_reaches_the_simulated_driver_through_the_simulated_runtime() {
    let program = compile_cuda(&require!(Tool::Nvcc), &workload("saxpy.cu"), Runtime::Shared);
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut command = Command::new(program);
    command.env("LD_LIBRARY_PATH", simulated_library_path()).env(TRUTH_FILE_VARIABLE, file.path());
    stdout(&command.arg("5").output().unwrap());
    let truth: Value = serde_json::from_reader(file).unwrap();
    let launches = json!({"_Z5saxpyIfEviT_PKS0_PS0_": 5, "_ZN4blas5scaleEifPf": 15});
    assert_eq!(truth["launches"], launches);
}

#[test]
fn gpt2_learns_with_data_loader_workers() {
    let python = require!(Tool::Torch);
    let result = run_for_json(Command::new(python).arg(workload("gpt2_training.py")).args([
        "--wait",
        "--seconds=1",
        "--workers=2",
    ]));
    assert!(result["last_loss"].as_f64().unwrap() < result["first_loss"].as_f64().unwrap());
}

#[test]
fn saxpy_runs_on_the_runtime_that_was_asked_for() {
    let nvcc = require!(Tool::Nvcc);
    for runtime in [Runtime::Static, Runtime::Shared] {
        let program = compile_cuda(&nvcc, &workload("saxpy.cu"), runtime);
        let mut job = Driven::start(Command::new(program).arg("5"));
        job.run();
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", job.pid())).unwrap();
        assert_eq!(maps.contains("libcudart.so.13"), runtime == Runtime::Shared);
        job.finish();
    }
}
