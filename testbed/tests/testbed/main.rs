//! The product's tests trust the testbed, so the testbed has tests of its own.

mod install;
mod perfetto;
mod replayed_trace;
mod simulated_cupti;
mod simulated_gpu;
mod simulated_streams;
mod skips;
mod up;
mod workloads;

use std::path::Path;
use std::process::Output;

fn repo() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

/// The standard output of a program that must have succeeded.
#[track_caller]
fn stdout(output: &Output) -> String {
    assert!(output.status.success(), "{}: {}", output.status, stderr(output));
    String::from_utf8_lossy(&output.stdout).into_owned()
}
