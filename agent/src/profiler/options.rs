//! What to record.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use warpwatch_profile::{Labels, ProfileType, Selector};

use crate::Error;
use crate::clock::SECOND;
use crate::governor::Budget;
use crate::kernel::LinkKind;
use crate::process::Scope;

/// What to record.
#[derive(Clone, Debug)]
pub struct Options {
    /// Which processes may be looked at.
    pub scope: Scope,
    /// If there are any, only processes whose labels match one are recorded.
    pub include: Vec<Selector>,
    /// Processes whose labels match one of these are not recorded.
    pub exclude: Vec<Selector>,
    /// Which of [`Options::TYPES`].
    pub types: BTreeSet<ProfileType>,
    /// Samples a second, for each CPU and for each waiting thread.
    pub hz: u32,
    /// How much of a job's time probes may take.
    pub overhead_budget: Budget,
    /// About how many launches in ten seconds carry a stack, for each process.
    pub launch_stacks: u64,
    /// Labels for everything that is recorded.
    pub labels: Labels,
    /// How to attach uprobes, where the best that the kernel offers is not wanted.
    pub links: Option<LinkKind>,
    /// Run on a kernel whose version has a known deadlock, since this one has the fix.
    pub trust_kernel: bool,
    /// Places the governor's windows. Agents with the same seed probe at the same moments.
    pub window_seed: Arc<AtomicU64>,
}

impl Options {
    /// The types that probes can record.
    pub const TYPES: [ProfileType; 7] = [
        ProfileType::Cpu,
        ProfileType::OffCpu,
        ProfileType::GpuLaunches,
        ProfileType::GpuWait,
        ProfileType::GpuCopy,
        ProfileType::GpuAlloc,
        ProfileType::Collectives,
    ];

    /// What an always-on agent records.
    pub fn new(scope: Scope) -> Self {
        Self {
            scope,
            include: Vec::new(),
            exclude: Vec::new(),
            types: Self::TYPES.into(),
            hz: 19,
            overhead_budget: Budget::DEFAULT,
            launch_stacks: 256,
            labels: Labels::default(),
            links: None,
            trust_kernel: false,
            window_seed: Arc::default(),
        }
    }

    /// Fails at once for the common reasons why a profiler cannot start.
    pub fn check(&self) -> Result<(), Error> {
        crate::kernel::check_privileges()?;
        crate::kernel::read_btf()?;
        if !self.trust_kernel {
            crate::kernel::check_hazards()?;
        }
        self.scope.roots().map(drop)
    }

    pub(super) fn period_nanos(&self) -> u64 {
        SECOND / u64::from(self.hz.max(1))
    }

    pub(super) fn records(&self, profile_type: ProfileType) -> bool {
        self.types.contains(&profile_type)
    }

    /// Whether samples of CPU or blocked time are needed. Waits for the GPU are made from both.
    pub(super) fn samples(&self, profile_type: ProfileType) -> bool {
        self.records(profile_type) || self.records(ProfileType::GpuWait)
    }

    pub(super) fn has_filter(&self) -> bool {
        !self.include.is_empty() || !self.exclude.is_empty()
    }

    pub(super) fn leaves_out(&self, labels: &Labels) -> bool {
        let any_matches =
            |selectors: &[Selector]| selectors.iter().any(|selector| selector.matches(labels));
        !self.include.is_empty() && !any_matches(&self.include) || any_matches(&self.exclude)
    }
}
