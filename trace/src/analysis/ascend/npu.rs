//! What the parts of the Ascend analysis share.

use std::collections::BTreeMap;

use crate::intervals::{Coverage, Intervals, Span};
use crate::read::ascend::{Core, Extras, Facts};
use crate::study::Study;
use crate::timeline::{Work, WorkKind};
use crate::{Evidence, Nanos};

/// When one device was busy, and with what.
pub(super) struct Busy {
    /// On any computing unit.
    pub computing: Coverage,
    pub communication: Coverage,
    /// With any kernel but the AI CPU's.
    pub off_ai_cpu: Coverage,
    /// With any kernel or copy.
    pub any: Coverage,
}

/// The time that some spans cover, each moment once.
fn cover(spans: impl Iterator<Item = Span>) -> Coverage {
    spans.collect::<Intervals>().spans().iter().copied().collect()
}

/// A kernel, with what the profile adds to it.
#[derive(Clone, Copy)]
pub(super) struct Kernel<'a> {
    /// Its position in the timeline's work.
    pub at: usize,
    pub work: &'a Work,
    pub facts: &'a Facts,
}

impl Kernel<'_> {
    pub fn is_collective(&self) -> bool {
        self.facts.core == Some(Core::Communication)
    }
}

/// A profile, and when its devices were busy.
pub(super) struct Npu<'a> {
    pub study: &'a Study<'a>,
    pub extras: &'a Extras,
    pub kernels: Vec<Kernel<'a>>,
    /// By device. Empty where the input does not say when anything ran.
    pub busy: BTreeMap<u32, Busy>,
    /// The least that a finding costs: 1% of the span on each device.
    pub material: Nanos,
}

impl<'a> Npu<'a> {
    pub fn new(study: &'a Study<'a>, extras: &'a Extras) -> Self {
        let work = &study.timeline.work;
        let all = work.iter().zip(&extras.facts).enumerate();
        let all = all.map(|(at, (work, facts))| Kernel { at, work, facts });
        let mut devices = BTreeMap::<_, Vec<_>>::new();
        for kernel in all.clone().filter(|_| !extras.untimed) {
            devices.entry(kernel.work.device).or_default().push(kernel);
        }
        let lanes = i64::try_from(devices.len().max(1)).unwrap_or(1);
        let busy = devices.into_iter().map(|(device, own)| {
            let union = |keeps: fn(&&Kernel) -> bool| {
                let kernels = own.iter().filter(|kernel| kernel.work.kind == WorkKind::Kernel);
                cover(kernels.filter(keeps).map(|kernel| kernel.work.span))
            };
            let busy = Busy {
                computing: union(|kernel| !kernel.is_collective()),
                communication: union(|kernel| kernel.is_collective()),
                off_ai_cpu: union(|kernel| kernel.facts.core != Some(Core::AiCpu)),
                any: cover(own.iter().map(|kernel| kernel.work.span)),
            };
            (device, busy)
        });
        let span = work.iter().map(|work| work.span).reduce(Span::hull).unwrap_or_default();
        Self {
            study,
            extras,
            kernels: all.filter(|kernel| kernel.work.kind == WorkKind::Kernel).collect(),
            busy: busy.collect(),
            material: Nanos(span.length().per(100).0.saturating_mul(lanes).max(1)),
        }
    }

    /// The type of a kernel's operator, or else its name.
    pub fn operator(&self, kernel: &Kernel) -> &'a str {
        let timeline = self.study.timeline;
        let said = timeline.detail(kernel.work).and_then(|detail| detail.operator);
        &timeline.names[said.unwrap_or(kernel.work.name)]
    }

    /// The line of model code behind a kernel.
    pub fn line(&self, kernel: &Kernel) -> Option<String> {
        self.study.locations.line(kernel.at).map(ToString::to_string)
    }

    /// The same after ` at `, for a title, or nothing.
    pub fn at_line(&self, kernel: &Kernel) -> String {
        self.line(kernel).map(|line| format!(" at {line}")).unwrap_or_default()
    }

    pub fn cite(&self, kernel: &Kernel) -> Evidence {
        let evidence = Evidence::work(self.study.timeline, kernel.work);
        Evidence { start: evidence.start.filter(|_| !self.extras.untimed), ..evidence }
    }
}
