//! A trace's totals, with its devices pooled.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;
use serde::Serialize;

use crate::Nanos;
use crate::document::{Block, Cell, Section};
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
    /// The busy time's share of the span. None if the span is empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub busy_share: Option<f64>,
    /// How many copies and memsets ran.
    pub copy_count: usize,
    /// How many devices ran anything.
    pub device_count: usize,
    /// How many streams did.
    pub stream_count: usize,
    /// How many steps did. None if the trace marks no steps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step_count: Option<usize>,
    /// The models of those devices, each once.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub device_names: Vec<String>,
}

impl Summary {
    /// Adds up a trace.
    pub fn new(study: &Study) -> Self {
        let work = &study.timeline.work;
        let kernels = || work.iter().filter(|work| work.kind == WorkKind::Kernel);
        let spans = || work.iter().map(|work| work.span);
        let busy = spans().collect::<Intervals>().length();
        let span = spans().reduce(Span::hull).unwrap_or_default().length();
        let streams: FxHashSet<_> = work.iter().map(|work| (work.device, work.stream)).collect();
        let devices: FxHashSet<_> = streams.iter().map(|(device, _)| *device).collect();
        let names: BTreeSet<_> = (study.timeline.devices.iter())
            .filter(|device| devices.contains(&device.id) && !device.name.is_empty())
            .map(|device| device.name.clone())
            .collect();
        let kernel_count = kernels().count();
        Self {
            kernel_count,
            kernel_time: kernels().map(|work| work.span.length()).sum(),
            busy,
            span,
            busy_share: busy.share_of(span),
            copy_count: work.len() - kernel_count,
            device_count: devices.len(),
            stream_count: streams.len(),
            step_count: Some(study.steps.list.len()).filter(|count| *count > 0),
            device_names: names.into_iter().collect(),
        }
    }

    /// Its part of the document.
    pub fn section(&self) -> Section {
        let models = Some(self.device_names.join(", ")).filter(|names| !names.is_empty());
        let figures = [
            ("Device", Cell::maybe(models, Cell::Text)),
            ("Devices", Cell::count(self.device_count)),
            ("Streams", Cell::count(self.stream_count)),
            ("Steps", Cell::maybe(self.step_count, Cell::count)),
            ("Kernels", Cell::count(self.kernel_count)),
            ("Copies and memsets", Cell::count(self.copy_count)),
            ("Kernel time", Cell::Time(self.kernel_time)),
            ("Span", Cell::Time(self.span)),
            ("Busy", Cell::Time(self.busy)),
            ("Busy share", Cell::maybe(self.busy_share, Cell::Share)),
        ];
        let known = figures.into_iter().filter(|(_, cell)| *cell != Cell::Missing);
        let figures = known.map(|(label, cell)| (label.to_owned(), cell)).collect();
        Section::new("Summary", vec![Block::Figures(figures)])
    }
}
