//! The channel: a sealed memory file that the library maps, and the agent opens through `/proc`.
//!
//! It needs no socket, path or descriptor in the job, so it works across any namespaces. Either side
//! may die or be stopped at any moment, and neither ever waits for the other without a limit.
//!
//! | Step | Agent | Library |
//! |---|---|---|
//! | 1 | Waits for [`Phase::Idle`], fills in the [`Request`], raises its number and wakes the library | |
//! | 2 | Raises the heartbeat, from now on | Attaches CUPTI, and waits for the start |
//! | 3 | Reads the ring | Records until the end, a stop, the job's exit or a lapse of the heartbeat |
//! | 4 | Reads the rest and the [`Outcome`], then sets `released` | Frees the ring's pages, and parks |

use core::ffi::CStr;
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering};

use crate::ring::Ring;

/// The name of the memory file, by which it is found among a process's mappings.
pub const NAME: &CStr = c"warpwatch-burst-channel";
/// Says that the channel is ready, and in this layout. A job keeps the library that it first loaded,
/// so a change of layout needs a new value, and a reader for the old one.
pub const MAGIC: u64 = u64::from_le_bytes(*b"wwburst1");
/// A burst ends when the heartbeat has stood still for this long.
pub const LEASE_NANOS: u64 = 3_000_000_000;
/// The library neither records nor waits for a start longer than this, whatever it is asked.
pub const LONGEST_NANOS: u64 = 60_000_000_000;

/// The whole of the memory file. Every field is atomic, and any bytes are valid.
#[repr(C)]
pub struct Channel {
    /// [`MAGIC`].
    pub magic: AtomicU64,
    /// A [`Phase`].
    pub phase: AtomicU32,
    /// The number of the request that the phase and the outcome are of.
    pub served: AtomicU32,
    /// 1 from when the library subscribes to CUPTI until it has finalized it.
    pub is_attached: AtomicU32,
    /// Written by the agent.
    pub request: Request,
    /// Written by the library.
    pub outcome: Outcome,
    /// The events.
    pub ring: Ring,
}

/// What the agent asks for.
#[repr(C)]
pub struct Request {
    /// Raised for each burst. The library's thread is parked on this futex.
    pub number: AtomicU32,
    /// Set to the number to end that burst early.
    pub stopped: AtomicU32,
    /// Set to the number once all has been read.
    pub released: AtomicU32,
    /// 1 if `cupti` may be loaded; 0 if the job must have it already.
    pub may_load: AtomicU32,
    /// Changes while the agent lives.
    pub heartbeat: AtomicU64,
    /// When to start, since 1970.
    pub start_nanos: AtomicU64,
    /// For how long to record.
    pub duration_nanos: AtomicU64,
    /// CUPTI's name or path, for `dlopen`.
    pub cupti: Text<1024>,
}

/// How a burst went.
#[repr(C)]
pub struct Outcome {
    /// An [`Ending`].
    pub ending: AtomicU32,
    /// CUPTI's result, if a call failed.
    pub result: AtomicU32,
    /// What `cuptiGetVersion` gave, or 0.
    pub cupti_version: AtomicU32,
    /// What `cuDriverGetVersion` gave, or 0.
    pub driver_version: AtomicU32,
    /// Records that CUPTI or the ring had no room for.
    pub dropped: AtomicU64,
    /// When recording began, and when it ended.
    pub clocks: [Clocks; 2],
    /// The function that failed or is missing.
    pub function: Text<64>,
    /// CUPTI's or the loader's words for the failure.
    pub cause: Text<512>,
}

/// CUPTI's clock, read between two readings of the time since 1970.
#[repr(C)]
#[allow(missing_docs, reason = "they are in the order in which they are read")]
pub struct Clocks {
    pub before: AtomicU64,
    pub cupti: AtomicU64,
    pub after: AtomicU64,
}

/// Where the library is with a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Phase {
    /// Parked.
    Idle,
    /// Loading CUPTI, or waiting for the start.
    Attaching,
    /// CUPTI is recording.
    Recording,
    /// Every event is in the ring, and the outcome is whole.
    Finished,
}

/// Why a burst ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Ending {
    /// Its time was up.
    Complete,
    /// The agent asked.
    Stopped,
    /// The heartbeat lapsed.
    AgentGone,
    /// The job called `exit`.
    JobExited,
    /// `dlopen` failed.
    NoCupti,
    /// A function is missing.
    NoFunction,
    /// [`check_versions`](crate::cupti::check_versions) says why.
    BadVersion,
    /// A function failed.
    CallFailed,
}

impl Ending {
    /// The ending with this number.
    pub fn from_number(number: u32) -> Option<Self> {
        use Ending as E;
        [E::Complete, E::Stopped, E::AgentGone, E::JobExited]
            .into_iter()
            .chain([E::NoCupti, E::NoFunction, E::BadVersion, E::CallFailed])
            .find(|ending| *ending as u32 == number)
    }
}

/// Bytes that end at a NUL.
#[repr(C)]
pub struct Text<const ROOM: usize>([AtomicU8; ROOM]);

impl<const ROOM: usize> Text<ROOM> {
    /// Stores as much of the text as fits, and says whether all did.
    pub fn set(&self, text: &[u8]) -> bool {
        let mut kept = text.iter().take(ROOM - 1);
        for byte in &self.0 {
            byte.store(kept.next().copied().unwrap_or(0), Ordering::Relaxed);
        }
        text.len() < ROOM
    }

    /// A copy, whose last byte is a NUL whatever the other side wrote.
    pub fn get(&self) -> [u8; ROOM] {
        let mut copy = [0; ROOM];
        for (to, from) in copy.iter_mut().zip(&self.0).take(ROOM - 1) {
            *to = from.load(Ordering::Relaxed);
        }
        copy
    }
}

const _: () = assert!(size_of::<Request>() == 1064);
const _: () = assert!(size_of::<Outcome>() == 648);
const _: () = assert!(size_of::<Channel>() == 2 * 4096 + crate::ring::BYTES);
