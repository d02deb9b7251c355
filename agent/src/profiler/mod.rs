//! The sampling loop: takes records from the probes and keeps each process's tally.
//!
//! It all runs on one thread, and never waits on the disk or the network.

mod burst;
mod calls;
mod dump;
mod flush;
mod interval;
mod lifecycle;
mod options;
mod samples;
mod status;
mod switches;

use std::cell::Cell;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::thread::JoinHandle;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use warpwatch_ebpf::state::{Image, Loss};
use warpwatch_profile::{Batch, Labels, ProfileType};

pub use self::burst::{BURST_PERIOD_NANOS, CudaJob, Seeing, Sighting};
pub use self::dump::{ThreadDump, ThreadState, dump, dump_of};
use self::interval::Interval;
pub use self::options::Options;
pub use self::status::{ProcessStatus, Status, Totals, own_memory};
use self::switches::Switches;
use crate::Error;
use crate::clock::{self, SECOND};
use crate::cuda::NamePointers;
use crate::describe::Describer;
use crate::failure::Failures;
use crate::governor::{Governance, calibrate};
use crate::kernel::{LinuxSymbols, Probes, Record, Records, Setup};
use crate::process::{Libraries, Process, Scope};

/// How long samples may lie unread. Their process must still be there when they are named.
const READ_EVERY: u64 = SECOND / 10;
/// How often a cgroup is checked for processes that were moved into it.
const RESCAN_EVERY: u64 = SECOND / 4;

/// Watches processes and records their stacks. Dropping it removes every probe.
pub struct Profiler {
    records: Records,
    watcher: Watcher,
    /// What the limit on open files was, for commands to have it too.
    file_limit: Rlimit,
}

/// All but the ring buffer, which is borrowed while a record is handled.
struct Watcher {
    options: Options,
    probes: Probes,
    governance: Governance,
    /// The threads of processes' governors, some of which have ended.
    governors: Vec<JoinHandle<()>>,
    name_pointers: NamePointers,
    /// The processes in the cgroup that is the scope, when it was last read.
    members: FxHashSet<u32>,
    switches: Switches,
    processes: FxHashMap<Image, Process>,
    /// The processes whose mappings are to be read again, and not before when.
    stale: FxHashMap<Image, u64>,
    /// Images whose records mean nothing: the agent's own, while it calibrates or starts a command.
    ignored: FxHashSet<Image>,
    libraries: Libraries,
    linux: LinuxSymbols,
    describer: Describer,
    /// The stack pages that are waiting for their sample, by slot.
    pages: FxHashMap<u32, Vec<u8>>,
    interval: Interval,
    failures: Failures,
    /// The probes' own counts of losses, when they were last added to `failures`.
    losses: [Cell<u64>; Loss::ALL.len()],
    totals: Totals,
    last_rescan: u64,
    /// Set while a dump is collecting the stacks of running threads, by thread.
    running: Option<FxHashMap<u32, dump::Seen>>,
    /// Set while a burst is collecting stacks, which are then not tallied.
    sightings: Option<burst::Sightings>,
    last_sighting: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Profile,
    Dump,
    Burst,
}

impl Profiler {
    /// Loads the probes, and returns once every process in scope is being recorded.
    pub fn start(options: Options) -> Result<Self, Error> {
        Self::start_with(options, Purpose::Profile, &[])
    }

    /// If `only` has any processes, they take the place of the scope.
    fn start_with(mut options: Options, purpose: Purpose, only: &[u32]) -> Result<Self, Error> {
        if !only.is_empty() {
            options.scope = Scope::Spawned;
        }
        options.check()?;
        let file_limit = raise_file_limit();
        let (mut probes, records) = Probes::load(Setup {
            watch_all: options.scope == Scope::Node,
            sample_cpu: options.samples(ProfileType::Cpu),
            launch_resolution: options.launch_stacks,
            links: options.links,
        })?;
        match options.samples(ProfileType::OffCpu).then(|| probes.sample_waits()) {
            Some(Err(error)) if options.types == [ProfileType::OffCpu].into() => return Err(error),
            Some(Err(error)) => {
                tracing::warn!("blocked time is not recorded: {error}");
                options.types.remove(&ProfileType::OffCpu);
            }
            _ => {}
        }
        let budget = options.overhead_budget;
        let (costs, own_image) =
            if budget.is_unlimited() { Default::default() } else { calibrate(&mut probes) };
        let mut watcher = Watcher {
            describer: Describer::new(options.labels.clone()),
            governance: Governance {
                uprobes: probes.uprobes.clone(),
                budget,
                costs: costs.into(),
                seed: options.window_seed.clone(),
                other_costs: std::sync::Arc::default(),
            },
            governors: Vec::new(),
            name_pointers: NamePointers::default(),
            members: FxHashSet::default(),
            options,
            probes,
            switches: Switches::new(budget),
            processes: FxHashMap::default(),
            stale: FxHashMap::default(),
            ignored: own_image.into_iter().collect(),
            libraries: Libraries::default(),
            linux: LinuxSymbols::default(),
            pages: FxHashMap::default(),
            interval: Interval::new(),
            failures: Failures::default(),
            losses: Default::default(),
            totals: Totals::default(),
            last_rescan: 0,
            running: (purpose == Purpose::Dump).then(FxHashMap::default),
            sightings: (purpose == Purpose::Burst).then(Default::default),
            last_sighting: 0,
        };
        watcher.enrol_scope()?;
        watcher.enrol(only.to_vec());
        watcher.reread_stale(u64::MAX);
        watcher.await_placements();
        watcher.begin();
        watcher.probes.sample_cpus(watcher.options.period_nanos())?;
        let mut profiler = Self { records, watcher, file_limit };
        profiler.drain();
        Ok(profiler)
    }

    /// Starts a command that is watched from its first instruction, with all its descendants.
    pub fn spawn(&mut self, command: &mut Command) -> Result<Child, Error> {
        // The probes follow the children of watched processes, so this one is watched for a moment.
        let (own, limit) = (std::process::id(), self.file_limit);
        // SAFETY: the closure makes one system call, which is safe between a fork and an exec.
        unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?)) };
        self.watcher.ignored.extend(self.watcher.probes.maps.watch(own));
        let child = command.spawn();
        self.watcher.probes.maps.unwatch(own);
        child.map_err(|cause| Error::Command {
            command: command.get_program().to_string_lossy().into_owned(),
            cause,
        })
    }

    /// Handles what the probes have sent, after waiting for at most a tenth of a second.
    pub fn poll(&mut self, most: Duration) {
        let now = clock::now();
        let due = self.watcher.stale.values().copied().fold(now + READ_EVERY, u64::min);
        let due = due.min(self.watcher.switches.due(now));
        self.records.wait(most.min(Duration::from_nanos(due.saturating_sub(now))));
        self.drain();
        if !self.watcher.options.overhead_budget.is_unlimited() {
            self.govern_switches();
        }
        let now = clock::now();
        self.watcher.reread_stale(now);
        if now - self.watcher.last_rescan >= RESCAN_EVERY {
            self.watcher.rescan(now);
        }
    }

    fn drain(&mut self) {
        // Bounded, so that intervals still end while records come faster than they are handled.
        let deadline = clock::now() + SECOND;
        let Self { records, watcher, .. } = self;
        while (0..256).all(|_| records.next(|record| watcher.handle(&record)))
            && clock::now() < deadline
        {}
    }

    /// Ends the interval, and returns what was recorded in it. The batch has no id yet.
    pub fn cut(&mut self) -> Batch {
        self.drain();
        self.watcher.credit_ongoing_waits();
        let counts = self.watcher.probes.maps.counts();
        // Stacks of the calls that were just counted may have arrived since.
        self.drain();
        self.watcher.cut(&counts)
    }

    /// Whether every process that was watched has ended.
    pub fn is_idle(&self) -> bool {
        self.watcher.processes.is_empty()
    }

    /// The labels that everything recorded here has.
    pub fn node_labels(&self) -> &Labels {
        self.watcher.describer.node_labels()
    }

    /// The labels of a process that is being recorded, or that used CUDA in the last batch and ended.
    pub fn labels_of(&self, pid: u32) -> Option<Labels> {
        let Watcher { processes, probes, interval, .. } = &self.watcher;
        let Some(process) = probes.maps.image(pid).and_then(|image| processes.get(&image)) else {
            return interval.departed[1].get(&pid).cloned();
        };
        process
            .description
            .as_ref()
            .filter(|_| process.settings.is_excluded == 0)
            .map(|description| description.labels.clone())
    }

    /// Whether a process that is being recorded has CUDA's driver.
    pub fn has_gpu_job(&self) -> bool {
        self.watcher
            .processes
            .values()
            .any(|process| process.gpu.as_ref().is_some_and(|gpu| gpu.has_driver))
    }
}

impl Watcher {
    fn handle(&mut self, record: &Record<'_>) {
        match *record {
            Record::Forked(notice) => self.forked(notice),
            Record::Executed(notice) => self.executed(notice),
            Record::CodeChanged(notice) => self.code_changed(notice),
            Record::Exited(notice) => self.retire(notice.header.image, notice.time),
            Record::StackPage(page) => self.stack_page(page),
            Record::Code(code) => self.code(code),
            Record::Report(report, name) => self.report(report, name),
            Record::Enqueued(record) => self.enqueued(record),
            Record::Busy(notice) => self.busy(notice),
            Record::Cpu(sample) => self.cpu_sample(sample),
            Record::Wait(sample) => self.wait_sample(sample),
            Record::Call(sample) => self.call_sample(sample),
        }
    }
}

impl Drop for Watcher {
    /// Returns only once every probe is gone.
    fn drop(&mut self) {
        self.processes.clear();
        self.governors.drain(..).for_each(|thread| drop(thread.join()));
    }
}

/// The agent holds each mapped library open, and a node can have thousands. Returns the old limit.
fn raise_file_limit() -> Rlimit {
    let old = getrlimit(Resource::Nofile);
    // At the old limit it still works, and counts each library that it cannot open.
    setrlimit(Resource::Nofile, Rlimit { current: old.maximum, ..old }).ok();
    old
}
