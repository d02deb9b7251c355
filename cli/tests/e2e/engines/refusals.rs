//! Captures that cannot go on, and what they leave behind.

use std::os::unix::process::CommandExt;
use std::process::Stdio;

use nix::sys::signal::{SigHandler, Signal, signal as set_handler};
use warpwatch_testbed::{Tool, require};

use super::stand_in::{Scene, StandIn, failure};
use crate::harness::{Server, eventually, fails, http, signal};

#[test]
fn a_signal_stops_the_profiler_however_often_it_comes() {
    let python = require!(Tool::Python("3.12"));
    for (engine, which) in
        [("vllm", Signal::SIGINT), ("tokenspeed", Signal::SIGTERM), ("sglang", Signal::SIGHUP)]
    {
        let server = StandIn::start(&python, engine, &["--when-recording", "hang"]);
        let mut capture = server.capture();
        // The tests themselves may run under `nohup`.
        // SAFETY: between fork and exec it makes one system call, which installs no handler.
        unsafe {
            capture.pre_exec(|| Ok(set_handler(Signal::SIGHUP, SigHandler::SigDfl).map(drop)?));
        }
        let capture = capture.stderr(Stdio::piped()).spawn().unwrap();
        eventually("a request is being recorded", || {
            server.scene.events("request").into_iter().find(|request| request["recorded"] == true)
        });
        signal(capture.id(), which);
        signal(capture.id(), which);
        let output = capture.wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(output.stderr.ends_with(b"error: interrupted\n"));
        assert_eq!(server.scene.profiler_events(), ["start", "stop"], "{engine}");
    }
}

#[test]
fn a_request_that_fails_stops_the_profiler() {
    let python = require!(Tool::Python("3.12"));
    let server = StandIn::start(&python, "tensorrt-llm", &["--when-recording", "fail"]);
    failure(&mut server.capture(), &["500 (CUDA out of memory)"]);
    assert_eq!(server.scene.profiler_events(), ["start", "stop"]);
}

#[test]
fn someone_elses_recording_is_left_running() {
    let python = require!(Tool::Python("3.12"));
    for (engine, status) in [("sglang", "500"), ("tensorrt-llm", "409"), ("vllm", "409")] {
        let server = StandIn::start(&python, engine, &[]);
        let body = serde_json::json!({"output_dir": server.scene.traces()}).to_string();
        http().post(format!("{}/start_profile", server.url)).send(body).unwrap();
        failure(&mut server.capture(), &[status, "another recording is in progress"]);
        assert_eq!(server.scene.profiler_events(), ["start", "start refused"], "{engine}");
    }
}

#[test]
fn a_server_that_was_started_without_profiling_is_explained() {
    let python = require!(Tool::Python("3.12"));
    for (flags, is_spared) in [(&[][..], true), (&["--disable-fastapi-docs"], false)] {
        let flags = [flags, &["--profiler-config", "null"]].concat();
        let server = StandIn::start(&python, "vllm", &flags);
        failure(&mut server.capture(), &["started without profiling", "--profiler-config"]);
        assert_eq!(server.scene.events("request").is_empty(), is_spared);
        assert!(!server.scene.path("saved").exists());
    }
}

#[test]
fn what_is_known_to_be_wrong_is_refused_before_the_engine_gets_any_work() {
    let python = require!(Tool::Python("3.12"));
    let server = StandIn::start(&python, "vllm", &["--api-key", "sesame", "--context", "512"]);
    failure(server.capture().args(["--api-key", "wrong"]), &["unauthorised", "--api-key"]);
    let capture = |flags: &[&str]| {
        let mut command = server.capture();
        command.args(["--api-key", "sesame"]).args(flags);
        command
    };
    failure(&mut capture(&["--decode-output", "512"]), &["context holds 512", "--decode-output"]);
    failure(&mut capture(&["--model", "other"]), &["does not exist", "--model"]);
    failure(capture(&["--save-dir"]).arg(server.scene.path("")), &["is not empty"]);
    fails(&mut capture(&["--steps", "0"]), 2, &["--steps"]);
    fails(&mut capture(&["--engine", "tgi"]), 2, &["sglang", "tensorrt-llm"]);
    fails(server.capture().args(["--api-key", "a\r\nb"]), 2, &["--api-key"]);
    // The stand-in is no Warpwatch server, so there is no agent to ask.
    let flags = ["--api-key", "sesame", "--server", &server.url];
    failure(server.scene.capture(&server.url).args(flags), &["--trace-dir", "--agent"]);
    assert_eq!(server.scene.events("request").len() + server.scene.profiler_events().len(), 0);
}

#[test]
fn a_folder_that_the_engine_does_not_write_to_is_named_as_the_cause() {
    let python = require!(Tool::Python("3.12"));
    let (server, elsewhere) = (StandIn::start(&python, "vllm", &["--ranks", "1"]), Scene::new());
    let mut capture = server.scene.capture(&server.url);
    capture.args(["--file-timeout", "0.5s", "--trace-dir"]).arg(elsewhere.traces());
    failure(&mut capture, &["no new trace", "--trace-dir"]);
    assert_eq!(server.scene.profiler_events(), ["start", "stop"]);
}

#[test]
fn a_web_app_that_answers_every_path_is_taken_for_no_engine() {
    let (server, scene) = (Server::start(), Scene::new());
    let mut capture = scene.capture(&server.url);
    capture.args(["--control-url", &server.url, "--trace-dir"]).arg(scene.traces());
    failure(&mut capture, &["does not answer as SGLang", "--engine"]);
}
