//! Starts a stand-in for an engine, and reads its journal.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;
use warpwatch_testbed::engine_stand_in;

use crate::harness::{private_folder, succeeds, warpwatch};

/// The folder of one test: the engine's journal and traces, and the capture's copies.
pub struct Scene(TempDir);

impl Scene {
    pub fn new() -> Self {
        let scene = Self(private_folder());
        fs::create_dir(scene.traces()).unwrap();
        scene
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn traces(&self) -> PathBuf {
        self.path("traces")
    }

    /// The words that start a stand-in. Later flags override earlier ones.
    pub fn engine(&self, python: &Path, engine: &str, flags: &[&str]) -> Vec<String> {
        let [python, script, journal] =
            [python.into(), engine_stand_in("serve.py"), self.path("journal")]
                .map(|path: PathBuf| path.display().to_string());
        let config = json!({"profiler": "torch", "torch_profiler_dir": self.traces()}).to_string();
        let words = [&python, "-B", &script, engine, "--journal", &journal];
        let usual = ["--profiler-config", &config];
        let usual = if flags.contains(&usual[0]) { &[][..] } else { &usual };
        let words = [&words[..], usual, flags].concat();
        words.into_iter().map(str::to_owned).collect()
    }

    /// A short capture.
    pub fn capture(&self, url: &str) -> Command {
        let mut command = warpwatch(&["capture", "--url", url]);
        let short =
            [("WARMUPS", "2"), ("TIMED_ROUNDS", "1"), ("STEPS", "3"), ("DECODE_OUTPUT", "12")];
        command.envs(short.map(|(name, value)| (format!("WARPWATCH_{name}"), value)));
        command.env("WARPWATCH_SAVE_DIR", self.path("saved"));
        command
    }

    fn journal(&self) -> Vec<Value> {
        let text = fs::read_to_string(self.path("journal")).unwrap_or_default();
        text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    pub fn events(&self, name: &str) -> Vec<Value> {
        self.journal().into_iter().filter(|entry| entry["event"] == name).collect()
    }

    /// All that was asked of the profiler, and all that it did.
    pub fn profiler_events(&self) -> Vec<String> {
        let name = |entry: Value| entry["event"].as_str().unwrap().to_owned();
        self.journal().into_iter().map(name).filter(|name| name.starts_with("st")).collect()
    }
}

/// A stand-in that listens. Dropping it kills it.
pub struct StandIn {
    pub child: Child,
    pub port: u64,
    pub url: String,
    pub scene: Scene,
}

impl StandIn {
    pub fn start(python: &Path, engine: &str, flags: &[&str]) -> Self {
        Self::start_in(Scene::new(), python, engine, flags)
    }

    pub fn start_in(scene: Scene, python: &Path, engine: &str, flags: &[&str]) -> Self {
        let words = scene.engine(python, engine, flags);
        let mut child =
            Command::new(&words[0]).args(&words[1..]).stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        let port = serde_json::from_str::<Value>(&line).unwrap()["ports"][0].as_u64().unwrap();
        Self { child, port, url: format!("http://127.0.0.1:{port}"), scene }
    }

    /// A short capture that reads the engine's folder.
    pub fn capture(&self) -> Command {
        let mut command = self.scene.capture(&self.url);
        command.arg("--trace-dir").arg(self.scene.traces());
        command
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The JSON of a capture that must succeed.
pub fn report(command: &mut Command) -> Value {
    serde_json::from_slice(&succeeds(command.env("WARPWATCH_FORMAT", "json"))).unwrap()
}

/// The JSON, if any, of a capture that must exit with 1 and an error that holds all of `words`.
#[track_caller]
pub fn failure(command: &mut Command, words: &[&str]) -> Value {
    let output = command.env("WARPWATCH_FORMAT", "json").output().unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    let error = log.lines().last().unwrap_or_default();
    assert_eq!(output.status.code(), Some(1), "{log}");
    assert!(error.starts_with("error: ") && words.iter().all(|word| error.contains(word)), "{log}");
    serde_json::from_slice(&output.stdout).unwrap_or_default()
}

/// Checks that the report has each rank of each recording, with the steps that the engine took.
#[track_caller]
pub fn assert_tables_match_journal(report: &Value, scene: &Scene, ranks: u64) {
    let mut expected = Vec::new();
    for (stop, stage) in scene.events("stop").iter().zip(["prefill", "decode"]) {
        assert!(stop[stage].as_u64().unwrap() >= 3, "{stop}");
        let [prefill, decode] = ["prefill", "decode"].map(|stage| stop[stage].as_u64().unwrap());
        // A step has one kernel, of 700 µs in prefill and of 90 µs in decode.
        let totals = |rank| (rank, prefill + decode, 700 * prefill + 90 * decode);
        expected.extend((0..ranks).map(totals));
    }
    let whole = |figure: &Value| figure.to_string().trim_end_matches(".0").parse::<u64>().unwrap();
    let totals = |trace: &Value| {
        let (summary, rank) = (&trace["summary"], &trace["source"]["rank"]);
        (whole(rank), whole(&summary["kernel_count"]), whole(&summary["kernel_time_us"]))
    };
    let traces = report["traces"].as_array().unwrap();
    let mut found: Vec<_> = traces.iter().map(totals).collect();
    found.sort_unstable();
    expected.sort_unstable();
    assert_eq!((found.len() as u64, found), (2 * ranks, expected));
    let rows: Vec<_> =
        traces.iter().flat_map(|trace| trace["kernels"].as_array().unwrap()).collect();
    for (kernel, stage) in [("flash_fwd_kernel", "prefill"), ("gemv_decode_kernel", "decode")] {
        assert!(rows.iter().any(|row| row["name"] == kernel && row["stage"] == stage), "{rows:?}");
    }
}
