//! Finds the call that launched each piece of work.
//!
//! A correlation id is only unique in one process. A runtime call also shares its id with the
//! driver call that it makes, and a trace that was merged from several processes repeats them all.

use std::collections::BTreeMap;

use super::{HostId, Timeline, Work};

/// The most calls with one id that are weighed against each other.
const RIVALS: usize = 64;

/// Sets [`Work::launch`]. The timeline's host events must already be nested.
pub(super) fn link(
    timeline: &Timeline,
    mut calls: Vec<(u64, HostId)>,
    work: Vec<(Work, Option<u64>)>,
) -> Vec<Work> {
    calls.sort_unstable();
    calls.dedup_by(|inner, outer| {
        inner.0 == outer.0 && timeline.event(inner.1).parent == Some(outer.1)
    });
    let rivals = |correlation: Option<u64>| {
        let first = calls.partition_point(|(key, _)| Some(*key) < correlation);
        let same = calls[first..].iter().take_while(move |(key, _)| Some(*key) == correlation);
        same.take(RIVALS).map(|(_, id)| *id)
    };
    let process = |id: HostId| {
        timeline.threads.get(timeline.event(id).thread as usize).map(|thread| thread.pid.as_str())
    };
    // A launch begins before its work ends, and a profiler writes the two close together.
    let unlikeliness = |work: &Work, id: HostId| {
        let call = timeline.event(id);
        (call.span.start > work.span.end, call.place.abs_diff(work.place))
    };

    let contested = calls.windows(2).any(|pair| pair[0].0 == pair[1].0);
    let mut votes = BTreeMap::new();
    for (work, correlation) in work.iter().filter(|_| contested) {
        if let Some(id) = rivals(*correlation).min_by_key(|id| unlikeliness(work, *id)) {
            *votes.entry((work.device, process(id))).or_insert(0_i64) += 1;
        }
    }
    // The process that most of a device's work points to takes the rest of it too.
    let against = |work: &Work, id| -votes.get(&(work.device, process(id))).copied().unwrap_or(0);
    (work.into_iter())
        .map(|(work, correlation)| {
            let launch =
                rivals(correlation).min_by_key(|&id| (against(&work, id), unlikeliness(&work, id)));
            Work { launch, ..work }
        })
        .collect()
}
