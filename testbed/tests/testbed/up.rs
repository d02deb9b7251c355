//! `scripts/up --simulate`, with a stand-in for `warpwatch` that reports what it was given.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use warpwatch_testbed::{Tool, require};

use crate::repo;

/// Prints its arguments where `warpwatch up` prints its link, and runs until its input closes.
const WARPWATCH: &str = "#!/bin/sh\necho \"$@\"\nread -r _\n";

fn eventually(what: &str, holds: impl Fn() -> bool) {
    for _ in 0..1200 {
        if holds() {
            return;
        }
        sleep(Duration::from_millis(50));
    }
    panic!("never saw that {what}");
}

#[test]
fn the_simulated_job_is_labelled_started_and_ended_with_warpwatch() {
    // Anyone else would be asked for a password.
    require!(root);
    require!(Tool::DebianPython);
    let dir = tempfile::tempdir().unwrap();
    let binary = dir.path().join("warpwatch");
    fs::write(&binary, WARPWATCH).unwrap();
    fs::set_permissions(&binary, Permissions::from_mode(0o755)).unwrap();

    let mut up = Command::new(repo().join("scripts/up"))
        .args(["--hz", "7", "--simulate"])
        .env("WARPWATCH_BIN", binary)
        .env("CARGO_TARGET_DIR", dir.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let line = BufReader::new(up.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let job = line.strip_prefix("up --hz 7 --pid ").unwrap();
    let read = |file| fs::read_to_string(format!("/proc/{job}/{file}")).unwrap_or_default();

    // A job that waits for its line blocks a few times in all; one that trains, at every step.
    eventually("the job trains", || {
        let status = read("status");
        let blocked = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
        blocked.is_some_and(|times| times.trim().parse::<u32>().unwrap() > 100)
    });
    let environment = read("environ");
    assert!(environment.contains("WARPWATCH_SERVICE=simulated-training\0"));
    assert!(environment.contains("WARPWATCH_LABELS=simulated=true\0"));

    up.kill().unwrap();
    up.wait().unwrap();
    eventually("the job ended", || read("cmdline").is_empty());
}
