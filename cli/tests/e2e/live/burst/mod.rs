//! Bursts of real processes, on the simulated GPU unless a test says otherwise.

mod fleet;
mod gaps;
mod harm;
mod refusals;
mod replay;

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStderr, Command, Stdio};

use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::TempDir;
use warpwatch_testbed::{Driven, simulated_libcuda, simulated_libcupti, workload};

use super::script;
use crate::harness::{signal, warpwatch};

const CUPTI_13: u32 = 130_001;

/// `warpwatch capture --pid`, in progress. Dropping it kills it.
struct Capture {
    child: Child,
    stderr: BufReader<ChildStderr>,
    log: String,
    folder: TempDir,
}

/// A capture that has ended.
struct Captured {
    status: Option<i32>,
    /// All that it printed.
    log: String,
    folder: TempDir,
}

impl Capture {
    fn spawn(pid: u32, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command = warpwatch(&["capture", "--pid", &pid.to_string()]);
        command.args(flags).arg("-o").arg(folder.path().join("burst.json.gz"));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let stderr = BufReader::new(child.stderr.take().unwrap());
        Self { child, stderr, log: String::new(), folder }
    }

    fn until(mut self, word: &str) -> Self {
        while !self.log.contains(word) {
            assert!(self.stderr.read_line(&mut self.log).unwrap() > 0, "{}", self.log);
        }
        self
    }

    /// Returns once CUPTI is recording, which it then does until it is stopped.
    fn start(pid: u32) -> Self {
        Self::spawn(pid, &["--duration", "30s"]).until("Recording")
    }

    fn wait(mut self) -> Captured {
        self.stderr.read_to_string(&mut self.log).unwrap();
        self.child.stdout.take().unwrap().read_to_string(&mut self.log).unwrap();
        let folder = std::mem::replace(&mut self.folder, tempfile::tempdir().unwrap());
        Captured { status: self.child.wait().unwrap().code(), log: self.log.clone(), folder }
    }

    fn stop(self) -> Captured {
        signal(self.child.id(), Signal::SIGINT);
        self.wait()
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Captured {
    fn path(&self) -> PathBuf {
        assert_eq!(self.status, Some(0), "{}", self.log);
        self.folder.path().join("burst.json.gz")
    }

    fn trace(&self) -> Value {
        let file = flate2::read::GzDecoder::new(std::fs::File::open(self.path()).unwrap());
        serde_json::from_reader(BufReader::new(file)).unwrap()
    }

    fn assert_failed(&self, words: &[&str]) {
        assert_eq!(self.status, Some(1), "{}", self.log);
        assert!(words.iter().all(|word| self.log.contains(word)), "{words:?}:\n{}", self.log);
        assert_eq!(std::fs::read_dir(&self.folder).unwrap().count(), 0, "it left a file");
    }
}

fn events<'a>(trace: &'a Value, category: &str) -> Vec<&'a Value> {
    let all = trace["traceEvents"].as_array().unwrap();
    all.iter().filter(|event| event["cat"] == category).collect()
}

/// Gives a workload a command, and returns the simulated driver's ground truth.
fn tell(job: &mut Driven, line: &str) -> Value {
    job.send(line);
    serde_json::from_str(&job.wait_until_done()).unwrap()
}

/// `restless.py`, which has loaded the simulated CUPTI of this version, or none.
fn restless(python: &Path, cupti: Option<u32>) -> Command {
    let mut command = script(python, "restless.py");
    command.arg(simulated_libcuda()).args(cupti.map(simulated_libcupti));
    command
}

/// `replayed_trace.py` on the small made trace, which has six kernels.
fn small_replay(python: &Path) -> Command {
    let mut command = script(python, "replayed_trace.py");
    command.arg(workload("small_trace.json")).arg("--libcuda").arg(simulated_libcuda());
    command
}
