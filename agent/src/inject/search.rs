//! Picks the threads to try, without stopping any: first those that a stop disturbs least.

use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use super::calls::{Call, Wait};
use super::error::{Hazard, InjectError};
use super::job::{Job, stat_field};

/// The burst library's own threads have names that begin so.
const OWN_THREADS: &str = "warpwatch-burst";

/// The search ends when it has had both this long and this many rounds, or at the longest.
const PATIENCE: Duration = Duration::from_secs(4);
const FEWEST_ROUNDS: u32 = 400;
pub const LONGEST: Duration = Duration::from_secs(30);
/// A thread that is running is stopped only from this round, and one whose timeout would grow from
/// that one, so that a better chance has had time to come.
const RUNNING_FROM: u32 = 3;
const PROLONGED_FROM: u32 = 100;
const MOST_IN_A_ROUND: usize = 8;
/// A thread that is found unsafe this often in one place is left alone while it stays there.
const MOST_IN_ONE_PLACE: u32 = 3;

/// Lower is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// A signal for the process goes to its first thread, unless that is stopped.
    Waiting {
        is_first: bool,
        has_run: bool,
        wait: Wait,
        switches: u64,
    },
    /// One that is often in the kernel is likelier to be entering a call as it is stopped.
    Running {
        was_undisturbable: bool,
        kernel_tenths: u64,
        luck: u32,
    },
    Prolonged,
}

pub struct Candidate {
    pub tid: u32,
    rank: Rank,
    /// Its `syscall` file, which gives its call, stack pointer and instruction pointer.
    place: String,
}

pub struct Search {
    began: Instant,
    rounds: u32,
    switches: FxHashMap<u32, u64>,
    undisturbable: FxHashSet<u32>,
    stuck: FxHashSet<u32>,
    refusals: FxHashMap<(u32, String), u32>,
    hazards: FxHashMap<Hazard, u32>,
}

impl Search {
    pub fn new() -> Self {
        Self {
            began: Instant::now(),
            rounds: 0,
            switches: FxHashMap::default(),
            undisturbable: FxHashSet::default(),
            stuck: FxHashSet::default(),
            refusals: FxHashMap::default(),
            hazards: FxHashMap::default(),
        }
    }

    /// The threads to try now, best first. The first round only notes what each has done so far.
    pub fn round(&mut self, job: &Job) -> Result<Vec<Candidate>, InjectError> {
        job.check_alive()?;
        self.check_time()?;
        let mut candidates = Vec::new();
        for tid in job.threads() {
            candidates.extend(self.look_at(job, tid)?);
        }
        candidates.sort_by_key(|candidate| candidate.rank);
        candidates.truncate(if self.rounds == 0 { 0 } else { MOST_IN_A_ROUND });
        self.rounds += 1;
        Ok(candidates)
    }

    /// How long to leave the job alone before the next round. A long search must not slow it much.
    pub fn pause(&self) -> Duration {
        Duration::from_millis((1 + self.rounds / 16).min(10).into())
    }

    pub fn check_time(&self) -> Result<(), InjectError> {
        let spent = self.began.elapsed();
        if spent < LONGEST && (spent < PATIENCE || self.rounds < FEWEST_ROUNDS) {
            return Ok(());
        }
        let commonest = self.hazards.iter().max_by_key(|(_, count)| **count);
        let hazard = commonest.map_or(Hazard::Undisturbable, |(hazard, _)| hazard.clone());
        Err(InjectError::NoSafePoint(hazard))
    }

    fn look_at(&mut self, job: &Job, tid: u32) -> Result<Option<Candidate>, InjectError> {
        let status = job.status(tid);
        if !status.is_alive() || self.stuck.contains(&tid) {
            return Ok(None);
        }
        status.check()?;
        if status.text("Name").starts_with(OWN_THREADS) {
            return Ok(None);
        }
        let switches = status.text("voluntary_ctxt_switches").parse().unwrap_or(0);
        let has_run = self.switches.insert(tid, switches) != Some(switches);
        let place = job.text(tid, "syscall");
        if place.is_empty() && job.status(tid).is_alive() && job.text(tid, "syscall").is_empty() {
            // Reading it takes the same right as tracing.
            return if job.status(tid).is_alive() {
                Err(InjectError::NotPermitted)
            } else {
                Ok(None)
            };
        }
        let rank = if place.starts_with("running") {
            let stat = job.text(tid, "stat");
            let [user, kernel] = [14, 15].map(|field| stat_field(&stat, field).unwrap_or(0));
            (self.rounds >= RUNNING_FROM).then(|| Rank::Running {
                was_undisturbable: self.undisturbable.contains(&tid),
                kernel_tenths: kernel * 10 / (user + kernel + 1),
                luck: fastrand::u32(..),
            })
        } else {
            // A thread that sleeps uninterruptibly, as for a disk, would not stop.
            let call = Call::parse(&place).filter(|_| status.text("State").starts_with('S'));
            let refusals = self.refusals.get(&(tid, place.clone())).copied().unwrap_or(0);
            match call.map(|call| call.wait()) {
                Some(Some(_)) if refusals >= MOST_IN_ONE_PLACE => None,
                Some(Some(Wait::Prolonged)) => {
                    (self.rounds >= PROLONGED_FROM).then_some(Rank::Prolonged)
                }
                Some(Some(wait)) => (!has_run || self.rounds >= RUNNING_FROM)
                    .then_some(Rank::Waiting { is_first: tid == job.pid, has_run, wait, switches }),
                Some(None) => {
                    self.undisturbable.insert(tid);
                    None
                }
                None => None,
            }
        };
        Ok(rank.map(|rank| Candidate { tid, rank, place }))
    }

    pub fn note_unsafe(&mut self, candidate: Candidate, hazard: Hazard) {
        *self.hazards.entry(hazard).or_default() += 1;
        *self.refusals.entry((candidate.tid, candidate.place)).or_default() += 1;
    }

    pub fn note_stuck(&mut self, candidate: Candidate) {
        self.stuck.insert(candidate.tid);
        self.note_unsafe(candidate, Hazard::Elusive);
    }
}

impl Candidate {
    /// Whether the thread is still as it was seen. Trying the others has taken time.
    pub fn is_unchanged(&self, job: &Job) -> bool {
        job.text(self.tid, "syscall") == self.place
    }
}
