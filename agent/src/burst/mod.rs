//! Bursts: a few seconds of CUPTI in a running job, joined with its stacks.
//!
//! | Module | Job |
//! |---|---|
//! | `channel` | Finds and maps the memory that the job's library shares |
//! | `cupti` | Decides which CUPTI the job is to use |
//! | `session` | Takes one process through a burst |
//! | `recording` | Holds what came out of it, on the clock of the stacks |
//! | `join` | Gives each call its stack, and makes stacks into spans |
//! | `summary` | Says what it holds and lacks |
//! | `kineto` | Writes the trace |
//!
//! The stacks come from a profiler of the burst's own, so the always-on one goes on undisturbed.

mod channel;
mod cupti;
mod error;
mod join;
mod kineto;
mod recording;
mod session;
mod summary;

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant, SystemTime};

use warpwatch_profile::Stacks;

pub use self::channel::{Channel, is_cupti_attached};
pub use self::cupti::Mapped;
pub use self::error::BurstError;
use self::join::Timeline;
use self::recording::Recording;
use self::session::Session;
pub use self::summary::BurstSummary;
use crate::Error;
use crate::profiler::{CudaJob, Options, Profiler, Seeing, Sighting};

/// Bounds the agent's memory, at about 130 bytes a record. The node's processes share them.
const MOST_RECORDS: usize = 2_000_000;
/// How long a tree of processes is watched, to see which of them use their GPU.
const LOOK: Duration = Duration::from_secs(1);
/// A stack at each launch is most of what a job pays, so they begin only this long before the start.
const PROBING_LEAD: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(2);

/// What a node's operator allows and provides.
#[derive(Clone, Debug, Default)]
pub struct BurstPolicy {
    /// Whether the library may be loaded into a running process that lacks it.
    pub may_inject: bool,
    /// The CUPTI for jobs that have none, as a path that they can see.
    pub cupti: Option<PathBuf>,
}

/// A burst to take.
pub struct BurstRequest<'a> {
    /// What is allowed.
    pub policy: &'a BurstPolicy,
    /// When to start, or as soon after as the job is ready.
    pub start: SystemTime,
    /// For how long to record.
    pub duration: Duration,
    /// Setting this ends it early.
    pub stop: &'a AtomicBool,
    /// Told of each process's steps.
    pub progress: &'a (dyn Fn(u32, BurstStep) + Sync),
}

/// Where a process is in a burst.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BurstStep {
    /// The library and CUPTI are being loaded.
    Attaching,
    /// CUPTI is recording.
    Recording,
}

/// One process's burst.
pub struct Burst {
    /// A gzipped trace, in the form that torch.profiler writes.
    pub trace: Vec<u8>,
    /// What it holds and lacks.
    pub summary: BurstSummary,
    /// The kernel behind each handle that was launched.
    pub(crate) kernel_names: Vec<(u64, String)>,
}

/// How the burst of each process went, in order of pid.
pub type Bursts = Vec<(u32, Result<Burst, BurstError>)>;

/// Takes a burst of the processes in the options' scope that use CUDA. There may be none.
///
/// To load into a process, it runs this program with [`LOADER_SUBCOMMAND`](crate::LOADER_SUBCOMMAND).
pub fn burst(options: &Options, request: &BurstRequest<'_>) -> Result<Bursts, Error> {
    let mut profiler = Profiler::for_burst(options, &[])?;
    profiler.probe_calls();
    let began = Instant::now();
    while profiler.count_drivers() > 1 && began.elapsed() < LOOK {
        profiler.poll(POLL);
    }
    let jobs = profiler.cuda_jobs(&|_| true);
    Ok(take(profiler, &jobs, request))
}

/// The same, of processes that have been chosen.
pub(crate) fn burst_of(
    options: &Options,
    jobs: &[CudaJob],
    request: &BurstRequest<'_>,
) -> Result<Bursts, Error> {
    let pids: Vec<_> = jobs.iter().map(|job| job.pid).collect();
    Ok(take(Profiler::for_burst(options, &pids)?, jobs, request))
}

fn take(mut profiler: Profiler, jobs: &[CudaJob], request: &BurstRequest<'_>) -> Bursts {
    let most_records = MOST_RECORDS / jobs.len().max(2);
    let sessions: Vec<_> =
        jobs.iter().map(|job| Session::new(job, request, most_records)).collect();
    let probe_if_due = |profiler: &mut Profiler| {
        if SystemTime::now() + PROBING_LEAD >= request.start {
            profiler.probe_calls();
        }
    };
    probe_if_due(&mut profiler);
    let (recordings, costs, (stacks, mut sightings)) = std::thread::scope(|scope| {
        let threads: Vec<_> =
            sessions.iter().map(|session| scope.spawn(move || session.run())).collect();
        while !threads
            .iter()
            .zip(&sessions)
            .all(|(thread, own)| own.has_recorded() || thread.is_finished())
        {
            probe_if_due(&mut profiler);
            profiler.poll(POLL);
            // Stacks are held only from just before the start, however long the wait for it.
            if !sessions.iter().any(Session::may_have_begun) {
                profiler.forget_sightings();
            }
        }
        let costs: Vec<_> = jobs.iter().map(|job| profiler.nanos_for_a_stack(job.pid)).collect();
        let seen = profiler.into_sightings();
        let join = |thread: std::thread::ScopedJoinHandle<'_, _>| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        (threads.into_iter().map(join).collect::<Vec<_>>(), costs, seen)
    });
    let finished = jobs.iter().zip(recordings).zip(costs).map(|((job, recording), cost)| {
        let sightings = sightings.remove(&job.pid).unwrap_or_default();
        (job.pid, recording.and_then(|done| finish(job, done, sightings, &stacks, cost)))
    });
    finished.collect()
}

fn finish(
    CudaJob { pid, labels, .. }: &CudaJob,
    mut recording: Recording,
    sightings: Vec<Sighting>,
    stacks: &Stacks,
    nanos_for_a_stack: Option<u64>,
) -> Result<Burst, BurstError> {
    recording.settle();
    let launches_seen = sightings.iter().any(|sighting| {
        matches!(sighting.seeing, Seeing::Launch(_) | Seeing::Replay)
            && recording.window.contains(&sighting.end.wrapping_add(recording.monotonic_offset))
    });
    let timeline = Timeline::new(&recording, sightings, stacks);
    let mut summary = BurstSummary::of(&recording, &timeline, launches_seen)?;
    summary.note_cost(nanos_for_a_stack.unwrap_or(0));
    let header = kineto::Header { pid: *pid, labels, summary: &summary };
    let trace = kineto::write(&header, &recording, &timeline)
        .map_err(|cause| BurstError::System { action: "write the trace", cause })?;
    let named = |(handle, key)| Some((handle, recording.names.get(&key)?.clone()));
    Ok(Burst {
        trace,
        summary,
        kernel_names: timeline.handles.into_iter().filter_map(named).collect(),
    })
}
