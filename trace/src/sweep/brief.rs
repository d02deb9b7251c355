//! What a sweep keeps of one trace: all that its run's row needs, whatever traces lie beside it.

use serde::{Deserialize, Serialize};

use super::Lead;
use crate::analysis::ranks;
use crate::run::recording::Identity;
use crate::study::Study;
use crate::{Nanos, TraceReport};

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
    pub lead: Option<Lead>,
}

impl Brief {
    pub fn new(study: &Study) -> Self {
        let report = TraceReport::new(study);
        let used = study.timeline.work.first().map(|work| work.device);
        let device = study.timeline.devices.iter().find(|device| Some(device.id) == used);
        Self {
            identity: Identity::new(study),
            digest: ranks::Digest::new(study),
            device: device.map(|device| device.name.clone()).filter(|name| !name.is_empty()),
            kernel_count: report.summary.kernel_count,
            kernel_time: report.summary.kernel_time,
            busy: report.summary.busy,
            span: report.summary.span,
            skipped_events: report.source.skipped_events,
            lead: report.findings.first().map(Lead::from),
        }
    }
}
