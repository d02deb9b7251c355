//! The overlap table: how much of each kernel another stream hides, and whether more could be.

use std::cmp::Reverse;

use serde::Serialize;

use super::parts::ranked;
use super::{Lanes, Part, Runs};
use crate::intervals::{Intervals, Span};
use crate::study::{Class, Study};
use crate::timeline::WorkKind;
use crate::{Evidence, Finding, Nanos};

const HEADROOM_FROM: f64 = 0.45;
const HIDDEN_FROM: f64 = 0.65;

/// A stream that waits for another's event resumes within this time of it.
const HAND_OFF: Nanos = Nanos::from_micros(20);

/// Whether a kernel's time adds to the trace's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// At least 45% of it runs alone.
    Headroom,
    /// Between the two.
    PartlyHidden,
    /// At least 65% of it runs under another stream.
    Hidden,
}

/// How likely it is that a kernel cannot be moved away from its neighbours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Risk {
    /// It has a stream to itself, and no other is seen to wait for it.
    Low,
    /// Its neighbours on its stream come from other functions.
    Medium,
    /// A neighbour comes from the same function or graph, or another stream resumes as it ends.
    High,
}

/// One kernel in one stage.
#[derive(Clone, Debug, Serialize)]
pub struct OverlapRow {
    /// The stage.
    pub stage: Part,
    /// The kernel's whole name.
    pub name: String,
    /// Its name for display.
    pub short_name: String,
    /// What it does.
    pub class: Class,
    /// Its time while no other stream of its device runs.
    #[serde(rename = "alone_us")]
    pub alone: Nanos,
    /// The rest of its time.
    #[serde(rename = "hidden_us")]
    pub hidden: Nanos,
    /// The share of its time that it runs alone. None for a kernel that takes no time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alone_share: Option<f64>,
    /// What that share means.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    /// The risk that most of its time has. None where the trace gives no sign.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dependency_risk: Option<Risk>,
    /// What most often runs before it on its stream.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<String>,
    /// What most often runs after it on its stream.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<String>,
    /// What to do about it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recommendation: Option<&'static str>,
}

fn recommendation(verdict: Verdict, class: Class, risk: Option<Risk>) -> &'static str {
    match (verdict, class, risk) {
        (Verdict::Hidden, ..) => "Leave it: it is already hidden",
        (Verdict::PartlyHidden, ..) => "Launch it earlier to hide the rest",
        (_, Class::Communication, Some(Risk::High)) => {
            "Work waits for it: split the batch to overlap, or fuse it"
        }
        (_, Class::Communication, _) => "Launch it earlier, and wait for it later",
        (_, _, Some(Risk::Low)) => "Launch it while other streams are busy",
        (_, Class::Gemm | Class::Attention | Class::Convolution | Class::Optimizer, _) => {
            "Main work: tune it, or hide other kernels under it"
        }
        (_, _, Some(Risk::High)) => "Fuse it with a neighbour",
        _ => "Fuse it, or move it to a side stream if its neighbours allow",
    }
}

/// What each piece of work shares its device with.
#[derive(Clone, Copy, Default)]
struct Company {
    hidden: Nanos,
    before: Option<usize>,
    after: Option<usize>,
    /// Whether another stream, idle until then, resumes as it ends.
    awaited: bool,
    has_other_streams: bool,
}

pub(super) struct Sharing<'a> {
    study: &'a Study<'a>,
    of_work: Vec<Company>,
}

/// The time in which two streams or more are busy, with the total before each span.
struct Crowded(Vec<(Span, Nanos)>);

impl Crowded {
    /// Each stream counts once, since a kernel may begin before the last one on its stream ends.
    fn new(streams: impl Iterator<Item = Intervals>) -> Self {
        let mut edges = Vec::new();
        for busy in streams {
            edges.extend(busy.spans().iter().flat_map(|span| [(span.start, 1), (span.end, -1)]));
        }
        edges.sort_unstable();
        let (mut spans, mut running, mut total) = (Vec::new(), 0_i64, Nanos::ZERO);
        for pair in edges.windows(2) {
            running += pair[0].1;
            if running > 1 {
                let span = Span { start: pair[0].0, end: pair[1].0 };
                spans.push((span, total));
                total += span.length();
            }
        }
        Self(spans)
    }

    fn until(&self, time: Nanos) -> Nanos {
        let begun = &self.0[..self.0.partition_point(|(span, _)| span.start < time)];
        begun
            .last()
            .map_or(Nanos::ZERO, |(span, before)| *before + (span.end.min(time) - span.start))
    }

    fn within(&self, span: Span) -> Nanos {
        (self.until(span.end) - self.until(span.start))
            .clamp(Nanos::ZERO, span.length().max(Nanos::ZERO))
    }
}

impl<'a> Sharing<'a> {
    pub fn new(study: &'a Study, lanes: &Lanes) -> Self {
        let work = &study.timeline.work;
        let mut of_work = vec![Company::default(); work.len()];
        for pair in lanes.streams().flat_map(|stream| stream.windows(2)) {
            of_work[pair[0]].after = Some(pair[1]);
            of_work[pair[1]].before = Some(pair[0]);
        }
        for streams in lanes.0.values().filter(|streams| streams.len() > 1) {
            let busy =
                streams.values().map(|stream| stream.iter().map(|at| work[*at].span).collect());
            let crowded = Crowded::new(busy);
            let mut all: Vec<_> = streams.values().flatten().copied().collect();
            all.sort_unstable();
            for &at in &all {
                let span = work[at].span;
                let ends_alone =
                    crowded.within(Span { start: span.end - Nanos(1), ..span }) == Nanos::ZERO;
                let next = all.get(all.partition_point(|next| work[*next].span.start < span.end));
                let resumes = next.map(|next| &work[*next]).is_some_and(|next| {
                    next.stream != work[at].stream && next.span.start - span.end <= HAND_OFF
                });
                let company = &mut of_work[at];
                company.hidden = crowded.within(span);
                company.awaited = ends_alone && resumes;
                company.has_other_streams = true;
            }
        }
        Self { study, of_work }
    }

    /// A trace records no tensors' identities, so this weighs signs and proves nothing.
    fn risk(&self, at: usize) -> Option<Risk> {
        let Study { timeline, classes, locations, .. } = self.study;
        let company = self.of_work[at];
        let both_communicate =
            |other| [at, other].map(|at| classes.of(at)) == [Class::Communication; 2];
        let neighbours = [company.before, company.after].into_iter().flatten();
        let mut others = neighbours
            .filter(|other| classes.id(*other) != classes.id(at) && !both_communicate(*other));
        let is_tied = |other: usize| match (locations.line_id(at), locations.line_id(other)) {
            (Some(own), Some(theirs)) => own == theirs,
            _ => {
                locations.is_replayed(at) && timeline.work[at].launch == timeline.work[other].launch
            }
        };
        // An optimizer step waits for the gradients, whatever stream it has.
        if company.awaited || classes.of(at) == Class::Optimizer || others.clone().any(is_tied) {
            Some(Risk::High)
        } else if company.has_other_streams && others.next().is_none() {
            Some(Risk::Low)
        } else {
            locations.line_id(at).map(|_| Risk::Medium)
        }
    }

    fn usual_risk(&self, work: impl Iterator<Item = usize>) -> Option<Risk> {
        self.risk(ranked(self.study, work, |at| Some(self.risk(at))).first()?.0)
    }

    fn alone(&self, at: usize) -> Nanos {
        self.study.timeline.work[at].span.length() - self.of_work[at].hidden
    }

    pub fn row(&self, stage: Part, runs: &Runs) -> OverlapRow {
        let (classes, work) = (&self.study.classes, || runs.work.iter().copied());
        let hidden: Nanos = work().map(|at| self.of_work[at].hidden).sum();
        let alone = runs.time - hidden;
        let verdict =
            alone.share_of(runs.time).zip(hidden.share_of(runs.time)).map(|shares| match shares {
                (alone, _) if alone >= HEADROOM_FROM => Verdict::Headroom,
                (_, hidden) if hidden >= HIDDEN_FROM => Verdict::Hidden,
                _ => Verdict::PartlyHidden,
            });
        let usual = |side: fn(&Company) -> Option<usize>| {
            let neighbour = |at| side(&self.of_work[at]);
            let all =
                ranked(self.study, work(), |at: usize| neighbour(at).map(|at| classes.id(at)));
            Some(classes.kernel(neighbour(all.first()?.0)?).short_name.clone())
        };
        let risk = self.usual_risk(work());
        OverlapRow {
            stage,
            name: runs.kernel.name.clone(),
            short_name: runs.kernel.short_name.clone(),
            class: runs.kernel.class,
            alone,
            hidden,
            alone_share: alone.share_of(runs.time),
            verdict,
            dependency_risk: risk,
            before: usual(|company| company.before),
            after: usual(|company| company.after),
            recommendation: verdict.map(|verdict| recommendation(verdict, runs.kernel.class, risk)),
        }
    }

    /// Kernels that have a side stream and still run alone. Exposed communication is a finding of
    /// the time breakdown, and a kernel of the main stream is simply the work to be done.
    pub fn findings(&self, material: Nanos) -> Vec<Finding> {
        let Study { timeline, classes, locations, .. } = self.study;
        let kernels = (0..timeline.work.len()).filter(|at| {
            timeline.work[*at].kind == WorkKind::Kernel && classes.of(*at) != Class::Communication
        });
        let (mut aside, main): (Vec<_>, Vec<_>) =
            kernels.partition(|at| self.risk(*at) == Some(Risk::Low));
        // Nothing can hide more than the time that the rest of the work runs alone.
        let mut cover: Nanos = main.into_iter().map(|at| self.alone(at)).sum();
        aside.sort_by_key(|at| (classes.id(*at), Reverse(self.alone(*at))));
        let mut findings = Vec::new();
        for runs in aside.chunk_by(|a, b| classes.id(*a) == classes.id(*b)) {
            let alone: Nanos = runs.iter().map(|at| self.alone(*at)).sum();
            let time: Nanos = runs.iter().map(|at| timeline.work[*at].span.length()).sum();
            let (cost, share) = (alone.min(cover), alone.share_of(time).unwrap_or(0.0));
            // One that never runs beside other work may well be unable to.
            if cost < material || share < HEADROOM_FROM || alone == time {
                continue;
            }
            cover -= cost;
            let place =
                locations.line(runs[0]).map(|line| format!(" from {line}")).unwrap_or_default();
            findings.push(Finding {
                kind: "overlap_headroom",
                title: format!(
                    "{}{place} has a stream of its own, yet runs alone for {:.0}% of its time",
                    classes.kernel(runs[0]).short_name,
                    share * 100.0
                ),
                cost: Some(cost),
                cost_is_upper_bound: true,
                fix: "Launch it earlier, while the other streams are busy, and wait for it only where its result is used.".to_owned(),
                evidence: (runs.iter().take(Finding::MOST_EVIDENCE)).map(|at| Evidence::work(timeline, &timeline.work[*at])).collect(),
            });
        }
        findings
    }
}
