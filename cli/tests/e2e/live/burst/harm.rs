//! Whatever happens during a burst, the job comes to no harm. The simulated CUPTI aborts it on any
//! call that NVIDIA forbids.

use std::process::Command;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::Value;
use warpwatch_testbed::{
    Driven, Tool, compile_c, require, simulated_libcuda, simulated_libcupti, workload,
};

use super::{CUPTI_13, Capture, events, restless, small_replay, tell};
use crate::harness::{eventually, signal};

/// Has the job make calls until it has finalized CUPTI, and returns the ground truth.
fn once_detached(job: &mut Driven, call: &str) -> Value {
    eventually("CUPTI is detached", || {
        Some(tell(job, call)).filter(|truth| truth["cupti"]["attached"] == false)
    })
}

/// How many times as long as usual the tests of killing are.
fn stress() -> u32 {
    std::env::var("WARPWATCH_STRESS").map_or(1, |times| times.parse().unwrap())
}

/// The context switches of the library's thread.
fn switches(pid: u32) -> String {
    let tasks = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let statuses =
        tasks.filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("status")).ok());
    let own: Vec<_> =
        statuses.filter(|status| status.starts_with("Name:\twarpwatch-burst\n")).collect();
    assert_eq!(own.len(), 1);
    own[0].lines().filter(|line| line.contains("ctxt_switches")).collect()
}

#[test]
fn killing_the_agent_at_any_point_leaves_the_job_whole_and_ready_for_another_burst() {
    require!(root);
    let (python, mut random) = (require!(Tool::DebianPython), fastrand::Rng::with_seed(7));
    for _ in 0..3 * stress() {
        let mut command = small_replay(&python);
        command.arg("--endless").arg("--libcupti").arg(simulated_libcupti(CUPTI_13));
        let mut job = Driven::start(&mut command);
        job.go();
        // These fall in the loading, the attaching, the recording and the ending.
        for (step, most_millis) in
            [("Attaching", 15), ("Attaching", 60), ("Recording", 200), ("Recording", 500)]
        {
            let capture = Capture::spawn(job.pid(), &["--duration", "200ms"]).until(step);
            std::thread::sleep(Duration::from_micros(random.u64(..most_millis * 1000)));
            drop(capture);
            let turn = || std::fs::File::open(format!("/proc/{}", job.pid())).unwrap();
            eventually("the loader has ended", || turn().try_lock().ok());
        }
        let captured = Capture::spawn(job.pid(), &["--duration", "500ms"]).wait();
        assert!(!events(&captured.trace(), "kernel").is_empty());
        let replays = tell(&mut job, "stop")["replays"].as_u64().unwrap();
        let truth = once_detached(&mut job, "sync");
        let launches = truth["launches"].as_object().unwrap().values().filter_map(Value::as_u64);
        assert_eq!(
            (launches.sum::<u64>(), &truth["graph_replays"]),
            (4 * replays, &replays.into())
        );
        assert_eq!(truth["cupti"]["attaches"], truth["cupti"]["finalizes"]);
        job.finish();
    }
}

#[test]
fn a_load_is_finished_and_disturbs_no_call_though_the_agent_is_killed_in_it() {
    require!(root);
    let (program, mut random) = (
        compile_c(&workload("busy_threads.c"), &["-pthread", "-ldl"]),
        fastrand::Rng::with_seed(7),
    );
    for variant in ["busy", "single"].repeat(3 * stress() as usize) {
        let mut job = Driven::start(
            Command::new(&program).arg(variant).env("LD_PRELOAD", simulated_libcuda()),
        );
        let capture = Capture::spawn(job.pid(), &[]).until("Attaching");
        let is_loaded = || {
            let mappings = std::fs::read_to_string(format!("/proc/{}/maps", job.pid())).unwrap();
            mappings.contains("warpwatch-burst-channel").then_some(())
        };
        let has_loader = || {
            let tasks = std::fs::read_dir(format!("/proc/{}/task", capture.child.id())).unwrap();
            let mut children =
                tasks.filter_map(|task| std::fs::read(task.ok()?.path().join("children")).ok());
            children.any(|list| !list.is_empty())
        };
        let began = std::time::Instant::now();
        while !has_loader() && is_loaded().is_none() {
            assert!(began.elapsed() < Duration::from_mins(2), "no loader was started");
        }
        std::thread::sleep(Duration::from_micros(random.u64(..20_000)));
        drop(capture);
        eventually("the library is loaded", is_loaded);
        assert_eq!(job.run(), "disturbed 0\n");
        job.finish();
    }
}

#[test]
fn a_burst_whose_agent_is_gone_ends_by_itself_and_then_costs_nothing() {
    require!(root);
    let mut job = Driven::start(&mut restless(&require!(Tool::DebianPython), Some(CUPTI_13)));
    let descriptors = |pid| std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
    let before = descriptors(job.pid());
    // It stays stopped, so nothing but its silence can end the burst.
    let capture = Capture::start(job.pid());
    signal(capture.child.id(), Signal::SIGSTOP);
    assert_eq!(once_detached(&mut job, "launch 20")["cupti"]["finalizes"], 1);

    eventually("the library's thread is parked", || {
        let parked = switches(job.pid());
        tell(&mut job, "launch 2000");
        std::thread::sleep(Duration::from_millis(100));
        (switches(job.pid()) == parked).then_some(())
    });
    assert_eq!(descriptors(job.pid()), before);
    let sizes = std::fs::read_to_string(format!("/proc/{}/smaps", job.pid())).unwrap();
    let resident =
        sizes.split_once("warpwatch-burst-channel").unwrap().1.split_once("Rss:").unwrap().1;
    assert_eq!(resident.split_whitespace().next(), Some("8"), "kB, for the two pages of counters");

    signal(capture.child.id(), Signal::SIGCONT);
    capture.wait().assert_failed(&["since the agent was held up"]);
    job.finish();
}

#[test]
fn threads_forks_and_an_exit_during_a_burst_all_go_as_they_would() {
    require!(root);
    let mut command = restless(&require!(Tool::DebianPython), None);
    let mut job = Driven::start(&mut command);
    let cupti = simulated_libcupti(CUPTI_13);
    let capture =
        Capture::spawn(job.pid(), &["--duration", "30s", "--cupti", cupti.to_str().unwrap()]);
    let capture = capture.until("Recording");
    tell(&mut job, "launch 500");
    tell(&mut job, "fork 20");
    job.send("exit");
    let captured = capture.wait();
    assert_eq!(job.status().code(), Some(3));

    let trace = captured.trace();
    let kernels = events(&trace, "kernel");
    assert!(kernels.len() == 1620 && kernels.iter().all(|kernel| kernel["name"] == "step<float>"));
    let threads = events(&trace, "cuda_driver").into_iter().map(|call| call["tid"].as_u64());
    assert_eq!(threads.collect::<std::collections::BTreeSet<_>>().len(), 4);
    assert!(captured.log.contains("since the process ended."), "{}", captured.log);
}

#[test]
fn cupti_is_finalized_only_after_a_graph_capture_and_by_every_thread_that_meets_it() {
    require!(root);
    let mut job = Driven::start(&mut restless(&require!(Tool::DebianPython), Some(CUPTI_13)));
    let capture = Capture::start(job.pid());
    tell(&mut job, "launch 1");
    tell(&mut job, "begin");
    assert!(capture.stop().log.contains("3 kernels"));
    assert_eq!(tell(&mut job, "capture")["cupti"]["attached"], true);
    assert_eq!(tell(&mut job, "end")["cupti"]["attached"], false);

    // The other two threads return from their launches while the first is finalizing.
    for finalizes in 2..5 {
        Capture::spawn(job.pid(), &["--duration", "10ms"]).wait().assert_failed(&["no kernel"]);
        assert_eq!(tell(&mut job, "launch 200")["cupti"]["finalizes"], finalizes);
    }
    job.finish();
}
