//! The self-test's job: the only process that loads the driver, which may hang or crash.
//!
//! It checks what its kernels computed, so a probe that disturbed a call would show.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::time::{ClockId, clock_gettime};

use super::driver::{Address, Driver, Entry, Function, Graph};
use super::plan::{self, Done, Kernel, Reply, Step};

/// The hidden subcommand that must call [`run_job`].
pub const JOB_SUBCOMMAND: &str = "gpu-self-test";

const TOTAL_BYTES: usize = size_of::<u64>();
/// The allocation holds each kernel's total, then the two buffers that are copied.
const BUFFERS: [Address; 2] = [1 << 20, 2 << 20];

struct Job {
    driver: Driver,
    /// In the order of [`plan::KERNELS`].
    functions: Vec<Function>,
    memory: Address,
    graph: Option<Graph>,
}

/// Loads the driver, then does each step that arrives on standard input, which is a socket.
pub fn run_job() -> Result<()> {
    // Not standard output, to which NVIDIA's libraries print warnings.
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.peer_addr().context("only `warpwatch doctor --gpu` can run this")?;
    let mut job = None;
    answer(&socket, || {
        let driver = Driver::load()?;
        let found = format!("for CUDA {}", driver.version()?);
        job = Some(Job { driver, functions: Vec::new(), memory: 0, graph: None });
        Ok(Done { found, ..Done::default() })
    })?;
    let Some(mut job) = job else { return Ok(()) };
    for line in BufReader::new(&socket).lines() {
        let step = serde_json::from_str(&line?)?;
        answer(&socket, || job.take(step))?;
    }
    Ok(())
}

fn answer(mut socket: &UnixStream, work: impl FnOnce() -> Result<Done>) -> Result<()> {
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime));
    let (start, cpu_start) = (Instant::now(), cpu_time()?);
    let outcome = work();
    let (elapsed, on_cpu) = (start.elapsed(), cpu_time()?.saturating_sub(cpu_start));
    let reply: Reply =
        outcome.map(|done| Done { elapsed, on_cpu, ..done }).map_err(|error| error.to_string());
    Ok(writeln!(socket, "{}", serde_json::to_string(&reply)?)?)
}

impl Job {
    fn take(&mut self, step: Step) -> Result<Done> {
        let mut done = Done::default();
        match step {
            Step::OpenDevice => done.found = self.driver.open_device()?,
            Step::LoadKernels => {
                let symbols = plan::KERNELS.map(|kernel| kernel.symbol);
                self.functions = self.driver.load_kernels(&plan::ptx(), &symbols)?;
                done.found = format!("{} compiled from PTX", self.functions.len());
            }
            Step::Allocate => {
                self.memory = self.driver.allocate(plan::ALLOCATED_BYTES)?;
                self.clear_totals()?;
            }
            Step::Copy => self.copy()?,
            Step::Launch => self.run(Entry::Plain, plan::PLAIN, plan::PLAIN_LAUNCHES)?,
            Step::LaunchEx => self.run(Entry::Extended, plan::EXTENDED, plan::EXTENDED_LAUNCHES)?,
            Step::Capture => {
                let launch = |(kernel, times)| self.launch(Entry::Plain, kernel, times);
                let graph = self.driver.capture(|| plan::GRAPH.into_iter().try_for_each(launch))?;
                self.graph = Some(graph);
                self.check_replays(0)?;
            }
            Step::Replay => {
                let graph = self.graph.context("no graph was captured")?;
                (0..plan::REPLAYS).try_for_each(|_| self.driver.replay(graph))?;
                self.check_replays(plan::REPLAYS)?;
            }
            Step::Wait => self.run(Entry::Plain, plan::SLOW, 1)?,
            Step::Pace => done.launch = Some(self.time_launches()?),
            Step::Burst => {
                self.clear_totals()?;
                for step in [Step::Launch, Step::Replay, Step::Wait] {
                    self.take(step)?;
                }
            }
        }
        Ok(done)
    }

    fn clear_totals(&self) -> Result<()> {
        self.driver.upload(self.memory, &[0; TOTAL_BYTES * plan::KERNELS.len()])
    }

    /// The fastest of many runs, as others' load only ever adds time. None fills the device's queue.
    fn time_launches(&self) -> Result<Duration> {
        const LAUNCHES: u32 = 200;
        (0..200).try_fold(Duration::MAX, |fastest, _| {
            self.driver.synchronize()?;
            let start = Instant::now();
            self.launch(Entry::Plain, plan::PLAIN, LAUNCHES.into())?;
            Ok(fastest.min(start.elapsed() / LAUNCHES))
        })
    }

    fn copy(&self) -> Result<()> {
        let ([up, across, down], [first, second]) =
            (plan::COPIED_BYTES, BUFFERS.map(|offset| self.memory + offset));
        let sent: Vec<u8> = (1..=251).cycle().take(up).collect();
        let mut received = vec![0; down];
        self.driver.upload(first, &sent)?;
        self.driver.copy(second, first, across)?;
        self.driver.download(&mut received, second)?;
        ensure!(sent.starts_with(&received), "the device gave back other bytes than it was sent");
        Ok(())
    }

    /// A kernel's function, and where its total is.
    fn find(&self, kernel: Kernel) -> Result<(Function, Address)> {
        let totals = (self.memory..).step_by(TOTAL_BYTES);
        let mut loaded = plan::KERNELS.into_iter().zip(self.functions.iter().copied().zip(totals));
        let found = loaded.find_map(|(each, found)| (each == kernel).then_some(found));
        found.context("the kernels were not loaded")
    }

    fn launch(&self, entry: Entry, kernel: Kernel, times: u64) -> Result<()> {
        let (function, total) = self.find(kernel)?;
        let nanos = if kernel == plan::SLOW { plan::WAIT.as_nanos().try_into()? } else { 0 };
        (0..times).try_for_each(|_| self.driver.launch(entry, function, [total, nanos]))
    }

    fn run(&self, entry: Entry, kernel: Kernel, times: u64) -> Result<()> {
        self.launch(entry, kernel, times)?;
        self.check_runs(kernel, times)
    }

    fn check_replays(&self, replays: u64) -> Result<()> {
        let check = |(kernel, times)| self.check_runs(kernel, times * replays);
        plan::GRAPH.into_iter().try_for_each(check)
    }

    fn check_runs(&self, kernel: Kernel, times: u64) -> Result<()> {
        let mut bytes = [0; TOTAL_BYTES];
        self.driver.download(&mut bytes, self.find(kernel)?.1)?;
        let (total, expected) = (u64::from_le_bytes(bytes), times * u64::from(Driver::THREADS));
        ensure!(total == expected, "{} computed {total}, and not {expected}", kernel.name);
        Ok(())
    }
}
