//! Sends a workload in rounds, each of several requests at once.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;

use crate::server::Server;
use crate::stream::{self, Timing};
use crate::workload::Prompts;
use crate::{Error, Interrupt, Stage, Workload};

/// The smallest piece in which an engine usually reads a long prompt.
const CHUNK_TOKENS: u32 = 2048;
/// A request whose fellows are still queued goes on for at most this many times its tokens.
const MOST_LEAD: u32 = 4;

/// A workload, and the server that it goes to.
pub(crate) struct Load<'a> {
    pub server: &'a Server,
    pub workload: Workload,
    pub concurrency: u32,
    pub prompts: &'a mut Prompts,
    pub interrupt: &'a Interrupt,
}

#[derive(Default)]
struct Round {
    /// The requests that have all the tokens that are wanted of them.
    satisfied: AtomicU32,
    is_over: AtomicBool,
}

impl Load<'_> {
    /// Sends whole requests.
    pub fn rounds(&mut self, count: u32) -> Result<Vec<Timing>, Error> {
        self.send(count, self.workload.output_tokens)
    }

    /// Sends just enough for the engine to take this many steps of the workload's stage.
    pub fn steps(&mut self, steps: u32) -> Result<Vec<Timing>, Error> {
        let (rounds, tokens) = self.plan(steps);
        self.send(rounds, tokens)
    }

    /// A number of the engine's steps that [`Self::steps`] stays well under, on an idle server.
    pub fn step_limit(&self, steps: u32) -> u64 {
        let (rounds, tokens) = self.plan(steps);
        let chunks = self.workload.input_tokens.div_ceil(CHUNK_TOKENS);
        let round = u64::from(chunks) * u64::from(self.concurrency) + u64::from(tokens);
        2 * u64::from(rounds) * round + 8
    }

    /// The rounds, and the tokens to wait for in each.
    fn plan(&self, steps: u32) -> (u32, u32) {
        let output = self.workload.output_tokens;
        match self.workload.stage {
            Stage::Prefill => (steps, 1),
            // The first token is the prompt's.
            Stage::Decode => (steps.div_ceil(output.max(2) - 1), output.min(steps + 1)),
        }
    }

    fn send(&mut self, rounds: u32, tokens: u32) -> Result<Vec<Timing>, Error> {
        let mut timings = Vec::new();
        for _ in 0..rounds {
            timings.extend(self.round(tokens)?);
        }
        Ok(timings)
    }

    fn round(&mut self, wanted: u32) -> Result<Vec<Timing>, Error> {
        self.interrupt.check()?;
        let (workload, concurrency) = (self.workload, self.concurrency);
        let (round, (done, results)) = (Arc::new(Round::default()), mpsc::channel());
        for _ in 0..concurrency {
            let prompt = self.prompts.next(workload.input_tokens);
            let (server, round, done) = (self.server.clone(), round.clone(), done.clone());
            let mut is_counted = false;
            // Each goes on until all have enough, so that the batch stays full.
            let is_enough = move |tokens: u32| {
                if tokens >= wanted && !std::mem::replace(&mut is_counted, true) {
                    round.satisfied.fetch_add(1, Relaxed);
                }
                round.satisfied.load(Relaxed) == concurrency
                    || tokens >= wanted.saturating_mul(MOST_LEAD)
                    || round.is_over.load(Relaxed)
            };
            let request =
                move || done.send(stream::time(&server, workload, &prompt, is_enough)).ok();
            thread::Builder::new().spawn(request).map_err(|error| {
                Error::Workload(format!("cannot start a thread: {error}; lower --concurrency"))
            })?;
        }
        drop(done);
        let timings = (0..concurrency).map(|_| self.interrupt.receive(&results)?).collect();
        round.is_over.store(true, Relaxed);
        timings
    }
}
