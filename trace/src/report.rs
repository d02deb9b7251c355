//! Everything that the analyses found, in the shape that scripts read as JSON.

use std::cmp::Reverse;

use serde::Serialize;
use warpwatch_profile::Profile;

use crate::Finding;
use crate::analysis::Summary;
use crate::analysis::ascend::Ascend;
use crate::analysis::memory::Memory;
use crate::analysis::tables::Tables;
use crate::analysis::time::Time;
use crate::analysis::tokens::Tokens;
use crate::document::Document;
use crate::study::Study;
use crate::timeline::Source;

/// A report on one run.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    /// Findings that belong to no single trace, costliest first.
    pub findings: Vec<Finding>,
    /// One entry for each rank.
    pub traces: Vec<TraceReport>,
    /// Sentences on inputs that were left out.
    pub notes: Vec<String>,
}

/// A report on one rank.
#[derive(Clone, Debug, Serialize)]
pub struct TraceReport {
    /// Where the trace came from.
    pub source: Source,
    /// Its totals.
    pub summary: Summary,
    /// What costs time, costliest first.
    pub findings: Vec<Finding>,
    /// `kernels`, `overlap` and `fusions`.
    #[serde(flatten)]
    pub tables: Tables,
    /// Where the time went.
    #[serde(flatten)]
    pub time: Time,
    /// Latency token by token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<Tokens>,
    /// Device memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Memory>,
    /// What only an Ascend profile tells.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ascend: Option<Ascend>,
    /// The kernels' run time by stack, as a `gpu_time` profile.
    #[serde(skip)]
    pub gpu_time: Profile,
}

impl TraceReport {
    /// Runs every analysis of one trace.
    pub fn new(study: &Study) -> Self {
        let mut findings = Vec::new();
        let time = Time::new(study, &mut findings);
        let tables = Tables::new(study, &mut findings);
        let tokens = Tokens::new(study, &mut findings);
        let memory = Memory::new(study, &mut findings);
        let ascend = Ascend::new(study, &mut findings);
        findings.sort_by_key(|finding| Reverse(finding.cost));
        Self {
            source: study.timeline.source.clone(),
            summary: Summary::new(study),
            findings,
            tables,
            time,
            tokens,
            memory,
            ascend,
            gpu_time: Profile::new(warpwatch_profile::ProfileType::GpuTime),
        }
    }
}

impl Report {
    /// The report as people read it.
    pub fn document(&self) -> Document {
        let mut document = Document::default();
        for trace in &self.traces {
            document.sections.extend(trace.tables.sections());
            document.sections.extend(trace.time.sections());
            document.sections.extend(trace.tokens.iter().flat_map(Tokens::sections));
            document.sections.extend(trace.memory.iter().flat_map(Memory::sections));
            document.sections.extend(trace.ascend.iter().flat_map(Ascend::sections));
        }
        document
    }
}
