//! Bounded reads of one process's folder in `/proc`.

use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags, open, openat, readlinkat};

/// `PF_KTHREAD` in the kernel's task flags.
const KERNEL_THREAD: u64 = 0x0020_0000;

/// An open `/proc/PID`. Once the process has ended its reads fail, even if the pid is used again.
pub struct Folder(OwnedFd);

/// What `/proc/PID/stat` says of a living process.
pub struct Stat {
    pub short_name: String,
    pub parent: u32,
    pub is_kernel_thread: bool,
    /// In clock ticks since boot. It tells apart two processes that had the same pid.
    pub started: u64,
    /// The addresses of the environment, which an exec changes. None during an exec or an exit.
    pub environment: Option<(u64, u64)>,
}

impl Folder {
    pub fn open(pid: u32) -> Option<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        open(format!("/proc/{pid}"), flags, Mode::empty()).ok().map(Self)
    }

    /// At most `limit` bytes of a file, and none if it cannot be read.
    pub fn read(&self, name: &str, limit: u64) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(4096);
        let read = openat(&self.0, name, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())
            .is_ok_and(|file| File::from(file).take(limit).read_to_end(&mut bytes).is_ok());
        if read { bytes } else { Vec::new() }
    }

    /// A file that the kernel writes as text.
    pub fn text(&self, name: &str) -> String {
        String::from_utf8_lossy(&self.read(name, 64 << 10)).into_owned()
    }

    /// The file name of the executable.
    pub fn executable(&self) -> Option<String> {
        let path = readlinkat(&self.0, "exe", Vec::new()).ok()?;
        let path = path.to_string_lossy();
        Some(path.trim_end_matches(" (deleted)").rsplit('/').next()?.to_owned())
    }

    /// The process's root folder, to resolve its paths in.
    pub fn root(&self) -> Option<OwnedFd> {
        openat(&self.0, "root", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()
    }

    /// None for a process that has ended, whether or not its parent has waited for it.
    pub fn stat(&self) -> Option<Stat> {
        let text = self.text("stat");
        // The name may itself hold spaces and parentheses.
        let (short_name, rest) = text.split_once('(')?.1.rsplit_once(')')?;
        let fields: Vec<_> = rest.split_ascii_whitespace().collect();
        // Numbered as in proc_pid_stat(5).
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        // A main thread that exits before the others is a zombie too.
        if matches!(*fields.first()?, "Z" | "X") && field(20)? <= 1 {
            return None;
        }
        Some(Stat {
            short_name: short_name.to_owned(),
            parent: field(4)?.try_into().ok()?,
            is_kernel_thread: field(9)? & KERNEL_THREAD != 0,
            started: field(22)?,
            environment: field(50).zip(field(51)).filter(|(start, end)| start < end),
        })
    }
}
