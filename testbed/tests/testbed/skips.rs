//! What `require!` does to a test that lacks its tool, seen by running one with no tools.

use std::process::{Command, Output};
use std::{env, fs};

use crate::stdout;

const TEST: &str = "workloads::saxpy_runs_on_the_runtime_that_was_asked_for";

fn run_without_tools(ci: &str) -> (Output, String) {
    let empty = tempfile::tempdir().unwrap();
    let log = empty.path().join("skips");
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", TEST])
        .env_remove("NEXTEST_TEST_NAME")
        .env("RUST_TEST_THREADS", "2")
        .env("CI", ci)
        .env("WARPWATCH_TOOLS", empty.path())
        .env("WARPWATCH_SKIP_LOG", &log)
        .output();
    (output.unwrap(), fs::read_to_string(log).unwrap_or_default())
}

#[test]
fn outside_ci_the_skip_is_recorded_with_its_remedy() {
    let (output, log) = run_without_tools("");
    assert!(stdout(&output).contains("1 passed"));
    assert_eq!(log, format!("{TEST}: needs cuda-13; run `scripts/install cuda-13`\n"));
}

#[test]
fn in_ci_the_test_fails() {
    let (output, _) = run_without_tools("true");
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stdout).contains("scripts/install cuda-13"));
}
