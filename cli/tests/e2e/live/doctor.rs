//! `warpwatch doctor`.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Command;

use warpwatch_testbed::{
    Driven, SimulatedNvml, Tool, compile_c, require, simulated_libcuda, simulated_libcupti,
    workload,
};

use super::agent::unused_url;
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
        warpwatch(&["doctor", "--pid", "4194305", "--server", &unused_url()]).output().unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(
        report.contains("FAIL probes: there is no process 4194305")
            && report.contains("cannot reach the server"),
        "{report}"
    );
}

/// The exit status and the report of `doctor --gpu`, which profiles only the job that it starts.
fn self_test(prepare: impl FnOnce(&mut Command) -> &mut Command) -> (Option<i32>, String) {
    let mut command = warpwatch(&["doctor", "--gpu", "--server", &unused_url()]);
    let output = prepare(&mut command).output().unwrap();
    (output.status.code(), String::from_utf8(output.stdout).unwrap())
}

fn failures(report: &str) -> Vec<&str> {
    report.lines().filter_map(|line| line.strip_prefix("  FAIL ")).collect()
}

/// A search path that finds each of `libraries` first.
fn search_path(libraries: &[&Path]) -> OsString {
    std::env::join_paths(libraries.iter().map(|library| library.parent().unwrap())).unwrap()
}

#[test]
fn the_report_lists_installed_libraries_with_their_probe_sites() {
    require!(root);
    let (old, new) = (require!(Tool::Libcuda(575)), require!(Tool::Libcuda(595)));
    let folder = tempfile::tempdir().unwrap();
    let corrupt = folder.path().join("libcudart.so.12");
    fs::write(&corrupt, "not a library").unwrap();
    let job = Driven::start(script(&require!(Tool::DebianPython), "split.py").arg("--wait"));
    let mut command = warpwatch(&["doctor", "--duration", "10ms", "--server", &unused_url()]);
    command.args(["--pid", &job.pid().to_string()]);
    let report = succeeds(command.env("LD_LIBRARY_PATH", search_path(&[&old, &new, &corrupt])));
    let report = String::from_utf8(report).unwrap();

    // The offsets are those of `push %rbp` in `objdump -d`.
    for (library, byte) in [("libcuda.so.575", "0"), ("libcuda.so.595", "12")] {
        let (_, sites) = report.split_once(library).expect(&report);
        let mut groups = sites.split("at byte ");
        let group = groups.find(|group| group.contains(" cuLaunchKernelEx_ptsz")).expect(&report);
        assert_eq!(group.split(' ').next(), Some(byte), "{report}");
    }
    assert!(report.contains(&format!("warn {}: ", corrupt.display())), "{report}");
}

#[test]
fn a_copied_binary_passes_the_self_test_on_the_simulated_gpu() {
    require!(root);
    let folder = tempfile::tempdir().unwrap();
    let mut nvml = SimulatedNvml::new(folder.path());
    nvml.set("devices: 1\n0 temperature: 31");
    let binary = folder.path().join("copy");
    fs::copy(env!("CARGO_BIN_EXE_warpwatch"), &binary).unwrap();
    let mut command = Command::new(&binary);
    command
        .args(["doctor", "--gpu", "--server", &unused_url()])
        .env_clear()
        .envs(nvml.environment());
    let output = command
        .env(
            "LD_LIBRARY_PATH",
            search_path(&[&simulated_libcuda(), &simulated_libcupti(130_001), &binary]),
        )
        .output()
        .unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{report}");
    for text in [
        "ok   device: Simulated GPU",
        "ok   cuLaunchKernel: recorded 1000 of warpwatch_plain (gpu)",
        "ok   cuLaunchKernelEx: recorded 700 of warpwatch::extended (gpu)",
        "ok   graph capture: recorded nothing",
        "150 of [graph replay];warpwatch_first (gpu)",
        "ok   wait: sampled",
        "ok   burst: recorded 1251 kernels, as the job ran, and 500.0ms for a kernel that",
        "a launch before the burst, and ",
        "ok   GPU 0 (",
    ] {
        assert!(report.contains(text), "{text}:\n{report}");
    }
}

#[test]
fn a_missing_driver_or_device_is_one_failure_with_its_fix() {
    require!(root);
    let folder = tempfile::tempdir().unwrap();
    let empty = folder.path().join("libcuda.so.1");
    fs::write(&empty, "").unwrap();
    for (driver, failure) in [
        (empty, "driver: cannot load it; install NVIDIA's driver"),
        (require!(Tool::Libcuda(575)), "device: there is no GPU; check nvidia-smi"),
        (require!(Tool::Libcuda(595)), "device: there is no GPU; check nvidia-smi"),
    ] {
        let (status, report) =
            self_test(|command| command.env("LD_LIBRARY_PATH", search_path(&[&driver])));
        assert_eq!(status, Some(1), "{report}");
        assert!(matches!(failures(&report)[..], [only] if only.starts_with(failure)), "{report}");
    }
}

/// Puts `faulty_driver.c` in a folder as `libcuda.so.1`, and the simulated driver behind it.
fn install_faulty_driver(folder: &Path) {
    let driver = simulated_libcuda();
    let flags = ["-shared", "-fPIC", "-Wl,--no-as-needed", driver.to_str().unwrap(), "-ldl"];
    let front = compile_c(&workload("faulty_driver.c"), &flags);
    for (library, name) in [(front, "libcuda.so.1"), (driver, "libcuda.so.9")] {
        // Renames the simulated driver, in itself and in the library that needs it.
        let mut bytes = fs::read(library).unwrap();
        let at = bytes.windows(12).position(|text| text == b"libcuda.so.1").unwrap();
        bytes[at + 11] = b'9';
        fs::write(folder.join(name), bytes).unwrap();
    }
}

#[test]
fn a_driver_that_goes_wrong_fails_the_check_that_met_it() {
    require!(root);
    let folder = tempfile::tempdir().unwrap();
    install_faulty_driver(folder.path());
    for (fault, failure, goes_on) in [
        ("extra_byte", "allocation: recorded 3145729 of", true),
        ("lost_launch", "cuLaunchKernelEx: warpwatch::extended computed 0, and not 22400", true),
        ("die", "graph capture: the test's job ended with signal: 9", false),
        ("hang", "graph capture: no answer in 5s", false),
    ] {
        let (status, report) = self_test(|command| {
            command
                .arg("--step-timeout=5s")
                .env("LD_LIBRARY_PATH", folder.path())
                .env("FAULT", fault)
        });
        assert_eq!(status, Some(1), "{report}");
        assert!(matches!(failures(&report)[..], [only] if only.starts_with(failure)), "{report}");
        assert_eq!(report.contains("ok   wait"), goes_on, "{report}");
        assert_eq!(report.contains("warn burst: the job has no CUPTI"), goes_on, "{report}");
    }
}
