//! Warpwatch's eBPF programs. They need Linux 5.15.
//!
//! | Module | Runs on | Does |
//! |---|---|---|
//! | [`lifecycle`] | fork, exec, exit | Keeps the set of watched processes |
//! | [`cpu`] | a timer on each CPU | Samples running threads |
//! | [`wait`] | context switches | Samples blocked time, and lists threads |
//! | [`calls`] | CUDA and NCCL calls | Counts launches, replays and bytes |
//! | [`handouts`] | returns of rare CUDA calls | Learns kernels' names and graphs' contents |
//!
//! All of them take stacks through [`capture`].

#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![allow(internal_features, reason = "the BPF target has atomic adds only as an intrinsic")]
#![allow(
    clippy::inline_always,
    reason = "the verifier follows calls badly, so probes inline everything"
)]

mod calls;
mod capture;
mod cpu;
mod handouts;
mod lifecycle;
mod maps;
mod spent;
mod task;
mod wait;
mod x86_64;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// The verifier refuses a program in which this can be reached.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
