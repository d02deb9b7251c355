//! A trace's totals, with its devices pooled.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::Nanos;
use crate::document::{Block, Cell, Section};
use crate::intervals::{Intervals, Span};
use crate::study::Study;
use crate::timeline::WorkKind;

/// A trace's totals, over all steps and devices.
#[derive(Clone, Debug, Serialize)]
#[serde(remote = "Self")]
pub struct Summary {
    /// Whether the input says when its work ran. If not, `busy` and `span` are not shown.
    #[serde(skip)]
    pub is_timed: bool,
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

impl Serialize for Summary {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.is_timed {
            return Self::serialize(self, serializer);
        }
        let mut figures = serializer.serialize_map(None)?;
        if self.kernel_count > 0 {
            figures.serialize_entry("kernel_count", &self.kernel_count)?;
            figures.serialize_entry("kernel_time_us", &self.kernel_time)?;
        }
        figures.end()
    }
}

impl Summary {
    /// Adds up a trace.
    pub fn new(study: &Study) -> Self {
        let work = &study.timeline.work;
        let kernels = || work.iter().filter(|work| work.kind == WorkKind::Kernel);
        let is_timed = study.timeline.is_timed();
        let spans = || work.iter().map(|work| work.span).filter(|_| is_timed);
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
            is_timed,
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

    /// The cells of the kernel count, the kernel time, the busy time and the span.
    pub fn cells(&self) -> [Cell; 4] {
        let kernels = (self.is_timed || self.kernel_count > 0).then_some(self);
        let timed = self.is_timed.then_some(self);
        [
            Cell::maybe(kernels, |own| Cell::count(own.kernel_count)),
            Cell::maybe(kernels, |own| Cell::Time(own.kernel_time)),
            Cell::maybe(timed, |own| Cell::Time(own.busy)),
            Cell::maybe(timed, |own| Cell::Time(own.span)),
        ]
    }

    /// Its part of the document.
    pub fn section(&self) -> Section {
        let models = Some(self.device_names.join(", ")).filter(|names| !names.is_empty());
        let [kernels, kernel_time, busy, span] = self.cells();
        let count = |count| Cell::maybe(self.is_timed.then_some(count), Cell::count);
        let figures = [
            ("Device", Cell::maybe(models, Cell::Text)),
            ("Devices", count(self.device_count)),
            ("Streams", count(self.stream_count)),
            ("Steps", Cell::maybe(self.step_count, Cell::count)),
            ("Kernels", kernels),
            ("Copies and memsets", count(self.copy_count)),
            ("Kernel time", kernel_time),
            ("Span", span),
            ("Busy", busy),
            ("Busy share", Cell::maybe(self.busy_share, Cell::Share)),
        ];
        let known = figures.into_iter().filter(|(_, cell)| *cell != Cell::Missing);
        let figures = known.map(|(label, cell)| (label.to_owned(), cell)).collect();
        Section::new("Summary", vec![Block::Figures(figures)])
    }
}
