//! Steps a workload through its work, so that a test attaches a profiler without sleeping.
//!
//! The workload prints `ready`, waits for a line on standard input, works, prints `done`, and stays
//! alive until standard input closes. `workloads/protocol.py` is the other side.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};

/// A running workload. Dropping it kills the process.
#[derive(Debug)]
pub struct Driven {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Driven {
    /// Starts the workload, and returns once it is ready.
    pub fn start(command: &mut Command) -> Self {
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = child.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let output = BufReader::new(child.stdout.take().expect("it is piped")).lines();
        let mut workload = Self { child, output };
        workload.read_until("ready");
        workload
    }

    /// The workload's process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Lets the workload begin, and returns at once.
    pub fn go(&mut self) {
        self.send("");
    }

    /// Lets the workload begin, with a line that tells it what to do.
    pub fn send(&mut self, line: &str) {
        let input = self.child.stdin.as_mut().expect("it is piped");
        writeln!(input, "{line}").expect("the workload is waiting for a line");
    }

    /// Waits for the work to end, and returns what the workload printed during it.
    pub fn wait_until_done(&mut self) -> String {
        self.read_until("done")
    }

    /// [`go`](Self::go), then [`wait_until_done`](Self::wait_until_done).
    pub fn run(&mut self) -> String {
        self.go();
        self.wait_until_done()
    }

    /// Lets the workload exit, and says how it did.
    pub fn status(mut self) -> ExitStatus {
        // `wait` closes standard input first.
        self.child.wait().expect("the workload is our child")
    }

    /// Lets the workload exit, and checks that it succeeded.
    pub fn finish(self) {
        let status = self.status();
        assert!(status.success(), "the workload ended with {status}");
    }

    fn read_until(&mut self, word: &str) -> String {
        let mut printed = String::new();
        for line in &mut self.output {
            let line = line.expect("the workload prints UTF-8");
            if line == word {
                return printed;
            }
            printed.extend([&line, "\n"]);
        }
        panic!("the workload ended before it printed `{word}`; it printed:\n{printed}");
    }
}

impl Drop for Driven {
    fn drop(&mut self) {
        // Both fail only when the process is already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
