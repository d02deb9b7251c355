//! The code that a borrowed thread runs, and what the agent gives it. The code is in `stub.s`.

use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};
use warpwatch_ebpf::{PAGE_BYTES, Registers};

/// The bytes below the stack pointer that a function may use without moving it.
pub const RED_ZONE: u64 = 128;
/// What `/proc` calls the file that the new thread makes.
pub const IMAGE_NAME: &str = "memfd:warpwatch-burst.so";

/// Where three fields lie, counted back from the end of the image.
pub const ENTRY_FROM_END: usize = 24;
pub const READY_FROM_END: usize = 16;
pub const TICKET_FROM_END: usize = 8;

/// The x87, SSE, AVX, AVX-512 and APX registers. Nothing that the stub calls touches AMX's tiles.
const SAVED_STATE: u32 = 0x0008_00e7;
/// How long the new thread waits for the agent to fill the image.
const PATIENCE_MS: u32 = 10_000;

/// The new thread's one argument. It writes it into its file, by which the agent knows the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Ticket {
    pub pages: u16,
    pub code_pages: u16,
    pub nonce: u32,
}

impl Ticket {
    pub fn bytes(self) -> usize {
        usize::from(self.pages) * PAGE_BYTES
    }

    pub fn code_bytes(self) -> usize {
        usize::from(self.code_pages) * PAGE_BYTES
    }
}

/// All that a thread needs to go back to where it was. It lies just below the red zone.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Frame {
    pub ticket: Ticket,
    /// The thread's system call goes on after a signal whose action has any of these flags.
    pub restart_flags: u64,
    /// From `r15` to `rdi`, in the kernel's order.
    registers: [u64; 15],
    flags: u64,
    ip: u64,
}

impl Frame {
    pub fn of(registers: &Registers) -> Self {
        let words: &[u64] = bytemuck::cast_slice(std::slice::from_ref(registers));
        Self {
            registers: std::array::from_fn(|index| words[index]),
            flags: registers.flags,
            ip: registers.ip,
            ..Self::zeroed()
        }
    }

    pub fn address(registers: &Registers) -> u64 {
        registers.sp.wrapping_sub(RED_ZONE + size_of::<Self>() as u64)
    }
}

std::arch::global_asm!(
    include_str!("stub.s"),
    ticket = const offset_of!(Frame, ticket),
    restart_flags = const offset_of!(Frame, restart_flags),
    registers = const offset_of!(Frame, registers),
    ax = const offset_of!(Frame, registers) + offset_of!(Registers, ax),
    ip = const offset_of!(Frame, ip),
    red_zone = const RED_ZONE,
    saved_state = const SAVED_STATE,
    patience_ms = const PATIENCE_MS,
    entry_from_end = const ENTRY_FROM_END,
    ready_from_end = const READY_FROM_END,
    ticket_from_end = const TICKET_FROM_END,
    close = const libc::SYS_close,
    memfd_create = const libc::SYS_memfd_create,
    mmap = const libc::SYS_mmap,
    mprotect = const libc::SYS_mprotect,
    munmap = const libc::SYS_munmap,
    nanosleep = const libc::SYS_nanosleep,
    pwrite64 = const libc::SYS_pwrite64,
    rt_sigaction = const libc::SYS_rt_sigaction,
    rt_sigpending = const libc::SYS_rt_sigpending,
    rt_sigprocmask = const libc::SYS_rt_sigprocmask,
    EINTR = const libc::EINTR,
    MAP_PRIVATE = const libc::MAP_PRIVATE,
    MFD_CLOEXEC = const libc::MFD_CLOEXEC,
    PROT_EXEC = const libc::PROT_EXEC,
    PROT_READ = const libc::PROT_READ,
    PROT_WRITE = const libc::PROT_WRITE,
    SIG_IGN = const libc::SIG_IGN,
    SIG_SETMASK = const libc::SIG_SETMASK,
);

unsafe extern "C" {
    safe static warpwatch_stub_start: [u8; 0];
    safe static warpwatch_stub_borrow: [u8; 0];
    safe static warpwatch_stub_finish_write: [u8; 0];
    safe static warpwatch_stub_end: [u8; 0];
}

/// The functions whose addresses the stub begins with.
pub const IMPORTS: [&str; 3] = ["pthread_create", "pthread_detach", "__errno_location"];

fn offset(label: &[u8; 0]) -> usize {
    label.as_ptr().addr() - warpwatch_stub_start.as_ptr().addr()
}

/// The stub for one process. It never changes, so a later load shares it with a thread still in it.
pub struct Stub {
    pub address: u64,
    pub code: Vec<u8>,
}

impl Stub {
    pub fn code(imports: [u64; IMPORTS.len()]) -> Vec<u8> {
        let start =
            std::ptr::with_exposed_provenance(warpwatch_stub_start.as_ptr().expose_provenance());
        // SAFETY: the two labels enclose read-only bytes of one section.
        let mut code =
            unsafe { std::slice::from_raw_parts::<u8>(start, offset(&warpwatch_stub_end)) }
                .to_vec();
        code[..size_of_val(&imports)].copy_from_slice(bytemuck::bytes_of(&imports));
        code
    }

    /// Where a thread goes to start the new one.
    pub fn borrow(&self) -> u64 {
        self.address + offset(&warpwatch_stub_borrow) as u64
    }

    /// Where a thread goes to write the rest of its data.
    pub fn finish_write(&self) -> u64 {
        self.address + offset(&warpwatch_stub_finish_write) as u64
    }
}
