//! `warpwatch doctor`.

use warpwatch_testbed::{Driven, Tool, require};

use super::native::awkward;
use super::script;
use crate::harness::{Server, succeeds, warpwatch};

#[test]
fn the_report_covers_the_kernel_each_process_failures_by_reason_and_the_server() {
    require!(root);
    let server = Server::start();
    let mut command = script(&require!(Tool::Python("3.12")), "call_native.py");
    let mut job = Driven::start(command.arg(awkward(&[])).args(["through_assembly"; 60]));
    job.go();
    let report = succeeds(&mut warpwatch(&[
        "doctor",
        "--pid",
        &job.pid().to_string(),
        "--server",
        &server.url,
    ]));
    let report = String::from_utf8(report).unwrap();
    let process = format!("process {} ", job.pid());
    for texts in [
        ["ok", "privileges", ""],
        ["ok", "off_cpu", "sampled at"],
        [&process, "service=\"call_native\"", "Python 3.12."],
        ["unwind_gap × ", "scanning", ""],
        ["ok", &server.url, "accepts the token"],
    ] {
        assert!(
            report.lines().any(|line| texts.iter().all(|text| line.contains(text))),
            "{texts:?}:\n{report}"
        );
    }
}

#[test]
fn a_failed_check_gives_its_fix_and_status_1() {
    require!(root);
    let output =
        warpwatch(&["doctor", "--pid", "4194305", "--server", &super::agent::unused_url()])
            .output()
            .unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(
        report.contains("FAIL probes: there is no process 4194305")
            && report.contains("cannot reach the server"),
        "{report}"
    );
}
