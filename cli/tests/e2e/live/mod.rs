//! Tests that profile real processes with real probes. Each confines the agent to what it started.

mod agent;
mod burst;
mod cuda;
mod doctor;
mod engine_files;
mod explore;
mod governor;
mod gpu_metrics;
mod launches;
mod native;
mod processes;
mod python;
mod pytorch;
mod record;
mod recorder;
mod regressions;
mod stacks;
mod waits;

use std::path::Path;
use std::process::Command;

use warpwatch_testbed::workload;

use crate::harness::{Server, warpwatch};

/// A command that runs one of the testbed's Python workloads.
fn script(python: &Path, name: &str) -> Command {
    let mut command = Command::new(python);
    command.arg(workload(name));
    command
}

/// The folded frame of a workload's line that ends in `# line: TAG`.
fn frame_at(function: &str, file: &str, tag: &str) -> String {
    let path = workload(file);
    let source = std::fs::read_to_string(&path).unwrap();
    let line = source.lines().position(|line| line.ends_with(&format!("# line: {tag}"))).unwrap();
    format!("{function} ({}:{})", path.display(), line + 1)
}

/// `warpwatch up` on a free port, once it is watching a process.
fn up(pid: u32, data_dir: &Path, flags: &[&str]) -> Server {
    let mut command = warpwatch(&["up", "--listen", "127.0.0.1:0", "--pid", &pid.to_string()]);
    Server::spawn(command.args(flags).arg("--data-dir").arg(data_dir))
}
