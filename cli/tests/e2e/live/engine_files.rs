//! An engine's traces through a real agent, which gives those and no other file.

use std::fs::{self, File};
use std::os::unix::fs::{chown, symlink};
use std::time::{Duration, SystemTime};

use warpwatch_testbed::{Tool, require};

use super::up;
use crate::engines::stand_in::{Scene, StandIn, assert_tables_match_journal, report};
use crate::harness::{Server, eventually, private_folder};

const USER: u32 = 54_321;

/// A stand-in that is not root, and whose own root is the test's folder.
fn contained(python: &std::path::Path, engine: &str) -> StandIn {
    let scene = Scene::new();
    let root = scene.path("");
    for folder in [&root, &scene.traces()] {
        chown(folder, Some(USER), None).unwrap();
    }
    let config = r#"{"profiler": "torch", "torch_profiler_dir": "/traces"}"#;
    let inside = ["--journal", "/journal", "--profiler-config", config, "--lag", "0.2"];
    let place = ["--root", root.to_str().unwrap(), "--user", &USER.to_string()].map(str::to_owned);
    let flags = [&inside[..], &place.each_ref().map(String::as_str)].concat();
    StandIn::start_in(scene, python, engine, &flags)
}

fn route(server: &Server) -> String {
    let id = eventually("the agent has attached", || {
        server.get("/api/v1/agents", &[]).json()["agents"][0]["id"].as_str().map(str::to_owned)
    });
    format!("/api/v1/agents/{id}/engine-files")
}

#[test]
fn traces_come_through_the_agent_from_inside_the_engines_root() {
    require!(root);
    let python = require!(Tool::Python("3.12"));
    // vLLM's folder is found on its command line, and TokenSpeed is told one.
    for name in ["vllm", "tokenspeed"] {
        let (engine, data) = (contained(&python, name), private_folder());
        let server = up(engine.child.id(), data.path(), &[]);
        route(&server);
        let report = report(engine.scene.capture(&engine.url).args(["--server", &server.url]));
        assert_tables_match_journal(&report, &engine.scene, 2);
    }
}

#[test]
fn the_agent_gives_only_the_new_traces_of_a_watched_engine_and_each_request_is_audited() {
    require!(root);
    let python = require!(Tool::Python("3.12"));
    let (engine, data) = (contained(&python, "vllm"), private_folder());
    let unwatched = StandIn::start(&python, "vllm", &[]);
    let server = up(engine.child.id(), data.path(), &[]);
    let (route, port) = (route(&server), engine.port.to_string());
    let ask = |more: &[(&str, &str)]| {
        let mut all = vec![("port", &*port), ("since", "now-1h"), ("folder", "/traces")];
        all.retain(|(name, _)| more.iter().all(|(given, _)| given != name));
        server.post(&route, &[&all, more].concat(), "", b"")
    };

    let path = |name: &str| engine.scene.traces().join(name);
    let write = |name: &str, user, bytes: &[u8]| {
        fs::write(path(name), bytes).unwrap();
        chown(path(name), Some(user), None).unwrap();
    };
    let trace: Vec<u8> = (0..=250).cycle().take((8 << 20) + 1000).collect();
    write("good.trace.json", USER, &trace);
    write("notes.json", USER, b"secret");
    write("roots.trace.json", 0, b"secret");
    write("old.trace.json", USER, b"secret");
    let long_ago = SystemTime::now() - Duration::from_hours(2);
    File::open(path("old.trace.json")).unwrap().set_modified(long_ago).unwrap();
    write("../above.trace.json", USER, b"secret");
    symlink("notes.json", path("link.trace.json")).unwrap();
    write("key", USER, b"secret");
    fs::hard_link(path("key"), path("twin.trace.json")).unwrap();
    assert!(
        std::process::Command::new("mkfifo")
            .arg(path("pipe.trace.json"))
            .status()
            .unwrap()
            .success()
    );
    chown(path("pipe.trace.json"), Some(USER), None).unwrap();
    symlink("traces", engine.scene.path("linked")).unwrap();

    let listed = ask(&[]).json();
    assert_eq!(listed["files"].as_array().unwrap().len(), 1, "{listed}");
    let ranges =
        ["0", "8388608"].map(|at| ask(&[("file", "good.trace.json"), ("offset", at)]).body);
    assert!(ranges.concat() == trace);
    let others = ["roots", "old", "../above", "link", "twin", "pipe"]
        .map(|stem| format!("{stem}.trace.json"));
    for name in others.iter().map(String::as_str).chain(["notes.json"]) {
        ask(&[("file", name)]).assert_problem(422, "is not a trace that the engine has written");
    }
    ask(&[("folder", "/linked")]).assert_problem(422, "symbolic link");
    // The folder's path outside the engine's root leads nowhere inside it.
    let outside = format!("/../..{}", engine.scene.traces().display());
    assert_eq!(ask(&[("folder", &outside)]).json()["files"], serde_json::json!([]));
    ask(&[("since", "now-7h")]).assert_problem(422, "6 hours");
    ask(&[("port", &unwatched.port.to_string())])
        .assert_problem(422, "no process that this agent watches");
    ask(&[("query", r#"{service="other"}"#)]).assert_problem(422, "no process");

    let records = server.get("/api/v1/audit", &[]).json();
    let count = |outcome: &str, words: &str| {
        let records = records["records"].as_array().unwrap().iter();
        let own =
            records.filter(|one| one["action"] == "engine_files" && one["outcome"] == outcome);
        own.filter(|one| one["detail"].as_str().unwrap().contains(words)).count()
    };
    assert_eq!((count("accepted", "good.trace.json"), count("refused", "notes.json")), (2, 1));
}
