//! Gets batches to a server: through the spool, on a thread of its own, for as long as it takes.

mod connection;
mod spool;

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{Notify, mpsc};
use tonic::{Code, Status};
use warpwatch_profile::Batch;
use warpwatch_profile::wire::{Hello, Welcome};

pub use self::connection::Address;
use self::connection::Connection;
pub use self::spool::Spool;
use crate::commands::Inbox;
use crate::metrics::Metrics;
use crate::switch::Switch;

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// How long a stopping agent tries to send what it has. The rest stays in the spool.
const LAST_CHANCE: Duration = Duration::from_secs(5);

/// Waits that double, with jitter so that a fleet does not come back all at once.
struct Backoff(Duration);

impl Backoff {
    async fn wait(&mut self) {
        tokio::time::sleep(self.0.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        self.0 = (self.0 * 2).min(LONGEST_RETRY);
    }
}

/// What the shipping thread shares with the rest of the agent.
pub struct Local {
    pub switch: Switch,
    pub inbox: Inbox,
    pub metrics: Arc<Metrics>,
    pub window_seed: Arc<AtomicU64>,
}

struct Shipper<'a> {
    spool: RefCell<Spool>,
    connection: Connection,
    local: &'a Local,
    has_work: Notify,
    /// Set once an outage has been logged, so that it takes one line however long it lasts.
    is_down: Cell<bool>,
}

/// Spools and sends batches until their channel closes.
pub async fn ship(
    spool: Spool,
    address: Address,
    hello: Hello,
    mut batches: mpsc::Receiver<Batch>,
    local: &Local,
) {
    let connection = Connection::new(address);
    let shipper = Shipper {
        spool: spool.into(),
        connection,
        local,
        has_work: Notify::new(),
        is_down: Cell::new(false),
    };
    let receive = async {
        while let Some(batch) = batches.recv().await {
            shipper.with_spool(|spool| spool.push(batch));
            shipper.has_work.notify_one();
        }
    };
    tokio::select! {
        () = receive => {}
        () = shipper.keep_sending() => {}
        () = shipper.stay_attached(hello) => {}
    }
    if !matches!(tokio::time::timeout(LAST_CHANCE, shipper.send_all()).await, Ok(Ok(()))) {
        tracing::warn!(
            "{} batches stay in the spool until the agent next runs",
            shipper.with_spool(|spool| spool.size().0)
        );
    }
}

impl Shipper<'_> {
    fn with_spool<T>(&self, action: impl FnOnce(&mut Spool) -> T) -> T {
        let mut spool = self.spool.borrow_mut();
        let result = action(&mut spool);
        self.local
            .metrics
            .update(|figures| (figures.spool, figures.lost_batches) = (spool.size(), spool.lost));
        result
    }

    fn note(&self, outcome: Result<(), &Status>) {
        match (outcome, self.is_down.replace(outcome.is_err())) {
            (Err(status), false) => {
                tracing::warn!("{}; batches are kept until then", self.connection.explain(status));
            }
            (Ok(()), true) => tracing::info!("the server is answering again"),
            _ => {}
        }
        self.local.metrics.update(|figures| figures.is_connected = outcome.is_ok());
    }

    async fn send_all(&self) -> Result<(), Status> {
        while let Some((id, bytes)) = self.with_spool(Spool::oldest) {
            let size = bytes.len() as u64;
            match self.connection.clone().push(bytes).await {
                Ok(()) => {
                    self.with_spool(|spool| spool.acknowledge(id));
                    self.local.metrics.update(|figures| {
                        figures.sent = (figures.sent.0 + 1, figures.sent.1 + size);
                    });
                    self.note(Ok(()));
                }
                // No retry can succeed, and it must not hold up the rest.
                Err(status) if status.code() == Code::InvalidArgument => {
                    self.with_spool(|spool| {
                        spool.lose(id, &format!("the server refused it: {:?}", status.message()));
                    });
                }
                Err(status) => return Err(status),
            }
        }
        Ok(())
    }

    async fn keep_sending(&self) {
        loop {
            let mut backoff = Backoff(FIRST_RETRY);
            while let Err(status) = self.send_all().await {
                self.note(Err(&status));
                backoff.wait().await;
            }
            self.has_work.notified().await;
        }
    }

    async fn stay_attached(&self, hello: Hello) {
        let mut backoff = Backoff(FIRST_RETRY);
        loop {
            let on_welcome = |welcome: &Welcome| {
                self.local.window_seed.store(welcome.window_seed, Ordering::Relaxed);
                backoff = Backoff(FIRST_RETRY);
                self.note(Ok(()));
            };
            if let Err(status) =
                self.connection.clone().attach(hello.clone(), self.local, on_welcome).await
            {
                self.note(Err(&status));
            }
            backoff.wait().await;
        }
    }
}
