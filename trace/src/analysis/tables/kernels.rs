//! The kernel table: what each kernel costs, and where it comes from.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::parts::ranked;
use super::{Part, Runs};
use crate::Nanos;
use crate::study::{Class, Study};

/// How many of a kernel's lines a row names.
const MOST_LOCATIONS: usize = 4;

/// One kernel in one stage.
#[derive(Clone, Debug, Serialize)]
pub struct KernelRow {
    /// The stage.
    pub stage: Part,
    /// The kernel's whole name.
    pub name: String,
    /// Its name for display.
    pub short_name: String,
    /// What it does.
    pub class: Class,
    /// The sum of its durations.
    #[serde(rename = "time_us")]
    pub time: Nanos,
    /// Its share of the stage's kernel time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share: Option<f64>,
    /// How often it ran.
    pub launches: usize,
    /// Its median duration.
    #[serde(rename = "p50_us")]
    pub p50: Nanos,
    /// The 99th percentile of its durations.
    #[serde(rename = "p99_us")]
    pub p99: Nanos,
    /// The line behind most of its time.
    #[serde(flatten)]
    pub location: Option<Location>,
    /// The next lines.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_locations: Vec<Location>,
    /// The operator behind most of its time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operator: Option<String>,
    /// Whether any launch has its line or operator from the eager trace.
    pub mapped: bool,
}

/// A line of Python that launches a kernel.
#[derive(Clone, Debug, Serialize)]
pub struct Location {
    /// The frame, as `forward (model.py:12)`.
    #[serde(rename = "location")]
    pub frame: String,
    /// Its share of the kernel's time.
    #[serde(rename = "location_share", skip_serializing_if = "Option::is_none")]
    pub share: Option<f64>,
    /// The innermost `nn.Module` behind most of that share.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
}

impl KernelRow {
    pub(super) fn new(study: &Study, stage: Part, runs: &Runs, total: Nanos) -> Self {
        let (places, work) = (&study.locations, || runs.work.iter().copied());
        let mut lengths: Vec<_> = work().map(|at| study.timeline.work[at].span.length()).collect();
        lengths.sort_unstable();
        let lines = ranked(study, work(), |at| places.line_id(at));
        let operator = ranked(study, work(), |at| places.operator(at)).first().map(|(at, _)| *at);
        let mut locations = lines.iter().take(MOST_LOCATIONS).filter_map(|&(first, time)| {
            let here = work().filter(|at| places.line_id(*at) == places.line_id(first));
            let modules = ranked(study, here, |at| places.module(at));
            Some(Location {
                frame: places.line(first)?.to_string(),
                share: time.share_of(runs.time),
                module: modules.first().and_then(|(at, _)| places.module(*at)).map(str::to_owned),
            })
        });
        Self {
            stage,
            name: runs.kernel.name.clone(),
            short_name: runs.kernel.short_name.clone(),
            class: runs.kernel.class,
            time: runs.time,
            share: runs.time.share_of(total),
            launches: lengths.len(),
            p50: Nanos::percentile(&lengths, 50).unwrap_or_default(),
            p99: Nanos::percentile(&lengths, 99).unwrap_or_default(),
            location: locations.next(),
            other_locations: locations.collect(),
            operator: operator.and_then(|at| places.operator(at)).map(str::to_owned),
            mapped: work().any(|at| places.is_mapped(at)),
        }
    }
}

/// One class of kernels in one stage.
#[derive(Clone, Debug, Serialize)]
pub struct ClassRow {
    /// The stage.
    pub stage: Part,
    /// The class.
    pub class: Class,
    /// The sum of its kernels' durations.
    #[serde(rename = "time_us")]
    pub time: Nanos,
    /// Its share of the stage's kernel time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share: Option<f64>,
    /// How often its kernels ran.
    pub launches: usize,
}

pub(super) fn by_class(stage: Part, kernels: &[Runs], total: Nanos) -> Vec<ClassRow> {
    let mut classes = BTreeMap::<_, (Nanos, usize)>::new();
    for runs in kernels {
        let (time, launches) = classes.entry(runs.kernel.class).or_default();
        *time += runs.time;
        *launches += runs.work.len();
    }
    let row = |(class, (time, launches)): (_, (Nanos, _))| ClassRow {
        stage,
        class,
        time,
        share: time.share_of(total),
        launches,
    };
    let mut rows: Vec<_> = classes.into_iter().map(row).collect();
    rows.sort_by_key(|row| Reverse(row.time));
    rows
}
