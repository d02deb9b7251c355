//! Python frames, held to what each interpreter says of itself.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;
use warpwatch_testbed::{Driven, Tool, require};

use super::recorder::{Recorder, record_work};
use super::script;
use super::stacks::{has, is_python};
use crate::harness::{succeeds, warpwatch};

const MOST_FRAMES: usize = 1024;

/// A stack's Python frames, after the marker of a truncated one.
fn python_frames(stack: &[String]) -> Vec<String> {
    stack.iter().filter(|frame| is_python(frame) || *frame == "[truncated]").cloned().collect()
}

fn check_frames(python: &Path) {
    let mut job = Driven::start(&mut script(python, "frames.py"));
    let mut truth: BTreeMap<String, Vec<String>> = serde_json::from_str(&job.run()).unwrap();
    for frames in truth.values_mut().filter(|frames| frames.len() > MOST_FRAMES) {
        frames.splice(..frames.len() - MOST_FRAMES, ["[truncated]".to_owned()]);
    }
    assert_eq!(truth.values().filter(|frames| frames[0] == "[truncated]").count(), 3);

    // Running threads, as the probes walk them. One that holds the GIL in turn can be slow to show.
    let mut unseen: Vec<_> = truth.keys().filter(|name| !name.ends_with("blocked")).collect();
    for _ in 0..20 {
        let (stacks, log) =
            Recorder::start(job.pid(), "cpu", &["--duration", "1s", "--hz", "499"]).wait();
        let wrong =
            stacks.filter(|stack| !truth.values().any(|frames| *frames == python_frames(stack)));
        assert!(stacks.percent(&wrong) < 1.0, "{log}{wrong:?}");
        stacks
            .with(&["in_native ("])
            .assert_share(&["in_native (", "ffi_call", "pthread_spin_lock (libc"], 99.0);
        unseen
            .retain(|name| !stacks.0.iter().any(|(stack, _)| python_frames(stack) == truth[*name]));
        if unseen.is_empty() {
            break;
        }
    }
    assert_eq!(unseen, Vec::<&String>::new());

    // All threads, blocked ones too, as a dump reads them.
    let dump =
        succeeds(&mut warpwatch(&["dump", "--format", "json", "--pid", &job.pid().to_string()]));
    let dump: Value = serde_json::from_slice(&dump).unwrap();
    let threads =
        dump["threads"].as_array().unwrap().iter().filter(|thread| thread["tid"] != job.pid());
    let mut dumped: Vec<_> = threads
        .map(|thread| {
            python_frames(&serde_json::from_value::<Vec<_>>(thread["frames"].clone()).unwrap())
        })
        .collect();
    for (name, frames) in &truth {
        let at = dumped.iter().position(|dumped| dumped == frames);
        dumped.swap_remove(at.unwrap_or_else(|| panic!("the dump lacks the thread {name}")));
    }
    assert_eq!(dumped, Vec::<Vec<String>>::new());
}

fn check_short_lived_code(python: &Path) {
    let (stacks, _) =
        record_work(&mut script(python, "short_lived_code.py"), "cpu", &["--hz", "499"]);
    let called = stacks.filter(|stack| {
        python_frames(stack).iter().rev().nth(1).is_some_and(|frame| frame.starts_with("caller_"))
    });
    assert!(stacks.percent(&called) > 50.0 && called.0.len() > 100, "{stacks:?}");
    // A sample can land between a code object being freed and its frame being unlinked.
    assert!(stacks.percent(&stacks.with(&["[unknown Python]"])) < 1.0, "{stacks:?}");
    let called = called.filter(|stack| !has(stack, &["[unknown Python]"]));
    for (stack, _) in &called.0 {
        let [.., caller, made] = &python_frames(stack)[..] else { unreachable!() };
        let number: u32 = made["made_".len()..].split(' ').next().unwrap().parse().unwrap();
        let lines =
            [1, 2 + number % 7].map(|line| format!("made_{number} (<made-{number}>:{line})"));
        assert!(
            lines.contains(made) && caller.starts_with(&format!("caller_{} ", number % 3)),
            "{stack:?}"
        );
    }
}

macro_rules! builds {
    ($($name:ident: $tool:expr,)*) => {$(
        #[test]
        fn $name() {
            require!(root);
            let python = require!($tool);
            check_frames(&python);
            check_short_lived_code(&python);
        }
    )*};
}

builds! {
    frames_match_on_3_9: Tool::Python("3.9"),
    frames_match_on_3_10: Tool::Python("3.10"),
    frames_match_on_3_11: Tool::Python("3.11"),
    frames_match_on_3_12: Tool::Python("3.12"),
    frames_match_on_3_13: Tool::Python("3.13"),
    frames_match_on_3_13_free_threaded: Tool::Python("3.13t"),
    frames_match_on_3_14: Tool::Python("3.14"),
    frames_match_on_3_14_free_threaded: Tool::Python("3.14t"),
    frames_match_on_3_15: Tool::Python("3.15"),
    frames_match_on_debians_stripped_build: Tool::DebianPython,
}

/// Ubuntu 22.04 ships 3.10 stripped, and before 3.11 frames are paired with unnamed native ones.
#[test]
fn frames_match_on_a_stripped_3_10() {
    require!(root);
    let python = require!(Tool::Python("3.10"));
    let prefix = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(
        python.ancestors().nth(2).unwrap().join("lib"),
        prefix.path().join("lib"),
    )
    .unwrap();
    let stripped = prefix.path().join("bin/renamed");
    std::fs::create_dir(prefix.path().join("bin")).unwrap();
    succeeds(std::process::Command::new("strip").arg("-o").arg(&stripped).arg(python));
    check_frames(&stripped);
}

/// pyenv's builds and Docker's images keep the interpreter in `libpython`.
#[test]
fn frames_match_on_a_shared_library_build() {
    require!(root);
    let python = require!(Tool::Python("3.12"));
    let prefix = python.ancestors().nth(2).unwrap().display();
    let link = [
        format!("-L{prefix}/lib"),
        format!("-Wl,-rpath,{prefix}/lib"),
        format!("-DPREFIX=\"{prefix}\""),
    ];
    let source = warpwatch_testbed::workload("shared_python.c");
    check_frames(&warpwatch_testbed::compile_c(
        &source,
        &[&link[0], &link[1], &link[2], "-lpython3.12"],
    ));
}

#[test]
fn an_unknown_version_gives_native_stacks_and_one_warning() {
    require!(root);
    let mut command = std::process::Command::new(require!(Tool::Python("3.8")));
    let program = "import os; print('ready', flush=True); input(); os.fork(); sum(n for n in range(10**7)); os._exit(0)";
    let mut job = Driven::start(command.args(["-c", program]));
    let recorder = Recorder::start(job.pid(), "cpu", &[]);
    job.go();
    let (stacks, log) = recorder.wait();
    stacks.assert_share(&["_start (", "_PyEval_EvalFrameDefault ("], 90.0);
    assert_eq!(stacks.filter(|stack| stack.iter().any(|frame| is_python(frame))).total(), 0);
    assert_eq!(log.matches("is not supported").count(), 1, "{log}");
    assert!(log.contains("Python 3.8."), "{log}");
}
