//! The always-on agent: a profiler whose batches are shipped every ten seconds.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use warpwatch_profile::Batch;
use warpwatch_profile::wire::command_report::State as Progress;
use warpwatch_profile::wire::metric::Kind;
use warpwatch_profile::wire::{self, Hello, Metric};

use crate::Error;
use crate::burst::BurstPolicy;
use crate::clock::{self, SECOND};
use crate::commands::{self, Commands, Inbox};
use crate::describe::Describer;
use crate::metrics::Metrics;
use crate::nvml::GpuMonitor;
use crate::profiler::{Options, Profiler};
use crate::ship::{Address, Local, Spool, ship};
use crate::switch::{State, Switch};

/// Intervals end on multiples of this in wall-clock time, so that all nodes' batches line up.
const INTERVAL: u64 = 10 * SECOND;
/// How often the kill switch is looked at while nothing is being recorded.
const IDLE_POLL: Duration = Duration::from_millis(100);
/// How long to wait before trying again to start recording.
const RETRY_AFTER: Duration = Duration::from_secs(30);
/// 1 in each batch of a process that has yet to finalize CUPTI after a burst.
const CUPTI_ATTACHED: &str = "cupti_attached";

/// How to run an agent.
pub struct AgentOptions {
    /// What to record.
    pub profile: Options,
    /// Where to send it.
    pub server: Address,
    /// Where to keep what has not been sent.
    pub data_dir: PathBuf,
    /// While this file exists, nothing is recorded.
    pub kill_switch: PathBuf,
    /// Where to serve Prometheus metrics, if anywhere.
    pub metrics_listen: Option<SocketAddr>,
}

/// An agent that is recording, unless the kill switch says otherwise.
pub struct Agent {
    options: Options,
    /// `None` while nothing is being recorded.
    profiler: Option<Profiler>,
    gpus: GpuMonitor,
    commands: Commands,
    local: Arc<Local>,
    batches: mpsc::Sender<Batch>,
    shipper: JoinHandle<()>,
    metrics_address: Option<SocketAddr>,
}

impl Agent {
    /// Returns once the processes in scope are being recorded. The server need not be up.
    pub fn start(options: AgentOptions) -> Result<Self, Error> {
        Self::start_with(options, BurstPolicy::default())
    }

    /// The same, with what the node's operator allows bursts.
    pub fn start_with(options: AgentOptions, bursts: BurstPolicy) -> Result<Self, Error> {
        let AgentOptions { profile, server, data_dir, kill_switch, metrics_listen } = options;
        let spool = Spool::open(&data_dir)?;
        let bind = |address| {
            TcpListener::bind(address).map_err(|cause| Error::MetricsPort { address, cause })
        };
        let listener = metrics_listen.map(bind).transpose()?;
        let metrics_address = listener.as_ref().and_then(|listener| listener.local_addr().ok());
        let switch = Switch::new(kill_switch, &data_dir);
        let profiler =
            switch.stopped_by().is_none().then(|| Profiler::start(profile.clone())).transpose()?;

        let types: Vec<_> = profiler.as_ref().map_or_else(
            || profile.types.iter().copied().collect(),
            |profiler| profiler.types().collect(),
        );
        let hello = Hello {
            protocol: wire::PROTOCOL,
            agent: spool.agent(),
            agent_version: env!("CARGO_PKG_VERSION").to_owned(),
            host: Describer::host_of(&profile.labels),
            capabilities: types
                .into_iter()
                .map(warpwatch_profile::ProfileType::name)
                .chain(["ping", "set_recording"])
                .chain(commands::CAPABILITIES)
                .chain(bursts.may_inject.then_some("injection"))
                .map(str::to_owned)
                .collect(),
            labels: profile.labels.clone().into(),
            kernel_release: crate::kernel::kernel_release(),
            architecture: std::env::consts::ARCH.to_owned(),
        };
        let local = Arc::new(Local {
            switch,
            inbox: Inbox::default(),
            metrics: Arc::new(Metrics::default()),
            window_seed: profile.window_seed.clone(),
        });
        let ((batches, waiting), shared) = (mpsc::channel(32), local.clone());
        let work = async move || {
            if let Some(listener) = listener {
                tokio::spawn(shared.metrics.clone().serve(listener));
            }
            ship(spool, server, hello, waiting, &shared).await;
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let thread = std::thread::Builder::new().name("ship".into());
        let shipper = runtime.and_then(|runtime| thread.spawn(move || runtime.block_on(work())));
        let shipper = shipper.map_err(|error| Error::refused("start a thread", &error))?;
        let agent = Self {
            commands: Commands::new(profile.clone(), bursts),
            options: profile,
            profiler,
            gpus: GpuMonitor::new(),
            local,
            batches,
            shipper,
            metrics_address,
        };
        agent.publish_status();
        Ok(agent)
    }

    /// Where metrics are served.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.metrics_address
    }

    /// Records until `stop` is set, then removes the probes and sends what is left.
    pub fn run(mut self, stop: &AtomicBool) {
        let is_stopping = || stop.load(Ordering::Relaxed);
        while !is_stopping() {
            if self.profiler.is_some() {
                self.record(&is_stopping);
            }
            if !is_stopping() {
                self.stand_by(&is_stopping);
            }
        }
        drop((self.profiler, self.gpus, self.batches));
        if let Err(panic) = self.shipper.join() {
            std::panic::resume_unwind(panic);
        }
    }

    fn set_state(&self, state: State) {
        self.local.metrics.update(|figures| figures.is_recording = state == State::Recording);
        self.local.switch.state.send_replace(state);
    }

    fn publish_status(&self) {
        if let Some(status) = self.profiler.as_ref().map(Profiler::status) {
            self.local.metrics.update(|figures| figures.status = status);
        }
    }

    /// Ships batches until the agent or its recording is stopped, and then removes every probe.
    fn record(&mut self, is_stopping: &dyn Fn() -> bool) {
        self.set_state(State::Recording);
        let mut interval = clock::unix_now() / INTERVAL;
        while let Some(profiler) = &mut self.profiler {
            profiler.poll(Duration::from_nanos(INTERVAL - clock::unix_now() % INTERVAL));
            let is_last = is_stopping() || self.local.switch.stopped_by().is_some();
            self.gpus.set_wanted(!is_last && profiler.has_gpu_job());
            if is_last {
                self.commands.stop();
            } else {
                self.commands.serve(&self.local.inbox, profiler);
            }
            // A clock that is set backward ends the interval too.
            if std::mem::replace(&mut interval, clock::unix_now() / INTERVAL) == interval
                && !is_last
            {
                continue;
            }
            let mut batch = profiler.cut();
            for (labels, metrics) in
                self.gpus.take(profiler.node_labels(), &|pid| profiler.labels_of(pid))
            {
                batch.series.entry(labels).or_default().metrics.extend(metrics);
            }
            let attached = self.commands.captures.still_attached();
            self.local.metrics.update(|figures| figures.cupti_attached = attached.len());
            for labels in attached.into_iter().collect::<std::collections::BTreeSet<_>>() {
                let metric =
                    Metric { name: CUPTI_ATTACHED.into(), kind: Kind::Gauge.into(), value: 1.0 };
                batch.series.entry(labels).or_default().metrics.push(metric);
            }
            if self.batches.try_send(batch).is_err() {
                tracing::warn!("dropped a batch: the spool's disk has not answered for minutes");
            }
            self.publish_status();
            if is_last {
                self.set_state(State::Changing);
                self.profiler = None;
            }
            release_freed_memory();
        }
    }

    /// Waits until recording is allowed, and starts it.
    fn stand_by(&mut self, is_stopping: &dyn Fn() -> bool) {
        let (mut has_reported, mut next_try) = (false, Instant::now());
        while !is_stopping() && self.profiler.is_none() {
            match self.local.switch.stopped_by() {
                Some(cause)
                    if self.gpus.is_released() && !std::mem::replace(&mut has_reported, true) =>
                {
                    tracing::info!(
                        "recording has stopped, since {cause}; no probe is in place and NVML is not held"
                    );
                    self.set_state(State::Stopped);
                    next_try = Instant::now();
                }
                None if Instant::now() >= next_try => {
                    self.set_state(State::Changing);
                    match Profiler::start(self.options.clone()) {
                        Ok(profiler) => {
                            self.profiler = Some(profiler);
                            return tracing::info!("recording again");
                        }
                        Err(error) => {
                            tracing::warn!("cannot record again: {error}");
                            self.set_state(State::Failed(error.to_string()));
                            (has_reported, next_try) = (false, Instant::now() + RETRY_AFTER);
                        }
                    }
                }
                _ => {}
            }
            for (_, reporter) in self.local.inbox.take() {
                reporter.finish(Progress::Refused, "recording is off on this node".to_owned());
            }
            std::thread::sleep(IDLE_POLL);
        }
    }
}

/// glibc keeps freed pages for reuse, which would hold the agent at the size of its busiest moment.
fn release_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and may be called at any time.
    unsafe {
        libc::malloc_trim(0)
    };
}
