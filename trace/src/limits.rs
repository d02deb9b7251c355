//! The most that the readers take. Each is far above any real trace.

use crate::Problem;

/// The largest file, as it lies on disk.
pub const FILE_BYTES: u64 = 16 << 30;
/// The most that one file may decompress to.
pub const DECOMPRESSED_BYTES: u64 = 64 << 30;
/// The deepest nesting of arrays and objects.
pub const NESTING: usize = 128;
/// The most that a file may grow by when it is decompressed. Real traces grow up to 35 times.
pub const EXPANSION: u64 = 500;
/// The decompressed size up to which [`EXPANSION`] does not apply.
pub const FREE_EXPANSION_BYTES: u64 = 128 << 20;
/// The largest single event, or value in a trace's header.
pub const EVENT_BYTES: usize = 64 << 20;
/// The most events in one file.
pub const EVENTS: u32 = 100_000_000;
/// The deepest stack of host events. Those beyond it are put beside each other.
pub const STACK_DEPTH: usize = 2048;
/// The largest memory snapshot, decompressed. It is held whole while it is read.
pub const PICKLE_BYTES: u64 = 4 << 30;
/// The most objects in one memory snapshot.
pub const PICKLE_OBJECTS: u32 = 1 << 27;
/// How many values a snapshot's shared references may unfold to, for each of its bytes.
pub const PICKLE_VISITS_PER_BYTE: usize = 4;
/// The largest token trace, decompressed. It is held whole while it is read.
pub const TOKEN_TRACE_BYTES: u64 = 1 << 30;

pub(crate) fn too_deep() -> Problem {
    Problem::TooLarge(format!("its nesting is deeper than the limit of {NESTING} levels"))
}

pub(crate) fn too_many_events() -> Problem {
    Problem::TooLarge(format!("it has more than the limit of {EVENTS} events; record fewer steps"))
}

pub(crate) fn event_too_large() -> Problem {
    Problem::TooLarge(format!("one value is larger than the limit of {} MiB", EVENT_BYTES >> 20))
}
