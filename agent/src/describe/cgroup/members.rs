//! Lists the processes in a cgroup.

use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{FsWord, statfs};

use super::MOUNTS;

/// `CGROUP_SUPER_MAGIC` and `CGROUP2_SUPER_MAGIC`.
const FILE_SYSTEMS: [FsWord; 2] = [0x0027_e0eb, 0x6367_7270];

/// The processes in a cgroup and in all below it, in order.
///
/// `path` is the cgroup's folder, or its path as `/proc/PID/cgroup` shows it.
pub fn cgroup_members(path: &Path) -> io::Result<Vec<u32>> {
    let is_folder = statfs(path).is_ok_and(|on| FILE_SYSTEMS.contains(&on.f_type)) && path.is_dir();
    let top = if is_folder { Some(path.to_owned()) } else { MOUNTS.any_folder(path) };
    let top = top.ok_or_else(|| {
        let advice = "give a folder under /sys/fs/cgroup, or a path from /proc/PID/cgroup";
        let message = format!("{} is not a cgroup; {advice}", path.display());
        io::Error::new(io::ErrorKind::NotFound, message)
    })?;
    let mut pids = processes(&top)?;
    let mut pending: Vec<_> = children(&top).collect();
    while let Some(folder) = pending.pop() {
        // It may be gone by now, or be a threaded cgroup, whose processes its parent lists.
        pids.extend(processes(&folder).unwrap_or_default());
        pending.extend(children(&folder));
    }
    // With v1, a process whose threads are in several cgroups is listed in each.
    pids.sort_unstable();
    pids.dedup();
    Ok(pids)
}

/// The processes of one cgroup alone.
pub fn processes(folder: &Path) -> io::Result<Vec<u32>> {
    let list = fs::read_to_string(folder.join("cgroup.procs"))?;
    // A process outside the reader's PID namespace shows as 0.
    Ok(list.lines().filter_map(|line| line.parse().ok()).filter(|pid| *pid != 0).collect())
}

/// The cgroups directly below one.
pub fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|t| t.is_dir())).map(|entry| entry.path())
}
