//! How long work waited after its launch, and where the host could not launch fast enough.

use std::cmp::Reverse;
use std::ops::Range;

use serde::Serialize;

use super::Listed;
use super::gaps::{Fault, Gap};
use crate::Nanos;
use crate::intervals::Span;
use crate::study::{Study, short_name};
use crate::timeline::WorkKind;

/// A longer gap is one slow thing on the host, and not the cost of launching.
const LONGEST_GAP: Nanos = Nanos::from_micros(500);
/// A device that stays busy for longer has work in its queue again.
const LONGEST_RUN: Nanos = Nanos::from_micros(500);
const FEWEST_GAPS: usize = 5;
const LEAST_IDLE_SHARE: f64 = 0.2;
const MOST_STRETCHES: usize = 10;

/// The kernels' launches.
#[derive(Clone, Debug, Serialize)]
pub struct Launches {
    /// The kernels whose launch the trace has.
    pub kernel_count: usize,
    /// Those that seem to start before their launch does, because the two clocks disagree.
    pub early_count: usize,
    /// The median time from the end of a launch call to the start of its kernel.
    #[serde(rename = "delay_p50_us")]
    pub delay_p50: Nanos,
    /// The 99th percentile of that delay.
    #[serde(rename = "delay_p99_us")]
    pub delay_p99: Nanos,
    /// The longest delay.
    #[serde(rename = "delay_max_us")]
    pub delay_max: Nanos,
    /// The length of all launch-bound stretches.
    #[serde(rename = "launch_bound_us")]
    pub bound: Nanos,
    /// The time in them that the device waited for the host.
    #[serde(rename = "launch_bound_idle_us")]
    pub bound_idle: Nanos,
    /// The stretches, most idle first.
    pub stretches: Listed<Stretch>,
}

/// A time in which a device ran work as fast as the host launched it.
#[derive(Clone, Debug, Serialize)]
pub struct Stretch {
    /// The device.
    pub device: u32,
    /// When it began.
    #[serde(rename = "start_us")]
    pub start: Nanos,
    /// How long it lasted.
    #[serde(rename = "duration_us")]
    pub duration: Nanos,
    /// How long the device waited for the host.
    #[serde(rename = "idle_us")]
    pub idle: Nanos,
    /// How many launches it waited for.
    pub late_launches: usize,
    /// The work that the first of them launched.
    pub first: String,
}

fn late(gaps: &[Gap]) -> impl Iterator<Item = &Gap> {
    gaps.iter().filter(|gap| matches!(gap.fault, Fault::Host(_)))
}

fn idle(gaps: &[Gap]) -> Nanos {
    late(gaps).map(|gap| gap.span.length()).sum()
}

fn hull(gaps: &[Gap]) -> Span {
    gaps.iter().map(|gap| gap.span).reduce(Span::hull).unwrap_or_default()
}

/// The launch-bound stretches, as ranges of `gaps`.
pub(super) fn stretches(gaps: &[Gap]) -> Vec<Range<usize>> {
    let short: Vec<_> = (gaps.iter().enumerate())
        .filter(|(_, gap)| matches!(gap.fault, Fault::Host(_)) && gap.span.length() < LONGEST_GAP)
        .collect();
    short
        .chunk_by(|(_, a), (_, b)| a.device == b.device && b.span.start - a.span.end < LONGEST_RUN)
        .filter(|run| run.len() >= FEWEST_GAPS)
        .map(|run| run[0].0..run[run.len() - 1].0 + 1)
        .filter(|range| {
            let gaps = &gaps[range.clone()];
            idle(gaps).share_of(hull(gaps).length()) >= Some(LEAST_IDLE_SHARE)
        })
        .collect()
}

impl Launches {
    pub(super) fn new(study: &Study, gaps: &[Gap], stretches: &[Range<usize>]) -> Option<Self> {
        let timeline = study.timeline;
        let launched = || {
            (timeline.work.iter().filter(|work| work.kind == WorkKind::Kernel))
                .filter_map(|work| Some((timeline.event(work.launch?).span, work.span.start)))
        };
        let mut delays: Vec<_> =
            launched().map(|(call, start)| (start - call.end).max(Nanos::ZERO)).collect();
        delays.sort_unstable();
        let mut stretches: Vec<_> = stretches.iter().map(|range| &gaps[range.clone()]).collect();
        stretches.sort_by_cached_key(|gaps| Reverse(idle(gaps)));
        let rows = stretches.iter().map(|gaps| Stretch {
            device: gaps[0].device,
            start: gaps[0].span.start,
            duration: hull(gaps).length(),
            idle: idle(gaps),
            late_launches: late(gaps).count(),
            first: short_name(&timeline.names[timeline.work[gaps[0].next].name]),
        });
        Some(Self {
            kernel_count: delays.len(),
            early_count: launched().filter(|(call, start)| *start < call.start).count(),
            delay_p50: Nanos::percentile(&delays, 50)?,
            delay_p99: Nanos::percentile(&delays, 99)?,
            delay_max: *delays.last()?,
            bound: stretches.iter().map(|gaps| hull(gaps).length()).sum(),
            bound_idle: stretches.iter().map(|gaps| idle(gaps)).sum(),
            stretches: Listed::first(MOST_STRETCHES, rows),
        })
    }
}
