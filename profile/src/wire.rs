//! The agent protocol, generated from `proto/warpwatch/v1`.

#![allow(
    missing_docs,
    clippy::pedantic,
    clippy::allow_attributes_without_reason,
    reason = "generated code"
)]

include!(concat!(env!("OUT_DIR"), "/warpwatch.v1.rs"));

/// The newest protocol that this build speaks.
pub const PROTOCOL: u32 = 1;

/// The largest gRPC message that either side sends or accepts.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// The longest that an agent records a burst.
pub const LONGEST_BURST: std::time::Duration = std::time::Duration::from_secs(30);

impl std::ops::AddAssign for Coverage {
    fn add_assign(&mut self, other: Self) {
        self.observed_nanos = self.observed_nanos.saturating_add(other.observed_nanos);
        self.elapsed_nanos = self.elapsed_nanos.saturating_add(other.elapsed_nanos);
        self.events = self.events.saturating_add(other.events);
        self.variance += other.variance;
    }
}
