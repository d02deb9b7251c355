//! What a blocked thread is waiting for, by the system call that it is in.
//!
//! The call and its arguments tell this without any symbol, so it works on a stripped interpreter.

use warpwatch_ebpf::Registers;
use warpwatch_ebpf::python::Outcome;

use crate::python::Interpreter;
use crate::x86_64;

const LOCK_CALLS: &[i64] = &[
    libc::SYS_futex,
    libc::SYS_futex_waitv,
    libc::SYS_flock,
    libc::SYS_semtimedop,
    libc::SYS_semop,
];
const SLEEP_CALLS: &[i64] = &[
    libc::SYS_nanosleep,
    libc::SYS_clock_nanosleep,
    libc::SYS_rt_sigtimedwait,
    libc::SYS_rt_sigsuspend,
];
const POLL_CALLS: &[i64] = &[
    libc::SYS_ppoll,
    libc::SYS_pselect6,
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_pwait2,
    libc::SYS_accept,
    libc::SYS_accept4,
];
const CHILD_CALLS: &[i64] = &[libc::SYS_wait4, libc::SYS_waitid];
const IO_CALLS: &[i64] = &[
    libc::SYS_read,
    libc::SYS_readv,
    libc::SYS_pread64,
    libc::SYS_preadv,
    libc::SYS_preadv2,
    libc::SYS_write,
    libc::SYS_writev,
    libc::SYS_pwrite64,
    libc::SYS_pwritev,
    libc::SYS_pwritev2,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_recvmmsg,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_sendmmsg,
    libc::SYS_sendfile,
    libc::SYS_copy_file_range,
    libc::SYS_connect,
    libc::SYS_openat,
    libc::SYS_close,
    libc::SYS_fstat,
    libc::SYS_newfstatat,
    libc::SYS_statx,
    libc::SYS_getdents64,
    libc::SYS_fsync,
    libc::SYS_fdatasync,
    libc::SYS_msync,
    libc::SYS_io_getevents,
    libc::SYS_io_uring_enter,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Gil,
    /// A mutex, a condition, a semaphore, or a queue built on them.
    Lock,
    Io,
    /// Any of several files becoming ready, or a connection arriving.
    Poll,
    Sleep,
    Child,
    /// Not in a system call: a page fault, or stopped by a signal.
    Page,
    Other,
}

impl Reason {
    const ALL: [Self; 8] = [
        Self::Gil,
        Self::Lock,
        Self::Io,
        Self::Poll,
        Self::Sleep,
        Self::Child,
        Self::Page,
        Self::Other,
    ];

    pub fn of(registers: &Registers, python: &Outcome) -> Self {
        let Some((call, [first, _])) = x86_64::system_call(registers) else { return Self::Page };
        let among = |calls: &[i64], old: &[i64]| calls.contains(&call) || old.contains(&call);
        match call {
            libc::SYS_futex
                if python.gil != 0 && Interpreter::gil_range(python.gil).contains(&first) =>
            {
                Self::Gil
            }
            // Before 3.11, `time.sleep` is a `select` on no files.
            libc::SYS_pselect6 | x86_64::SELECT if first == 0 => Self::Sleep,
            _ if among(LOCK_CALLS, &[]) => Self::Lock,
            _ if among(IO_CALLS, x86_64::OLD_IO_CALLS) => Self::Io,
            _ if among(POLL_CALLS, x86_64::OLD_POLL_CALLS) => Self::Poll,
            _ if among(SLEEP_CALLS, x86_64::OLD_SLEEP_CALLS) => Self::Sleep,
            _ if among(CHILD_CALLS, &[]) => Self::Child,
            _ => Self::Other,
        }
    }

    /// The frame at the leaf of a wait's stack.
    pub fn marker(self) -> &'static str {
        match self {
            Self::Gil => "[waiting for the GIL]",
            Self::Lock => "[waiting for a lock]",
            Self::Io => "[waiting for I/O]",
            Self::Poll => "[waiting for I/O readiness]",
            Self::Sleep => "[sleeping]",
            Self::Child => "[waiting for a child process]",
            Self::Page => "[waiting for a page, or stopped]",
            Self::Other => "[waiting]",
        }
    }

    pub fn from_marker(marker: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|reason| reason.marker() == marker)
    }
}
