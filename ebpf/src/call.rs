//! How the agent tells a probe what a CUDA or NCCL call is, and when to count it.
//!
//! One program serves every call. What to do and where the arguments are is in the attach cookie.

use bytemuck::{Pod, Zeroable};

use crate::state::Image;

/// How many different functions can be probed in one process.
pub const MAX_CALLS: usize = 128;

/// What a counted call adds to. Each is an index below [`class::COUNT`].
pub mod class {
    /// Launches, by kernel handle.
    pub const LAUNCH: u8 = 0;
    /// Replays, by graph handle.
    pub const REPLAY: u8 = 1;
    /// Bytes copied.
    pub const COPY: u8 = 2;
    /// Bytes allocated.
    pub const ALLOCATION: u8 = 3;
    /// Bytes in collectives.
    pub const COLLECTIVE: u8 = 4;
    /// Room for them all: a power of two, so that a mask bounds an index.
    pub const COUNT: usize = 8;
}

/// The values of [`Call::action`].
pub mod action {
    /// Counts one for the handle in `subject`.
    pub const COUNT_HANDLE: u8 = 0;
    /// Counts the bytes in `amount`.
    pub const COUNT_BYTES: u8 = 1;
    /// Counts the elements in `amount`, whose `ncclDataType_t` is the next argument.
    pub const COUNT_ELEMENTS: u8 = 2;
    /// Counts the bytes of the `CUDA_MEMCPY2D` that `amount` points to.
    pub const COUNT_RECTANGLE: u8 = 3;
    /// Reports the event in `subject` and its stream, while a graph is being captured.
    pub const FOLLOW_EVENT: u8 = 4;
    /// Reports the call when it returns, with what it wrote through `amount` and the name in `subject`.
    pub const REPORT: u8 = 5;
    /// The same, for a call that begins a capture.
    pub const BEGIN_CAPTURE: u8 = 6;
    /// The same, for a call that ends one.
    pub const END_CAPTURE: u8 = 7;
}

/// Stands for an argument that a call does not have.
pub const NO_ARGUMENT: u8 = u8::MAX;

/// A probe's attach cookie. Arguments are numbered from 0 as the integer calling convention has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Call {
    /// Which function, below [`MAX_CALLS`].
    pub index: u8,
    /// The probe acts only while this is the call's tag in [`Gates`].
    pub tag: u8,
    /// One of [`action`].
    pub action: u8,
    /// One of [`class`], for a call that counts.
    pub class: u8,
    /// An argument; but for a call that counts bytes, a number that names the operation.
    pub subject: u8,
    /// An argument.
    pub amount: u8,
    /// The argument that is the stream.
    pub stream: u8,
    /// Whether that argument is instead a launch configuration, which holds the stream.
    pub stream_in_configuration: u8,
}

/// Which probes of an image act, and when. The agent writes it.
///
/// A call moves between links by placing the new probe, changing its tag, and removing the old
/// one, so it is never counted twice or missed.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Gates {
    /// The window in which probes tagged [`Self::WINDOW`] count: its start, middle and end.
    pub window: [u64; 3],
    /// Time to add to each call in each half of the window, to learn how the job responds.
    pub delay_nanos: [u64; 2],
    /// The tag of each call's acting probe, or 0 for none.
    pub tags: [u8; MAX_CALLS],
}

impl Gates {
    /// The tag of probes that are in place only for a window.
    pub const WINDOW: u8 = u8::MAX;
}

/// What an image's probes have done since they were first placed. The probes write it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Usage {
    /// All hits.
    pub total_hits: u64,
    /// Time spent on more than a plain hit: taking stacks, and the delay.
    pub extra_nanos: u64,
    /// Graph captures that are under way.
    pub captures: u64,
    /// Hits in each half of a window.
    pub window_hits: [u64; 2],
    /// The part of `extra_nanos` that fell in each half of a window.
    pub window_extra_nanos: [u64; 2],
    /// What was counted in windows, by class.
    pub window_amounts: [u64; class::COUNT],
    /// Hits of each call, whether its probe acted or not.
    pub hits: [u64; MAX_CALLS],
}

impl Usage {
    /// The agent is told each time that probes which are always in place have had this many hits.
    pub const HITS_PER_NOTICE: u64 = 1024;
}

/// What calls are counted by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct CountKey {
    /// Who called.
    pub image: Image,
    /// One of [`class`].
    pub class: u64,
    /// The handle that was passed, or the result of [`Self::sized`].
    pub subject: u64,
}

impl CountKey {
    /// Stands for every subject for which the map had no room, which keeps the total exact.
    pub const OVERFLOW: u64 = u64::MAX;

    /// An operation and a class of size. Stacks are sampled by call, so without the size one large
    /// copy would be shared among the callers of many small ones.
    #[inline(always)]
    pub fn sized(operation: u8, bytes: u64) -> u64 {
        // Counting leading zeros is a long chain of branches in BPF; this is none.
        let larger_than = |bits: u32| (bytes >> bits).wrapping_neg() >> 63;
        let size = larger_than(8)
            + larger_than(12)
            + larger_than(16)
            + larger_than(20)
            + larger_than(24)
            + larger_than(28);
        size << 8 | u64::from(operation)
    }
}

/// Calls or bytes so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Count {
    /// Counted by probes that were always in place, and so exact; then counted in windows.
    pub amounts: [u64; 2],
    /// How many calls that was.
    pub calls: u64,
}

/// The size of an element of each `ncclDataType_t`, or 0 for one that is not known.
#[inline(always)]
pub fn element_bytes(data_type: u32) -> u64 {
    // From the lowest digit: int8, uint8, int32, uint32, int64, uint64, float16, float32, float64,
    // bfloat16, and the two kinds of float8.
    const SIZES: u64 = 0x1128_4288_4411;
    if data_type < 16 { SIZES >> (4 * data_type) & 15 } else { 0 }
}

const _: () = assert!(size_of::<Call>() == size_of::<u64>());
const _: () = assert!(size_of::<Gates>() == 168);
const _: () = assert!(size_of::<Usage>() == 1144);
const _: () = assert!(size_of::<CountKey>() == 24);
const _: () = assert!(size_of::<Count>() == 24);
