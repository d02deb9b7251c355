//! Each device's span, cut into four parts that sum to it.

use std::collections::BTreeMap;
use std::iter::Sum;

use serde::Serialize;

use crate::Nanos;
use crate::intervals::{Intervals, Span};
use crate::study::{Class, Study};
use crate::timeline::WorkKind;

/// A length of time, by what the device did in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Breakdown {
    /// A kernel ran that is not communication.
    #[serde(rename = "compute_us")]
    pub compute: Nanos,
    /// Communication ran, and no compute hid it.
    #[serde(rename = "exposed_communication_us")]
    pub communication: Nanos,
    /// Only copies or memsets ran.
    #[serde(rename = "exposed_copy_us")]
    pub copies: Nanos,
    /// Nothing ran.
    #[serde(rename = "idle_us")]
    pub idle: Nanos,
}

impl Breakdown {
    /// From the time of compute, of all kernels, of all work, and of the whole.
    pub(super) fn from_nested([compute, kernels, busy, whole]: [Nanos; 4]) -> Self {
        Self {
            compute,
            communication: kernels - compute,
            copies: busy - kernels,
            idle: whole - busy,
        }
    }

    /// The sum of the parts.
    pub fn total(self) -> Nanos {
        self.compute + self.communication + self.copies + self.idle
    }
}

impl Sum for Breakdown {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |a, b| Self {
            compute: a.compute + b.compute,
            communication: a.communication + b.communication,
            copies: a.copies + b.copies,
            idle: a.idle + b.idle,
        })
    }
}

/// What one device ran, and when.
pub(super) struct Track {
    pub device: u32,
    pub name: Option<String>,
    /// Positions in the timeline's work, by start.
    pub work: Vec<usize>,
    pub span: Span,
    pub compute: Intervals,
    pub communication: Intervals,
    /// Compute or communication.
    pub kernels: Intervals,
    pub busy: Intervals,
}

impl Track {
    pub fn all(study: &Study) -> Vec<Self> {
        let mut devices = BTreeMap::<_, Vec<_>>::new();
        for (at, work) in study.timeline.work.iter().enumerate() {
            devices.entry(work.device).or_default().push(at);
        }
        let mut names: BTreeMap<_, _> = (study.timeline.devices.iter())
            .filter(|device| !device.name.is_empty())
            .map(|device| (device.id, device.name.clone()))
            .collect();
        (devices.into_iter())
            .map(|(device, work)| Self::new(study, device, names.remove(&device), work))
            .collect()
    }

    fn new(study: &Study, device: u32, name: Option<String>, work: Vec<usize>) -> Self {
        let all = &study.timeline.work;
        let spans = |wanted: fn(&Study, usize) -> bool| {
            work.iter().filter(move |at| wanted(study, **at)).map(|at| all[*at].span)
        };
        let compute: Intervals = spans(is_compute).collect();
        let communication = spans(is_communication).collect();
        Self {
            device,
            name,
            span: spans(|_, _| true).reduce(Span::hull).unwrap_or_default(),
            kernels: compute.union(&communication),
            compute,
            communication,
            busy: spans(|_, _| true).collect(),
            work,
        }
    }
}

pub(super) fn is_communication(study: &Study, work: usize) -> bool {
    study.classes.of(work) == Class::Communication
}

pub(super) fn is_compute(study: &Study, work: usize) -> bool {
    study.timeline.work[work].kind == WorkKind::Kernel && !is_communication(study, work)
}

/// One device's time.
#[derive(Clone, Debug, Serialize)]
pub struct DeviceTime {
    /// Its number.
    pub device: u32,
    /// Its model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// From its first work to its last.
    #[serde(rename = "span_us")]
    pub span: Nanos,
    /// The parts of the span.
    #[serde(flatten)]
    pub breakdown: Breakdown,
    /// The time in which any communication ran.
    #[serde(rename = "communication_us")]
    pub communication: Nanos,
    /// The share of that time in which compute ran too. None without communication.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overlap_share: Option<f64>,
}

impl DeviceTime {
    pub(super) fn new(track: &Track) -> Self {
        let span = track.span.length();
        let [compute, kernels, busy, communication] =
            [&track.compute, &track.kernels, &track.busy, &track.communication]
                .map(Intervals::length);
        let breakdown = Breakdown::from_nested([compute, kernels, busy, span]);
        Self {
            device: track.device,
            name: track.name.clone(),
            span,
            breakdown,
            communication,
            overlap_share: (communication - breakdown.communication).share_of(communication),
        }
    }
}
