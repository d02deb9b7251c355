//! The profiler's part in a burst: which processes to take, and each of their stacks with its time.

use rustc_hash::{FxHashMap, FxHashSet};
use warpwatch_ebpf::call::{CountKey, class};
use warpwatch_ebpf::record::{Sample, kind};
use warpwatch_ebpf::sampling::EVERY_CALL;
use warpwatch_ebpf::state::Image;
use warpwatch_profile::{Labels, Node, ProfileType, Stacks};

use super::{Options, Profiler, Purpose, Watcher};
use crate::Error;
use crate::burst::Mapped;
use crate::clock::SECOND;
use crate::governor::Budget;
use crate::process::{Process, parent, thread_id_inside};
use crate::symbol::Stack;

const HZ: u32 = 499;
/// The time between two samples of a running thread.
pub const BURST_PERIOD_NANOS: u64 = SECOND / HZ as u64;
/// Bounds the memory, at 40 bytes each. Later launches have no caller.
const MOST_SIGHTINGS: usize = 2_000_000;

/// A process that a burst can be taken of.
#[derive(Clone)]
pub struct CudaJob {
    pub pid: u32,
    pub image: Image,
    pub labels: Labels,
    pub mapped: Mapped,
}

/// Why a stack was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seeing {
    /// Of the kernel with this handle.
    Launch(u64),
    Replay,
    Copy,
    Sample,
    Wait,
}

/// A stack, and when the thread had it on the monotonic clock. Only a wait has a length.
#[derive(Clone, Copy, Debug)]
pub struct Sighting {
    /// In the job's own PID namespace, as CUPTI gives it.
    pub thread: u32,
    pub start: u64,
    pub end: u64,
    pub stack: Node,
    pub seeing: Seeing,
}

#[derive(Default)]
pub struct Sightings {
    by_process: FxHashMap<u32, Vec<Sighting>>,
    count: usize,
    threads: FxHashMap<u32, Option<u32>>,
}

impl Profiler {
    /// A profiler that takes a stack at every launch: of these processes, or else of the scope's.
    /// It leaves launches alone until [`Self::probe_calls`].
    pub(crate) fn for_burst(options: &Options, only: &[u32]) -> Result<Self, Error> {
        let options = Options {
            types: [ProfileType::Cpu, ProfileType::OffCpu].into(),
            hz: HZ,
            overhead_budget: Budget::UNLIMITED,
            launch_stacks: EVERY_CALL,
            ..options.clone()
        };
        Self::start_with(options, Purpose::Burst, only)
    }

    fn with_driver(&self) -> impl Iterator<Item = &Process> {
        let has_driver =
            |process: &&Process| process.gpu.as_ref().is_some_and(|gpu| gpu.has_driver);
        self.watcher.processes.values().filter(has_driver)
    }

    pub(crate) fn count_drivers(&self) -> usize {
        self.with_driver().count()
    }

    /// The processes with wanted labels that use CUDA, in order of pid.
    ///
    /// A launcher and a data loader's workers have the driver too, and are left alone. So these are
    /// the ones that have been seen to launch, and the ranks beside them, which may be waiting.
    /// Failing any, they are those whose parent is not among them.
    pub(crate) fn cuda_jobs(&self, is_wanted: &dyn Fn(&Labels) -> bool) -> Vec<CudaJob> {
        let mut found: Vec<_> = (self.with_driver())
            .filter_map(|process| Some((process, &process.description.as_ref()?.labels)))
            .filter(|(_, labels)| is_wanted(labels))
            .collect();
        let is_active = |process: &Process| process.gpu.as_ref().is_some_and(|gpu| gpu.is_active);
        if found.iter().any(|(process, _)| is_active(process)) {
            let place = |(process, labels): &(&Process, &Labels)| {
                Some((parent(process.pid)?, labels.get("rank")?.to_owned()))
            };
            let busy: Vec<_> =
                found.iter().filter(|one| is_active(one.0)).filter_map(place).collect();
            // A rank's helpers inherit its number, so only another number is another rank.
            let is_peer =
                |own: (u32, String)| !busy.contains(&own) && busy.iter().any(|one| one.0 == own.0);
            found.retain(|one| is_active(one.0) || place(one).is_some_and(is_peer));
        } else {
            let all: FxHashSet<_> = found.iter().map(|(process, _)| process.pid).collect();
            found.retain(|(process, _)| {
                !process.cannot_use_cuda
                    && parent(process.pid).is_none_or(|pid| !all.contains(&pid))
            });
        }
        found.sort_by_key(|(process, _)| process.pid);
        let job = |(process, labels): (&Process, &Labels)| CudaJob {
            pid: process.pid,
            image: process.image,
            labels: labels.clone(),
            mapped: Mapped::of(&process.space),
        };
        found.into_iter().map(job).collect()
    }

    /// Returns once each launch and copy carries a stack.
    pub(crate) fn probe_calls(&mut self) {
        let watcher = &mut self.watcher;
        if watcher.options.types.insert(ProfileType::GpuLaunches) {
            watcher.options.types.insert(ProfileType::GpuCopy);
            for image in watcher.processes.keys().copied().collect::<Vec<_>>() {
                watcher.probe_cuda(image);
            }
            watcher.await_placements();
        }
    }

    /// The mean time that taking a stack has held up one of a process's calls, while it lives.
    pub(crate) fn nanos_for_a_stack(&self, pid: u32) -> Option<u64> {
        let probes = &self.watcher.probes;
        let usage = probes.uprobes.usage(probes.maps.image(pid)?)?;
        usage.extra_nanos.checked_div(usage.total_hits)
    }

    pub(crate) fn forget_sightings(&mut self) {
        if let Some(sightings) = &mut self.watcher.sightings {
            (sightings.by_process, sightings.count) = Default::default();
        }
    }

    /// Removes the probes, and returns the stacks of each process.
    pub(crate) fn into_sightings(mut self) -> (Stacks, FxHashMap<u32, Vec<Sighting>>) {
        let end = crate::clock::now();
        // Records are in order of time, so a backlog is through at the first that is later.
        while self.watcher.last_sighting < end
            && self.records.next(|record| self.watcher.handle(&record))
        {}
        let sightings = self.watcher.sightings.take().unwrap_or_default();
        (self.watcher.interval.table.take(), sightings.by_process)
    }

    /// Takes in the kernels' names that a burst found for a process's handles.
    pub(crate) fn learn_kernel_names(&mut self, image: Image, names: &[(u64, String)]) {
        self.watcher.with_activity(image, |activity, _, context| activity.taught(names, context));
    }
}

impl Watcher {
    /// Keeps a stack for the burst, and says whether this profiler is for one.
    pub(super) fn sight(&mut self, sample: &Sample, stack: &Stack) -> bool {
        let Some(Sightings { by_process, count, threads }) = &mut self.sightings else {
            return false;
        };
        let (pid, end, operation) = (sample.header.pid, sample.moment.time, sample.operation);
        self.last_sighting = end;
        let (start, seeing) = match (sample.header.kind, operation.call.class) {
            (kind::CPU, _) => (end, Seeing::Sample),
            (kind::WAIT, _) => (sample.blocked_since, Seeing::Wait),
            (_, class::LAUNCH) if operation.subject != CountKey::OVERFLOW => {
                (end, Seeing::Launch(operation.subject))
            }
            (_, class::COPY) => (end, Seeing::Copy),
            _ => (end, Seeing::Replay),
        };
        let thread = threads.entry(sample.tid).or_insert_with(|| thread_id_inside(pid, sample.tid));
        if let Some(thread) = thread.filter(|_| *count < MOST_SIGHTINGS) {
            *count += 1;
            let stack = self.interval.table.insert(stack);
            by_process.entry(pid).or_default().push(Sighting { thread, start, end, stack, seeing });
        }
        true
    }
}
