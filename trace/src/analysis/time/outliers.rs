//! The steps that took much longer than others like them, and why.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::blame::Host;
use super::breakdown::{is_communication, is_compute};
use super::gaps::Gap;
use super::{Breakdown, Listed, Site, StepTime};
use crate::Nanos;
use crate::intervals::Span;
use crate::study::{Study, short_name};

const FEWEST_PEERS: usize = 4;
/// An outlier exceeds the median by this share of it, and by this many median deviations.
const LEAST_EXCESS: f64 = 0.2;
const DEVIATIONS: f64 = 5.0;
const MOST_OUTLIERS: usize = 10;

/// A part of a [`Breakdown`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// Compute.
    Compute,
    /// Exposed communication.
    Communication,
    /// Exposed copies.
    Copies,
    /// Idle time.
    Idle,
}

impl Part {
    pub(super) const ALL: [Self; 4] =
        [Self::Compute, Self::Communication, Self::Copies, Self::Idle];

    /// Its name in a report.
    pub fn label(self) -> &'static str {
        match self {
            Self::Compute => "compute",
            Self::Communication => "exposed communication",
            Self::Copies => "exposed copies",
            Self::Idle => "idle",
        }
    }

    /// Its time in a breakdown.
    pub fn of(self, breakdown: Breakdown) -> Nanos {
        match self {
            Self::Compute => breakdown.compute,
            Self::Communication => breakdown.communication,
            Self::Copies => breakdown.copies,
            Self::Idle => breakdown.idle,
        }
    }
}

/// A slow step, set against the median one of its kind.
#[derive(Clone, Debug, Serialize)]
pub struct Outlier {
    /// Its position among the steps.
    pub index: usize,
    /// Its annotation.
    pub name: String,
    /// When it began.
    #[serde(rename = "start_us")]
    pub start: Nanos,
    /// How long it lasted.
    #[serde(rename = "duration_us")]
    pub duration: Nanos,
    /// How long the median step lasted.
    #[serde(rename = "usual_us")]
    pub usual: Nanos,
    /// How much longer each part was than in that step. A shorter part is negative.
    pub excess: Breakdown,
    /// The part that grew most.
    pub part: Part,
    /// The kernel, copy or cause of idle time that grew most in that part.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub culprit: Option<String>,
}

impl Outlier {
    pub(super) fn span(&self) -> Span {
        Span::lasting(self.start, self.duration)
    }

    pub(super) fn why(&self) -> String {
        let (time, part) = (self.part.of(self.excess), self.part.label());
        let more = if self.part == Part::Idle { "more idle time" } else { &format!("more {part}") };
        match &self.culprit {
            Some(culprit) => format!("{time} {more}, most of all from {culprit}"),
            None => format!("{time} {more}"),
        }
    }
}

pub(super) fn find(host: &Host, gaps: &[Gap], steps: &[StepTime]) -> Listed<Outlier> {
    // Steps are alike if they are of one mode and size. The figures in a name are not its mode.
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for step in steps {
        let mode = step.name.split(|letter: char| letter.is_ascii_digit()).next();
        kinds.entry((step.stage, mode, step.requests, step.tokens)).or_default().push(step);
    }
    let mut slow = Vec::new();
    for mut peers in kinds.into_values().filter(|peers| peers.len() >= FEWEST_PEERS) {
        peers.sort_by_key(|step| step.duration);
        let usual = peers[peers.len() / 2];
        let excess = |step: &StepTime| (step.duration - usual.duration).as_f64();
        let mut deviations: Vec<_> = peers.iter().map(|step| excess(step).abs()).collect();
        deviations.sort_by(f64::total_cmp);
        let limit = (deviations[(peers.len() - 1) / 2] * DEVIATIONS)
            .max(usual.duration.as_f64() * LEAST_EXCESS);
        slow.extend(
            peers.into_iter().filter(|step| excess(step) > limit).map(|step| (step, usual)),
        );
    }
    slow.sort_by_key(|(step, usual)| (Reverse(step.duration - usual.duration), step.index));
    Listed::first(
        MOST_OUTLIERS,
        slow.into_iter().map(|(step, usual)| explain(host, gaps, step, usual)),
    )
}

fn explain(host: &Host, gaps: &[Gap], step: &StepTime, usual: &StepTime) -> Outlier {
    let [compute, communication, copies, idle] =
        Part::ALL.map(|part| part.of(step.breakdown) - part.of(usual.breakdown));
    let excess = Breakdown { compute, communication, copies, idle };
    let part = Part::ALL.into_iter().max_by_key(|part| part.of(excess)).unwrap_or(Part::Idle);
    let culprit = match part {
        Part::Idle => grown_cause(host, gaps, step.span(), usual.span()),
        _ => grown_work(host.study, part, step.span(), usual.span()),
    };
    Outlier {
        index: step.index,
        name: step.name.clone(),
        start: step.start,
        duration: step.duration,
        usual: usual.duration,
        excess,
        part,
        culprit,
    }
}

fn grown_cause(host: &Host, gaps: &[Gap], slow: Span, usual: Span) -> Option<String> {
    let causes = |span| {
        let causes = host.causes(gaps.iter().filter_map(|gap| gap.within(span)));
        causes.into_iter().map(|cause| (cause.to_string(), cause.time, cause.kind))
    };
    let before: FxHashMap<_, _> = causes(usual).map(|(name, time, _)| (name, time)).collect();
    let (name, _, kind) = causes(slow)
        .max_by_key(|(name, time, _)| *time - before.get(name).copied().unwrap_or_default())?;
    (kind != super::CauseKind::Unknown).then_some(name)
}

fn grown_work(study: &Study, part: Part, slow: Span, usual: Span) -> Option<String> {
    let part_of = |at| match (is_compute(study, at), is_communication(study, at)) {
        (true, _) => Part::Compute,
        (_, true) => Part::Communication,
        _ => Part::Copies,
    };
    // For each name: its growth, and its longest run in the slow step.
    let mut names = BTreeMap::<_, (Nanos, (Nanos, usize))>::new();
    for (at, work) in study.timeline.work.iter().enumerate() {
        let (now, before) = (work.span.overlap(slow), work.span.overlap(usual));
        if now + before > Nanos::ZERO && part_of(at) == part {
            let (growth, longest) = names.entry(work.name).or_default();
            *growth += now - before;
            *longest = (*longest).max((now, at));
        }
    }
    let (name, (_, (_, at))) = names.into_iter().max_by_key(|(_, (growth, _))| *growth)?;
    Some(format!("{}{}", short_name(&study.timeline.names[name]), Site::of_work(study, at)))
}
