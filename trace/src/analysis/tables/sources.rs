//! How much of the kernel time has a line of Python, and what would give the rest one.

use serde::Serialize;

use crate::study::Study;
use crate::timeline::WorkKind;
use crate::{Evidence, Finding, Nanos};

/// The share of kernel time, replayed and without a line, from which `--mapping` is suggested.
const WORTH_MAPPING: f64 = 0.1;

/// Shares of the trace's kernel time.
#[derive(Clone, Debug, Serialize)]
pub struct Sources {
    /// What has a line, its own or a mapped one.
    pub located_share: f64,
    /// What graphs replayed.
    pub replayed_share: f64,
    /// What graphs replayed and has no line.
    pub replayed_unlocated_share: f64,
    /// What has its line or operator from the eager trace, if one was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mapped_share: Option<f64>,
}

fn kernels<'a>(study: &'a Study) -> impl Iterator<Item = usize> + 'a {
    let work = &study.timeline.work;
    (0..work.len()).filter(|at| work[*at].kind == WorkKind::Kernel)
}

fn needs_mapping(study: &Study, work: usize) -> bool {
    study.locations.is_replayed(work) && study.locations.line_id(work).is_none()
}

impl Sources {
    pub(super) fn new(study: &Study) -> Option<Self> {
        let places = &study.locations;
        let time = |counts: &dyn Fn(usize) -> bool| -> Nanos {
            let counted = kernels(study).filter(|at| counts(*at));
            counted.map(|at| study.timeline.work[at].span.length()).sum()
        };
        let total = time(&|_| true);
        Some(Self {
            located_share: time(&|at| places.line_id(at).is_some()).share_of(total)?,
            replayed_share: time(&|at| places.is_replayed(at)).share_of(total)?,
            replayed_unlocated_share: time(&|at| needs_mapping(study, at)).share_of(total)?,
            mapped_share: time(&|at| places.is_mapped(at))
                .share_of(total)
                .filter(|_| places.has_mapping()),
        })
    }

    /// What a reader of the kernel table should know about its lines.
    pub(super) fn note(&self) -> Option<String> {
        let percent = |share: f64| format!("{:.1}%", share * 100.0);
        match self.mapped_share {
            Some(share) => Some(format!(
                "Times are this trace's own. For {} of the kernel time, the line or operator comes from the eager trace, and is marked as mapped.",
                percent(share)
            )),
            None if self.replayed_unlocated_share > 0.0 => Some(format!(
                "Graphs replay {} of the kernel time. Those kernels have no line without --mapping.",
                percent(self.replayed_unlocated_share)
            )),
            None => None,
        }
    }

    /// Missing lines cost no time, so this finding has no cost.
    pub(super) fn finding(&self, study: &Study) -> Option<Finding> {
        if self.replayed_unlocated_share < WORTH_MAPPING {
            return None;
        }
        let unplaced = kernels(study).filter(|at| needs_mapping(study, *at));
        let mut largest = super::parts::ranked(study, unplaced, |at| Some(study.classes.id(at)));
        largest.truncate(Finding::MOST_EVIDENCE);
        let (cause, fix) = if self.mapped_share.is_some() {
            (
                "the eager trace gives them no line",
                "Record the eager trace with Python stacks (with_stack=True), in the same stage and at the same batch size, since other shapes run other kernels.",
            )
        } else {
            (
                "a replay records no line for them",
                "Record the same workload once with graphs off (SGLang: --disable-cuda-graph; vLLM: --enforce-eager) and with Python stacks, and pass that trace as --mapping.",
            )
        };
        Some(Finding {
            kind: "needs_mapping",
            title: format!(
                "{} and other kernels, {:.0}% of the kernel time, run from a graph, and {cause}",
                study.classes.kernel(largest.first()?.0).short_name,
                self.replayed_unlocated_share * 100.0,
            ),
            cost: None,
            cost_is_upper_bound: false,
            fix: fix.to_owned(),
            evidence: (largest.iter())
                .map(|(at, _)| Evidence::work(study.timeline, &study.timeline.work[*at]))
                .collect(),
        })
    }
}
