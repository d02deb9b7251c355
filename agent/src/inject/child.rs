//! Loads from a child process, which finishes its work even if the agent is killed or stopped.
//!
//! A stop shows in a few system calls unless the tracer repairs it, and lasts until the tracer ends it.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

/// The hidden subcommand that must call [`run_loader_child`] with its one argument.
pub const LOADER_SUBCOMMAND: &str = "load-library";

/// Loads the burst library into a process. The child shares `turn`, and so any lock on it.
pub fn load_from_child(pid: u32, turn: &File) -> Result<(), String> {
    // This path still works after the program's file has been replaced by an upgrade.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("warpwatch").args([LOADER_SUBCOMMAND, &pid.to_string()]);
    command.env_remove("WARPWATCH_TOKEN").env_remove("WARPWATCH_CONFIG");
    // The terminal's signals are for the agent alone.
    command.process_group(0).stderr(Stdio::null());
    let output = turn.try_clone().and_then(|turn| command.stdin(turn).output());
    let output = output.map_err(|error| format!("cannot start the loader: {error}"))?;
    match String::from_utf8_lossy(&output.stdout).trim() {
        "" if output.status.success() => Ok(()),
        "" => Err(format!("the loader ended with {}", output.status)),
        cause => Err(cause.to_owned()),
    }
}

/// The child's side. It returns the cause of a failure, which the caller must print.
pub fn run_loader_child(pid: u32) -> Option<String> {
    // A service manager sends it to every process of the agent's. A load ends within a minute.
    // SAFETY: ignoring a signal installs no handler.
    unsafe { libc::signal(libc::SIGTERM, libc::SIG_IGN) };
    super::load(pid, warpwatch_burst::LIBRARY).err().map(|error| error.to_string())
}
