//! The profiler's account of itself, for its metrics and for `warpwatch doctor`.

use warpwatch_profile::Labels;

use super::Profiler;
use crate::failure::Failures;
use crate::kernel::LinkKind;

/// What has been recorded since the profiler started.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    /// Stacks that were named.
    pub stacks: u64,
    /// Kernel launches, those in graph replays too.
    pub launches: u64,
    /// How many of them have a kernel's name.
    pub named_launches: u64,
    /// Time that all probes and samples took from the node; 0 with no budget, when it is not measured.
    pub probe_nanos: u64,
}

/// Totals since the profiler started, and what it holds now.
#[derive(Clone, Debug, Default)]
pub struct Status {
    /// What has been recorded.
    pub totals: Totals,
    /// What was lost or could not be named.
    pub failures: Failures,
    /// Processes under watch.
    pub processes: usize,
    /// Programs and libraries held open.
    pub libraries: usize,
    /// Entries in use in each of the probes' maps.
    pub map_entries: Vec<(&'static str, usize)>,
}

/// What the profiler makes of one Python or CUDA process.
#[derive(Clone, Debug)]
pub struct ProcessStatus {
    /// The process.
    pub pid: u32,
    /// Its labels.
    pub labels: Labels,
    /// Its Python version, and whether frames of that version can be read.
    pub python: Option<(String, bool)>,
    /// The CUDA libraries in which its launches are to be counted.
    pub cuda_libraries: Vec<String>,
    /// Whether probes are in place on them.
    pub counts_launches: bool,
}

/// The agent's memory that no file backs.
pub fn own_memory() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kibibytes = status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:")?.split_whitespace().next()?.parse().ok());
    kibibytes.unwrap_or(0_u64) << 10
}

impl Profiler {
    /// Totals so far.
    pub fn status(&self) -> Status {
        let watcher = &self.watcher;
        watcher.collect_losses();
        Status {
            totals: watcher.totals,
            failures: watcher.failures.clone(),
            processes: watcher.processes.len(),
            libraries: watcher.libraries.count(),
            map_entries: [
                watcher.probes.maps.entries(),
                vec![("gates", watcher.probes.uprobes.count())],
            ]
            .concat(),
        }
    }

    /// The Python and CUDA processes under watch, in order of pid.
    pub fn jobs(&self) -> Vec<ProcessStatus> {
        let jobs = self
            .watcher
            .processes
            .values()
            .filter(|process| process.is_job() && process.settings.is_excluded == 0)
            .map(|process| ProcessStatus {
                pid: process.pid,
                labels: process
                    .description
                    .as_ref()
                    .map(|description| description.labels.clone())
                    .unwrap_or_default(),
                python: process
                    .interpreter()
                    .map(|(python, _)| (python.version.clone(), python.layout.is_some())),
                cuda_libraries: process.gpu.iter().flat_map(|gpu| gpu.libraries.clone()).collect(),
                counts_launches: process.gpu.as_ref().is_some_and(|gpu| {
                    !gpu.is_refused
                        && gpu
                            .governor
                            .as_ref()
                            .is_some_and(|governor| governor.placement() == Some(Ok(())))
                }),
            });
        let mut jobs: Vec<_> = jobs.collect();
        jobs.sort_by_key(|job| job.pid);
        jobs
    }

    /// How uprobes are attached on this kernel.
    pub fn link_kind(&self) -> LinkKind {
        self.watcher.probes.uprobes.kind
    }

    /// What one hit of a probe costs a thread here, in nanoseconds, if there is a budget to keep.
    pub fn hit_cost(&self) -> Option<f64> {
        Some(self.watcher.governance.costs.emulated).filter(|nanos| *nanos > 0.0)
    }

    /// The tracepoint or kernel function at which waits are sampled, if they are.
    pub fn wait_hook(&self) -> Option<&str> {
        self.watcher.probes.wait_hook()
    }

    /// The types that are being recorded.
    pub fn types(&self) -> impl Iterator<Item = warpwatch_profile::ProfileType> {
        self.watcher.options.types.iter().copied()
    }
}
