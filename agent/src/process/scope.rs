//! Which processes the agent may look at.

use std::fs;
use std::path::PathBuf;

use crate::Error;
use crate::describe::cgroup_members;

/// The processes to watch. The agent reads nothing of any other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Every process on the node.
    Node,
    /// A process and its descendants, present and future.
    Tree(u32),
    /// The processes in a cgroup and in those below it.
    Cgroup(PathBuf),
    /// Only what [`Profiler::spawn`](crate::Profiler::spawn) starts, and its descendants.
    Spawned,
}

fn numbered_entries(folder: &str) -> impl Iterator<Item = u32> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn threads(pid: u32) -> impl Iterator<Item = u32> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

fn status_field(pid: u32, name: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    String::from_utf8_lossy(&status)
        .lines()
        .find_map(|line| Some(line.strip_prefix(name)?.trim().to_owned()))
}

pub fn parent(pid: u32) -> Option<u32> {
    status_field(pid, "PPid:")?.parse().ok()
}

/// A thread's id in its own PID namespace.
pub fn thread_id_inside(pid: u32, tid: u32) -> Option<u32> {
    let levels = |id| status_field(id, "NSpid:");
    match levels(tid) {
        Some(ids) => ids.split_whitespace().next_back()?.parse().ok(),
        // It has ended, which matters only in a namespace of the job's own.
        None => (!levels(pid)?.contains(char::is_whitespace)).then_some(tid),
    }
}

/// Whether a process has user-space code to run: it is neither gone, a zombie nor the kernel's.
pub fn is_running(pid: u32) -> bool {
    let has_memory = |tid| {
        fs::read(format!("/proc/{pid}/task/{tid}/statm"))
            .is_ok_and(|sizes| !sizes.starts_with(b"0 "))
    };
    has_memory(pid) || threads(pid).any(has_memory)
}

/// A process's children, found without looking at any other process.
pub fn children(pid: u32) -> Vec<u32> {
    let lists = threads(pid)
        .filter_map(|tid| fs::read_to_string(format!("/proc/{pid}/task/{tid}/children")).ok());
    lists
        .flat_map(|list| {
            list.split_whitespace().filter_map(|child| child.parse().ok()).collect::<Vec<_>>()
        })
        .collect()
}

impl std::fmt::Display for Scope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Node => f.write_str("every process on this node"),
            Self::Tree(pid) => write!(f, "process {pid} and its descendants"),
            Self::Cgroup(path) => write!(f, "the processes in {}", path.display()),
            Self::Spawned => f.write_str("the command and its descendants"),
        }
    }
}

impl Scope {
    /// The processes to start from.
    pub(crate) fn roots(&self) -> Result<Vec<u32>, Error> {
        match self {
            Self::Node => Ok(numbered_entries("/proc").collect()),
            Self::Tree(pid) => {
                // `top -H` shows a thread's id where a process's is expected.
                let process = status_field(*pid, "Tgid:").and_then(|id| id.parse().ok());
                process
                    .filter(|pid| is_running(*pid))
                    .map(|pid| vec![pid])
                    .ok_or(Error::NoProcess(*pid))
            }
            Self::Cgroup(path) => cgroup_members(path).map_err(|_| Error::NoCgroup(path.clone())),
            Self::Spawned => Ok(Vec::new()),
        }
    }
}
