//! What the burst library and the agent have in common.
//!
//! The library is in `library/`, a workspace of its own because it builds without `std` and against
//! glibc 2.28. `scripts/build-burst` compiles it to `libwarpwatch_burst.so`, which is committed so
//! that building Warpwatch needs no old glibc.
//!
//! - [`control`] is how the agent asks for a burst and follows it, in memory that both have mapped.
//! - [`ring`] carries the [`event`]s that the library makes of CUPTI's records.
//! - [`cupti`] holds the facts about CUPTI: its numbers, its layouts, and which versions are safe.
//!
//! All of this runs inside the job too, so none of it may panic. The library does not link if it can.

#![no_std]

pub mod control;
pub mod cupti;
pub mod event;
pub mod ring;

/// The compiled library, aligned as an ELF parser needs.
#[cfg(feature = "library")]
pub static LIBRARY: &[u8] = {
    #[repr(C, align(8))]
    struct Aligned<Bytes: ?Sized>(Bytes);
    static ALIGNED: &Aligned<[u8]> = &Aligned(*include_bytes!("../libwarpwatch_burst.so"));
    &ALIGNED.0
};
