//! Takes bursts for the server, within limits that no server can raise.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use warpwatch_ebpf::state::Image;
use warpwatch_profile::wire::command_report::State;
use warpwatch_profile::wire::{Capture, LONGEST_BURST};
use warpwatch_profile::{Labels, Selector};

use super::{Reporter, Task};
use crate::burst::{BurstPolicy, BurstRequest, BurstStep, Channel, burst_of};
use crate::profiler::{CudaJob, Options, Profiler};

/// How many bursts one process may have in how long.
const ALLOWANCE: (usize, Duration) = (6, Duration::from_mins(10));
/// How far a start may lie in the past, and in the future.
const MOST_LATE: Duration = Duration::from_secs(10);
const MOST_EARLY: Duration = Duration::from_secs(50);

/// A process whose burst has ended, with the kernels' names that it found.
type Ended = (CudaJob, Vec<(u64, String)>);

pub struct Captures {
    policy: BurstPolicy,
    /// A burst that is under way holds a clone.
    turn: Arc<()>,
    history: Vec<(Image, Instant)>,
    ended: (mpsc::Sender<Ended>, mpsc::Receiver<Ended>),
    /// The processes that have yet to finalize CUPTI.
    attached: Vec<(CudaJob, Channel)>,
}

/// The start and the duration, or why they are refused.
fn check_times(asked: Capture, now: SystemTime) -> Result<(SystemTime, Duration), String> {
    let start = UNIX_EPOCH + Duration::from_nanos(asked.start_unix_nanos.max(0).cast_unsigned());
    let duration = Duration::from_nanos(asked.duration_nanos);
    if duration.is_zero() || duration > LONGEST_BURST {
        Err(format!("a burst must last more than nothing and at most {LONGEST_BURST:?}"))
    } else if start + MOST_LATE < now || start > now + MOST_EARLY {
        Err("the burst's start is not near this node's time; run NTP here and on the server".into())
    } else {
        Ok((start, duration))
    }
}

impl Captures {
    pub fn new(policy: BurstPolicy) -> Self {
        let (turn, history, attached) = Default::default();
        Self { policy, turn, history, ended: mpsc::channel(), attached }
    }

    /// Counts a burst against a process's allowance, and says whether there was any left.
    fn spend(&mut self, image: Image, now: Instant) -> bool {
        self.history.retain(|(_, time)| now - *time < ALLOWANCE.1);
        let has_left = self.history.iter().filter(|(own, _)| *own == image).count() < ALLOWANCE.0;
        self.history.extend(has_left.then_some((image, now)));
        has_left
    }

    pub(super) fn prepare(
        &mut self,
        options: Options,
        asked: Capture,
        selector: &Selector,
        profiler: &Profiler,
    ) -> Result<Task, String> {
        let jobs = profiler.cuda_jobs(&|labels| selector.matches(labels));
        if jobs.is_empty() {
            return Ok(Box::new(|_, _| Ok(())));
        }
        let (start, duration) = check_times(asked, SystemTime::now())?;
        if Arc::strong_count(&self.turn) > 1 {
            return Err(
                "another burst is under way on this node; try again when it has ended".into()
            );
        }
        let (jobs, spent): (Vec<_>, Vec<_>) =
            jobs.into_iter().partition(|job| self.spend(job.image, Instant::now()));
        let (policy, turn, ended) = (self.policy.clone(), self.turn.clone(), self.ended.0.clone());
        Ok(Box::new(move |reporter, stop| {
            for job in spent {
                let (count, minutes) = (ALLOWANCE.0, ALLOWANCE.1.as_secs() / 60);
                let cause =
                    format!("it has had {count} bursts in {minutes} minutes; try again later");
                reporter.about(job.pid, &job.labels).state(State::Refused, cause);
            }
            let run = Run { options, policy, start, duration, ended };
            let taken = if jobs.is_empty() { Ok(()) } else { run.take(&jobs, reporter, stop) };
            drop(turn);
            taken
        }))
    }

    /// Teaches the profiler what bursts have found.
    pub(super) fn take_results(&mut self, profiler: &mut Profiler) {
        for (job, names) in self.ended.1.try_iter() {
            profiler.learn_kernel_names(job.image, &names);
            self.attached.retain(|(known, _)| known.pid != job.pid);
            if let Some(channel) =
                Channel::find(job.pid).ok().flatten().filter(Channel::is_attached)
            {
                tracing::info!(
                    "CUPTI stays attached to process {} until its next CUDA call",
                    job.pid
                );
                self.attached.push((job, channel));
            }
        }
    }

    /// The labels of each process that a burst has left CUPTI attached to.
    pub fn still_attached(&mut self) -> Vec<Labels> {
        for (job, _) in self.attached.extract_if(.., |(_, channel)| !channel.is_attached()) {
            tracing::info!("CUPTI is no longer attached to process {}", job.pid);
        }
        self.attached.iter().map(|(job, _)| job.labels.clone()).collect()
    }
}

struct Run {
    options: Options,
    policy: BurstPolicy,
    start: SystemTime,
    duration: Duration,
    ended: mpsc::Sender<Ended>,
}

impl Run {
    fn take(&self, jobs: &[CudaJob], reporter: &Reporter, stop: &AtomicBool) -> Result<(), String> {
        let pids: Vec<_> = jobs.iter().map(|job| job.pid).collect();
        tracing::info!(
            "taking a burst of {:?} of processes {pids:?}, as the server asks",
            self.duration
        );
        let progress = |pid, step| {
            let word = if step == BurstStep::Attaching { "attaching" } else { "recording" };
            for job in jobs.iter().filter(|job| job.pid == pid) {
                reporter.about(pid, &job.labels).state(State::Running, word);
            }
        };
        let Self { policy, start, duration, .. } = self;
        let request =
            BurstRequest { policy, start: *start, duration: *duration, stop, progress: &progress };
        let bursts = burst_of(&self.options, jobs, &request).map_err(|error| error.to_string())?;
        for (job, (_, burst)) in jobs.iter().zip(bursts) {
            let subject = reporter.about(job.pid, &job.labels);
            let names = match burst {
                Ok(burst) => {
                    subject.state(State::Running, "sending");
                    subject
                        .done(&burst.trace, serde_json::to_vec(&burst.summary).unwrap_or_default());
                    burst.kernel_names
                }
                Err(error) => {
                    let state = if error.is_refusal() { State::Refused } else { State::Failed };
                    subject.state(state, error.to_string());
                    Vec::new()
                }
            };
            self.ended.send((job.clone(), names)).ok();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_has_six_bursts_in_ten_minutes_whatever_others_have() {
        let (mut captures, start) = (Captures::new(BurstPolicy::default()), Instant::now());
        let mut spend =
            |image, minute| captures.spend(Image(image), start + Duration::from_mins(minute));
        assert!((0..6).all(|minute| spend(1, minute)));
        assert_eq!(
            [spend(1, 9), spend(2, 9), spend(1, 10), spend(1, 10)],
            [false, true, true, false]
        );
    }

    #[test]
    fn a_burst_that_is_too_long_or_not_about_now_is_refused() {
        let is_taken = |start: i64, seconds: u64| {
            let asked = Capture {
                start_unix_nanos: start * 1_000_000_000,
                duration_nanos: seconds * 1_000_000_000,
            };
            check_times(asked, UNIX_EPOCH + Duration::from_secs(1000)).is_ok()
        };
        assert!(is_taken(1003, 30) && is_taken(991, 1));
        assert!(!is_taken(1003, 31) && !is_taken(1003, 0));
        assert!(!is_taken(989, 1) && !is_taken(1051, 1) && !is_taken(-5, 1));
    }
}
