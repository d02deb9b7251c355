//! The place in the program that something came from.

use std::cmp::Reverse;
use std::fmt;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use serde::Serialize;
use warpwatch_profile::Frame;

use crate::study::Study;
use crate::{Finding, Nanos};

/// An operator and a line of model code, as far as the trace has them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Site {
    /// The operator.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operator: Option<String>,
    /// The line, as `function (file:line)`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<String>,
}

impl Site {
    pub(super) fn of_work(study: &Study, work: usize) -> Self {
        Self {
            operator: study.locations.operator(work).map(str::to_owned),
            line: study.locations.line(work).map(Frame::to_string),
        }
    }
}

/// Words to follow a name, as ` in aten::item at step (train.py:7)`. Empty if nothing is known.
impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.operator.iter().try_for_each(|operator| write!(f, " in {operator}"))?;
        self.line.iter().try_for_each(|line| write!(f, " at {line}"))
    }
}

/// Tells lines apart without reading their text: the study holds each line once.
pub(super) fn address(line: Option<&Frame>) -> Option<usize> {
    line.map(|line| std::ptr::from_ref(line).addr())
}

/// Of some work and its costs, the costliest runs of the name and place that cost the most.
pub(super) fn costliest(study: &Study, costs: &[(usize, Nanos)]) -> Vec<usize> {
    let key = |at: usize| {
        let operator = study.locations.operator(at).map(|name| name.as_ptr().addr());
        (study.timeline.work[at].name, operator, address(study.locations.line(at)))
    };
    let mut totals = IndexMap::<_, Nanos, FxBuildHasher>::default();
    for (at, cost) in costs {
        *totals.entry(key(*at)).or_default() += *cost;
    }
    let worst = totals.into_iter().max_by_key(|(_, cost)| *cost).map(|(key, _)| key);
    let mut runs: Vec<_> = costs.iter().filter(|(at, _)| Some(key(*at)) == worst).collect();
    runs.sort_by_key(|(_, cost)| Reverse(*cost));
    runs.into_iter().take(Finding::MOST_EVIDENCE).map(|(at, _)| *at).collect()
}
