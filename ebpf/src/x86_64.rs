//! What is particular to x86-64.

use bytemuck::{Pod, Zeroable};

/// The unit in which memory is mapped, and so in which a read can fail.
pub const PAGE_BYTES: usize = 4096;

/// A thread's registers when it last left user space: the kernel's `pt_regs`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
#[allow(missing_docs, reason = "these are the kernel's names")]
pub struct Registers {
    pub r15: u64,
    pub r14: u64,
    pub r13: u64,
    pub r12: u64,
    pub bp: u64,
    pub bx: u64,
    pub r11: u64,
    pub r10: u64,
    pub r9: u64,
    pub r8: u64,
    pub ax: u64,
    pub cx: u64,
    pub dx: u64,
    pub si: u64,
    pub di: u64,
    pub orig_ax: u64,
    pub ip: u64,
    pub cs: u64,
    pub flags: u64,
    pub sp: u64,
    pub ss: u64,
}

const _: () = assert!(size_of::<Registers>() == 168);

impl Registers {
    /// The first address worth copying: a leaf function may keep data in the 128-byte red zone.
    #[inline(always)]
    pub fn stack_start(&self) -> u64 {
        self.sp.wrapping_sub(128) & !(PAGE_BYTES as u64 - 1)
    }

    /// Where this thread's stack ends, or 0 if it runs on a stack of its own making.
    ///
    /// glibc and musl put a thread's control block, which the thread pointer names, at the top of
    /// its stack. The first thread's is on the heap, and the kernel knows where its stack began.
    #[inline(always)]
    pub fn stack_end(&self, thread_pointer: u64, first_stack: u64) -> u64 {
        const LARGEST_STACK: u64 = 1 << 28;
        let (to_thread, to_first) =
            (thread_pointer.wrapping_sub(self.sp), first_stack.wrapping_sub(self.sp));
        let distance = to_thread.min(to_first);
        if distance < LARGEST_STACK { self.sp.wrapping_add(distance) } else { 0 }
    }
}
