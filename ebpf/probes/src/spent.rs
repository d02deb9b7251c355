//! Times the probes that every process pays for, so that the agent can hold them to its budget.

use crate::maps::{SPENT, value};
use crate::task;

/// Reading the clock twice would double a hit's cost. Odd, since the two probes take turns.
const TIMED_EVERY: u64 = 61;
/// A run that took longer was interrupted or took a stack, which is counted apart.
const LONGEST_RUN: u64 = 2000;

/// Runs a probe on a context switch.
#[inline(always)]
pub fn on_switch(probe: impl FnOnce() -> Option<()>) -> Option<()> {
    let spent = value(SPENT.get_ptr_mut(0))?;
    spent.switch_hits += 1;
    let start = if spent.switch_hits.is_multiple_of(TIMED_EVERY) { task::now() } else { 0 };
    probe();
    if start != 0 {
        spent.switch_nanos += TIMED_EVERY * task::now().wrapping_sub(start).min(LONGEST_RUN);
    }
    Some(())
}

/// Takes a CPU or wait sample.
#[inline(always)]
pub fn on_sample(take: impl FnOnce() -> bool) -> bool {
    let start = task::now();
    let is_sent = take();
    if let Some(spent) = value(SPENT.get_ptr_mut(0)) {
        spent.samples += 1;
        spent.sample_nanos += task::now().wrapping_sub(start);
    }
    is_sent
}
