//! The kernel, overlap and fusion tables, each split by stage, and kernel time by stack.

mod fusion;
mod gpu_time;
mod kernels;
mod overlap;
mod parts;
mod sections;
mod sources;

pub use fusion::FusionRow;
pub use gpu_time::gpu_time;
pub use kernels::{ClassRow, KernelRow, Location};
pub use overlap::{OverlapRow, Risk, Verdict};
pub use parts::Part;
use parts::{Lanes, Runs};
use serde::Serialize;
pub use sources::Sources;

use crate::intervals::Span;
use crate::study::Study;
use crate::{Finding, Nanos};

/// The most kernels that a table lists for one stage.
const MOST_ROWS: usize = 1000;

/// The least share of the trace's span that makes a finding.
const MATERIAL: f64 = 0.01;

/// The kernel, overlap and fusion tables. Rows are by stage, and then costliest first.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Tables {
    /// Each kernel's time and source.
    pub kernels: Vec<KernelRow>,
    /// Kernel time by class.
    pub classes: Vec<ClassRow>,
    /// How much of each kernel runs under another stream's work.
    pub overlap: Vec<OverlapRow>,
    /// Adjacent kernels that could be one.
    pub fusions: Vec<FusionRow>,
    /// The smallest rows of each stage, where it has too many to list.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rows_left_out: Vec<LeftOut>,
    /// How much of the kernel time has a line of Python.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub locations: Option<Sources>,
}

/// Rows that a table does not list.
#[derive(Clone, Debug, Serialize)]
pub struct LeftOut {
    /// `kernels`, which stands for `overlap` too, or `fusions`.
    pub table: &'static str,
    /// Their stage.
    pub stage: Part,
    /// How many they are.
    pub rows: usize,
    /// Their kernel time.
    #[serde(rename = "time_us")]
    pub time: Nanos,
}

impl Tables {
    /// Works it out, and adds what it finds to `findings`.
    pub fn new(study: &Study, findings: &mut Vec<Finding>) -> Self {
        let spans = study.timeline.work.iter().map(|work| work.span);
        let span = spans.reduce(Span::hull).unwrap_or_default().length();
        let material = Nanos::from_f64(span.as_f64() * MATERIAL).max(Nanos(1));
        let parts = parts::of_work(study);
        let lanes = Lanes::new(study);
        let sharing = overlap::Sharing::new(study, &lanes);
        let mut tables = Self { locations: Sources::new(study), ..Self::default() };
        for (stage, runs) in parts::runs(study, &parts) {
            let total = runs.iter().map(|runs| runs.time).sum();
            let (listed, rest) = runs.split_at(runs.len().min(MOST_ROWS));
            tables.classes.extend(kernels::by_class(stage, &runs, total));
            tables
                .kernels
                .extend(listed.iter().map(|runs| KernelRow::new(study, stage, runs, total)));
            tables.overlap.extend(listed.iter().map(|runs| sharing.row(stage, runs)));
            tables.leave_out("kernels", stage, rest.iter().map(|runs| runs.time));
        }
        if !study.timeline.is_timed() {
            return Self { overlap: Vec::new(), ..tables };
        }
        findings.extend(sharing.findings(material));
        let fusions = fusion::rows(study, &lanes, &parts, material, findings);
        for rows in fusions.chunk_by(|a, b| a.stage == b.stage) {
            let (listed, rest) = rows.split_at(rows.len().min(MOST_ROWS));
            tables.fusions.extend_from_slice(listed);
            tables.leave_out("fusions", rows[0].stage, rest.iter().filter_map(|row| row.time));
        }
        findings.extend(tables.locations.as_ref().and_then(|sources| sources.finding(study)));
        tables
    }

    fn leave_out(&mut self, table: &'static str, stage: Part, times: impl Iterator<Item = Nanos>) {
        let (rows, time) = times.fold((0, Nanos::ZERO), |(rows, sum), time| (rows + 1, sum + time));
        if rows > 0 {
            self.rows_left_out.push(LeftOut { table, stage, rows, time });
        }
    }
}
