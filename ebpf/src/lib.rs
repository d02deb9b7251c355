//! What the probes and the agent have in common.
//!
//! The programs are in `probes/`, a workspace of its own because it builds for another target.
//! `scripts/build-probes` compiles them to `probes.o`, which is committed so that building
//! Warpwatch needs no BPF linker.
//!
//! - [`state`] is what the maps hold, and [`record`] what the ring buffer carries.
//! - [`python`] walks CPython's frames. It runs in the kernel for a thread that is on a CPU, and
//!   in the agent for one that is blocked.
//! - [`call`] tells the probes what each CUDA call is.
//! - [`sampling`] decides which calls and waits carry a stack.

#![no_std]
#![allow(
    clippy::inline_always,
    reason = "the verifier follows calls badly, so probes inline everything"
)]

pub mod call;
pub mod python;
pub mod record;
pub mod sampling;
pub mod state;
mod x86_64;

pub use x86_64::{PAGE_BYTES, Registers};

/// The compiled probes, aligned as an ELF parser needs.
#[cfg(not(target_arch = "bpf"))]
pub static OBJECT: &[u8] = {
    #[repr(C, align(8))]
    struct Aligned<Bytes: ?Sized>(Bytes);
    static ALIGNED: &Aligned<[u8]> = &Aligned(*include_bytes!("../probes.o"));
    &ALIGNED.0
};
