//! What the child tells the agent, as one line of JSON each.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The gauge that shows a device to be in use even where its processes cannot be listed.
pub const UTILIZATION: &str = "gpu_utilization_ratio";

#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    /// The child will now die with the agent, and has not touched NVML yet.
    Started,
    /// The child's last message.
    Failed(NvmlFailure),
    Opened {
        library: String,
        driver_version: Option<String>,
    },
    Found {
        gpu: u32,
        name: Option<String>,
        uuid: Option<String>,
    },
    Read(Reading),
    /// Every device has been read once more.
    RoundEnded,
}

/// Why NVML gave no figures.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum NvmlFailure {
    /// The library is not on this node, or does not load.
    #[error("cannot load libnvidia-ml.so.1 ({0}); it comes with NVIDIA's driver")]
    NoLibrary(String),
    /// The library loaded, but would not start.
    #[error("NVML did not start: {0}; check that `nvidia-smi` works on this node")]
    Refused(String),
    /// A call did not return in this many seconds.
    #[error("NVML gave no answer in {0} s; look for Xid errors in `dmesg`")]
    Hung(u64),
    /// The child could not be started, or ended by itself.
    #[error("the process that reads NVML failed: {0}")]
    Crashed(String),
}

/// One look at one device. What NVML did not give is absent, never zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    /// NVML's index, which `nvidia-smi` shows too.
    pub gpu: u32,
    pub gauges: BTreeMap<String, f64>,
    /// What arose since the last reading.
    pub deltas: BTreeMap<String, f64>,
    /// The gauges of each process that has a context, by the host's pid.
    pub processes: BTreeMap<u32, BTreeMap<String, f64>>,
    /// NVML's reason for each field that it did not give.
    pub missing: BTreeMap<String, String>,
}

impl Reading {
    pub fn of(gpu: u32) -> Self {
        Self { gpu, ..Self::default() }
    }

    /// NVML's answer, if it gave one. If not, its reason is kept.
    pub fn answer<T>(&mut self, field: &str, answer: Result<T, impl ToString>) -> Option<T> {
        answer.map_err(|why| self.missing.insert(field.to_owned(), why.to_string())).ok()
    }

    pub fn is_in_use(&self) -> bool {
        !self.processes.is_empty() || self.gauges.get(UTILIZATION).is_some_and(|busy| *busy > 0.0)
    }
}
