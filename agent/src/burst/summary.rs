//! What a burst holds and lacks. One with nothing from a device is a failure.

use std::time::Duration;

use serde::Serialize;
use warpwatch_burst::event::tag;

use super::BurstError;
use super::error::cupti_name;
use super::join::Timeline;
use super::recording::{Cut, Recording};

/// What a burst holds and lacks.
#[derive(Clone, Debug, Serialize)]
pub struct BurstSummary {
    /// The kernels that ran.
    pub kernels: u64,
    /// The calls that launched a kernel or a graph.
    pub launches: u64,
    /// How many of them have their caller.
    pub launches_with_stack: u64,
    /// Records that CUPTI or Warpwatch had no room for.
    pub dropped_records: u64,
    /// Whether CUPTI had yet to be finalized when the burst was handed over.
    pub still_attached: bool,
    /// For how long CUPTI recorded.
    pub recorded_nanos: u64,
    /// What a reader must know, as sentences.
    pub notes: Vec<String>,
}

fn explain_emptiness(recording: &Recording, launches_seen: bool) -> String {
    let cupti = cupti_name(recording.cupti_version);
    let length = Duration::from_nanos(recording.window.end - recording.window.start);
    match (recording.unfinished, recording.dropped) {
        (count @ 1.., _) => format!(
            "none of the {count} kernels and copies that were queued had finished after {length:.1?}; \
             the device may be hung, so see `warpwatch dump`, or take a longer burst"
        ),
        (0, count @ 1..) => format!("{cupti} dropped {count} records, and kept none of a device's"),
        (0, 0) if launches_seen => format!(
            "the job launched kernels, but its {cupti} recorded none; it may be too new for the \
             driver, or another profiler may have taken it over"
        ),
        (0, 0) => format!(
            "the job ran no kernel in {length:.1?}; take a burst while it is busy, or a longer one"
        ),
    }
}

impl BurstSummary {
    /// `launches_seen` says whether the probes saw a launch while CUPTI was recording.
    pub(super) fn of(
        recording: &Recording,
        timeline: &Timeline,
        launches_seen: bool,
    ) -> Result<Self, BurstError> {
        let kernels = recording.work.iter().filter(|named| named.tag == tag::KERNEL).count() as u64;
        if kernels == 0 {
            return Err(BurstError::Empty(explain_emptiness(recording, launches_seen)));
        }
        let (&Timeline { launches, launches_with_stack, .. }, mut notes) = (timeline, Vec::new());
        let recorded_nanos = recording.window.end - recording.window.start;
        if let Some(cut) = recording.cut {
            let detail = match cut {
                Cut::Full(records) => format!(" ({records})"),
                Cut::Killed => ", and its last records went with it".to_owned(),
                _ => String::new(),
            };
            let length = Duration::from_nanos(recorded_nanos);
            notes.push(format!(
                "The burst ended after {length:.1?}, since {}{detail}.",
                cut.cause()
            ));
        }
        for (count, what) in [
            (
                recording.dropped,
                "Records that were dropped for want of room, so totals are too low",
            ),
            (recording.unfinished, "Kernels and copies left out because they had not finished"),
            (
                launches - launches_with_stack,
                "Launches that have no caller, since no Python stack was kept",
            ),
        ] {
            notes.extend((count > 0).then(|| format!("{what}: {count}.")));
        }
        Ok(Self {
            kernels,
            launches,
            launches_with_stack,
            dropped_records: recording.dropped,
            still_attached: recording.is_still_attached,
            recorded_nanos,
            notes,
        })
    }

    /// Says what the stacks took from the job, if that is 1% of the burst or more.
    pub(super) fn note_cost(&mut self, nanos_for_a_stack: u64) {
        let total = nanos_for_a_stack.saturating_mul(self.launches_with_stack);
        if total > 0 && total >= self.recorded_nanos / 100 {
            let [each, total] = [nanos_for_a_stack, total].map(Duration::from_nanos);
            self.notes.push(format!(
                "Taking stacks held up each launch by about {each:.0?}, and the job's threads by \
                 {total:.0?} in all. Up to that much of the GPU's idle time is the burst's own."
            ));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_that_stacks_took_is_noted_from_one_percent_of_the_burst() {
        let notes = |launches| {
            let mut summary = BurstSummary {
                kernels: launches,
                launches,
                launches_with_stack: launches,
                dropped_records: 0,
                still_attached: false,
                recorded_nanos: 2_000_000_000,
                notes: Vec::new(),
            };
            summary.note_cost(20_000);
            summary.notes.concat()
        };
        assert_eq!(notes(999), "");
        assert!(notes(30_000).contains("about 20µs, and the job's threads by 600ms in all"));
    }
}
