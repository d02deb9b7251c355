//! The thread that starts, hears and ends children, one at a time.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::link::{Link, START_LIMIT};
use super::message::{Message, NvmlFailure, Reading};
use super::pace::Pace;

/// Several minutes of a full node. Past it, an interval's later readings are dropped.
const MOST_READINGS: usize = 8192;

#[derive(Default)]
struct State {
    is_wanted: bool,
    is_closed: bool,
    /// Set before a child starts, and cleared once it has been reaped.
    is_held: bool,
    readings: Vec<Reading>,
}

/// What the supervisor shares with the sampling thread. The lock is never held across a wait.
#[derive(Default)]
pub struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

enum Ending {
    Unwanted,
    Idle(Duration),
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set_wanted(&self, wanted: bool) {
        if std::mem::replace(&mut self.state().is_wanted, wanted) != wanted {
            self.changed.notify_all();
        }
    }

    /// Ends the child and the supervisor, and waits for neither.
    pub fn close(&self) {
        let mut state = self.state();
        (state.is_wanted, state.is_closed) = (false, true);
        self.changed.notify_all();
    }

    pub fn is_released(&self) -> bool {
        !self.state().is_held
    }

    pub fn take_readings(&self) -> Vec<Reading> {
        std::mem::take(&mut self.state().readings)
    }

    pub fn supervise(&self) {
        let (mut pace, mut last_failure) = (Pace::default(), None);
        while self.hold_when_wanted() {
            let ending = Link::start(START_LIMIT).and_then(|mut link| {
                let ending = self.listen(&mut link, &mut pace);
                end(&mut link);
                ending
            });
            self.state().is_held = false;
            match ending {
                Ok(Ending::Unwanted) => {
                    pace.expect_a_job();
                    self.pause(Pace::between_jobs(), |_| false);
                }
                Ok(Ending::Idle(pause)) => {
                    tracing::debug!("let go of NVML for {pause:?}: no GPU is in use");
                    if self.pause(pause, |state| !state.is_wanted) {
                        pace.expect_a_job();
                    }
                }
                Err(failure) => {
                    if last_failure.as_ref() != Some(&failure) {
                        log(&failure);
                    }
                    last_failure = Some(failure);
                    self.pause(pace.after_failure(), |_| false);
                }
            }
        }
    }

    /// Marks NVML as held under the lock that saw it wanted, so that a caller who has stopped
    /// wanting it and then finds it released can rely on that. Returns false once closed.
    fn hold_when_wanted(&self) -> bool {
        let state =
            self.changed.wait_while(self.state(), |state| !state.is_wanted && !state.is_closed);
        let mut state = state.unwrap_or_else(PoisonError::into_inner);
        state.is_held = state.is_wanted;
        state.is_held
    }

    /// Returns whether the pause was cut short.
    fn pause(&self, length: Duration, until: fn(&State) -> bool) -> bool {
        let goes_on = |state: &mut State| !state.is_closed && !until(state);
        let waited = self.changed.wait_timeout_while(self.state(), length, goes_on);
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }

    fn listen(&self, link: &mut Link, pace: &mut Pace) -> Result<Ending, NvmlFailure> {
        let mut is_in_use = false;
        while self.state().is_wanted {
            match link.next()? {
                Some(Message::Read(reading)) => {
                    is_in_use |= reading.is_in_use();
                    let readings = &mut self.state().readings;
                    if readings.len() < MOST_READINGS {
                        readings.push(reading);
                    }
                }
                Some(Message::RoundEnded) => {
                    if let Some(pause) = pace.after_round(std::mem::take(&mut is_in_use)) {
                        return Ok(Ending::Idle(pause));
                    }
                }
                _ => {}
            }
        }
        Ok(Ending::Unwanted)
    }
}

/// Waits for as long as it takes, so that children that cannot be killed never pile up.
fn end(link: &mut Link) {
    if link.kill_within(Duration::from_secs(10)).is_none() {
        tracing::warn!(
            "the process that reads NVML is stuck inside NVIDIA's driver; \
             there will be no GPU metrics until it ends"
        );
        link.kill_within(Duration::MAX);
    }
}

fn log(failure: &NvmlFailure) {
    match failure {
        NvmlFailure::NoLibrary(_) | NvmlFailure::Refused(_) => {
            tracing::info!("no GPU metrics: {failure}");
        }
        _ => tracing::warn!("GPU metrics will have a gap: {failure}"),
    }
}
