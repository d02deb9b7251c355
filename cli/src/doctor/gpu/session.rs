//! The self-test's job under a profiler, heard with a deadline.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use warpwatch_agent::{Options, Profiler};
use warpwatch_profile::Batch;

use super::job::JOB_SUBCOMMAND;
use super::plan::{Done, Reply, Step};

const POLL_EVERY: Duration = Duration::from_millis(10);
/// A process that is stuck in the driver outlives SIGKILL.
const EXIT_LIMIT: Duration = Duration::from_secs(2);

/// Dropping it kills the job.
pub struct Session {
    /// `None` once the probes have been removed.
    profiler: Option<Profiler>,
    job: Child,
    socket: BufReader<UnixStream>,
    limit: Duration,
}

impl Session {
    /// Starts the job, whose first [`reply`](Self::reply) says whether it has loaded the driver.
    pub fn start(options: Options, limit: Duration) -> Result<Self> {
        let mut profiler = Profiler::start(options)?;
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(JOB_SUBCOMMAND).stdin(OwnedFd::from(theirs)).stdout(Stdio::null());
        let job = profiler.spawn(&mut command)?;
        Ok(Self { profiler: Some(profiler), job, socket: BufReader::new(ours), limit })
    }

    pub fn pid(&self) -> u32 {
        self.job.id()
    }

    /// Whether the job has ended, or has been given up on.
    pub fn has_ended(&mut self) -> bool {
        self.limit.is_zero() || self.job.try_wait().is_ok_and(|status| status.is_some())
    }

    /// Keeps the profiler going until `ready` gives something, for at most `limit`.
    fn until<T>(
        &mut self,
        limit: Duration,
        mut ready: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<T> {
        let start = Instant::now();
        loop {
            let found = ready(self);
            if found.is_some() || start.elapsed() >= limit {
                return found;
            }
            match &mut self.profiler {
                Some(profiler) => profiler.poll(POLL_EVERY),
                None => std::thread::sleep(POLL_EVERY),
            }
        }
    }

    pub fn reply(&mut self) -> Result<Done> {
        let (mut line, limit) = (Vec::new(), self.limit);
        let heard = self.until(limit, |this| match this.socket.read_until(b'\n', &mut line) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => None,
            _ => Some(()),
        });
        if heard.is_none() {
            self.limit = Duration::ZERO;
            bail!("no answer in {limit:?}; look for Xid errors in dmesg, or raise --step-timeout");
        }
        if !line.ends_with(b"\n") {
            let status = self.until(EXIT_LIMIT, |this| this.job.try_wait().ok()?);
            bail!("the test's job ended with {}", status.context("the test's job hung up")?);
        }
        serde_json::from_slice::<Reply>(&line)?.map_err(anyhow::Error::msg)
    }

    /// Waits until the job's calls are being counted, and returns the libraries that have probes.
    pub fn probed_libraries(&mut self) -> Result<String> {
        let job = self.until(self.limit, |this| {
            this.profiler.as_ref()?.jobs().into_iter().find(|job| job.counts_launches)
        });
        let job = job.context("none could be placed; the kernel needs CONFIG_UPROBE_EVENTS")?;
        Ok(job.cuda_libraries.join(", "))
    }

    /// Has the job take a step.
    pub fn ask(&mut self, step: Step) -> Result<Done> {
        // If the job is gone, its reply says how it ended.
        writeln!(self.socket.get_ref(), "{}", serde_json::to_string(&step)?).ok();
        self.reply()
    }

    /// The same, with what was recorded since the step before.
    pub fn take(&mut self, step: Step) -> Result<(Done, Batch)> {
        let done = self.ask(step);
        let batch = self.profiler.as_mut().context("the probes have been removed")?.cut();
        Ok((done?, batch))
    }

    pub fn remove_probes(&mut self) {
        self.profiler = None;
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.job.kill().ok();
        self.until(EXIT_LIMIT, |this| this.job.try_wait().ok()?);
    }
}
