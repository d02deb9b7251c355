//! Blocked time, the GIL, garbage collection, and dumps.

use std::time::Instant;

use warpwatch_testbed::{Driven, Tool, require};

use super::recorder::{Recorder, record_work};
use super::stacks::has;
use super::{frame_at, script};
use crate::harness::{eventually, succeeds, warpwatch};

#[test]
fn the_gil_is_told_apart_from_io_and_locks_and_idle_pools_are_left_out() {
    require!(root);
    for python in [
        require!(Tool::Python("3.9")),
        require!(Tool::DebianPython),
        require!(Tool::Python("3.14")),
    ] {
        let mut job = Driven::start(&mut script(&python, "waits.py"));
        let started = Instant::now();
        let [cpu, waits] =
            ["cpu", "off_cpu"].map(|profile_type| Recorder::start(job.pid(), profile_type, &[]));
        job.run();
        let (cpu, waits) = (cpu.stop().0, waits.stop().0);
        let elapsed = u64::try_from(started.elapsed().as_nanos()).unwrap();

        cpu.assert_share(&["hog ("], 85.0);
        waits.with(&["victim ("]).assert_share(&["[waiting for the GIL]"], 85.0);
        // These two were blocked before the recording began, and still are.
        for texts in [
            ["read_pipe (", "[waiting for I/O]"],
            ["take_lock (", "[waiting for a lock]"],
            ["victim (", "["],
        ] {
            assert!(
                (2_500_000_000..elapsed).contains(&waits.with(&texts).total()),
                "{texts:?}: {waits:?}"
            );
        }
        let idle = waits.filter(|stack| {
            has(stack, &["_worker ("]) || has(stack, &["poll_for_work (", "[waiting for a lock]"])
        });
        assert!(waits.percent(&idle) < 2.0, "{idle:?}");
    }
}

#[test]
fn garbage_collection_shows_as_itself_under_its_line() {
    require!(root);
    let builds =
        [Tool::Python("3.9"), Tool::DebianPython, Tool::Python("3.13t"), Tool::Python("3.15")];
    for build in builds {
        let mut command = script(&require!(build), "waits.py");
        let (stacks, _) =
            record_work(command.args(["--seconds", "0.5", "--gc-seconds", "1"]), "cpu", &[]);
        stacks
            .with(&[&frame_at("collect_garbage", "waits.py", "collect")])
            .assert_share(&["[garbage collection]"], 95.0);
        assert_eq!(stacks.with(&["hog (", "[garbage collection]"]).total(), 0);
    }
}

#[test]
fn a_dump_marks_the_gil_holder_and_groups_equal_stacks() {
    require!(root);
    let mut job = Driven::start(
        script(&require!(Tool::Python("3.12")), "waits.py").args(["--seconds", "300"]),
    );
    job.go();
    // The hog starts a moment later, and lets go of the GIL now and then.
    let dump = eventually("a dump finds the hog with the GIL", || {
        let dump =
            String::from_utf8(succeeds(&mut warpwatch(&["dump", "--pid", &job.pid().to_string()])))
                .unwrap();
        dump.split("\n\n")
            .any(|group| group.contains("running, holds the GIL") && group.contains("    hog ("))
            .then_some(dump)
    });
    let heading = |function: &str| {
        dump.split("\n\n").find(|group| group.contains(function)).unwrap().lines().next().unwrap()
    };
    assert!(dump.starts_with(&format!("Process {}, Python 3.12.", job.pid())), "{dump}");
    assert!(heading("    _worker (").starts_with("24 threads "), "{dump}");
    assert!(heading("    read_pipe (").ends_with(": waiting for I/O"), "{dump}");
    assert!(heading("    take_lock (").ends_with(": waiting for a lock"), "{dump}");
}
