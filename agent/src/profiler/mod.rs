//! The sampling loop: takes records from the probes and keeps each process's tally.
//!
//! It all runs on one thread, and never waits on the disk or the network.

mod dump;
mod interval;
mod lifecycle;
mod samples;
mod status;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::process::{Child, Command};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use warpwatch_ebpf::state::{Image, Loss};
use warpwatch_profile::{Batch, Labels, ProfileType};

pub use self::dump::{ThreadDump, ThreadState, dump};
use self::interval::Interval;
pub use self::status::{ProcessStatus, Status, own_memory};
use crate::Error;
use crate::clock::{self, SECOND};
use crate::describe::Describer;
use crate::failure::Failures;
use crate::kernel::{LinkKind, LinuxSymbols, Probes, Record, Records};
use crate::process::{Libraries, Process, Scope};

/// How long samples may lie unread. Their process must still be there when they are named.
const READ_EVERY: u64 = SECOND / 10;
/// How often a cgroup is checked for processes that were moved into it.
const RESCAN_EVERY: u64 = SECOND / 4;

/// What to record.
#[derive(Clone, Debug)]
pub struct Options {
    /// Which processes.
    pub scope: Scope,
    /// Which of [`Options::TYPES`].
    pub types: BTreeSet<ProfileType>,
    /// Samples a second, for each CPU and for each waiting thread.
    pub hz: u32,
    /// About how many launches in ten seconds carry a stack, for each process.
    pub launch_stacks: u64,
    /// Labels for everything that is recorded.
    pub labels: Labels,
    /// How to attach uprobes, where the best that the kernel offers is not wanted.
    pub links: Option<LinkKind>,
}

impl Options {
    /// The types that probes can record.
    pub const TYPES: [ProfileType; 3] =
        [ProfileType::Cpu, ProfileType::OffCpu, ProfileType::GpuLaunches];

    /// What an always-on agent records.
    pub fn new(scope: Scope) -> Self {
        Self {
            scope,
            types: Self::TYPES.into(),
            hz: 19,
            launch_stacks: 512,
            labels: Labels::default(),
            links: None,
        }
    }

    fn period_nanos(&self) -> u64 {
        SECOND / u64::from(self.hz.max(1))
    }

    fn records(&self, profile_type: ProfileType) -> bool {
        self.types.contains(&profile_type)
    }
}

/// Watches processes and records their stacks. Dropping it removes every probe.
pub struct Profiler {
    records: Records,
    watcher: Watcher,
}

/// All but the ring buffer, which is borrowed while a record is handled.
struct Watcher {
    options: Options,
    probes: Probes,
    /// What samples waits, if this kernel has anything that can.
    wait_hook: Option<String>,
    processes: FxHashMap<Image, Process>,
    /// The processes whose mappings are to be read again, and not before when.
    stale: FxHashMap<Image, u64>,
    /// Images whose records mean nothing: the agent's own, while it starts a command.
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
    stacks: u64,
    last_rescan: u64,
    /// Set while a dump is collecting the stacks of running threads, by thread.
    running: Option<FxHashMap<u32, dump::Seen>>,
}

impl Profiler {
    /// Loads the probes, and returns once every process in scope is being recorded.
    pub fn start(options: Options) -> Result<Self, Error> {
        Self::start_with(options, false)
    }

    fn start_with(mut options: Options, is_dump: bool) -> Result<Self, Error> {
        check(&options.scope)?;
        raise_file_limit();
        let (mut probes, records) = Probes::load(options.scope == Scope::Node, options.links)?;
        let wait_hook =
            match options.records(ProfileType::OffCpu).then(|| probes.sample_waits()).transpose() {
                Err(error) if options.types.len() > 1 => {
                    tracing::warn!("off_cpu is not recorded: {error}");
                    options.types.remove(&ProfileType::OffCpu);
                    None
                }
                hook => hook?,
            };
        let mut watcher = Watcher {
            describer: Describer::new(options.labels.clone()),
            options,
            probes,
            wait_hook,
            processes: FxHashMap::default(),
            stale: FxHashMap::default(),
            ignored: FxHashSet::default(),
            libraries: Libraries::default(),
            linux: LinuxSymbols::default(),
            pages: FxHashMap::default(),
            interval: Interval::new(),
            failures: Failures::default(),
            losses: Default::default(),
            stacks: 0,
            last_rescan: 0,
            running: is_dump.then(FxHashMap::default),
        };
        watcher.enrol_scope()?;
        watcher.reread_stale(u64::MAX);
        watcher.begin();
        if watcher.options.records(ProfileType::Cpu) {
            watcher.probes.sample_cpus(watcher.options.period_nanos())?;
        }
        Ok(Self { records, watcher })
    }

    /// Starts a command that is watched from its first instruction, with all its descendants.
    pub fn spawn(&mut self, command: &mut Command) -> Result<Child, Error> {
        // The probes follow the children of watched processes, so this one is watched for a moment.
        let own = std::process::id();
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
        self.records.wait(most.min(Duration::from_nanos(due.saturating_sub(now))));
        self.drain();
        let now = clock::now();
        self.watcher.reread_stale(now);
        if now - self.watcher.last_rescan >= RESCAN_EVERY {
            self.watcher.rescan(now);
        }
    }

    fn drain(&mut self) {
        // Bounded, so that intervals still end while records come faster than they are handled.
        let deadline = clock::now() + SECOND;
        let Self { records, watcher } = self;
        while (0..256).all(|_| records.next(|record| watcher.handle(&record)))
            && clock::now() < deadline
        {}
    }

    /// Ends the interval, and returns what was recorded in it. The batch has no id yet.
    pub fn cut(&mut self) -> Batch {
        self.drain();
        self.watcher.credit_ongoing_waits();
        let launches = self.watcher.probes.maps.launches();
        // Stacks of the launches that were just counted may have arrived since.
        self.drain();
        self.watcher.cut(&launches)
    }

    /// Whether every process that was watched has ended.
    pub fn is_idle(&self) -> bool {
        self.watcher.processes.is_empty()
    }

    /// The machine's name, as the `host` label has it.
    pub fn host(&self) -> &str {
        self.watcher.describer.host()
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
            Record::Handout(handout, name) => self.handout(handout, name),
            Record::Cpu(sample) => self.cpu_sample(sample),
            Record::Wait(sample) => self.wait_sample(sample),
            Record::Launch(sample) => self.launch_sample(sample),
        }
    }
}

/// Fails at once for the common reasons why a profiler cannot start.
pub fn check(scope: &Scope) -> Result<(), Error> {
    crate::kernel::check_privileges()?;
    crate::kernel::read_btf()?;
    scope.roots().map(drop)
}

/// The agent holds each mapped library open, and a node can have thousands.
fn raise_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let most = getrlimit(Resource::Nofile).maximum;
    // At the old limit it still works, and counts each library that it cannot open.
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).ok();
}
