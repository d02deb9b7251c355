//! The findings about time: idle devices, and work that holds them up.

mod busy;
mod idle;
mod unrecorded;

use std::ops::Range;

use super::Time;
use super::blame::Host;
use super::breakdown::Track;
use super::claims::{self, Claims};
use super::gaps::Gap;
use super::syncs::Syncs;
use crate::{Evidence, Finding, Nanos};

/// A finding costs at least a hundredth of the devices' spans, and at least this.
const LEAST_COST: Nanos = Nanos::from_micros(10);

pub(super) fn raise(
    time: &Time,
    host: &Host,
    tracks: &[Track],
    gaps: &[Gap],
    stretches: &[Range<usize>],
    syncs: &Syncs,
    findings: &mut Vec<Finding>,
) {
    let study = host.study;
    let least = time.breakdown.total().per(100).max(LEAST_COST);
    let material = |finding: &Finding| finding.cost >= Some(least);

    // A token trace's slow steps are told as slow tokens.
    let steps = time.steps.as_ref().filter(|_| study.timeline.tokens.is_none());
    let outliers = steps.map_or(&[][..], |steps| &steps.outliers.rows);
    let mut taken = claims::of_outliers(host, gaps, outliers);
    let slow_steps = busy::slow_steps(outliers, taken.iter().copied().sum()).filter(material);
    if slow_steps.is_none() {
        taken.fill(Nanos::ZERO);
    }
    let mut claims = Claims::new(host, gaps, &taken, stretches, syncs);
    findings.extend(unrecorded::take(study, &mut claims.device, least));

    let all = (idle::host_bound(host, &claims.host, least).into_iter())
        .chain(idle::launch_bound(host, &claims.launch_bound))
        .chain(idle::synchronization(study, syncs, &claims.after_syncs))
        .chain(idle::device_wait(host, &claims.device))
        .chain(slow_steps)
        .chain(busy::exposed_communication(study, time, tracks))
        .chain(time.copies.iter().filter_map(|copies| busy::exposed_copies(study, copies)))
        .chain(time.occupancy.as_ref().and_then(|occupancy| busy::underfilled(study, occupancy)));
    findings.extend(all.filter(material));
}

/// A finding whose cost is a measured loss.
fn measured(
    kind: &'static str,
    title: String,
    cost: Nanos,
    fix: impl Into<String>,
    evidence: impl IntoIterator<Item = Evidence>,
) -> Finding {
    Finding {
        kind,
        title,
        cost: Some(cost),
        cost_is_upper_bound: false,
        fix: fix.into(),
        evidence: evidence.into_iter().take(Finding::MOST_EVIDENCE).collect(),
    }
}

/// The same finding, with a cost that is the most that a fix could save.
fn at_most(finding: Finding) -> Finding {
    Finding { cost_is_upper_bound: true, ..finding }
}
