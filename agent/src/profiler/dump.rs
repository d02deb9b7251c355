//! Every thread's stack, now, without stopping or signalling the process.
//!
//! A blocked thread's stack is read from its memory, and kept if the thread has not run meanwhile.
//! A running thread is caught by the CPU sampler, turned up high for a moment.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;
use warpwatch_ebpf::python::Outcome;
use warpwatch_ebpf::record::ThreadStatus;
use warpwatch_profile::{Frame, ProfileType};

use super::{Options, Profiler, Purpose};
use crate::Error;
use crate::clock::{self, SECOND};
use crate::governor::Budget;
use crate::process::Scope;
use crate::symbol::Stack;
use crate::wait::Reason;

/// How long to keep trying for a thread that is never caught either resting or running.
const PATIENCE: u64 = 2 * SECOND;

/// A thread's stack, and what its interpreter said of it.
pub struct Seen {
    pub stack: Stack,
    pub outcome: Outcome,
}

/// What a thread was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ThreadState {
    /// On a CPU, or ready for one.
    Running,
    /// Blocked, for this reason, as the leaf of an `off_cpu` stack gives it.
    Blocked(&'static str),
    /// It could not be caught, so it has no stack.
    Unknown,
}

/// One thread of a dump.
#[derive(Clone, Debug)]
pub struct ThreadDump {
    /// Its process.
    pub pid: u32,
    /// Its process's Python version, if any.
    pub python: Option<String>,
    /// The thread.
    pub tid: u32,
    /// The thread's name, as the kernel has it.
    pub name: String,
    /// What it was doing.
    pub state: ThreadState,
    /// Whether it held the GIL.
    pub holds_gil: bool,
    /// Its stack, root first.
    pub frames: Vec<Frame>,
}

impl ThreadState {
    /// The state in words.
    pub fn words(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Blocked(reason) => reason.trim_matches(['[', ']']),
            Self::Unknown => "not caught, so it has no stack",
        }
    }
}

impl ThreadDump {
    /// Threads as one line of JSON, with their frames in folded form.
    pub fn json(threads: &[Self]) -> String {
        let threads = threads.iter().map(|Self { pid, python, tid, name, state, holds_gil, frames }| {
            let frames: Vec<_> = frames.iter().map(ToString::to_string).collect();
            json!({"pid": pid, "python": python, "tid": tid, "name": name, "state": state.words(), "holds_gil": holds_gil, "frames": frames})
        });
        format!("{}\n", json!({"threads": threads.collect::<Vec<_>>()}))
    }
}

/// Dumps a process and its descendants, in order of process and thread.
pub fn dump(pid: u32, trust_kernel: bool) -> Result<Vec<ThreadDump>, Error> {
    let threads = dump_of(Options { trust_kernel, ..Options::new(Scope::Tree(pid)) }, &[])?;
    if threads.is_empty() { Err(Error::NoProcess(pid)) } else { Ok(threads) }
}

/// The same for these processes, or else for the scope's.
pub fn dump_of(options: Options, only: &[u32]) -> Result<Vec<ThreadDump>, Error> {
    let options = Options {
        types: [ProfileType::Cpu].into(),
        hz: 499,
        overhead_budget: Budget::UNLIMITED,
        ..options
    };
    let mut profiler = Profiler::start_with(options, Purpose::Dump, only)?;
    let wanted = profiler.watcher.probes.threads();
    let mut found = BTreeMap::new();
    let (deadline, mut listing) = (clock::now() + PATIENCE, wanted.clone());
    loop {
        listing.retain(|now| {
            !found.contains_key(&now.tid) && wanted.iter().any(|first| first.tid == now.tid)
        });
        if listing.is_empty() || clock::now() > deadline {
            break;
        }
        listing.retain(|status| status.on_cpu == 0);
        for (status, seen) in profiler.watcher.read_resting(&listing) {
            let reason = Reason::of(&status.moment.registers, &seen.outcome);
            let state = if status.blocked_since == 0 {
                ThreadState::Running
            } else {
                ThreadState::Blocked(reason.marker())
            };
            found.insert(status.tid, (state, seen));
        }
        profiler.poll(Duration::from_millis(5));
        for (tid, seen) in profiler.watcher.running.iter_mut().flat_map(|running| running.drain()) {
            found.entry(tid).or_insert((ThreadState::Running, seen));
        }
        listing = profiler.watcher.probes.threads();
    }
    let mut threads: Vec<_> = wanted
        .iter()
        .filter_map(|status| describe(&profiler, status, found.get(&status.tid)))
        .collect();
    threads.sort_by_key(|thread| (thread.pid, thread.tid != thread.pid, thread.tid));
    Ok(threads)
}

fn describe(
    profiler: &Profiler,
    status: &ThreadStatus,
    found: Option<&(ThreadState, Seen)>,
) -> Option<ThreadDump> {
    let process = profiler.watcher.processes.get(&status.image)?;
    let name = std::fs::read(format!("/proc/{}/task/{}/comm", process.pid, status.tid));
    // A thread that has ended with no stack seen is left out.
    (name.is_ok() || found.is_some()).then(|| ThreadDump {
        pid: process.pid,
        python: process.interpreter().map(|(interpreter, _)| interpreter.version.clone()),
        tid: status.tid,
        name: String::from_utf8_lossy(name.unwrap_or_default().trim_ascii_end()).into_owned(),
        state: found.map_or(ThreadState::Unknown, |(state, _)| *state),
        holds_gil: found.is_some_and(|(_, seen)| seen.outcome.has(Outcome::HOLDS_GIL)),
        frames: found
            .iter()
            .flat_map(|(_, seen)| &seen.stack)
            .map(|symbol| symbol.frame.clone())
            .collect(),
    })
}
