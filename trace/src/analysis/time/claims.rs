//! Deals idle time out among the findings, so that no moment of it is counted twice.

use std::cmp::Reverse;
use std::ops::Range;

use super::Outlier;
use super::blame::Host;
use super::gaps::{Fault, Gap};
use super::syncs::Syncs;
use crate::Nanos;
use crate::intervals::Span;

/// Launched work starts within microseconds. A wait of this length has another reason.
const LONG_WAIT: Nanos = Nanos::from_micros(100);

/// Parts of gaps, none of which overlaps another.
#[derive(Default)]
pub(super) struct Claims {
    /// For each row of the synchronisations, the idle time after it.
    pub after_syncs: Vec<Nanos>,
    /// In launch-bound stretches.
    pub launch_bound: Vec<Gap>,
    /// The host's other faults. All of the data loader's time is here.
    pub host: Vec<Gap>,
    /// Long waits of work that was already launched.
    pub device: Vec<Gap>,
}

/// How much of the start of each gap is the excess of a slow step, taken from its longest gaps.
/// The data loader keeps its own.
pub(super) fn of_outliers(host: &Host, gaps: &[Gap], outliers: &[Outlier]) -> Vec<Nanos> {
    let mut taken = vec![Nanos::ZERO; gaps.len()];
    for outlier in outliers {
        let mut left = outlier.excess.idle.min(outlier.duration - outlier.usual);
        let mut own: Vec<_> = (gaps.iter().enumerate())
            .filter_map(|(at, gap)| Some((at, gap.within(outlier.span())?.span.length())))
            .collect();
        own.sort_by_key(|(_, length)| Reverse(*length));
        for (at, length) in own {
            let part = length.min(left).max(Nanos::ZERO);
            left -= part;
            if !host.loads_data_in(&gaps[at]) {
                taken[at] += part;
            }
        }
    }
    taken
}

impl Claims {
    /// Deals out what slow steps have not `taken`.
    pub fn new(
        host: &Host,
        gaps: &[Gap],
        taken: &[Nanos],
        stretches: &[Range<usize>],
        syncs: &Syncs,
    ) -> Self {
        let mut claims =
            Self { after_syncs: vec![Nanos::ZERO; syncs.rows.len()], ..Self::default() };
        let mut in_stretch = vec![false; gaps.len()];
        for range in stretches {
            in_stretch[range.clone()].fill(true);
        }
        for (at, whole) in gaps.iter().enumerate() {
            let from = |gap: &Gap, start| gap.within(Span { start, end: gap.span.end.max(start) });
            let Some(mut gap) = from(whole, whole.span.start + taken[at]) else { continue };
            let launch = match gap.fault {
                Fault::Host(launch) => host.study.timeline.event(launch),
                Fault::Device(_) if whole.span.length() >= LONG_WAIT => {
                    claims.device.push(gap);
                    continue;
                }
                _ => continue,
            };
            if let Some(wait) = from(&gap, launch.span.end)
                && wait.span.length() >= LONG_WAIT
            {
                claims.device.push(wait);
                gap.span.end = wait.span.start;
            }
            if host.loads_data_in(whole) {
                claims.host.push(gap);
                continue;
            }
            if let Some((row, idle)) = syncs.before_gap[at] {
                let own = gap.span.overlap(Span::lasting(whole.span.start, idle));
                claims.after_syncs[row] += own;
                gap.span.start += own;
            }
            let list = if in_stretch[at] { &mut claims.launch_bound } else { &mut claims.host };
            list.extend(from(&gap, gap.span.start));
        }
        claims
    }
}
