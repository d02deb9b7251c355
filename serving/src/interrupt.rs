//! Waits that a signal can end.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use crate::Error;

const TICK: Duration = Duration::from_millis(20);

/// A flag that is set when the capture is to end. The capture then only cleans up.
#[derive(Clone, Debug, Default)]
pub struct Interrupt(pub Arc<AtomicBool>);

impl Interrupt {
    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.0.load(Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }

    pub(crate) fn sleep(&self, time: Duration) -> Result<(), Error> {
        let began = Instant::now();
        while began.elapsed() < time {
            self.check()?;
            thread::sleep(TICK);
        }
        self.check()
    }

    /// The next result of a thread that sends one before it ends.
    pub(crate) fn receive<T>(&self, results: &Receiver<T>) -> Result<T, Error> {
        loop {
            self.check()?;
            match results.recv_timeout(TICK) {
                Ok(result) => return Ok(result),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => panic!("a thread ended with no result"),
            }
        }
    }

    /// Runs work that blocks, and leaves it behind if a signal comes first.
    pub(crate) fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.check()?;
        let (done, result) = mpsc::channel();
        thread::spawn(move || done.send(work()).ok());
        self.receive(&result)?
    }
}
