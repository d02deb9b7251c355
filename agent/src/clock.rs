//! The clocks. Durations use the monotonic one, which the probes read too.

use rustix::time::{ClockId, clock_gettime};

pub const SECOND: u64 = 1_000_000_000;

fn read(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec.cast_unsigned() * SECOND + time.tv_nsec.cast_unsigned()
}

/// Nanoseconds on the monotonic clock.
pub fn now() -> u64 {
    read(ClockId::Monotonic)
}

/// Nanoseconds since 1970.
pub fn unix_now() -> u64 {
    read(ClockId::Realtime)
}

/// The CPU time that the agent has used.
pub fn own_cpu() -> u64 {
    read(ClockId::ProcessCPUTime)
}

/// The CPU time that this thread has used.
pub fn thread_cpu() -> u64 {
    read(ClockId::ThreadCPUTime)
}
