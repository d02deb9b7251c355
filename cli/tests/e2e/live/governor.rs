//! The overhead budget, selectors and the kill switch, on NVIDIA's real driver.
//!
//! What probes cost in time is for `scripts/bench`. These check what the governor does.

use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::Value;
use warpwatch_testbed::{Driven, Tool, compile_c, require};

use super::agent::Agent;
use super::launches::launch_code;
use super::recorder::Recorder;
use super::script;
use super::stacks::Stacks;
use crate::harness::{Server, eventually, private_folder, signal, succeeds, warpwatch};

fn start(program: &str, libcuda: &Path, arguments: &[&str]) -> Driven {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../testbed/bench").join(program);
    Driven::start(Command::new(compile_c(&source, &["-ldl"])).arg(libcuda).args(arguments))
}

fn launcher(libcuda: &Path, arguments: [&str; 3]) -> Driven {
    start("launcher.c", libcuda, &arguments)
}

/// The launcher's true count, and the API's profile of it under the default budget.
fn profile_of(libcuda: &Path, arguments: [&str; 3]) -> (f64, Value) {
    let (server, folder) = (Server::start(), private_folder());
    let mut job = launcher(libcuda, arguments);
    let agent = Agent::start(&server.url, folder.path(), &["--pid", &job.pid().to_string()]);
    let truth: Value = serde_json::from_str(&job.run()).unwrap();
    agent.stop();
    (
        truth["calls"].as_f64().unwrap(),
        server.get("/api/v1/profile", &[("type", "gpu_launches")]).json(),
    )
}

#[test]
fn under_budget_counts_are_exact_and_say_so() {
    require!(root);
    let (calls, profile) = profile_of(&require!(Tool::Libcuda(595)), ["steady", "200", "3"]);
    assert_eq!(
        (
            profile["total"].as_f64(),
            &profile["coverage"]["ratio"],
            &profile["coverage"]["variance"]
        ),
        (Some(calls), &1.0.into(), &0.0.into())
    );
}

#[test]
fn over_budget_counts_are_estimates_from_a_small_share_of_the_time() {
    require!(root);
    for kind in ["steady", "bound"] {
        let (calls, profile) = profile_of(&require!(Tool::Libcuda(595)), [kind, "50000", "20"]);
        let figure = |name: &str| profile["coverage"][name].as_f64().unwrap();
        let error = profile["total"].as_f64().unwrap() / calls - 1.0;
        println!(
            "{kind}: {:+.1}% off, from {:.1}% of the time",
            100.0 * error,
            100.0 * figure("ratio")
        );
        assert!(
            figure("events") < calls / 10.0 && figure("ratio") < 0.15 && figure("variance") > 0.0,
            "{}",
            profile["coverage"]
        );
        // The last second may or may not have had its window, which is a twentieth of this short run.
        assert!(error.abs() < 0.12, "{kind}: {error}");
    }
}

#[test]
fn a_job_that_switches_too_often_has_its_waits_timed_in_windows() {
    require!(root);
    let (server, folder) = (Server::start(), private_folder());
    let mut job = start("switcher.c", &require!(Tool::Libcuda(595)), &["100000", "15"]);
    let agent = Agent::start(&server.url, folder.path(), &["--pid", &job.pid().to_string()]);
    job.run();
    agent.stop();
    let profile = server.get("/api/v1/profile", &[("type", "off_cpu")]).json();
    let coverage = |name: &str| profile["coverage"][name].as_f64().unwrap();
    assert!(coverage("ratio") < 0.4 && coverage("variance") > 0.0, "{}", profile["coverage"]);
    // One of its two threads is blocked at any moment.
    let blocked = Stacks::parse(&server.folded("off_cpu", "{}")).with(&["take_turns ("]).total();
    assert!((13_000_000_000..17_000_000_000).contains(&blocked), "{blocked}");
}

#[test]
fn an_agent_that_is_killed_at_any_moment_leaves_the_job_running_with_no_probe() {
    require!(root);
    let libcuda = require!(Tool::Libcuda(595));
    let mut job = launcher(&libcuda, ["steady", "5000", "600"]);
    let untouched = launch_code(job.pid(), &libcuda);
    job.go();
    let folder = tempfile::tempdir().unwrap();
    // While it loads, while it attaches, while every probe is in place, and in or between windows.
    for (round, millis) in
        [50, 200, 300, 400, 600, 900, 1700, 2300, 2900, 3400].into_iter().enumerate()
    {
        let mut command = super::recorder::record_into(folder.path(), "gpu_launches");
        command.args([
            "--overhead-budget",
            "0.5%",
            "--pid",
            &job.pid().to_string(),
            "--uprobe-links",
            ["multi", "perf-event"][round % 2],
        ]);
        let mut recorder = command.spawn().unwrap();
        std::thread::sleep(std::time::Duration::from_millis(millis));
        signal(recorder.id(), Signal::SIGKILL);
        recorder.wait().unwrap();
        eventually("the probe is gone", || {
            (launch_code(job.pid(), &libcuda) == untouched).then_some(())
        });
    }
    let recorder = Recorder::start(job.pid(), "gpu_launches", &["--duration", "1s"]);
    assert!(recorder.wait().0.total() > 1000, "the job has stopped launching");
}

#[test]
fn the_file_and_the_server_can_each_stop_recording_and_remove_every_probe() {
    require!(root);
    let (libcuda, server, folder) =
        (require!(Tool::Libcuda(595)), Server::start(), private_folder());
    let job = launcher(&libcuda, ["steady", "100", "600"]);
    let (untouched, switch) = (launch_code(job.pid(), &libcuda), folder.path().join("disabled"));
    let flags = ["--pid", &job.pid().to_string(), "--kill-switch", switch.to_str().unwrap()];
    let agent = Agent::start(&server.url, folder.path(), &flags);
    let is_probed = || launch_code(job.pid(), &libcuda) != untouched;
    let has_programs = |agent: &Agent| {
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", agent.pid())).unwrap().flatten();
        descriptors
            .filter_map(|entry| std::fs::read_link(entry.path()).ok())
            .any(|target| target.to_string_lossy().contains("anon_inode:bpf"))
    };
    assert!(is_probed() && has_programs(&agent));

    std::fs::write(&switch, "").unwrap();
    eventually("it reports that it has stopped", || {
        agent.log().contains("recording has stopped").then_some(())
    });
    assert!(!is_probed() && !has_programs(&agent) && agent.metrics()["recording"] < 1.0);
    std::fs::remove_file(&switch).unwrap();
    eventually("it records again", || is_probed().then_some(()));

    let set = |word| succeeds(&mut warpwatch(&["recording", word, "--server", &server.url]));
    set("off");
    assert!(!is_probed() && !has_programs(&agent));
    agent.stop();
    let agent = Agent::start(&server.url, folder.path(), &flags);
    assert!(!has_programs(&agent), "a restart placed probes while recording was off");
    set("on");
    eventually("it records again", || is_probed().then_some(()));
}

#[test]
fn selectors_leave_processes_out_and_unprobed() {
    require!(root);
    let (python, libcuda) = (require!(Tool::Python("3.12")), require!(Tool::Libcuda(595)));
    let (server, folder) = (Server::start(), private_folder());
    let filters = [
        ("a", ["--include", r#"{service=~"train|serve"}"#]),
        ("b", ["--exclude", r#"{service="train"}"#]),
    ];
    for (run, filter) in filters {
        for service in ["train", "other"] {
            let mut command = script(&python, "two_launchers.py");
            let mut job =
                Driven::start(command.arg(&libcuda).arg("100").env("WARPWATCH_SERVICE", service));
            let (untouched, label) = (launch_code(job.pid(), &libcuda), format!("run={run}"));
            let agent = Agent::start(
                &server.url,
                folder.path(),
                &[&["--pid", &job.pid().to_string(), "--label", &label], &filter[..]].concat(),
            );
            let is_wanted = (run == "a") == (service == "train");
            assert_eq!(launch_code(job.pid(), &libcuda) != untouched, is_wanted);
            job.run();
            agent.stop();
        }
        let labels =
            server.get("/api/v1/labels", &[("query", &format!(r#"{{run="{run}"}}"#))]).json();
        assert_eq!(
            labels["labels"]["service"],
            serde_json::json!([if run == "a" { "train" } else { "other" }])
        );
    }
}
