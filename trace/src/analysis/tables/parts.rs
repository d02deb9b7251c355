//! The ways in which the tables group work: by stage, by kernel and by stream.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::Hash;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use serde::Serialize;

use crate::Nanos;
use crate::study::{Kernel, Stage, Study};
use crate::timeline::WorkKind;

/// The part of a trace that a row is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// Steps that read prompts.
    Prefill,
    /// Steps that make the next token of each request.
    Decode,
    /// Steps that do both.
    Mixed,
    /// Work in no stage, in a trace that has stages.
    Other,
    /// The whole of a trace that has no stages.
    All,
}

impl Part {
    /// Its name in a report. The whole trace needs none.
    pub fn label(self) -> Option<&'static str> {
        match self {
            Self::Prefill => Some(Stage::Prefill.label()),
            Self::Decode => Some(Stage::Decode.label()),
            Self::Mixed => Some(Stage::Mixed.label()),
            Self::Other => Some("no stage"),
            Self::All => None,
        }
    }
}

/// The part of each piece of work.
pub(super) fn of_work(study: &Study) -> Vec<Part> {
    let stages = || (0..study.timeline.work.len()).map(|at| study.steps.stage_of(at));
    let rest = if stages().any(|stage| stage.is_some()) { Part::Other } else { Part::All };
    let part = |stage| match stage {
        Some(Stage::Prefill) => Part::Prefill,
        Some(Stage::Decode) => Part::Decode,
        Some(Stage::Mixed) => Part::Mixed,
        None => rest,
    };
    stages().map(part).collect()
}

/// The launches of one kernel in one stage.
pub(super) struct Runs<'a> {
    pub kernel: &'a Kernel,
    pub work: Vec<usize>,
    pub time: Nanos,
}

/// Each stage's kernels, costliest first.
pub(super) fn runs<'a>(study: &'a Study, parts: &[Part]) -> BTreeMap<Part, Vec<Runs<'a>>> {
    let mut all = IndexMap::<_, _, FxBuildHasher>::default();
    for (at, work) in study.timeline.work.iter().enumerate() {
        if work.kind == WorkKind::Kernel {
            let runs = all.entry((parts[at], study.classes.id(at))).or_insert_with(|| Runs {
                kernel: study.classes.kernel(at),
                work: Vec::new(),
                time: Nanos::ZERO,
            });
            runs.work.push(at);
            runs.time += work.span.length();
        }
    }
    all.sort_by_cached_key(|_, runs| Reverse(runs.time));
    let mut stages = BTreeMap::<_, Vec<_>>::new();
    for ((part, _), runs) in all {
        stages.entry(part).or_default().push(runs);
    }
    stages
}

/// The work of each stream of each device, in order.
pub(super) struct Lanes(pub BTreeMap<u32, BTreeMap<u64, Vec<usize>>>);

impl Lanes {
    pub fn new(study: &Study) -> Self {
        let mut devices = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for (at, work) in study.timeline.work.iter().enumerate() {
            devices.entry(work.device).or_default().entry(work.stream).or_default().push(at);
        }
        Self(devices)
    }

    pub fn streams(&self) -> impl Iterator<Item = &[usize]> {
        self.0.values().flat_map(BTreeMap::values).map(Vec::as_slice)
    }
}

/// The time of some work by a key, largest first, each with its first piece of work.
pub(super) fn ranked<K: Hash + Eq>(
    study: &Study,
    work: impl IntoIterator<Item = usize>,
    key: impl Fn(usize) -> Option<K>,
) -> Vec<(usize, Nanos)> {
    let mut times = IndexMap::<_, _, FxBuildHasher>::default();
    for at in work {
        if let Some(key) = key(at) {
            times.entry(key).or_insert((at, Nanos::ZERO)).1 +=
                study.timeline.work[at].span.length();
        }
    }
    let mut times: Vec<_> = times.into_values().collect();
    times.sort_by_key(|(_, time)| Reverse(*time));
    times
}
