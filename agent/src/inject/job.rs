//! The process to load into, as `/proc` shows it.

use std::fs::{self, File};
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};

use rustix::thread::CapabilitySet;

use super::InjectError;
use crate::describe::{Folder, is_frozen};

const MOST_THREADS: usize = 4096;
/// What is assumed of a first thread's stack that has no limit.
const LARGEST_STACK: u64 = 1 << 28;

pub struct Job {
    pub pid: u32,
    /// A living thread, through which to read what all share. The first one may have exited.
    pub member: u32,
    folder: Folder,
    /// It stays with the program that was running when it was opened, so it fails after an exec.
    pub memory: File,
    /// Where the first thread's stack may lie.
    pub first_stack: Range<u64>,
}

/// A thread's `status` file, which is empty if the thread has gone.
pub struct Status(String);

impl Status {
    pub fn text(&self, key: &str) -> &str {
        let value = self.0.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'));
        value.unwrap_or_default().trim()
    }

    pub fn number(&self, key: &str) -> u32 {
        self.text(key).parse().unwrap_or(0)
    }

    pub fn is_alive(&self) -> bool {
        !matches!(self.text("State").chars().next(), None | Some('Z' | 'X'))
    }

    /// Refuses a process that has such a thread.
    pub fn check(&self) -> Result<(), InjectError> {
        match (self.number("TracerPid"), self.number("Seccomp")) {
            (tracer @ 1.., _) => Err(InjectError::Traced(tracer)),
            _ if self.text("State").starts_with('T') => Err(InjectError::Stopped),
            _ if self.text("x86_Thread_features").contains("shstk") => {
                Err(InjectError::ShadowStack)
            }
            (_, libc::SECCOMP_MODE_STRICT) => Err(InjectError::SeccompStrict),
            // The kernel shows no filter to a process that has one.
            (_, libc::SECCOMP_MODE_FILTER) if Self::own().number("Seccomp") != 0 => {
                Err(InjectError::SeccompUnreadable)
            }
            _ => Ok(()),
        }
    }

    fn own() -> Self {
        Self(fs::read_to_string("/proc/thread-self/status").unwrap_or_default())
    }
}

fn threads(pid: u32) -> impl Iterator<Item = u32> {
    crate::process::threads(pid).take(MOST_THREADS)
}

/// A field of a `stat` file, numbered as in `proc_pid_stat(5)`.
pub fn stat_field(stat: &str, number: usize) -> Option<u64> {
    stat.rsplit_once(')')?.1.split_ascii_whitespace().nth(number - 3)?.parse().ok()
}

impl Job {
    pub fn open(pid: u32) -> Result<Self, InjectError> {
        let folder = Folder::open(pid).ok_or(InjectError::Gone)?;
        let is_alive = |tid: &u32| Status(folder.text(&format!("task/{tid}/status"))).is_alive();
        let member = threads(pid).find(is_alive).ok_or(InjectError::Gone)?;
        // Without this, `map_files` cannot be opened and the process would seem to have no glibc.
        let own = rustix::thread::capabilities(None).map(|sets| sets.effective);
        if !own.is_ok_and(|own| own.contains(CapabilitySet::SYS_ADMIN)) {
            return Err(InjectError::NotPermitted);
        }
        let memory = File::options()
            .read(true)
            .write(true)
            .open(format!("/proc/{pid}/task/{member}/mem"))
            .map_err(InjectError::during("open the process's memory"))?;
        let mut job = Self { pid, member, folder, memory, first_stack: 0..0 };
        job.first_stack = job.find_first_stack().ok_or(InjectError::Gone)?;
        if is_frozen(&job.text(member, "cgroup")) {
            return Err(InjectError::Frozen);
        }
        let mut class = [0; 5];
        let program = File::open(format!("/proc/{member}/exe"));
        match program.and_then(|mut program| program.read_exact(&mut class)) {
            Ok(()) if class == *b"\x7fELF\x01" => Err(InjectError::Not64Bit),
            _ => Ok(job),
        }
    }

    fn find_first_stack(&self) -> Option<Range<u64>> {
        let (stat, limits) = (self.text(self.member, "stat"), self.text(self.member, "limits"));
        let limit = limits.lines().find_map(|line| line.strip_prefix("Max stack size"))?;
        let limit = limit.split_ascii_whitespace().next()?.parse().unwrap_or(LARGEST_STACK);
        // The limit counts the arguments and the environment too, and a path lies above those.
        let (start, environment_end) = (stat_field(&stat, 28)?, stat_field(&stat, 51)?);
        let top = environment_end.max(start).saturating_add(libc::PATH_MAX as u64);
        Some(top.saturating_sub(limit.min(LARGEST_STACK))..start)
    }

    pub fn threads(&self) -> impl Iterator<Item = u32> {
        threads(self.pid)
    }

    /// One of a thread's files, which is empty unless the thread is still this process's.
    pub fn text(&self, tid: u32, name: &str) -> String {
        self.folder.text(&format!("task/{tid}/{name}"))
    }

    pub fn status(&self, tid: u32) -> Status {
        Status(self.text(tid, "status"))
    }

    /// Fails once the process has ended or has started another program.
    pub fn check_alive(&self) -> Result<(), InjectError> {
        // A bad address is an error. Only memory that has gone reads as empty.
        match self.memory.read_at(&mut [0], 0) {
            Ok(0) => Err(InjectError::Gone),
            _ => Ok(()),
        }
    }

    /// Whether a file is the process's program.
    pub fn runs(&self, file: &File) -> bool {
        let id = |file: fs::Metadata| (file.dev(), file.ino());
        let program = fs::metadata(format!("/proc/{}/exe", self.member)).map(id);
        program.is_ok_and(|program| file.metadata().is_ok_and(|file| id(file) == program))
    }

    pub fn words<const COUNT: usize>(&self, address: u64) -> Option<[u64; COUNT]> {
        let mut words = [0_u64; COUNT];
        self.memory.read_exact_at(bytemuck::cast_slice_mut(&mut words), address).ok()?;
        Some(words)
    }
}
