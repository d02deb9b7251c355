//! The agent's side of the probes: loading them, and reading and writing their maps.

mod btf;
mod hazard;
mod links;
mod maps;
mod record;
mod switches;
mod symbols;
mod uprobes;

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use aya::maps::{MapData, RingBuf};
use aya::programs::perf_event::{PerfEventConfig, PerfEventScope, SamplePolicy, SoftwareEvent};
use aya::programs::{Iter, PerfEvent, Program, ProgramError, RawTracePoint};
use aya::{Btf, Ebpf, EbpfLoader, Endianness, VerifierLogLevel};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::thread::CapabilitySet;
use warpwatch_ebpf::record::ThreadStatus;
use warpwatch_ebpf::sampling::EVERY_CALL;
use warpwatch_ebpf::state::Config;

pub use self::hazard::{check as check_hazards, version_numbers};
pub use self::maps::Maps;
use self::maps::Plain;
pub use self::record::{Record, SampleRecord};
use self::switches::SwitchProbes;
pub use self::symbols::LinuxSymbols;
pub use self::uprobes::{LinkKind, Site, Uprobes};
use crate::Error;

/// The inode that the kernel gives the first PID namespace.
const HOST_PID_NAMESPACE: u64 = 0xefff_fffc;

/// The loaded probes. Dropping this, or the death of the agent, removes them all.
pub struct Probes {
    ebpf: Ebpf,
    switches: SwitchProbes,
    pub maps: Maps,
    pub uprobes: Uprobes,
    /// Whether this kernel counts the time that threads wait for a CPU.
    pub has_run_delay: bool,
}

/// What is fixed when the probes are loaded.
#[derive(Clone, Copy)]
pub struct Setup {
    pub watch_all: bool,
    pub sample_cpu: bool,
    pub launch_resolution: u64,
    pub links: Option<LinkKind>,
}

/// The stream of records from the probes.
pub struct Records(RingBuf<MapData>);

/// Fails unless this process may load probes and read other users' processes.
pub fn check_privileges() -> Result<(), Error> {
    let held =
        rustix::thread::capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
    let needed = [
        (CapabilitySet::SYS_ADMIN, "CAP_SYS_ADMIN"),
        (CapabilitySet::SYS_PTRACE, "CAP_SYS_PTRACE"),
        (CapabilitySet::DAC_READ_SEARCH | CapabilitySet::DAC_OVERRIDE, "CAP_DAC_READ_SEARCH"),
    ];
    let missing: Vec<_> =
        needed.iter().filter(|(one, _)| !held.intersects(*one)).map(|(_, name)| *name).collect();
    if missing.is_empty() { Ok(()) } else { Err(Error::Unprivileged(missing.join(" and "))) }
}

fn no_btf(cause: &(dyn std::error::Error + 'static)) -> Error {
    Error::NoBtf { path: btf::PATH, cause: crate::error::root_cause(cause) }
}

/// The running kernel's description of its types.
pub fn read_btf() -> Result<Vec<u8>, Error> {
    std::fs::read(btf::PATH).map_err(|error| no_btf(&error))
}

/// The running kernel's version, as `uname -r` gives it.
pub fn kernel_release() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

/// Whether the agent is in the host's PID namespace.
pub fn has_host_pids() -> bool {
    pid_namespace().is_ok_and(|inode| inode == 0)
}

/// The agent's PID namespace as the probes want it.
fn pid_namespace() -> Result<u32, Error> {
    let own_entry = std::fs::read_link("/proc/self").map_err(|_| Error::ForeignProc)?;
    if own_entry.as_os_str() != std::process::id().to_string().as_str() {
        return Err(Error::ForeignProc);
    }
    let inode = std::fs::metadata("/proc/self/ns/pid")
        .map_or(HOST_PID_NAMESPACE, |namespace| namespace.ino());
    Ok(u32::try_from(inode).ok().filter(|_| inode != HOST_PID_NAMESPACE).unwrap_or(0))
}

/// Room for about a second of samples on a busy node, or for some 30,000 launches of a burst.
fn ring_bytes(launch_resolution: u64) -> u32 {
    match aya::util::nr_cpus().unwrap_or(1) {
        _ if launch_resolution == EVERY_CALL => 64 << 20,
        65.. => 32 << 20,
        _ => 16 << 20,
    }
}

fn program<'a, P>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut P, ProgramError>
where
    &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
{
    ebpf.program_mut(name)
        .ok_or_else(|| ProgramError::InvalidName { name: name.to_owned() })?
        .try_into()
}

impl Probes {
    /// Loads the probes, and starts following processes. Nothing is sampled yet.
    pub fn load(setup: Setup) -> Result<(Self, Records), Error> {
        let raw_btf = read_btf()?;
        let Setup { watch_all, sample_cpu, launch_resolution, links } = setup;
        let config = Config {
            launch_resolution,
            sample_cpu: sample_cpu.into(),
            pid_namespace: pid_namespace()?,
            watch_all: watch_all.into(),
            ring_bytes: ring_bytes(launch_resolution),
            offsets: btf::offsets(&raw_btf)?,
        };
        let kernel_types =
            Btf::parse(&raw_btf, Endianness::default()).map_err(|error| no_btf(&error))?;

        let mut ebpf = EbpfLoader::new()
            .btf(None)
            .verifier_log_level(VerifierLogLevel::DEBUG)
            .override_global("CONFIG", &Plain(config), true)
            .map_max_entries("RECORDS", config.ring_bytes)
            .load(warpwatch_ebpf::OBJECT)
            .map_err(|error| Error::refused("load probes", &error))?;
        let uprobes = Uprobes::load(&mut ebpf, links)?;
        let refused = |error: &(dyn std::error::Error + 'static)| {
            Error::refused("set up the probes' maps", error)
        };
        let records = maps::take(&mut ebpf, "RECORDS").map_err(|error| refused(&error))?;
        let maps = Maps::take(&mut ebpf).map_err(|error| refused(&error))?;

        let has_run_delay = config.offsets.task_run_delay != 0;
        let mut probes =
            Self { ebpf, switches: SwitchProbes::default(), maps, uprobes, has_run_delay };
        // Exits first, so that no process is added that would not be removed.
        probes.trace("on_exit", "sched_process_exit")?;
        probes.trace("on_exec", "sched_process_exec")?;
        probes.trace("on_fork", "sched_process_fork")?;
        probes.follow_switches()?;
        program::<Iter>(&mut probes.ebpf, "list_threads")
            .and_then(|iterator| iterator.load("task", &kernel_types))
            .map_err(|error| Error::refused("load the thread iterator", &error))?;
        Ok((probes, Records(records)))
    }

    fn trace(&mut self, name: &str, tracepoint: &str) -> Result<(), Error> {
        let attached = program::<RawTracePoint>(&mut self.ebpf, name).and_then(|probe| {
            probe.load()?;
            probe.attach(tracepoint)
        });
        attached
            .map(drop)
            .map_err(|error| Error::refused(format!("place a probe on {tracepoint}"), &error))
    }

    /// Starts a timer on each CPU.
    pub fn sample_cpus(&mut self, period_nanos: u64) -> Result<(), Error> {
        let cpus = aya::util::online_cpus()
            .map_err(|(_, error)| Error::refused("list the CPUs", &error))?;
        let attached = program::<PerfEvent>(&mut self.ebpf, "on_timer").and_then(|probe| {
            probe.load()?;
            cpus.into_iter().try_for_each(|cpu| {
                let clock = PerfEventConfig::Software(SoftwareEvent::CpuClock);
                let scope = PerfEventScope::AllProcessesOneCpu { cpu };
                probe.attach(clock, scope, SamplePolicy::Period(period_nanos), false).map(drop)
            })
        });
        attached.map_err(|error| Error::refused("sample the CPUs", &error))
    }

    /// Lists the threads of the processes whose waits are timed.
    pub fn threads(&mut self) -> Vec<ThreadStatus> {
        let mut bytes = Vec::new();
        let file = program::<Iter>(&mut self.ebpf, "list_threads").and_then(|iterator| {
            let link = iterator.attach()?;
            Ok(iterator.take_link(link)?.into_file())
        });
        if let Ok(Ok(mut file)) = file {
            // The kernel pauses after a million tasks that wrote nothing.
            while file
                .read_to_end(&mut bytes)
                .is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
            {}
        }
        bytes.chunks_exact(size_of::<ThreadStatus>()).map(bytemuck::pod_read_unaligned).collect()
    }
}

impl Records {
    /// Sleeps until a probe asks for attention, a signal arrives, or the time is up.
    pub fn wait(&self, most: Duration) {
        let timeout = Timespec::try_from(most).unwrap_or_default();
        // An error is an interruption, after which the caller looks again anyway.
        rustix::event::poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&timeout)).ok();
    }

    /// Passes the next record to `handle`, and says whether there was one.
    pub fn next(&mut self, handle: impl FnOnce(Record<'_>)) -> bool {
        let Some(bytes) = self.0.next() else { return false };
        if let Some(record) = Record::parse(&bytes) {
            handle(record);
        }
        true
    }
}
