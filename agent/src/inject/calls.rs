//! What a stop does to the system call that a thread is in.

use warpwatch_ebpf::Registers;

/// The kernel's own results, which say how a call goes on once a signal or a stop is dealt with.
pub const RESTART_IF_ASKED: u64 = failure(512);
pub const RESTART_ALWAYS: u64 = failure(513);
pub const RESTART_UNLESS_HANDLED: u64 = failure(514);
pub const RESUME_UNLESS_HANDLED: u64 = failure(516);
const INTERRUPTED: u64 = failure(libc::EINTR as u64);

const SYS_IO_PGETEVENTS: i64 = 333;
/// The value for which a waiter on one of glibc's internal locks, or on a mutex, sleeps.
const CONTENDED: u64 = 2;

const fn failure(number: u64) -> u64 {
    number.wrapping_neg()
}

/// Calls that a mere stop can end with `EINTR`, having done nothing; see signal(7). For the reads
/// and writes that is so on a socket with a timeout.
const ENDED_BY_A_STOP: [i64; 21] = [
    libc::SYS_accept,
    libc::SYS_accept4,
    libc::SYS_connect,
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_pwait2,
    libc::SYS_epoll_wait,
    libc::SYS_io_getevents,
    libc::SYS_io_uring_enter,
    libc::SYS_read,
    libc::SYS_readv,
    libc::SYS_recvfrom,
    libc::SYS_recvmmsg,
    libc::SYS_recvmsg,
    libc::SYS_rt_sigtimedwait,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_sendmsg,
    libc::SYS_sendto,
    libc::SYS_write,
    libc::SYS_writev,
    SYS_IO_PGETEVENTS,
];

/// A wait that a stop leaves with its result, from the least disturbed to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wait {
    /// The kernel goes on with it, to the same deadline.
    Exact,
    /// So too, unless it is on a socket with a timeout, which starts again.
    Input,
    /// It ends with `EINTR`, which the agent turns into a restart.
    Restarted,
    /// So too, and its timeout starts again.
    Prolonged,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub number: i64,
    pub arguments: [u64; 6],
}

impl Call {
    /// The call that a stopped thread is in, or is just leaving.
    pub fn of(r: &Registers) -> Option<Self> {
        let number = r.orig_ax.cast_signed();
        (number >= 0).then_some(Self { number, arguments: [r.di, r.si, r.dx, r.r10, r.r8, r.r9] })
    }

    /// From a thread's `syscall` file.
    pub fn parse(line: &str) -> Option<Self> {
        let mut fields = line.split_ascii_whitespace();
        let (number, mut arguments) = (fields.next()?.parse().ok()?, [0; 6]);
        for argument in &mut arguments {
            *argument = u64::from_str_radix(fields.next()?.strip_prefix("0x")?, 16).ok()?;
        }
        Some(Self { number, arguments })
    }

    /// `None` for a call that is no wait, or whose result a stop could change.
    pub fn wait(&self) -> Option<Wait> {
        let [_, second, third, fourth, ..] = self.arguments;
        let restarted = |is_timed| if is_timed { Wait::Prolonged } else { Wait::Restarted };
        match self.number {
            libc::SYS_clock_nanosleep
            | libc::SYS_nanosleep
            | libc::SYS_pause
            | libc::SYS_poll
            | libc::SYS_ppoll
            | libc::SYS_pselect6
            | libc::SYS_restart_syscall
            | libc::SYS_rt_sigsuspend
            | libc::SYS_sched_yield
            | libc::SYS_select
            | libc::SYS_wait4
            | libc::SYS_waitid => Some(Wait::Exact),
            libc::SYS_futex => match int(second) & libc::FUTEX_CMD_MASK {
                libc::FUTEX_WAIT if third & u64::from(u32::MAX) != CONTENDED => Some(Wait::Exact),
                libc::FUTEX_WAIT_BITSET => Some(Wait::Exact),
                _ => None,
            },
            libc::SYS_accept | libc::SYS_accept4 | libc::SYS_read | libc::SYS_readv => {
                Some(Wait::Input)
            }
            libc::SYS_recvfrom if int(fourth) & libc::MSG_WAITALL == 0 => Some(Wait::Input),
            libc::SYS_epoll_wait | libc::SYS_epoll_pwait => Some(restarted(int(fourth) > 0)),
            libc::SYS_epoll_pwait2 | libc::SYS_semtimedop => Some(restarted(fourth != 0)),
            libc::SYS_rt_sigtimedwait => Some(restarted(third != 0)),
            libc::SYS_semop => Some(Wait::Restarted),
            _ => None,
        }
    }

    /// Whether a result is an `EINTR` that the stop may have caused, and the call can be made again.
    pub fn was_ended_by_stop(&self, result: u64) -> bool {
        result == INTERRUPTED && ENDED_BY_A_STOP.contains(&self.number)
    }

    /// The file descriptor of a write that may wait, if it has written only part of its data.
    pub fn short_write(&self, result: u64) -> Option<i32> {
        let [file, _, length, flags, ..] = self.arguments;
        let may_wait = self.number == libc::SYS_write
            || self.number == libc::SYS_sendto && int(flags) & libc::MSG_DONTWAIT == 0;
        (may_wait && result.cast_signed() > 0 && result < length).then(|| int(file))
    }
}

#[expect(clippy::cast_possible_truncation, reason = "an `int` is the low half of its register")]
fn int(register: u64) -> i32 {
    register as i32
}

/// The flags of a signal's action, any of which lets a call with this result go on after it.
pub fn restart_flags(result: u64) -> u64 {
    match result {
        // On x86-64 every handler has `SA_RESTORER` at least.
        RESTART_ALWAYS => u64::MAX,
        RESTART_IF_ASKED => libc::SA_RESTART as u64,
        _ => 0,
    }
}
