//! Holds what a process's CUDA probes cost it to a budget, at any call rate.
//!
//! A probe costs a trap on every call. Under budget the probes stay in place and counts are exact.
//! Over it, the costliest calls are probed only in short windows, and their counts are scaled.
//!
//! [`policy`], [`schedule`] and [`estimate`] are pure. [`worker`] carries them out, on a thread for
//! each process, since placing and removing probes can block. [`switches`] does the like for the
//! probes on context switches, which the whole node shares.

mod budget;
mod calibrate;
mod estimate;
mod links;
#[cfg(test)]
mod model;
mod policy;
mod schedule;
mod switches;
mod worker;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{JoinHandle, Thread};

use warpwatch_ebpf::call::class;
use warpwatch_ebpf::state::Image;

pub use self::budget::{Budget, BudgetError};
pub use self::calibrate::{HitCosts, calibrate};
pub use self::estimate::Scaled;
use self::estimate::{Estimator, Window};
pub use self::links::Target;
pub use self::schedule::{FRAME, next_window};
pub use self::switches::SwitchPolicy;
use crate::clock;
use crate::kernel::Uprobes;

/// What all of an agent's governors go by.
#[derive(Clone)]
pub struct Governance {
    pub uprobes: Uprobes,
    pub budget: Budget,
    pub costs: Arc<HitCosts>,
    /// The fleet's, once a server has said what it is.
    pub seed: Arc<AtomicU64>,
    /// What samples and the probes on context switches take from a CPU, in nanoseconds a second.
    pub other_costs: Arc<AtomicU64>,
}

#[derive(Default)]
enum Placement {
    #[default]
    Pending,
    Placed,
    Refused(std::io::Error),
}

#[derive(Default)]
struct Ledger {
    new_targets: Option<Vec<Target>>,
    placement: Placement,
    /// Since when every probe has been in place.
    whole_since: Option<u64>,
    /// While there are windows: the wall-clock time up to which they stand, and their classes.
    uncovered_since: Option<(u64, u8)>,
    windows: Vec<Window>,
    spent_nanos: u64,
}

struct Shared {
    pid: u32,
    image: Image,
    is_stopped: AtomicBool,
    saw_capture: AtomicBool,
    ledger: Mutex<Ledger>,
}

impl Shared {
    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One process's probes. Dropping it has them removed.
pub struct Governor {
    shared: Arc<Shared>,
    worker: Thread,
    targets: Vec<Target>,
    estimator: Estimator,
    /// Blind time that has been reported, though no window stands for it yet.
    reported_blind: f64,
}

impl Governor {
    /// Starts with no probes. They are gone again once the thread has ended.
    pub fn start(
        pid: u32,
        image: Image,
        governance: Governance,
    ) -> std::io::Result<(Self, JoinHandle<()>)> {
        if !governance.uprobes.prepare(image) {
            return Err(std::io::Error::other("too many processes use CUDA"));
        }
        let (is_stopped, saw_capture) = Default::default();
        let shared =
            Arc::new(Shared { pid, image, is_stopped, saw_capture, ledger: Mutex::default() });
        let own = shared.clone();
        let thread =
            std::thread::Builder::new().name(format!("probes-{pid}")).spawn(move || {
                worker::run(&own, &governance);
                governance.uprobes.release(image);
            })?;
        let worker = thread.thread().clone();
        Ok((
            Self {
                shared,
                worker,
                targets: Vec::new(),
                estimator: Estimator::default(),
                reported_blind: 0.0,
            },
            thread,
        ))
    }

    /// Has these libraries probed, and no others.
    pub fn set_targets(&mut self, targets: Vec<Target>) {
        if targets != self.targets {
            self.shared.ledger().new_targets = Some(targets.clone());
            self.targets = targets;
            self.worker.unpark();
        }
    }

    /// Has it look at what has been spent.
    pub fn wake(&self) {
        self.worker.unpark();
    }

    /// Has every probe put in place, since a graph's contents must be seen whole.
    pub fn capture_began(&self) {
        self.shared.saw_capture.store(true, Ordering::Relaxed);
        self.worker.unpark();
    }

    /// Whether every call has been probed ever since a time.
    pub fn saw_all_since(&self, time: u64) -> bool {
        self.shared.ledger().whole_since.is_some_and(|since| since <= time)
    }

    /// `None` until the first probes are in place or have been refused; then the kernel's reason, if so.
    pub fn placement(&self) -> Option<Result<(), String>> {
        match &self.shared.ledger().placement {
            Placement::Pending => None,
            Placement::Refused(error) if error.raw_os_error() != Some(libc::ESRCH) => {
                Some(Err(crate::error::root_cause(error)))
            }
            _ => Some(Ok(())),
        }
    }

    /// Ends an interval. Returns what its windows say of each class, and what the probes cost in it.
    #[allow(clippy::cast_precision_loss, reason = "times are short")]
    pub fn take(&mut self) -> ([Scaled; class::COUNT], u64) {
        let mut ledger = self.shared.ledger();
        let mut scaled = self.estimator.scale(&std::mem::take(&mut ledger.windows));
        // Time since the last window is blind now, and is not so again when a window comes to stand for it.
        let (since, classes) = ledger.uncovered_since.unwrap_or((u64::MAX, u8::MAX));
        let blind = clock::unix_now().saturating_sub(since) as f64;
        let change = blind - std::mem::replace(&mut self.reported_blind, blind);
        for (_, scaled) in
            scaled.iter_mut().enumerate().filter(|(class, _)| classes >> class & 1 == 1)
        {
            scaled.blind_nanos = (scaled.blind_nanos + change).max(0.0);
        }
        (scaled, std::mem::take(&mut ledger.spent_nanos))
    }
}

impl Drop for Governor {
    fn drop(&mut self) {
        self.shared.is_stopped.store(true, Ordering::Relaxed);
        self.worker.unpark();
    }
}
