//! Each step's time as the devices saw it.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::blame::Host;
use super::breakdown::Track;
use super::gaps::Gap;
use super::{Breakdown, Listed, Outlier, outliers};
use crate::Nanos;
use crate::intervals::{Coverage, Intervals, Span};
use crate::study::{Stage, Study};
use crate::timeline::WorkKind;

const MOST_STEPS: usize = 1000;

/// A trace's steps.
#[derive(Clone, Debug, Serialize)]
pub struct StepTimes {
    /// How many steps ran anything on a device.
    pub count: usize,
    /// The steps of each stage, or all of them if they have none.
    pub stages: Vec<StageTime>,
    /// The steps, in order.
    #[serde(flatten)]
    pub each: Listed<StepTime>,
    /// The steps that took much longer than others like them, worst first.
    pub outliers: Listed<Outlier>,
}

/// The steps of one stage.
#[derive(Clone, Debug, Serialize)]
pub struct StageTime {
    /// The stage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<Stage>,
    /// How many steps it has.
    pub count: usize,
    /// Their mean duration.
    #[serde(rename = "mean_us")]
    pub mean: Nanos,
    /// Their median duration.
    #[serde(rename = "p50_us")]
    pub p50: Nanos,
    /// The 99th percentile of their durations.
    #[serde(rename = "p99_us")]
    pub p99: Nanos,
    /// The sum of their breakdowns.
    #[serde(flatten)]
    pub breakdown: Breakdown,
}

/// One step. It runs from the end of the work of the step before to the end of its own, so it
/// holds the wait for its first launch. The first step has no such wait.
#[derive(Clone, Debug, Serialize)]
pub struct StepTime {
    /// Its position among the steps.
    pub index: usize,
    /// Its annotation.
    pub name: String,
    /// Its stage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<Stage>,
    /// How many requests it served.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests: Option<u64>,
    /// How many tokens it took in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
    /// When it began.
    #[serde(rename = "start_us")]
    pub start: Nanos,
    /// How long it lasted.
    #[serde(rename = "duration_us")]
    pub duration: Nanos,
    /// How long its annotation lasted on the host.
    #[serde(rename = "host_us", skip_serializing_if = "Option::is_none")]
    pub host: Option<Nanos>,
    /// How many kernels it launched.
    pub kernel_count: usize,
    /// The sum of their durations.
    #[serde(rename = "kernel_time_us")]
    pub kernel_time: Nanos,
    /// The parts of its duration, with the devices pooled.
    #[serde(flatten)]
    pub breakdown: Breakdown,
}

impl StepTime {
    /// The time that it covers.
    pub fn span(&self) -> Span {
        Span::lasting(self.start, self.duration)
    }
}

/// Every step of [`Study::steps`], in order.
pub(super) fn measure(study: &Study, tracks: &[Track]) -> Vec<StepTime> {
    let pooled = |part: fn(&Track) -> &Intervals| -> Coverage {
        let all: Intervals = tracks.iter().flat_map(|track| part(track).spans()).copied().collect();
        all.spans().iter().copied().collect()
    };
    let (compute, kernels) = (pooled(|track| &track.compute), pooled(|track| &track.kernels));
    let busy = pooled(|track| &track.busy);
    let mut steps: Vec<StepTime> = Vec::new();
    for (index, step) in study.steps.list.iter().enumerate() {
        let device = step.device.unwrap_or_default();
        let mut start = steps.last().map_or_else(|| first_start(study), |last| last.span().end);
        // Before a prefill, an engine may have had no request to serve.
        if step.stage == Some(Stage::Prefill) {
            start = start.max(step.host.unwrap_or(device).start.min(device.start));
        }
        let span = study.steps.after_backlog(Span { start, end: device.end.max(start) });
        let (start, duration) = (span.start, span.length());
        steps.push(StepTime {
            index,
            name: step.name.clone(),
            stage: step.stage,
            requests: step.requests,
            tokens: step.tokens,
            start,
            duration,
            host: step.host.map(Span::length),
            kernel_count: 0,
            kernel_time: Nanos::ZERO,
            breakdown: Breakdown::from_nested([
                compute.within(span),
                kernels.within(span),
                busy.within(span),
                duration,
            ]),
        });
    }
    for (at, work) in study.timeline.work.iter().enumerate() {
        if let Some(step) = study.steps.of(at).filter(|_| work.kind == WorkKind::Kernel) {
            steps[step].kernel_count += 1;
            steps[step].kernel_time += work.span.length();
        }
    }
    steps
}

/// When the first step's work began, or if its streams still ran earlier work, when that ended.
fn first_start(study: &Study) -> Nanos {
    let mut earlier = FxHashMap::default();
    let mut started = FxHashSet::default();
    let mut start = study.steps.list.first().and_then(|step| step.device).unwrap_or_default().start;
    for (at, work) in study.timeline.work.iter().enumerate() {
        let stream = (work.device, work.stream);
        match study.steps.of(at) {
            None => {
                earlier.insert(stream, work.span.end);
            }
            Some(0) if started.insert(stream) => {
                start = earlier.get(&stream).map_or(start, |end| start.max(*end));
            }
            Some(_) => {}
        }
    }
    start
}

/// The steps of each stage, shortest first.
pub(super) fn by_stage(steps: &[StepTime]) -> BTreeMap<Option<Stage>, Vec<&StepTime>> {
    let mut stages = BTreeMap::<_, Vec<_>>::new();
    for step in steps {
        stages.entry(step.stage).or_default().push(step);
    }
    for steps in stages.values_mut() {
        steps.sort_by_key(|step| step.duration);
    }
    stages
}

impl StepTimes {
    pub(super) fn new(host: &Host, gaps: &[Gap], steps: Vec<StepTime>) -> Option<Self> {
        let stages = by_stage(&steps).into_iter().filter_map(|(stage, steps)| {
            let durations: Vec<_> = steps.iter().map(|step| step.duration).collect();
            let breakdown: Breakdown = steps.iter().map(|step| step.breakdown).sum();
            Some(StageTime {
                stage,
                count: steps.len(),
                mean: breakdown.total().per(steps.len()),
                p50: Nanos::percentile(&durations, 50)?,
                p99: Nanos::percentile(&durations, 99)?,
                breakdown,
            })
        });
        let stages: Vec<_> = stages.collect();
        (!steps.is_empty()).then(|| Self {
            count: steps.len(),
            stages,
            outliers: outliers::find(host, gaps, &steps),
            each: Listed::first(MOST_STEPS, steps.into_iter()),
        })
    }
}
