//! Native stacks through code that makes unwinding or naming hard.

use std::path::{Path, PathBuf};
use std::process::Command;

use warpwatch_testbed::{Driven, Tool, compile_c, require, workload};

use super::recorder::{Recorder, record_work};
use super::stacks::Stacks;
use super::{frame_at, script};

pub fn awkward(flags: &[&str]) -> PathBuf {
    compile_c(
        &workload("awkward.c"),
        &[&["-shared", "-fPIC", "-fomit-frame-pointer"], flags].concat(),
    )
}

/// Checks that nearly all time goes from the root, through the Python call, to these frames.
#[track_caller]
pub fn assert_path(stacks: &Stacks, frames: &[&str]) {
    let call = frame_at("call", "call_native.py", "call");
    stacks.assert_share(&[&["_start (", &call], frames].concat(), 90.0);
}

fn record_call(python: &Path, library: PathBuf, arguments: &[&str]) -> Stacks {
    record_work(script(python, "call_native.py").arg(library).args(arguments), "cpu", &[]).0
}

#[test]
fn assembly_with_no_unwind_entry_or_frame_pointer_keeps_its_callers_behind_a_gap() {
    require!(root);
    let stacks = record_call(&require!(Tool::Python("3.12")), awkward(&[]), &["through_assembly"]);
    assert_path(&stacks, &["through_assembly (awkward)", "[gap]", "no_unwind_entry (awkward)"]);
}

#[test]
fn a_signal_handler_is_shown_above_what_it_interrupted() {
    require!(root);
    let stacks = record_call(&require!(Tool::Python("3.12")), awkward(&[]), &["through_signal"]);
    assert_path(
        &stacks,
        &["through_signal (awkward)", "(libc.so", "handler (awkward)", "private_loop (awkward)"],
    );
    assert_eq!(stacks.with(&["[gap]"]).total(), 0);
}

#[test]
fn the_vdso_is_unwound() {
    require!(root);
    let stacks = record_call(&require!(Tool::Python("3.12")), awkward(&[]), &["through_vdso"]);
    assert_path(
        &stacks.with(&["([vdso])"]),
        &["through_vdso (awkward)", "clock_gettime (libc.so", "([vdso])"],
    );
    assert_eq!(stacks.with(&["[gap]"]).total(), 0);
}

#[test]
fn a_deleted_library_keeps_its_names() {
    require!(root);
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("lib gone.so");
    let arguments = ["through_private", "--delete", "--as", copy.to_str().unwrap()];
    let stacks = record_call(&require!(Tool::Python("3.12")), awkward(&[]), &arguments);
    assert_path(&stacks, &["private_loop (lib gone.so)"]);
}

#[test]
fn a_function_with_no_symbol_shows_its_library_and_offset() {
    require!(root);
    let symbols =
        String::from_utf8(Command::new("nm").arg(awkward(&[])).output().unwrap().stdout).unwrap();
    let start = symbols.lines().find_map(|line| line.strip_suffix(" t private_loop")).unwrap();
    let stacks =
        record_call(&require!(Tool::Python("3.12")), awkward(&["-s"]), &["through_private"]);
    assert_path(
        &stacks,
        &["through_private (awkward)", &format!("0x{} (awkward)", start.trim_start_matches('0'))],
    );
}

#[test]
fn corrupt_and_truncated_files_cost_no_other_stack() {
    require!(root);
    let folder = tempfile::tempdir().unwrap();
    let (garbage, shrinking) =
        (folder.path().join("garbage.so"), folder.path().join("shrinking.so"));
    std::fs::write(&garbage, [b"\x7fELF\x02\x01\x01".as_slice(), &[0xff; 9000]].concat()).unwrap();
    std::fs::copy(awkward(&[]), &shrinking).unwrap();
    let mut command = script(&require!(Tool::Python("3.12")), "call_native.py");
    let mut job = Driven::start(
        command.arg(awkward(&[])).args(["through_private", "--map"]).args([&garbage, &shrinking]),
    );
    let recorder = Recorder::start(job.pid(), "cpu", &[]);
    job.go();
    let is_open = || {
        std::fs::read_to_string(format!("/proc/{}/maps", recorder.pid()))
            .unwrap()
            .contains("shrinking.so")
            .then_some(())
    };
    crate::harness::eventually("the agent has mapped the file", is_open);
    std::fs::write(&shrinking, "").unwrap();
    job.wait_until_done();
    let (stacks, log) = recorder.stop();
    assert_path(&stacks, &["private_loop (awkward)"]);
    assert!(log.contains("not a valid 64-bit ELF file"), "{log}");
}

#[test]
fn a_sample_in_the_kernel_has_linux_frames() {
    require!(root);
    let mut command = Command::new(require!(Tool::Python("3.12")));
    let program = "print('ready', flush=True); input(); zeros = open('/dev/zero', 'rb', 0); into = bytearray(1 << 24)\n\
                   for _ in range(2000): zeros.readinto(into)\nprint('done')";
    let (stacks, _) = record_work(command.args(["-u", "-c", program]), "cpu", &[]);
    stacks.assert_share(&["<module> (<string>:2)", "read", "vfs_read (linux)"], 70.0);
}
