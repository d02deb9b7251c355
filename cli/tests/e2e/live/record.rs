//! `warpwatch record`'s files, and what every probing command says when it cannot run.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use warpwatch_profile::{ProfileType, folded, pprof};
use warpwatch_testbed::{Driven, Tool, is_root, require, workload};

use super::explore::{read_page, total_on};
use super::stacks::Stacks;
use super::{frame_at, script};
use crate::harness::{Server, fails, private_folder, succeeds, warpwatch};

#[test]
fn a_recording_is_written_as_pprof_or_as_a_page_by_its_ending() {
    require!(root);
    require!(Tool::Chromium);
    let (python, folder) = (require!(Tool::Python("3.12")), tempfile::tempdir().unwrap());
    let heavy = frame_at("heavy", "split.py", "heavy");
    let record = |name: &str| {
        let path = folder.path().join(name);
        succeeds(
            warpwatch(&["record", "-o"])
                .arg(&path)
                .arg("--")
                .arg(&python)
                .arg(workload("split.py"))
                .args(["--seconds", "2"]),
        );
        path
    };
    let profile = pprof::read(&std::fs::read(record("out.pb.gz")).unwrap(), ProfileType::Cpu, None)
        .unwrap()
        .profile;
    Stacks::parse(&folded::write(&profile)).assert_share(&[&heavy], 55.0);
    assert!(
        total_on(&read_page(&format!("file://{}", record("out.html").display())), &heavy) > 55.0
    );
}

#[test]
fn wrong_usage_is_refused_before_anything_runs() {
    let record = |arguments: &[&str]| warpwatch(&[&["record"], arguments].concat());
    fails(
        &mut record(&["-o", "out.svg", "--", "true"]),
        2,
        &["out.svg", ".folded, .pb.gz or .html"],
    );
    fails(
        &mut record(&["-o", "out.folded", "--type", "gpu_time", "--", "true"]),
        2,
        &["gpu_time", "gpu_launches"],
    );
    fails(&mut record(&["-o", "out.folded"]), 2, &["--pid"]);
    fails(&mut record(&["-o", "out.folded", "--hz", "0", "--", "true"]), 2, &["--hz"]);
    fails(&mut warpwatch(&["agent", "--pid", "4194305", "--label", "team"]), 2, &["NAME=VALUE"]);
}

#[test]
fn a_target_or_file_that_cannot_be_used_is_named() {
    require!(root);
    let folder = tempfile::tempdir().unwrap();
    let record = |arguments: &[&str]| {
        let mut command = warpwatch(&[&["record"], arguments].concat());
        command.current_dir(folder.path());
        command
    };
    fails(&mut record(&["-o", "out.folded", "--pid", "4194305"]), 1, &["no process 4194305"]);
    fails(
        &mut record(&["-o", "missing/out.folded", "--", "true"]),
        1,
        &["cannot write to missing/out.folded"],
    );
    fails(
        &mut record(&["-o", "out.folded", "--", "no-such-program"]),
        1,
        &["cannot run no-such-program"],
    );
    fails(&mut warpwatch(&["dump", "--pid", "4194305"]), 1, &["no process 4194305"]);
    fails(warpwatch(&["agent", "--cgroup"]).arg(folder.path()), 1, &["is not a cgroup"]);
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
}

/// The command as root with no capabilities, which can still reach the binary and its engine.
fn unprivileged(command: &Command) -> Command {
    let mut outer = Command::new("setpriv");
    outer.args(is_root().then_some("--bounding-set=-sys_admin,-sys_ptrace,-bpf,-perfmon"));
    outer
        .arg(command.get_program())
        .args(command.get_args())
        .env("WARPWATCH_TOKEN", crate::harness::TOKEN);
    outer
}

#[test]
fn without_privileges_probing_says_to_use_sudo_and_up_runs_the_server_alone() {
    let job = Driven::start(script(&require!(Tool::DebianPython), "split.py").arg("--wait"));
    let (pid, folder) = (job.pid().to_string(), private_folder());
    for arguments in [&["agent"][..], &["dump"], &["record", "-o", "out.folded"]] {
        fails(
            &mut unprivileged(warpwatch(arguments).args(["--pid", &pid])),
            1,
            &["needs root", "sudo"],
        );
    }
    // With no capabilities, root cannot lead its unprivileged engine through a private folder.
    std::fs::set_permissions(folder.path(), PermissionsExt::from_mode(0o711)).unwrap();
    let log = folder.path().join("log");
    let mut up = unprivileged(
        warpwatch(&["up", "--listen", "127.0.0.1:0", "--pid", &pid, "--data-dir"])
            .arg(folder.path().join("data")),
    );
    let server = Server::spawn(up.stderr(std::fs::File::create(&log).unwrap()));
    assert_eq!(server.folded("cpu", "{}"), "");
    let log = std::fs::read_to_string(log).unwrap();
    assert_eq!(
        log.lines()
            .filter(|line| line.contains("only the server") && line.contains("sudo"))
            .count(),
        1,
        "{log}"
    );
}

#[test]
fn a_kernel_with_no_btf_is_named_with_the_fix() {
    require!(root);
    let folder = tempfile::tempdir().unwrap();
    let record = warpwatch(&["record", "-o", "out.folded", "--", "true"]);
    let mut hidden = Command::new("unshare");
    hidden.args([
        "--mount",
        "sh",
        "-c",
        r#"mount -t tmpfs none /sys/kernel/btf && exec "$@""#,
        "sh",
    ]);
    hidden.arg(record.get_program()).args(record.get_args()).current_dir(folder.path());
    fails(&mut hidden, 1, &["no BTF", "CONFIG_DEBUG_INFO_BTF"]);
}
