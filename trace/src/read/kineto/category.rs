//! What each category of event is, and what to say of a trace that has none from a GPU.

use crate::read::chrome::Scanned;
use crate::timeline::{HostKind, WorkKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Category {
    Work(WorkKind),
    Host(HostKind),
    /// An annotation on a device's track.
    Mark,
    /// CUPTI's hardware counters, which take the place of kernels.
    Counters,
    /// The work of Meta's accelerator.
    Mtia,
    Other,
}

/// In any letter case, since traces before 2022 have capitals. The most frequent come first.
const CATEGORIES: &[(&str, Category)] = &[
    ("python_function", Category::Host(HostKind::Python)),
    ("cpu_op", Category::Host(HostKind::Operator)),
    ("cuda_runtime", Category::Host(HostKind::Call)),
    ("kernel", Category::Work(WorkKind::Kernel)),
    ("operator", Category::Host(HostKind::Operator)),
    ("runtime", Category::Host(HostKind::Call)),
    ("cuda_driver", Category::Host(HostKind::Call)),
    ("driver", Category::Host(HostKind::Call)),
    ("xpu_runtime", Category::Host(HostKind::Call)),
    ("user_annotation", Category::Host(HostKind::Annotation)),
    ("gpu_memcpy", Category::Work(WorkKind::Copy)),
    ("memcpy", Category::Work(WorkKind::Copy)),
    ("gpu_memset", Category::Work(WorkKind::Memset)),
    ("memset", Category::Work(WorkKind::Memset)),
    ("gpu_user_annotation", Category::Mark),
    ("cuda_profiler_range", Category::Counters),
    ("mtia_ccp_events", Category::Mtia),
];

impl Category {
    pub fn of(name: &str) -> Self {
        let known = CATEGORIES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        known.map_or(Self::Other, |(_, category)| *category)
    }
}

/// How many spans of each sort a trace holds.
#[derive(Debug, Default)]
pub(super) struct Holdings {
    pub host: u64,
    pub calls: u64,
    pub counters: u64,
    pub mtia: u64,
    /// Work whose time cannot be read.
    pub timeless: u64,
    /// Spans whose duration is negative or cannot be read.
    pub lengthless: u64,
}

/// What a trace holds in place of GPU events, and how to record them.
pub(super) fn explain_absence(holdings: &[&Holdings], scanned: &Scanned) -> String {
    let total = |count: fn(&Holdings) -> u64| holdings.iter().copied().map(count).sum::<u64>();
    let (counters, mtia) = (total(|own| own.counters), total(|own| own.mtia));
    let (host, calls) = (total(|own| own.host), total(|own| own.calls));
    let (events, timeless) = (scanned.events, total(|own| own.timeless));
    if counters > 0 {
        format!(
            "it holds {counters} ranges of CUPTI hardware counters, which replace kernel timings; \
             record again without `profiler_metrics` in the experimental config"
        )
    } else if mtia > 0 {
        format!(
            "it holds {mtia} events from an MTIA accelerator, and no CUDA, ROCm or Ascend kernels"
        )
    } else if timeless > 0 {
        format!("{timeless} kernels or copies have no `ts` that reads as microseconds")
    } else if scanned.cut_off {
        format!(
            "it is cut off after {events} events, before any from a GPU; copy or export it again"
        )
    } else if scanned.skipped > 0 {
        format!("{} of its {events} events are damaged beyond repair", scanned.skipped)
    } else if calls > 0 {
        format!(
            "it holds {host} host events, {calls} of them calls to the GPU runtime, but nothing ran \
             on a device; record a step that launches kernels, and synchronise before stopping"
        )
    } else if host > 0 {
        format!(
            "it holds only {host} events of the host; add `ProfilerActivity.CUDA` to the \
             profiler's `activities`, for ROCm too"
        )
    } else if events > 0 {
        format!(
            "none of its {events} events is a kernel, a copy or a memset; record with torch.profiler"
        )
    } else {
        "its list of events is empty; check that the profiler's schedule reaches an active step"
            .into()
    }
}
