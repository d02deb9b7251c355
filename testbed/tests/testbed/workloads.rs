//! Each workload follows the protocol and does the work that it claims.

use std::process::Command;

use serde_json::Value;
use warpwatch_testbed::{
    Driven, Runtime, Tool, compile_cuda, require, simulated_libcuda, workload,
};

use crate::stdout;

fn run_for_json(command: &mut Command) -> Value {
    let mut job = Driven::start(command.arg("--wait"));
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
            .args(["--steps", "3", "--libcuda"])
            .arg(simulated_libcuda()),
    );
    // Six blocks of four linear layers each, and the head.
    assert_eq!(truth["launches"]["ampere_sgemm_128x64_tn"], 3 * (6 * 4 + 1));

    let names = truth["launches"].as_object().unwrap().keys();
    let demangled = stdout(&Command::new("c++filt").args(names).output().unwrap());
    assert!(demangled.contains("at::native::") && !demangled.contains("_Z"), "{demangled}");
}

#[test]
fn gpt2_learns_with_data_loader_workers() {
    let python = require!(Tool::Torch);
    let result = run_for_json(
        Command::new(python).arg(workload("gpt2_training.py")).args(["--seconds=1", "--workers=2"]),
    );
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
