//! When to read a process's mappings again.
//!
//! Each limit is a multiple of what a reading costs, which bounds the share of its time that a
//! process, such as a JIT that maps code all day, can make the agent spend on it.

use crate::clock::SECOND;

/// Following changes may take one part in this many of the agent's time, for each process.
const SHARE: u64 = 200;
/// Unused share is saved up for this long, so that a program's start is followed at once.
const SAVED: u64 = 4 * SECOND;
/// However much a process changes, a CUDA library that it loads is probed within a second.
const LONGEST_DELAY: u64 = SECOND / 2;

#[derive(Clone, Copy, Default)]
pub struct Rereading {
    /// The probes have seen a change.
    pub is_needed: bool,
    /// When to follow up a change, if no sample asks sooner.
    pub due: u64,
    /// CPU time sampled since the last reading.
    pub sampled: u64,
    last: u64,
    cost: u64,
}

impl Rereading {
    /// Notes a reading. Its cost is not known if it had libraries to open, which is paid only once.
    pub fn done(&mut self, now: u64, cost: Option<u64>) {
        let cost = cost.unwrap_or(self.cost).clamp(SECOND / 20_000, SECOND / 100);
        let due = (self.due.max(now.saturating_sub(SAVED)) + SHARE * cost).min(now + LONGEST_DELAY);
        *self = Self { is_needed: false, due, sampled: 0, last: now, cost };
    }

    /// Whether to read before naming a sample. One library can replace another of the same size
    /// with no change that the probes see, so a busy process is also read now and then.
    pub fn is_due_for_sample(&self, now: u64) -> bool {
        let is_allowed = now >= self.due.min(self.last + SHARE / 10 * self.cost);
        self.is_needed && is_allowed || self.sampled >= 10 * SHARE * self.cost
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_of_changes_is_followed_at_once_and_an_endless_one_within_its_share() {
        let (mut rereading, cost, start) = (Rereading::default(), SECOND / 2000, 100 * SECOND);
        let mut times = vec![start];
        for _ in 0..1000 {
            rereading.done(times[times.len() - 1], Some(cost));
            times.push(rereading.due.max(times[times.len() - 1] + cost));
        }
        assert_eq!(times[30], start + 30 * cost);
        assert_eq!(times[1000] - times[500], 500 * SHARE * cost);
    }
}
