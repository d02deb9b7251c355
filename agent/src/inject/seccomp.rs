//! Works out what a thread's seccomp filters would do to the calls that loading makes.

use bytemuck::{Pod, Zeroable};
use libc::{
    BPF_A, BPF_ABS, BPF_ADD, BPF_ALU, BPF_AND, BPF_DIV, BPF_IMM, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT,
    BPF_JMP, BPF_JSET, BPF_LD, BPF_LDX, BPF_LSH, BPF_MEM, BPF_MISC, BPF_MUL, BPF_NEG, BPF_OR,
    BPF_RET, BPF_RSH, BPF_ST, BPF_STX, BPF_SUB, BPF_X, BPF_XOR,
};
use rustc_hash::FxHashSet;

use super::InjectError;

/// The kernel's `sock_filter`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Instruction {
    code: u16,
    if_true: u8,
    if_false: u8,
    constant: u32,
}

macro_rules! calls {
    ($($call:ident)*) => { &[$((libc::$call, stringify!($call).split_at("SYS_".len()).1)),*] };
}

/// Loading fails if one of these does.
const NEEDED: &[(i64, &str)] = calls!(
    SYS_close SYS_exit SYS_futex SYS_memfd_create SYS_mmap SYS_mprotect SYS_munmap SYS_nanosleep
    SYS_pwrite64 SYS_rt_sigprocmask
);
/// The other calls of the stub, of `pthread_create` and `malloc`, and of the library.
const OTHERS: &[(i64, &str)] = calls!(
    SYS_brk SYS_clock_gettime SYS_clock_nanosleep SYS_clone SYS_clone3 SYS_fcntl SYS_fstat
    SYS_ftruncate SYS_getpid SYS_getrandom SYS_gettid SYS_madvise SYS_newfstatat SYS_openat
    SYS_prctl SYS_read SYS_restart_syscall SYS_rseq SYS_rt_sigaction SYS_rt_sigpending
    SYS_sched_getaffinity SYS_set_robust_list
);

const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
/// The flags with which glibc starts a thread. Filters often allow `clone` with these alone.
const THREAD_FLAGS: u32 = 0x003d_0f00;
/// A filter that takes more steps than this to follow is taken to kill.
const MOST_STEPS: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    MayAllow,
    /// It fails whatever its arguments.
    Denies,
    /// With some arguments it kills, or sends `SIGSYS`.
    MayKill,
}

pub fn check(filters: &[Vec<Instruction>]) -> Result<(), InjectError> {
    let with = |calls: &[(i64, &'static str)], wanted| {
        calls.iter().find(|(number, _)| verdict(filters, *number) == wanted).map(|(_, name)| *name)
    };
    match with(NEEDED, Verdict::MayKill).or_else(|| with(OTHERS, Verdict::MayKill)) {
        Some(name) => Err(InjectError::SeccompKills(name)),
        None => with(NEEDED, Verdict::Denies).map(InjectError::SeccompDenies).map_or(Ok(()), Err),
    }
}

pub fn verdict(filters: &[Vec<Instruction>], call: i64) -> Verdict {
    let verdicts = filters.iter().map(|filter| explore(filter, call).unwrap_or(Verdict::MayKill));
    verdicts.max().unwrap_or(Verdict::MayAllow)
}

/// A filter part of the way through. A value is `None` where it depends on an unknown argument.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Machine {
    next: usize,
    a: Option<u32>,
    x: Option<u32>,
    memory: [Option<u32>; 16],
}

/// Follows every way through a filter. `None` if one kills, or cannot be followed.
fn explore(filter: &[Instruction], call: i64) -> Option<Verdict> {
    // By offset in the kernel's `seccomp_data`.
    let field = |offset| match offset {
        0 => u32::try_from(call).ok(),
        4 => Some(AUDIT_ARCH_X86_64),
        16 if call == libc::SYS_clone => Some(THREAD_FLAGS),
        20 if call == libc::SYS_clone => Some(0),
        _ => None,
    };
    let (mut pending, mut forks) = (vec![Machine::default()], FxHashSet::default());
    let mut verdict = Verdict::Denies;
    for _ in 0..MOST_STEPS {
        let Some(mut now) = pending.pop() else { return Some(verdict) };
        let Instruction { code, if_true, if_false, constant } = *filter.get(now.next)?;
        let (code, slot) = (u32::from(code), constant as usize);
        let (class, operation, mode) = (code & 0x07, code & 0xf0, code & 0xe0);
        let operand = if code & BPF_X == 0 { Some(constant) } else { now.x };
        now.next += 1;
        match class {
            BPF_LD | BPF_LDX => {
                let value = match mode {
                    BPF_ABS => field(constant),
                    BPF_IMM => Some(constant),
                    BPF_MEM => *now.memory.get(slot)?,
                    _ => None,
                };
                *(if class == BPF_LD { &mut now.a } else { &mut now.x }) = value;
            }
            BPF_ST => *now.memory.get_mut(slot)? = now.a,
            BPF_STX => *now.memory.get_mut(slot)? = now.x,
            BPF_MISC if mode == 0 => now.x = now.a,
            BPF_MISC => now.a = now.x,
            // Dividing by zero ends a filter with the result that kills.
            BPF_ALU if operation == BPF_DIV && operand.unwrap_or(0) == 0 => return None,
            BPF_ALU => now.a = now.a.zip(operand).and_then(|(a, b)| calculate(operation, a, b)),
            BPF_JMP if operation == BPF_JA => now.next += slot,
            BPF_JMP => {
                let holds = now.a.zip(operand).and_then(|(a, b)| compare(operation, a, b));
                let taken = Machine { next: now.next + usize::from(if_true), ..now };
                now.next += usize::from(if_false);
                match holds {
                    Some(true) => now = taken,
                    Some(false) => {}
                    None => {
                        pending.extend([taken, now].into_iter().filter(|way| forks.insert(*way)));
                        continue;
                    }
                }
            }
            BPF_RET => {
                let result = if code & BPF_A == 0 { constant } else { now.a? };
                match result & libc::SECCOMP_RET_ACTION_FULL {
                    libc::SECCOMP_RET_ALLOW
                    | libc::SECCOMP_RET_LOG
                    | libc::SECCOMP_RET_USER_NOTIF => verdict = Verdict::MayAllow,
                    // With no tracer, a call that is to be traced fails.
                    libc::SECCOMP_RET_ERRNO | libc::SECCOMP_RET_TRACE => {}
                    _ => return None,
                }
                continue;
            }
            _ => return None,
        }
        pending.push(now);
    }
    None
}

fn calculate(operation: u32, a: u32, b: u32) -> Option<u32> {
    match operation {
        BPF_ADD => Some(a.wrapping_add(b)),
        BPF_SUB => Some(a.wrapping_sub(b)),
        BPF_MUL => Some(a.wrapping_mul(b)),
        BPF_DIV => a.checked_div(b),
        BPF_OR => Some(a | b),
        BPF_AND => Some(a & b),
        BPF_XOR => Some(a ^ b),
        BPF_LSH => a.checked_shl(b),
        BPF_RSH => a.checked_shr(b),
        BPF_NEG => Some(a.wrapping_neg()),
        _ => None,
    }
}

fn compare(operation: u32, a: u32, b: u32) -> Option<bool> {
    match operation {
        BPF_JEQ => Some(a == b),
        BPF_JGT => Some(a > b),
        BPF_JGE => Some(a >= b),
        BPF_JSET => Some(a & b != 0),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Opcodes as `tcpdump -dd` prints them.
    const LOAD: u16 = 0x20;
    const AND: u16 = 0x54;
    const IF_EQUAL: u16 = 0x15;
    const RETURN: u16 = 0x06;

    /// Applies an action to one call when its first argument has any bit of a mask, as Docker does.
    fn on_flags(call: i64, mask: u32, action: u32) -> Vec<Vec<Instruction>> {
        let program = [
            (LOAD, 0, 0, 4),
            (IF_EQUAL, 1, 0, 0xc000_003e),
            (RETURN, 0, 0, libc::SECCOMP_RET_KILL_PROCESS),
            (LOAD, 0, 0, 0),
            (IF_EQUAL, 0, 4, call.try_into().unwrap()),
            (LOAD, 0, 0, 16),
            (AND, 0, 0, mask),
            (IF_EQUAL, 1, 0, 0),
            (RETURN, 0, 0, action),
            (RETURN, 0, 0, libc::SECCOMP_RET_ALLOW),
        ];
        let make =
            |(code, if_true, if_false, constant)| Instruction { code, if_true, if_false, constant };
        vec![program.map(make).to_vec()]
    }

    #[test]
    fn a_call_that_kills_with_some_unknown_argument_is_taken_to_kill() {
        let filters = on_flags(libc::SYS_prctl, 1, libc::SECCOMP_RET_KILL_PROCESS);
        assert_eq!(verdict(&filters, libc::SYS_prctl), Verdict::MayKill);
        assert_eq!(verdict(&filters, libc::SYS_mmap), Verdict::MayAllow);
        let filters = on_flags(libc::SYS_mmap, 1, libc::SECCOMP_RET_ERRNO | 1);
        assert_eq!(verdict(&filters, libc::SYS_mmap), Verdict::MayAllow);
    }

    #[test]
    fn clone_is_judged_by_the_flags_of_a_thread() {
        let with = |flag: i32| {
            let filters = on_flags(libc::SYS_clone, flag.cast_unsigned(), libc::SECCOMP_RET_TRAP);
            verdict(&filters, libc::SYS_clone)
        };
        assert_eq!(with(libc::CLONE_NEWUSER), Verdict::MayAllow);
        assert_eq!(with(libc::CLONE_THREAD), Verdict::MayKill);
    }
}
