//! What is particular to x86-64: registers, instructions and system call numbers.

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, OpAccess,
    Register,
};
use warpwatch_ebpf::Registers;

/// Where the kernel keeps a thread's thread pointer.
pub const THREAD_POINTER: &str = "task_struct.thread.fsbase";
pub const ELF_MACHINE: u16 = object::elf::EM_X86_64;

/// DWARF's register numbers.
pub mod dwarf {
    pub const FRAME_POINTER: usize = 6;
    pub const STACK_POINTER: usize = 7;
    pub const RETURN_ADDRESS: usize = 16;
    pub const COUNT: usize = 17;
}

/// The registers in DWARF's order.
pub fn dwarf_registers(r: &Registers) -> [u64; dwarf::COUNT] {
    [
        r.ax, r.dx, r.cx, r.bx, r.si, r.di, r.bp, r.sp, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13,
        r.r14, r.r15, r.ip,
    ]
}

/// The system call that a blocked thread is in, and its first arguments.
pub fn system_call(registers: &Registers) -> Option<(i64, [u64; 2])> {
    let number = registers.orig_ax.cast_signed();
    (number >= 0).then_some((number, [registers.di, registers.si]))
}

/// Calls that newer architectures have dropped, by what they wait for.
pub const OLD_POLL_CALLS: &[i64] = &[libc::SYS_poll, SELECT, libc::SYS_epoll_wait];
pub const SELECT: i64 = libc::SYS_select;
pub const OLD_SLEEP_CALLS: &[i64] = &[libc::SYS_pause];
pub const OLD_IO_CALLS: &[i64] =
    &[libc::SYS_open, libc::SYS_stat, libc::SYS_lstat, libc::SYS_rename, libc::SYS_unlink];

/// The most bytes that [`ends_with_call`] looks at.
pub const LONGEST_CALL: usize = 8;

fn decode(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE)
        .into_iter()
        .take_while(|one| !one.is_invalid())
}

/// Whether some code ends with a call, so that the address after it can be a return address.
pub fn ends_with_call(code: &[u8]) -> bool {
    (2..=code.len().min(LONGEST_CALL)).any(|length| {
        let mut instructions = decode(&code[code.len() - length..], 0);
        instructions.next().is_some_and(|one| {
            one.len() == length && (one.is_call_near() || one.is_call_near_indirect())
        })
    })
}

/// Where a function's conditional jumps lead when they leave it: the cold part that the compiler split off.
pub fn cold_targets(function: &[u8], address: u64) -> impl Iterator<Item = u64> {
    let inside = address..address.saturating_add(function.len() as u64);
    let targets = decode(function, address)
        .filter(Instruction::is_jcc_short_or_near)
        .map(|one| one.near_branch_target());
    targets.filter(move |target| !inside.contains(target))
}

/// Where a function's direct jumps lead when they leave it: its tail calls and its cold part.
pub fn jumps_out(function: &[u8], address: u64) -> impl Iterator<Item = u64> {
    let inside = address..address.saturating_add(function.len() as u64);
    let jumps = decode(function, address).filter(Instruction::is_jmp_short_or_near);
    let targets = jumps.map(|one| one.near_branch_target());
    targets.filter(move |target| !inside.contains(target)).chain(cold_targets(function, address))
}

/// Where a function jumps to, if all that it does is pass its call on.
pub fn forwards_to(function: &[u8], address: u64) -> Option<u64> {
    let first_branch =
        decode(function, address).take(16).find(|one| one.flow_control() != FlowControl::Next)?;
    first_branch.is_jmp_short_or_near().then(|| first_branch.near_branch_target())
}

/// The offset in a function at which a probe costs least, if there is one.
///
/// The kernel emulates a `push`, but must single-step most other instructions, which takes a second
/// trap. So this is the first `push`, provided that every call that does any work passes it with
/// its arguments intact.
pub fn emulated_instruction(function: &[u8]) -> Option<usize> {
    use Register::{R8, R9, RCX, RDI, RDX, RSI, RSP};
    let mut effects = InstructionInfoFactory::new();
    for one in decode(function, 0).take(16) {
        if one.code() == Code::Push_r64 {
            return usize::try_from(one.ip()).ok();
        }
        let changes_argument = effects.info(&one).used_registers().iter().any(|used| {
            matches!(used.register().full_register(), RDI | RSI | RDX | RCX | R8 | R9 | RSP)
                && writes(used.access())
        });
        let goes_on = match one.flow_control() {
            FlowControl::Next => true,
            FlowControl::ConditionalBranch => only_returns(function, one.near_branch_target()),
            _ => false,
        };
        if changes_argument || !goes_on {
            break;
        }
    }
    None
}

/// Does nothing, and begins with an instruction that the kernel emulates.
#[unsafe(naked)]
pub extern "C" fn emulated_site(_: u64) {
    std::arch::naked_asm!("push rbp", "pop rbp", "ret")
}

/// Does as little, and is never probed.
#[unsafe(naked)]
pub extern "C" fn unprobed_site(_: u64) {
    std::arch::naked_asm!("push rbx", "pop rbx", "ret")
}

/// Does nothing, and begins with an instruction that the kernel single-steps.
#[unsafe(naked)]
pub extern "C" fn stepped_site(_: u64) {
    std::arch::naked_asm!("cmp rdi, 1", "ret")
}

fn writes(access: OpAccess) -> bool {
    !matches!(access, OpAccess::None | OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess)
}

/// Whether the code at an offset returns without a call, a branch or a store, as the driver's
/// "already shut down" path does.
fn only_returns(function: &[u8], offset: u64) -> bool {
    let code =
        usize::try_from(offset).ok().and_then(|offset| function.get(offset..)).unwrap_or_default();
    let mut effects = InstructionInfoFactory::new();
    let mut stores = |one: &Instruction| {
        effects.info(one).used_memory().iter().any(|used| writes(used.access()))
    };
    let last = decode(code, offset)
        .take(8)
        .find(|one| one.flow_control() != FlowControl::Next || stores(one));
    last.is_some_and(|one| one.flow_control() == FlowControl::Return)
}

#[cfg(test)]
mod tests {
    use super::*;

    const COMPARE: &[u8] = &[0x81, 0x3d, 0, 0, 0, 1, 0, 0xba, 0x1c, 0x32];
    const PUSH_AND_RETURN: &[u8] = &[0x55, 0x5d, 0xc3];
    const RETURN_4: &[u8] = &[0xb8, 4, 0, 0, 0, 0xc3];
    const SKIP_3: &[u8] = &[0x74, 3];

    #[test]
    fn the_site_is_the_first_push_that_every_working_call_passes() {
        assert_eq!(emulated_instruction(PUSH_AND_RETURN), Some(0));
        assert_eq!(
            emulated_instruction(&[&[0xf3, 0x0f, 0x1e, 0xfa], PUSH_AND_RETURN].concat()),
            Some(4)
        );
        assert_eq!(
            emulated_instruction(&[COMPARE, SKIP_3, PUSH_AND_RETURN, RETURN_4].concat()),
            Some(12)
        );
    }

    #[test]
    fn there_is_no_site_when_that_cannot_be_proved() {
        let (call, store, copy_to_edi) =
            (&[0xe8, 0, 0, 0, 0, 0xc3][..], &[0x89, 0x07, 0xc3][..], &[0x89, 0xf7][..]);
        assert_eq!(emulated_instruction(&[COMPARE, SKIP_3, PUSH_AND_RETURN, call].concat()), None);
        assert_eq!(emulated_instruction(&[COMPARE, SKIP_3, PUSH_AND_RETURN, store].concat()), None);
        assert_eq!(emulated_instruction(&[COMPARE, SKIP_3, PUSH_AND_RETURN].concat()), None);
        assert_eq!(emulated_instruction(&[copy_to_edi, PUSH_AND_RETURN].concat()), None);
        assert_eq!(emulated_instruction(&[RETURN_4, PUSH_AND_RETURN].concat()), None);
    }

    #[test]
    fn a_return_address_follows_a_direct_or_an_indirect_call() {
        assert!(ends_with_call(&[0x90, 0xe8, 1, 2, 3, 4]));
        assert!(ends_with_call(&[0x90, 0x41, 0xff, 0xd4]));
        assert!(ends_with_call(&[0xff, 0x15, 1, 2, 3, 4]));
        assert!(!ends_with_call(&[0xe8, 1, 2, 3, 4, 0x90]));
        assert!(!ends_with_call(&[0x90, 0x90, 0xff, 0xe0]));
    }
}
