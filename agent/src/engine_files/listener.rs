//! Finds the watched process that listens on a port.

use std::fs;
use std::os::fd::OwnedFd;

use warpwatch_profile::engine_files::configured_folder;

use crate::describe::procfs::Folder;

const MOST_TABLE_BYTES: u64 = 32 << 20;
const MOST_WORDS_BYTES: u64 = 1 << 20;
/// `TCP_LISTEN`, as `/proc/net/tcp` writes it.
const LISTENING: &str = "0A";

/// A serving engine's process.
pub(super) struct Listener {
    pub pid: u32,
    process: Folder,
    pub root: OwnedFd,
    /// The owner of the files that it makes.
    pub user: u32,
}

/// The sockets that listen on a port in a process's network, named as its descriptors name them.
fn sockets(process: &Folder, port: u32) -> Vec<String> {
    let ending = format!(":{port:04X}");
    let socket = |row: &str| {
        let cells: Vec<_> = row.split_ascii_whitespace().collect();
        let [_, local, _, state, _, _, _, _, _, inode, ..] = cells[..] else { return None };
        (state == LISTENING && local.ends_with(&ending)).then(|| format!("socket:[{inode}]"))
    };
    let of_table = |table| {
        let rows = process.read(table, MOST_TABLE_BYTES);
        String::from_utf8_lossy(&rows).lines().filter_map(socket).collect::<Vec<_>>()
    };
    ["net/tcp", "net/tcp6"].into_iter().flat_map(of_table).collect()
}

impl Listener {
    fn of(pid: u32, port: u32) -> Option<Self> {
        let process = Folder::open(pid)?;
        let sockets = Some(sockets(&process, port)).filter(|sockets| !sockets.is_empty())?;
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten();
        let mut targets = descriptors.filter_map(|entry| fs::read_link(entry.path()).ok());
        targets.find(|target| sockets.iter().any(|socket| target.as_os_str() == &**socket))?;
        // These fail if the process has ended, so the descriptors above were its own.
        let status = process.text("status");
        let users = status.lines().find_map(|line| line.strip_prefix("Uid:"))?;
        let user = users.split_ascii_whitespace().nth(3)?.parse().ok()?;
        Some(Self { pid, root: process.root()?, user, process })
    }

    /// What the processes of one server share.
    fn identity(&self) -> (Option<std::path::PathBuf>, u32) {
        (fs::read_link(format!("/proc/{}/ns/mnt", self.pid)).ok(), self.user)
    }

    pub fn find(watched: &[u32], port: u32) -> Result<Self, String> {
        let mut listeners = watched.iter().filter_map(|pid| Self::of(*pid, port));
        let first = listeners.next().ok_or_else(|| {
            format!(
                "no process that this agent watches listens on port {port}; check --agent, and \
                 give --engine-port if the port is forwarded"
            )
        })?;
        match listeners.find(|other| other.identity() != first.identity()) {
            None => Ok(first),
            Some(other) => Err(format!(
                "processes {} and {} of different containers both listen on port {port}; pick one \
                 with --engine-selector, such as '{{pod=\"vllm-0\"}}'",
                first.pid, other.pid
            )),
        }
    }

    /// The folder that vLLM was told to write traces to.
    pub fn configured_folder(&self) -> Option<String> {
        let words = ["cmdline", "environ"].map(|name| self.process.read(name, MOST_WORDS_BYTES));
        configured_folder(String::from_utf8_lossy(&words.join(&0)).split('\0'))
    }
}
