//! Who holds a device's memory: by CANN's modules, and for a server by what the memory is for.

use std::cmp::Reverse;

use serde::Serialize;

use super::npu::Npu;
use crate::read::ascend::{Logged, Peak, Reading, Serving};

/// As a module it is the program's own allocators, and as an allocator the whole process.
const APP: &str = "APP";
/// Words in the name of a capture that was taken before the server started.
const IDLE_WORDS: [&str; 3] = ["idle", "baseline", "empty"];
/// With no log, a chip is idle while less than one in this many of its bytes is in use.
const IDLE_PART: u64 = 8;

/// Who holds a device's memory.
#[derive(Clone, Debug, Serialize)]
pub struct Hbm {
    /// The most that the process held.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process_bytes: Option<u64>,
    /// The modules that held any, largest first. `APP` is the program's own allocators.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub modules: Vec<Peak>,
    /// What the process held beyond its modules' peaks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unattributed_bytes: Option<u64>,
    /// The allocators: PyTorch's is `PTA`, and the graph engine's `GE`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allocators: Vec<Peak>,
    /// A server's memory by purpose.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serving: Option<ServingMemory>,
}

/// A server's memory on one device. A part that no file gives is in the unattributed rest.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ServingMemory {
    /// The logs and captures that it comes from.
    pub files: Vec<String>,
    /// The chip in the captures.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<u32>,
    /// All its memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity_bytes: Option<u64>,
    /// The most that was in use while the server ran. The parts below add up to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub used_bytes: Option<u64>,
    /// In use before the server started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_bytes: Option<u64>,
    /// The model's weights.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weights_bytes: Option<u64>,
    /// The KV cache.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kv_cache_bytes: Option<u64>,
    /// Captured graphs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graphs_bytes: Option<u64>,
    /// HCCL's buffers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hccl_bytes: Option<u64>,
    /// CANN's other modules.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime_bytes: Option<u64>,
    /// The growth from the ready server to the loaded one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub activations_bytes: Option<u64>,
    /// The rest. It is negative where the sources count some memory twice.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unattributed_bytes: Option<i64>,
}

fn sum<'a>(peaks: impl Iterator<Item = &'a Peak>) -> u64 {
    peaks.map(|peak| peak.reserved_bytes).fold(0, u64::saturating_add)
}

impl Hbm {
    pub(super) fn new(npu: &Npu) -> Option<Self> {
        let extras = npu.extras;
        let held = |peaks: &[Peak]| {
            let mut held: Vec<_> =
                peaks.iter().filter(|peak| peak.reserved_bytes > 0).cloned().collect();
            held.sort_by_key(|peak| Reverse(peak.reserved_bytes));
            held
        };
        let modules = held(&extras.modules);
        let (process, allocators): (Vec<_>, Vec<_>) =
            held(&extras.allocators).into_iter().partition(|peak| peak.component == APP);
        let process_bytes = (!process.is_empty()).then(|| sum(process.iter()));
        let rest = process_bytes.and_then(|all| all.checked_sub(sum(modules.iter())));
        let device = modules.iter().chain(&process).find_map(|peak| peak.device);
        let serving = (!extras.serving.files.is_empty()).then(|| {
            ServingMemory::new(&extras.serving, &modules, device, npu.study.timeline.source.rank)
        });
        let is_empty = modules.is_empty() && process.is_empty() && allocators.is_empty();
        (!is_empty || serving.is_some()).then(|| Self {
            process_bytes,
            unattributed_bytes: rest.filter(|_| !modules.is_empty()),
            modules,
            allocators,
            serving,
        })
    }
}

impl ServingMemory {
    fn new(serving: &Serving, modules: &[Peak], device: Option<u32>, rank: Option<u32>) -> Self {
        // The last line counts, since a log can hold several starts; the rank's own before others'.
        let logged = |what| {
            let lines = serving.log.iter().filter(|line| line.what == what);
            lines.max_by_key(|line| line.rank == rank.or(Some(0))).map(|line| line.bytes)
        };
        let of_modules = |keeps: fn(&str) -> bool| {
            let own = modules.iter().filter(|peak| peak.device == device && keeps(&peak.component));
            (!modules.is_empty()).then(|| sum(own))
        };
        let mut memory = Self {
            files: serving.files.clone(),
            weights_bytes: logged(Logged::Weights),
            kv_cache_bytes: logged(Logged::KvCache),
            graphs_bytes: logged(Logged::Graphs),
            hccl_bytes: of_modules(|name| name == "HCCL"),
            runtime_bytes: of_modules(|name| name != "HCCL" && name != APP),
            ..Self::default()
        };
        memory.take_readings(&serving.readings, device);
        let parts = memory.parts().into_iter().filter_map(|(_, bytes)| bytes).map(i128::from);
        let rest = memory.used_bytes.map(|used| i128::from(used) - parts.sum::<i128>());
        Self { unattributed_bytes: rest.and_then(|rest| rest.try_into().ok()), ..memory }
    }

    /// Sorts the captures into idle, ready and loaded by what they show.
    fn take_readings(&mut self, readings: &[Reading], device: Option<u32>) {
        let least = self.weights_bytes.zip(self.kv_cache_bytes).map(|(a, b)| a.saturating_add(b));
        let is_idle = |reading: &&Reading| {
            let file = reading.file.to_ascii_lowercase();
            // The engine rounds its cache down to whole blocks.
            reading.used < least.map_or(reading.capacity / IDLE_PART, |least| least / 10 * 9)
                || IDLE_WORDS.iter().any(|word| file.contains(word))
        };
        // A container can number its devices anew, so the profile's may not be a busy one here.
        let busiest = readings.iter().rev().max_by_key(|reading| {
            (!is_idle(reading), Some(reading.device) == device, reading.used)
        });
        let Some(chip) = busiest else { return };
        let own = readings.iter().filter(|reading| reading.device == chip.device);
        let (idle, serving): (Vec<_>, Vec<_>) = own.partition(is_idle);
        let used = || serving.iter().map(|reading| reading.used);
        self.device = Some(chip.device);
        self.capacity_bytes = Some(chip.capacity);
        self.idle_bytes = idle.iter().map(|reading| reading.used).min();
        self.used_bytes = used().max();
        let growth = used().max().zip(used().min()).map(|(loaded, ready)| loaded - ready);
        self.activations_bytes = growth.filter(|_| serving.len() > 1);
    }

    /// Each part but the rest, with its name in a report.
    pub fn parts(&self) -> [(&'static str, Option<u64>); 7] {
        [
            ("In use before the server", self.idle_bytes),
            ("Weights", self.weights_bytes),
            ("KV cache", self.kv_cache_bytes),
            ("Graphs", self.graphs_bytes),
            ("HCCL", self.hccl_bytes),
            ("Runtime", self.runtime_bytes),
            ("Activations", self.activations_bytes),
        ]
    }
}
