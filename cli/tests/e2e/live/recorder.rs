//! Runs `warpwatch record` beside a workload.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, ChildStderr, Command, Stdio};

use nix::sys::signal::Signal;
use tempfile::TempDir;
use warpwatch_testbed::Driven;

use super::stacks::Stacks;
use crate::harness::{signal, warpwatch};

/// A recording in progress. Dropping it kills the recorder.
pub struct Recorder {
    child: Child,
    stderr: BufReader<ChildStderr>,
    log: String,
    folder: TempDir,
}

/// `warpwatch record` of one type, into a folder.
pub fn record_into(folder: &Path, profile_type: &str) -> Command {
    let mut command = warpwatch(&["record", "--type", profile_type, "-o"]);
    command.arg(folder.join("out.folded"));
    command
}

pub fn read_recording(folder: &Path) -> Stacks {
    Stacks::parse(&std::fs::read_to_string(folder.join("out.folded")).unwrap())
}

impl Recorder {
    /// Returns once a process is being recorded.
    pub fn start(pid: u32, profile_type: &str, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command = record_into(folder.path(), profile_type);
        let mut child = command
            .args(["--pid", &pid.to_string()])
            .args(flags)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let stderr = BufReader::new(child.stderr.take().unwrap());
        let mut recorder = Self { child, stderr, log: String::new(), folder };
        while !recorder.log.contains("Recording") {
            assert!(recorder.stderr.read_line(&mut recorder.log).unwrap() > 0, "{}", recorder.log);
        }
        recorder
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Waits for it to end by itself, and returns its stacks and all that it printed.
    pub fn wait(mut self) -> (Stacks, String) {
        self.stderr.read_to_string(&mut self.log).unwrap();
        assert!(self.child.wait().unwrap().success(), "{}", self.log);
        (read_recording(self.folder.path()), std::mem::take(&mut self.log))
    }

    pub fn stop(self) -> (Stacks, String) {
        signal(self.pid(), Signal::SIGINT);
        self.wait()
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Records a workload's work, and returns the stacks with what the workload printed.
pub fn record_work(workload: &mut Command, profile_type: &str, flags: &[&str]) -> (Stacks, String) {
    let mut job = Driven::start(workload);
    let recorder = Recorder::start(job.pid(), profile_type, flags);
    let printed = job.run();
    let (stacks, _) = recorder.stop();
    job.finish();
    (stacks, printed)
}
