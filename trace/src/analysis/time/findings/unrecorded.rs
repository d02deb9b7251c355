//! Gaps in which the device probably ran work that the trace lacks. No fix would win that time,
//! so these findings have no cost.

use rustc_hash::FxHashMap;

use super::idle::cite_gaps;
use crate::analysis::time::gaps::Gap;
use crate::study::Study;
use crate::{Finding, Nanos};

/// Takes such gaps out of the long waits of launched work, and tells of those that are material.
pub(super) fn take(study: &Study, waits: &mut Vec<Gap>, least: Nanos) -> Vec<Finding> {
    let timeline = study.timeline;
    let backlog = study.steps.backlog();
    let opens = |gap: &mut Gap| backlog.is_some_and(|span| gap.within(span).is_some());
    let opening: Vec<_> = waits.extract_if(.., opens).collect();

    let in_replay = |gap: &Gap| {
        let launch = timeline.work[gap.next].launch.map(|launch| timeline.event(launch));
        study.locations.is_replayed(gap.next)
            && launch.is_some_and(|launch| launch.span.end <= gap.span.start)
    };
    // Once launched, a graph needs nothing more of the host, so it has no reason to pause. A wait
    // before its first work is suspect only in a trace with such a pause.
    let mut first_work = FxHashMap::default();
    for (at, work) in timeline.work.iter().enumerate() {
        if study.locations.is_replayed(at) {
            first_work.entry(work.launch).or_insert(at);
        }
    }
    let pauses = (waits.iter().filter(|gap| in_replay(gap)))
        .any(|gap| first_work.get(&timeline.work[gap.next].launch) != Some(&gap.next));
    let replaying: Vec<_> = waits.extract_if(.., |gap| pauses && in_replay(gap)).collect();

    let cases = [
        (
            opening,
            "at its start, probably while work ran that was queued before the recording",
            "Record several steps, or synchronise the device before the profiler starts. The \
             idle time and the span include this wait, and the steps do not.",
        ),
        (
            replaying,
            "inside graph replays, so it probably lacks some of their kernels",
            "Record once with graphs off to see every kernel. The idle time includes these gaps. \
             If nothing is missing, look for another process on the device.",
        ),
    ];
    let finding = |(gaps, when, fix): (Vec<Gap>, &str, &str)| {
        let time: Nanos = gaps.iter().map(|gap| gap.span.length()).sum();
        (time >= least).then(|| Finding {
            kind: "unrecorded_work",
            title: format!("The trace shows nothing for {time} {when}"),
            cost: None,
            cost_is_upper_bound: false,
            fix: fix.into(),
            evidence: cite_gaps(timeline, &gaps).collect(),
        })
    };
    cases.into_iter().filter_map(finding).collect()
}
