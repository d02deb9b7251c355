//! Real PyTorch, on the CPU.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};

use warpwatch_testbed::{Driven, Tool, require};

use super::recorder::{Recorder, record_work};
use super::stacks::{Stacks, has, is_python};
use super::{frame_at, script};

/// Each innermost Python function's share, by its bare name and its file's.
fn shares_by_function(stacks: &Stacks) -> BTreeMap<String, f64> {
    let function = |stack: &[String]| {
        let (name, place) =
            stack.iter().rfind(|frame| is_python(frame)).unwrap().split_once(" (").unwrap();
        let file = place.rsplit('/').next().unwrap().split([':', ')']).next().unwrap();
        format!("{} in {file}", name.rsplit('.').next().unwrap())
    };
    let share = |name: &String| stacks.percent(&stacks.filter(|stack| function(stack) == *name));
    stacks.sum_by(function).into_keys().map(|name| (name.clone(), share(&name))).collect()
}

#[test]
fn gpt2_with_two_loader_workers_has_whole_merged_stacks_that_agree_with_py_spy() {
    require!(root);
    let (python, py_spy) = (require!(Tool::Torch), require!(Tool::PySpy));
    let mut job = Driven::start(script(&python, "gpt2_training.py").args([
        "--wait",
        "--workers",
        "2",
        "--seconds",
        "32",
    ]));
    let peer_file = tempfile::NamedTempFile::new().unwrap();
    job.go();
    let recorder = Recorder::start(job.pid(), "cpu", &["--hz", "397", "--duration", "30s"]);
    let mut peer = Command::new(py_spy);
    peer.args([
        "record",
        "--nonblocking",
        "--format",
        "raw",
        "--rate",
        "397",
        "--duration",
        "30",
        "--pid",
        &job.pid().to_string(),
    ]);
    assert!(peer.arg("-o").arg(peer_file.path()).stdout(Stdio::null()).status().unwrap().success());
    let (stacks, log) = recorder.wait();

    stacks.assert_share(&["GPT2LMHeadModel.forward (", "forward (", "at::native::"], 15.0);
    let lost = stacks.filter(|stack| stack[0].starts_with('['));
    let main = stacks.filter(|stack| {
        stack[0].starts_with("_start (") && !has(stack, &["_worker_loop ("])
            || stack[0].starts_with('[')
    });
    let with_python = main.filter(|stack| {
        has(stack, &["<module> (", "main ("]) && !has(stack, &["[unknown Python]"])
    });
    println!(
        "{:.2}% reach their root; {:.2}% of the main thread's have Python frames",
        100.0 - stacks.percent(&lost),
        main.percent(&with_python)
    );
    assert!(stacks.percent(&lost) <= 1.0, "{log}{lost:?}");
    assert!(main.percent(&with_python) >= 99.0, "{log}");
    assert!(
        stacks.with(&["_worker_loop ("]).total() > 0,
        "the forked workers have no Python frames"
    );

    let peer = Stacks::parse(&std::fs::read_to_string(peer_file.path()).unwrap())
        .with(&["<module> (", "main ("]);
    let (ours, theirs) = (shares_by_function(&with_python), shares_by_function(&peer));
    for (function, _) in ours.iter().chain(&theirs).filter(|(_, share)| **share >= 2.0) {
        let [ours, theirs] =
            [&ours, &theirs].map(|shares| shares.get(function).copied().unwrap_or(0.0));
        println!("{function}: {ours:.1}%, py-spy {theirs:.1}%");
        assert!((ours - theirs).abs() <= 3.0, "{function}");
    }
}

#[test]
fn a_slow_getitem_is_the_training_threads_top_wait() {
    require!(root);
    let python = require!(Tool::Torch);
    let getitem = frame_at("SlowDataset.__getitem__", "slow_loader.py", "slow");

    let (stacks, _) = record_work(script(&python, "slow_loader.py").arg("0"), "off_cpu", &[]);
    assert!(has(stacks.top(), &["_start (", "train (", &getitem, "[sleeping]"]), "{stacks:?}");

    // With workers it is theirs, and the training thread waits for them.
    let (stacks, _) = record_work(script(&python, "slow_loader.py").arg("2"), "off_cpu", &[]);
    assert!(has(stacks.top(), &["_worker_loop (", &getitem]), "{stacks:?}");
    let training = stacks.filter(|stack| !has(stack, &["_worker_loop ("]));
    assert!(has(training.top(), &["train (", "_try_get_data ("]), "{training:?}");
}
