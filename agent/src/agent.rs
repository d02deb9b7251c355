//! The always-on agent: a profiler whose batches are shipped every ten seconds.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::sync::mpsc;
use warpwatch_profile::Batch;
use warpwatch_profile::wire::{self, Hello};

use crate::Error;
use crate::clock::{self, SECOND};
use crate::metrics::Metrics;
use crate::profiler::{Options, Profiler};
use crate::ship::{Address, Spool, ship};

/// Intervals end on multiples of this in wall-clock time, so that all nodes' batches line up.
const INTERVAL: u64 = 10 * SECOND;

/// How to run an agent.
pub struct AgentOptions {
    /// What to record.
    pub profile: Options,
    /// Where to send it.
    pub server: Address,
    /// Where to keep what has not been sent.
    pub data_dir: PathBuf,
    /// Where to serve Prometheus metrics, if anywhere.
    pub metrics_listen: Option<SocketAddr>,
}

/// An agent that is recording.
pub struct Agent {
    profiler: Profiler,
    batches: mpsc::Sender<Batch>,
    shipper: JoinHandle<()>,
    metrics: Arc<Metrics>,
    metrics_address: Option<SocketAddr>,
}

impl Agent {
    /// Returns once the processes in scope are being recorded. The server need not be up.
    pub fn start(options: AgentOptions) -> Result<Self, Error> {
        let spool = Spool::open(&options.data_dir)?;
        let bind = |address| {
            TcpListener::bind(address).map_err(|cause| Error::MetricsPort { address, cause })
        };
        let listener = options.metrics_listen.map(bind).transpose()?;
        let metrics_address = listener.as_ref().and_then(|listener| listener.local_addr().ok());
        let labels = options.profile.labels.clone();
        let profiler = Profiler::start(options.profile)?;

        let hello = Hello {
            protocol: wire::PROTOCOL,
            agent: spool.agent(),
            agent_version: env!("CARGO_PKG_VERSION").to_owned(),
            host: profiler.host().to_owned(),
            capabilities: profiler
                .types()
                .map(|recorded| recorded.name())
                .chain(["ping"])
                .map(str::to_owned)
                .collect(),
            labels: labels.into(),
            kernel_release: crate::kernel::kernel_release(),
            architecture: std::env::consts::ARCH.to_owned(),
        };
        let metrics = Arc::new(Metrics::default());
        metrics.update(|figures| figures.status = profiler.status());
        let (batches, waiting) = mpsc::channel(32);
        let (shared, server) = (metrics.clone(), options.server);
        let work = async move || {
            if let Some(listener) = listener {
                tokio::spawn(shared.clone().serve(listener));
            }
            ship(spool, server, hello, waiting, shared).await;
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let thread = std::thread::Builder::new().name("ship".into());
        let shipper = runtime.and_then(|runtime| thread.spawn(move || runtime.block_on(work())));
        let shipper = shipper.map_err(|error| Error::refused("start a thread", &error))?;
        Ok(Self { profiler, batches, shipper, metrics, metrics_address })
    }

    /// Where metrics are served.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.metrics_address
    }

    /// Records until `stop` is set, then removes the probes and sends what is left.
    pub fn run(mut self, stop: &AtomicBool) {
        while !stop.load(Ordering::Relaxed) {
            let interval = clock::unix_now() / INTERVAL;
            // A clock that is set backward ends the interval too.
            while clock::unix_now() / INTERVAL == interval && !stop.load(Ordering::Relaxed) {
                self.profiler.poll(Duration::from_nanos(INTERVAL - clock::unix_now() % INTERVAL));
            }
            if self.batches.try_send(self.profiler.cut()).is_err() {
                tracing::warn!("dropped a batch: the spool's disk has not answered for minutes");
            }
            let status = self.profiler.status();
            self.metrics.update(|figures| figures.status = status);
            release_freed_memory();
        }
        drop((self.profiler, self.batches));
        if let Err(panic) = self.shipper.join() {
            std::panic::resume_unwind(panic);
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
