//! Lists and opens a job's files, which the job chooses and may change at any moment.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// Bounds the work for a process with millions of mappings.
const LONGEST_LISTING: u64 = 64 << 20;

/// The lines of `/proc/PID/maps`.
pub fn mappings(pid: u32) -> Option<impl Iterator<Item = io::Result<Vec<u8>>>> {
    let listing = File::open(format!("/proc/{pid}/maps")).ok()?.take(LONGEST_LISTING);
    Some(BufReader::with_capacity(32 << 10, listing).split(b'\n'))
}

/// The link to the file that is mapped at exactly these addresses.
pub fn mapped_file(pid: u32, start: u64, end: u64) -> PathBuf {
    format!("/proc/{pid}/map_files/{start:x}-{end:x}").into()
}

/// A handle that can be checked but not read, since merely opening a device can have effects.
pub fn handle(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_PATH).open(path)
}

/// A path that leads to a handle's very file.
pub fn path_of(handle: &File) -> String {
    format!("/proc/self/fd/{}", handle.as_raw_fd())
}

/// Opens a handle's file without blocking, or the holder of a lease on it could stall the agent.
pub fn reopen(handle: &File, to_write: bool) -> io::Result<File> {
    File::options().read(true).write(to_write).custom_flags(libc::O_NONBLOCK).open(path_of(handle))
}
