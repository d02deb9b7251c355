//! Device memory: the curve, what is live at its peak, fragmentation, and the first failed request.
//!
//! A snapshot and a timeline's samples each become a `History`, from which all the rest follows.

mod findings;
mod fragmentation;
mod history;
mod live;
mod samples;
mod sections;
mod snapshot;

pub use fragmentation::Fragmentation;
pub use history::{Level, Peak};
pub use live::{Holder, Live, Site};
use serde::Serialize;

use crate::Finding;
use crate::document::Cell;
use crate::read::snapshot::Snapshot;
use crate::render::show;
use crate::study::Study;

/// The most devices that a report describes.
const MOST_DEVICES: usize = 64;

/// Device memory over time.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Memory {
    /// Each device that has memory events, by number.
    pub devices: Vec<DeviceMemory>,
    /// How many more devices there are.
    pub omitted_devices: usize,
}

/// One device's memory, as PyTorch's allocator saw it.
#[derive(Clone, Debug, Default, Serialize)]
pub struct DeviceMemory {
    /// The device's number.
    pub device: u32,
    /// How many events the history has.
    pub events: usize,
    /// The highest point. None without a history.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak: Option<Peak>,
    /// The level over time, thinned so that its peaks and troughs remain.
    pub curve: Vec<Level>,
    /// What was allocated at the peak.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub live_at_peak: Option<Live>,
    /// What was allocated when a snapshot with no history was taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub live_at_end: Option<Live>,
    /// How the reserved memory was split when a snapshot was taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fragmentation: Option<Fragmentation>,
    /// The first request that failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub out_of_memory: Option<OutOfMemory>,
    /// Sentences on what the input does not tell.
    pub notes: Vec<String>,
}

/// A request that the allocator could not meet.
#[derive(Clone, Debug, Default, Serialize)]
pub struct OutOfMemory {
    /// When it failed, and what was allocated and reserved then.
    #[serde(flatten)]
    pub level: Level,
    /// Who asked.
    #[serde(flatten)]
    pub site: Site,
    /// Its position in a snapshot's list of events.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub place: Option<u32>,
    /// What was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requested_bytes: Option<u64>,
    /// What the driver still had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device_free_bytes: Option<u64>,
    /// The largest unused stretch of one segment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub largest_free_block_bytes: Option<u64>,
    /// How many requests failed in all.
    pub failures: usize,
}

/// A report on one memory snapshot.
#[derive(Clone, Debug, Serialize)]
pub struct SnapshotReport {
    /// The file, as the user named it.
    pub name: String,
    /// What is wrong, worst first.
    pub findings: Vec<Finding>,
    /// Its figures.
    pub memory: Memory,
}

impl SnapshotReport {
    /// Analyses a snapshot.
    pub fn new(snapshot: &Snapshot) -> Self {
        let memory = Memory::of(snapshot.devices.iter(), |(device, allocator)| {
            Some(snapshot::analyze(*device, allocator, &snapshot.stacks))
        });
        let kinds = [findings::out_of_memory, findings::fragmentation, findings::largest_holder];
        let findings = kinds.iter().flat_map(|find| memory.devices.iter().filter_map(find));
        Self { name: snapshot.name.clone(), findings: findings.collect(), memory }
    }
}

impl Memory {
    /// Works it out from a timeline's samples, and adds what it finds to `findings`.
    pub fn new(study: &Study, findings: &mut Vec<Finding>) -> Option<Self> {
        let mut samples: Vec<_> = study.timeline.memory.iter().collect();
        samples.sort_by_key(|sample| sample.device);
        let devices = samples.chunk_by(|a, b| a.device == b.device);
        let memory = Self::of(devices, |samples| samples::analyze(study, samples));
        findings.extend(memory.devices.iter().filter_map(findings::out_of_memory));
        (!memory.devices.is_empty()).then_some(memory)
    }

    fn of<T>(
        mut devices: impl Iterator<Item = T>,
        analyze: impl FnMut(T) -> Option<DeviceMemory>,
    ) -> Self {
        let described = devices.by_ref().take(MOST_DEVICES).filter_map(analyze).collect();
        Self { devices: described, omitted_devices: devices.count() }
    }
}

fn total(sizes: impl IntoIterator<Item = u64>) -> u64 {
    sizes.into_iter().fold(0, u64::saturating_add)
}

#[allow(clippy::cast_precision_loss, reason = "exact up to 8 PiB")]
fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

/// A size for a sentence.
fn size(bytes: u64) -> String {
    show(&Cell::Bytes(i64::try_from(bytes).unwrap_or(i64::MAX))).unwrap_or_default()
}
