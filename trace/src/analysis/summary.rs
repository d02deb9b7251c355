//! A trace's totals, with its devices pooled.

use serde::Serialize;

use crate::Nanos;
use crate::intervals::{Intervals, Span};
use crate::study::Study;
use crate::timeline::WorkKind;

/// A trace's totals, over all steps and devices.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    /// How many kernels ran.
    pub kernel_count: usize,
    /// The sum of their durations.
    #[serde(rename = "kernel_time_us")]
    pub kernel_time: Nanos,
    /// The time in which any kernel, copy or memset ran.
    #[serde(rename = "busy_us")]
    pub busy: Nanos,
    /// From the first of those to the last.
    #[serde(rename = "span_us")]
    pub span: Nanos,
}

impl Summary {
    /// Adds up a trace.
    pub fn new(study: &Study) -> Self {
        let work = &study.timeline.work;
        let kernels = || work.iter().filter(|work| work.kind == WorkKind::Kernel);
        let spans = || work.iter().map(|work| work.span);
        Self {
            kernel_count: kernels().count(),
            kernel_time: kernels().map(|work| work.span.length()).sum(),
            busy: spans().collect::<Intervals>().length(),
            span: spans().reduce(Span::hull).unwrap_or_default().length(),
        }
    }
}
