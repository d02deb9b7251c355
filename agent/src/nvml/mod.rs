//! The GPUs' own figures, from NVIDIA's management library.
//!
//! NVML's calls can hang for good, and a process that holds it blocks a GPU reset. So it is only
//! ever loaded in a child process, which the agent can kill.
//!
//! | Module | Runs in | Job |
//! |---|---|---|
//! | `child`, `device`, `xid` | the child | Load NVML and read it |
//! | `message` | both | What the child says |
//! | `link` | the agent | One child, heard with a deadline |
//! | `supervisor`, `pace` | the agent | When a child runs |
//! | `summary` | the agent | An interval's readings as labelled metrics |
//! | `probe` | `doctor` | One look |

mod child;
mod device;
mod link;
mod message;
mod pace;
mod probe;
mod summary;
mod supervisor;
mod xid;

use std::sync::Arc;

use warpwatch_profile::Labels;
use warpwatch_profile::wire::Metric;

pub use child::{NVML_SUBCOMMAND, run_nvml_child};
pub use message::NvmlFailure;
pub use probe::{NvmlDevice, NvmlReport, probe_nvml};
use supervisor::Shared;

/// Gathers the GPUs' figures while they are wanted. No method blocks.
pub struct GpuMonitor {
    shared: Arc<Shared>,
    /// Most nodes' agents never need the supervisor's thread.
    has_supervisor: bool,
    /// Whether this process numbers others as NVML does.
    joins_processes: bool,
}

impl GpuMonitor {
    /// Starts nothing until figures are wanted.
    pub fn new() -> Self {
        Self {
            shared: Arc::default(),
            has_supervisor: false,
            joins_processes: crate::kernel::has_host_pids(),
        }
    }

    /// Says whether a watched process may be using a GPU.
    pub fn set_wanted(&mut self, wanted: bool) {
        self.shared.set_wanted(wanted);
        if wanted && !self.has_supervisor {
            let shared = self.shared.clone();
            let thread = std::thread::Builder::new().name("nvml".into());
            self.has_supervisor = thread.spawn(move || shared.supervise()).is_ok();
        }
    }

    /// Whether no child holds NVML. While figures are not wanted, it stays so.
    pub fn is_released(&self) -> bool {
        self.shared.is_released()
    }

    /// Ends an interval. A device's figures go under the node's labels, and those of a process
    /// that `labels_of` knows go under its own, each with `gpu` set to NVML's index.
    pub fn take(
        &mut self,
        node: &Labels,
        labels_of: &dyn Fn(u32) -> Option<Labels>,
    ) -> Vec<(Labels, Vec<Metric>)> {
        let labels_of = |pid| self.joins_processes.then(|| labels_of(pid)).flatten();
        summary::summarize(&self.shared.take_readings(), node, &labels_of)
    }
}

impl Default for GpuMonitor {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for GpuMonitor {
    fn drop(&mut self) {
        self.shared.close();
    }
}
