//! Namespaces, forks, execs and reused pids.

use std::process::Command;

use warpwatch_testbed::{Tool, require, workload};

use super::native::{assert_path, awkward};
use super::recorder::{read_recording, record_into, record_work};
use super::stacks::Stacks;
use crate::harness::succeeds;

/// Runs a command as the first process of new PID and mount namespaces.
fn in_namespaces(command: &Command) -> Command {
    let mut outer = Command::new("unshare");
    outer
        .args(["--pid", "--fork", "--kill-child", "--mount-proc"])
        .arg(command.get_program())
        .args(command.get_args());
    outer
}

/// Checks that a function has about its CPU time, and only ever in its own interpreter.
#[track_caller]
fn assert_runs_in(stacks: &Stacks, function: &str, interpreter: &str, seconds: f64) {
    let own = stacks.with(&[&format!("{function} (")]);
    own.assert_share(&[&format!("_start ({interpreter})"), "<module> (", function, "spin ("], 99.0);
    let sampled = std::time::Duration::from_nanos(own.total()).as_secs_f64();
    assert!((0.7..1.3).contains(&(sampled / seconds)), "{function} has {sampled} s:\n{stacks:?}");
}

#[test]
fn a_process_in_other_namespaces_is_named_from_files_that_only_it_can_see() {
    require!(root);
    let folder = tempfile::tempdir().unwrap();
    let mut inner = Command::new("sh");
    inner.args([
        "-c",
        r#"mount -t tmpfs none "$1" && exec "$2" "$3" "$4" through_private --as "$1/libinside.so""#,
        "sh",
    ]);
    inner
        .arg(folder.path())
        .arg(require!(Tool::Python("3.12")))
        .arg(workload("call_native.py"))
        .arg(awkward(&[]));
    // The same path holds something else outside.
    std::fs::copy("/bin/sh", folder.path().join("libinside.so")).unwrap();
    assert_path(
        &record_work(&mut in_namespaces(&inner), "cpu", &[]).0,
        &["private_loop (libinside.so)"],
    );
}

#[test]
fn a_fork_and_an_exec_of_another_python_each_keep_their_own_names() {
    require!(root);
    let (first, second) = (require!(Tool::Python("3.12")), require!(Tool::Python("3.9")));
    let folder = tempfile::tempdir().unwrap();
    succeeds(
        record_into(folder.path(), "cpu")
            .arg("--")
            .arg(first)
            .arg(workload("family.py"))
            .arg("fork")
            .arg(second),
    );
    let stacks = read_recording(folder.path());
    assert_runs_in(&stacks, "in_parent", "python3.12", 0.5);
    assert_runs_in(&stacks, "in_forked_child", "python3.12", 0.5);
    assert_runs_in(&stacks, "in_executed", "python3.9", 0.5);
}

#[test]
fn an_agent_in_a_pid_namespace_tells_apart_short_processes_that_reuse_one_pid() {
    require!(root);
    let (first, second) = (require!(Tool::Python("3.12")), require!(Tool::Python("3.9")));
    let folder = tempfile::tempdir().unwrap();
    let mut record = record_into(folder.path(), "cpu");
    record.arg("--").arg(first).arg(workload("family.py")).arg("reuse").arg(second);
    assert_eq!(succeeds(&mut in_namespaces(&record)), b"5000\n".repeat(4));
    let stacks = read_recording(folder.path());
    assert_runs_in(&stacks, "in_first", "python3.12", 0.6);
    assert_runs_in(&stacks, "in_second", "python3.9", 0.6);
}

#[test]
fn an_agent_in_a_pid_namespace_sees_into_one_nested_in_it() {
    require!(root);
    let folder = tempfile::tempdir().unwrap();
    let job = in_namespaces(
        Command::new(require!(Tool::Python("3.12"))).arg(workload("family.py")).arg("executed"),
    );
    succeeds(&mut in_namespaces(
        record_into(folder.path(), "cpu").arg("--").arg(job.get_program()).args(job.get_args()),
    ));
    assert_runs_in(&read_recording(folder.path()), "in_executed", "python3.12", 0.5);
}
