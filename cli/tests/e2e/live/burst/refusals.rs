//! A burst that cannot be had says why, leaves no file, and leaves the job running.

use std::process::Command;

use warpwatch_testbed::{
    DRIVER_VERSION_VARIABLE, Driven, SILENT_CUPTI_VARIABLE, Tool, require, workload,
};

use super::{CUPTI_13, Capture, restless, tell};
use crate::harness::{fails, warpwatch};

const BRIEFLY: [&str; 2] = ["--duration", "100ms"];

/// Loads libraries, tries to start CUDA, and shows at the end that it still computes.
const NO_DEVICE: &str = "
import ctypes, sys, protocol
driver, *_ = [ctypes.CDLL(path) for path in sys.argv[1:]]
assert driver.cuInit(0) == 100
with protocol.driven():
    print(driver.cuInit(0), sum(range(1000)))
";

#[test]
fn nvidias_own_libraries_with_no_device_give_cuptis_error_and_the_job_lives() {
    require!(root);
    let (old, new) = (require!(Tool::Cupti12), require!(Tool::Cupti13));
    for (driver, cupti, has_loaded_it, words) in [
        (595, &new, true, "cuptiSubscribe failed with CUPTI_ERROR_UNKNOWN (999)"),
        (595, &new, false, "cuptiSubscribe failed with CUPTI_ERROR_UNKNOWN (999)"),
        (575, &old, true, "failed with CUPTI_ERROR_"),
        (575, &new, true, "CUPTI 13.0 is too new for its driver, which is for CUDA 12.9"),
    ] {
        let mut command = Command::new(require!(Tool::Python("3.12")));
        command
            .current_dir(workload(""))
            .args(["-c", NO_DEVICE])
            .arg(require!(Tool::Libcuda(driver)));
        let mut job = Driven::start(command.args(has_loaded_it.then_some(cupti)));
        for _ in 0..2 {
            let captured = Capture::spawn(job.pid(), &["--cupti", cupti.to_str().unwrap()]).wait();
            captured.assert_failed(&[words]);
        }
        assert_eq!(job.run(), "100 499500\n");
        job.finish();
    }
}

#[test]
fn a_cupti_that_is_unsafe_unknown_or_missing_is_never_attached() {
    require!(root);
    for (cupti, driver, words) in [
        (Some(22), "12040", "older than CUDA 12.6, and detaching it can crash"),
        (Some(CUPTI_13), "12080", "CUPTI 13.0 is too new for its driver, which is for CUDA 12.8"),
        (Some(130_900), "13090", "CUPTI 13.9 is newer than those whose records"),
        (None, "13000", "none could be loaded (libcupti.so.13: cannot open"),
    ] {
        let mut command = restless(&require!(Tool::DebianPython), cupti);
        let mut job = Driven::start(command.env(DRIVER_VERSION_VARIABLE, driver));
        Capture::spawn(job.pid(), &BRIEFLY).wait().assert_failed(&[words]);
        assert_eq!(tell(&mut job, "launch 5")["cupti"]["attaches"], 0);
        job.finish();
    }
}

#[test]
fn another_profiler_keeps_its_cupti_and_another_burst_its_turn() {
    require!(root);
    let mut job = Driven::start(&mut restless(&require!(Tool::DebianPython), Some(CUPTI_13)));
    let first = Capture::start(job.pid());
    Capture::spawn(job.pid(), &BRIEFLY).wait().assert_failed(&["another burst"]);
    tell(&mut job, "launch 5");
    assert!(first.stop().log.contains("15 kernels"));

    tell(&mut job, "launch 1");
    tell(&mut job, "subscribe");
    Capture::spawn(job.pid(), &BRIEFLY).wait().assert_failed(&["such as torch.profiler"]);
    let cupti = &tell(&mut job, "launch 5")["cupti"];
    assert!(cupti["attached"] == true && cupti["finalizes"] == 1, "{cupti}");
    job.finish();
}

#[test]
fn an_empty_timeline_is_a_failure_that_tells_an_idle_job_from_a_silent_cupti() {
    require!(root);
    let mut command = restless(&require!(Tool::DebianPython), Some(CUPTI_13));
    let mut job = Driven::start(command.env(SILENT_CUPTI_VARIABLE, "1"));
    Capture::spawn(job.pid(), &BRIEFLY).wait().assert_failed(&["the job ran no kernel in"]);
    let capture = Capture::start(job.pid());
    tell(&mut job, "launch 5");
    capture.stop().assert_failed(&["launched kernels, but its CUPTI 13.0 recorded none"]);
    job.finish();
}

#[test]
fn a_process_without_cuda_or_a_bad_option_is_refused_before_anything_is_loaded() {
    require!(root);
    let mut command = Command::new(require!(Tool::DebianPython));
    let job = Driven::start(command.arg(workload("split.py")).arg("--wait"));
    let pid = job.pid().to_string();
    Capture::spawn(job.pid(), &[]).wait().assert_failed(&["has loaded NVIDIA's driver"]);
    fails(&mut warpwatch(&["capture", "--pid", &pid, "--duration", "31s"]), 2, &["at most 30s"]);
    fails(&mut warpwatch(&["capture", "--pid", &pid, "-o", "/proc/none/a"]), 1, &["cannot write"]);
    fails(&mut warpwatch(&["capture", "--pid", "4194305"]), 1, &["no process 4194305"]);
    assert!(
        !std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap().contains("warpwatch-burst")
    );
}
