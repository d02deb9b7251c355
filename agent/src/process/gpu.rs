//! A process's use of CUDA.

use std::collections::BTreeSet;

use warpwatch_profile::ProfileType;

use crate::cuda::Activity;
use crate::governor::Governor;

/// What is kept for a process that has mapped a CUDA or NCCL library.
#[derive(Default)]
pub struct Gpu {
    /// `None` while it has nothing to probe.
    pub governor: Option<Governor>,
    pub activity: Activity,
    pub has_driver: bool,
    /// Whether it has been seen to launch a kernel or a graph.
    pub is_active: bool,
    /// The names of the libraries that are probed.
    pub libraries: Vec<String>,
    /// The types that it has calls for.
    pub types: BTreeSet<ProfileType>,
    /// Since when it has had them in this interval.
    pub since: u64,
    /// Whether its probes could not be placed, which has then been logged.
    pub is_refused: bool,
}
