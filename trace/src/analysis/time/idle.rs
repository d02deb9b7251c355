//! Idle time by cause, and the longest gaps.

use serde::Serialize;

use super::blame::Host;
use super::gaps::{Fault, Gap};
use super::{Cause, Listed};
use crate::Nanos;
use crate::study::short_name;

const MOST_CAUSES: usize = 200;
const MOST_GAPS: usize = 5;

/// The time in which a device ran nothing, summed over the devices.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Idle {
    /// How many gaps there were.
    pub gap_count: usize,
    /// Gaps that began before the next launch did. None if no work has a launch.
    #[serde(rename = "host_us", skip_serializing_if = "Option::is_none")]
    pub host: Option<Nanos>,
    /// Gaps that began after the next launch did. None if no work has a launch.
    #[serde(rename = "device_wait_us", skip_serializing_if = "Option::is_none")]
    pub device_wait: Option<Nanos>,
    /// Gaps before work whose launch the trace does not have.
    #[serde(rename = "unknown_us")]
    pub unknown: Nanos,
    /// The causes, longest first.
    pub causes: Listed<Cause>,
    /// The time of the causes that are left out.
    #[serde(rename = "other_causes_us")]
    pub other_causes: Nanos,
    /// The longest gaps.
    pub longest: Vec<LongGap>,
}

/// One gap.
#[derive(Clone, Debug, Serialize)]
pub struct LongGap {
    /// The idle device.
    pub device: u32,
    /// When it began.
    #[serde(rename = "start_us")]
    pub start: Nanos,
    /// How long it lasted.
    #[serde(rename = "duration_us")]
    pub duration: Nanos,
    /// The work that ended it.
    pub next: String,
    /// What caused the most of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
}

impl Idle {
    pub(super) fn new(host: &Host, gaps: &[Gap]) -> Self {
        let timeline = host.study.timeline;
        let linked = timeline.work.iter().any(|work| work.launch.is_some());
        let time = |wanted: fn(Fault) -> bool| {
            gaps.iter().filter(|gap| wanted(gap.fault)).map(|gap| gap.span.length()).sum()
        };
        let causes = host.causes(gaps.iter().copied());
        let longest = longest(gaps.iter().copied(), MOST_GAPS).into_iter().map(|gap| LongGap {
            device: gap.device,
            start: gap.span.start,
            duration: gap.span.length(),
            next: short_name(&timeline.names[timeline.work[gap.next].name]),
            cause: host.causes([gap]).into_iter().next(),
        });
        Self {
            gap_count: gaps.len(),
            host: linked.then(|| time(|fault| matches!(fault, Fault::Host(_)))),
            device_wait: linked.then(|| time(|fault| matches!(fault, Fault::Device(_)))),
            unknown: time(|fault| fault == Fault::Unknown),
            other_causes: causes.iter().skip(MOST_CAUSES).map(|cause| cause.time).sum(),
            causes: Listed::first(MOST_CAUSES, causes.into_iter()),
            longest: longest.collect(),
        }
    }
}

/// The longest of some gaps, longest first.
pub(super) fn longest(gaps: impl Iterator<Item = Gap>, most: usize) -> Vec<Gap> {
    let mut kept: Vec<Gap> = Vec::new();
    for gap in gaps {
        let at = kept.partition_point(|own| own.span.length() >= gap.span.length());
        kept.insert(at, gap);
        kept.truncate(most);
    }
    kept
}
