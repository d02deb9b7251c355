//! What a sweep keeps of one trace: all that its run's row needs, whatever traces lie beside it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Lead, StepTime};
use crate::analysis::ranks;
use crate::analysis::time::Breakdown;
use crate::run::recording::Identity;
use crate::study::Study;
use crate::{Nanos, TraceReport};

/// Enough that the longest over a run's ranks is among them.
const MOST_KERNELS: usize = 16;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Brief {
    pub identity: Identity,
    pub digest: ranks::Digest,
    pub device: Option<String>,
    pub kernel_count: usize,
    pub kernel_time: Nanos,
    pub busy: Nanos,
    pub span: Nanos,
    pub skipped_events: u64,
    pub cut_off: bool,
    pub steps: Vec<StepTime>,
    /// Compute, exposed communication, exposed copies and idle time.
    pub parts: [Nanos; 4],
    /// The time of the longest kernels, by their short names.
    pub kernels: Vec<(String, Nanos)>,
    /// Its first two findings, since a straggler may turn out to explain the first.
    pub leads: Vec<Lead>,
}

impl Brief {
    pub fn new(study: &Study) -> Self {
        let report = TraceReport::new(study);
        let stages = report.time.steps.iter().flat_map(|steps| &steps.stages);
        let Breakdown { compute, communication, copies, idle } = report.time.breakdown;
        Self {
            identity: Identity::new(study),
            digest: ranks::Digest::new(study),
            device: report.summary.device_names.first().cloned(),
            kernel_count: report.summary.kernel_count,
            kernel_time: report.summary.kernel_time,
            busy: report.summary.busy,
            span: report.summary.span,
            skipped_events: report.source.skipped_events,
            cut_off: report.source.cut_off,
            steps: stages
                .map(|own| StepTime {
                    stage: own.stage,
                    count: own.count,
                    p50: own.p50,
                    p99: own.p99,
                })
                .collect(),
            parts: [compute, communication, copies, idle],
            kernels: longest_kernels(&report),
            leads: report.findings.iter().take(2).map(Lead::from).collect(),
        }
    }
}

fn longest_kernels(report: &TraceReport) -> Vec<(String, Nanos)> {
    let mut times = BTreeMap::<_, Nanos>::new();
    for row in &report.tables.kernels {
        *times.entry(&row.short_name).or_default() += row.time;
    }
    let mut times: Vec<_> = times.into_iter().collect();
    times.sort_by_key(|(_, time)| Reverse(*time));
    times.into_iter().take(MOST_KERNELS).map(|(name, time)| (name.clone(), time)).collect()
}
