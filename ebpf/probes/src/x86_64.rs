//! What is particular to x86-64: the calling convention.

use aya_ebpf::programs::{ProbeContext, RetProbeContext};
use warpwatch_ebpf::call::NO_ARGUMENT;

use crate::capture::user_word;

/// A call's arguments, at or just after its function's first instruction.
pub struct Arguments {
    /// The first six, and room to spare so that a mask bounds an index.
    registers: [u64; 8],
    stack_pointer: u64,
}

impl Arguments {
    #[inline(always)]
    pub fn of(context: &ProbeContext) -> Self {
        // SAFETY: the kernel passes the thread's registers.
        let r = unsafe { &*context.regs };
        Self { registers: [r.rdi, r.rsi, r.rdx, r.rcx, r.r8, r.r9, 0, 0], stack_pointer: r.rsp }
    }

    #[inline(always)]
    pub fn get(&self, number: u8) -> u64 {
        match number {
            NO_ARGUMENT => 0,
            ..6 => self.registers[usize::from(core::hint::black_box(number) % 8)],
            // The seventh is just above the return address.
            _ => user_word(self.stack_pointer.wrapping_add(8 * u64::from(number - 5))),
        }
    }

    /// The stack pointer that the call will return with.
    #[inline(always)]
    pub fn stack_after_return(&self) -> u64 {
        self.stack_pointer.wrapping_add(8)
    }
}

/// Whether a call has returned an `int` of 0, and the stack pointer that it returned with.
#[inline(always)]
pub fn returned(context: &RetProbeContext) -> (bool, u64) {
    // SAFETY: the kernel passes the thread's registers.
    let r = unsafe { &*context.regs };
    (r.rax << 32 == 0, r.rsp)
}
