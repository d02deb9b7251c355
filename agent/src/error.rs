//! Why the agent cannot run. Each message is one line that names the cause and the fix.

use std::io;
use std::path::PathBuf;

/// Why the agent cannot start or go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// This process lacks the named capabilities.
    #[error("cannot load probes: this needs root (it lacks {0}); run with sudo")]
    Unprivileged(String),
    /// The kernel does not describe its own types.
    #[error(
        "cannot load probes: this kernel has no BTF at {path} ({cause}); \
         use a kernel built with CONFIG_DEBUG_INFO_BTF=y, and in a container mount /sys/kernel/btf"
    )]
    NoBtf {
        /// Where it should be.
        path: &'static str,
        /// Why it could not be read.
        cause: String,
    },
    /// The kernel lacks something that the probes use.
    #[error(
        "cannot load probes: this kernel has no {0}; Warpwatch needs Linux 5.15 or later on x86-64"
    )]
    OldKernel(String),
    /// `uprobe_multi` links were asked for, and this kernel's are missing or faulty.
    #[error("cannot use uprobe_multi links: they need Linux 6.10; leave out --uprobe-links")]
    NoMultiLinks,
    /// The kernel's version has a bug that sampling can set off.
    #[error(
        "cannot load probes: Linux {0} can deadlock when a timer reads a process's memory; \
         use 6.1.36, 6.3.10 or later, or --trust-kernel if this one has commit d319f344561d"
    )]
    HazardousKernel(String),
    /// The kernel refused a step although this process is privileged.
    #[error(
        "cannot {step}: {cause}; Warpwatch needs Linux 5.15 or later, outside any user namespace, \
         with BPF and perf events not blocked by lockdown or seccomp"
    )]
    Refused {
        /// What was being done.
        step: String,
        /// What the kernel said.
        cause: String,
    },
    /// `/proc` belongs to another PID namespace, so its numbers would name other processes.
    #[error(
        "/proc is not that of this PID namespace; mount it again, as `unshare --mount-proc` does"
    )]
    ForeignProc,
    /// There is no such process.
    #[error(
        "there is no process {0}; give the pid of a running process, as this machine's `ps` shows it"
    )]
    NoProcess(u32),
    /// The path is not a cgroup.
    #[error("{} is not a cgroup; give a folder under /sys/fs/cgroup", .0.display())]
    NoCgroup(PathBuf),
    /// The command to profile did not start.
    #[error("cannot run {command}: {cause}; check its name and the PATH")]
    Command {
        /// The program.
        command: String,
        /// Why not.
        cause: io::Error,
    },
    /// Another agent holds the data folder.
    #[error("the data folder {} is in use by another agent; stop that one, or give another --data-dir", .0.display())]
    DataDirInUse(PathBuf),
    /// The data folder cannot be used.
    #[error("cannot write to {}: {cause}; give another --data-dir", path.display())]
    DataDir {
        /// The folder.
        path: PathBuf,
        /// Why not.
        cause: io::Error,
    },
    /// The server's address or token cannot be used.
    #[error("{0}")]
    Server(String),
    /// The metrics port cannot be opened.
    #[error("cannot serve metrics on {address}: {cause}; give another --metrics-listen")]
    MetricsPort {
        /// The address.
        address: std::net::SocketAddr,
        /// Why not.
        cause: io::Error,
    },
}

impl Error {
    /// Wraps a kernel's refusal. The verifier's log can run to megabytes, so only its end is logged.
    pub(crate) fn refused(
        step: impl Into<String>,
        error: &(dyn std::error::Error + 'static),
    ) -> Self {
        tracing::debug!("{}", last_lines(&error.to_string()));
        Self::Refused { step: step.into(), cause: root_cause(error) }
    }
}

/// The end of a verifier's log, which says why it gave up.
pub(crate) fn last_lines(log: &str) -> &str {
    log.rmatch_indices('\n').nth(40).map_or(log, |(at, _)| &log[at + 1..])
}

/// The innermost cause of an error, on one line.
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |error| error.source())
        .last()
        .unwrap_or(error)
        .to_string();
    let line = root.lines().next().unwrap_or_default();
    line.split_once(" (os error").map_or(line, |(words, _)| words).to_owned()
}
