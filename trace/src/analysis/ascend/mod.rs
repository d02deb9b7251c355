//! What only an Ascend profile tells.

mod hbm;
mod hccl;
mod npu;
mod operators;
mod sections;
mod steps;
mod waits;

use std::collections::BTreeMap;

pub use hbm::{Hbm, ServingMemory};
pub use hccl::{Hccl, LinkRow, OperationRow};
use npu::Npu;
pub use operators::{AiCpu, Bound, BoundTime, OperatorRow};
use serde::Serialize;
pub use waits::WaitRow;

use crate::document::Section;
use crate::read::ascend::StepTime;
use crate::study::Study;
use crate::{Finding, Nanos};

/// The most rows in a list that grows with the trace.
const MOST_ROWS: usize = 1000;

/// What only an Ascend profile tells.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Ascend {
    /// Each step's time: from the kernels, or with none from the profiler's own table.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<StepTime>,
    /// The most that any of those times differs from the profiler's own.
    #[serde(rename = "steps_vendor_difference_us", skip_serializing_if = "Option::is_none")]
    pub vendor_difference: Option<Nanos>,
    /// Each type of operator, most time first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub operators: Vec<OperatorRow>,
    /// Computing time by the bound of each launch.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub bounds: Vec<BoundTime>,
    /// Work on the AI CPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ai_cpu: Option<AiCpu>,
    /// Kernels that only look costly because of the time before them, longest wait first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waiting: Vec<WaitRow>,
    /// Idle time in which the next task was queued, but CANN had not yet issued it.
    #[serde(rename = "dispatch_idle_us", skip_serializing_if = "Option::is_none")]
    pub dispatch_idle: Option<Nanos>,
    /// Collectives and links.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hccl: Option<Hccl>,
    /// Who holds the device's memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hbm: Option<Hbm>,
    /// How many rows each list leaves out, by its key.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub omitted: BTreeMap<&'static str, usize>,
}

impl Ascend {
    /// Works it out, and adds what it finds to `findings`.
    pub fn new(study: &Study, findings: &mut Vec<Finding>) -> Option<Self> {
        let npu = Npu::new(study, study.timeline.ascend.as_ref()?);
        let (steps, vendor_difference) = steps::table(&npu);
        let mut ascend = Self {
            steps,
            vendor_difference,
            operators: operators::table(&npu),
            bounds: operators::bounds(&npu),
            ai_cpu: operators::ai_cpu(&npu, findings),
            waiting: waits::table(&npu, findings),
            dispatch_idle: waits::dispatch(&npu, findings),
            hccl: Hccl::new(&npu, findings),
            hbm: Hbm::new(&npu),
            omitted: BTreeMap::new(),
        };
        findings.extend(operators::conversions(&npu));
        let omitted = &mut ascend.omitted;
        cut(&mut ascend.steps, "steps", omitted);
        cut(&mut ascend.operators, "operators", omitted);
        cut(&mut ascend.waiting, "waiting", omitted);
        if let Some(hccl) = &mut ascend.hccl {
            cut(&mut hccl.operations, "operations", omitted);
        }
        Some(ascend)
    }

    /// Its part of the document.
    pub fn sections(&self) -> Vec<Section> {
        sections::of(self)
    }
}

fn cut<T>(rows: &mut Vec<T>, key: &'static str, omitted: &mut BTreeMap<&'static str, usize>) {
    if rows.len() > MOST_ROWS {
        omitted.insert(key, rows.len() - MOST_ROWS);
        rows.truncate(MOST_ROWS);
    }
}
