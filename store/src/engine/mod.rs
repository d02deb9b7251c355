//! ClickHouse's own engine, from libchdb, in a supervised child process.
//!
//! The child is this same program, run with [`SUBCOMMAND`], which must call [`run_child`]. It
//! serves ClickHouse's HTTP interface on loopback, so the store has only one kind of client.

mod child;
mod library;
mod process;
mod setup;

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clickhouse::Client;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

pub use child::run_child;
use process::Process;
use setup::Setup;

use crate::{DataFolder, FolderError};

/// The child's first argument. The folder and the library to pass to [`run_child`] follow it.
pub const SUBCOMMAND: &str = "embedded-clickhouse";

/// Why the embedded engine cannot run.
#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    /// Its files cannot be set up.
    #[error(transparent)]
    Folder(#[from] FolderError),
    /// The library is not on this machine, and cannot be fetched.
    #[error(
        "cannot fetch the embedded ClickHouse: {cause}; put libchdb.so from the npm package {package} at {path}, or pass --clickhouse-url",
        package = library::PACKAGE
    )]
    Fetch {
        /// What went wrong.
        cause: io::Error,
        /// Where the library is looked for first.
        path: PathBuf,
    },
    /// The child ended, or did not answer.
    #[error("the embedded ClickHouse did not start: {0}")]
    Start(String),
}

/// A running engine. It is restarted whenever it ends, and it ends with this value or its process.
pub struct Engine {
    client: watch::Receiver<Client>,
    stop: oneshot::Sender<()>,
    supervisor: JoinHandle<()>,
}

impl Engine {
    /// Finds or fetches the library, and returns once the engine answers queries.
    pub async fn start(folder: DataFolder) -> Result<Self, EngineError> {
        let setup = tokio::task::spawn_blocking(|| Setup::new(folder, library::obtain()?));
        let setup = setup.await.map_err(|error| EngineError::Start(error.to_string()))??;
        let process = Process::start(&setup).await?;
        let (clients, client) = watch::channel(process.endpoint.client());
        let (stop, stopped) = oneshot::channel();
        let supervisor = tokio::spawn(supervise(setup, process, clients, stopped));
        Ok(Self { client, stop, supervisor })
    }

    /// Stops the engine cleanly, and lets go of the data folder.
    pub async fn stop(self) {
        drop(self.stop);
        let _ = self.supervisor.await;
    }

    pub(crate) fn client(&self) -> watch::Receiver<Client> {
        self.client.clone()
    }
}

async fn supervise(
    setup: Setup,
    mut process: Process,
    clients: watch::Sender<Client>,
    mut stopped: oneshot::Receiver<()>,
) {
    const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
    const LONGEST_PAUSE: Duration = Duration::from_secs(30);
    let mut pause = SHORTEST_PAUSE;
    loop {
        let started = Instant::now();
        tokio::select! {
            _ = &mut stopped => {
                // This closes the pooled connections, for which the engine would wait.
                clients.send_replace(Client::default());
                return process.stop().await;
            }
            cause = process.ended() => tracing::warn!("the embedded ClickHouse ended ({cause}); restarting it"),
        }
        if started.elapsed() > LONGEST_PAUSE {
            pause = SHORTEST_PAUSE;
        }
        let restart = async {
            loop {
                tokio::time::sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
                match Process::start(&setup).await {
                    Ok(process) => return process,
                    Err(error) => tracing::error!("{error}"),
                }
            }
        };
        tokio::select! {
            _ = &mut stopped => return,
            restarted = restart => process = restarted,
        }
        clients.send_replace(process.endpoint.client());
    }
}
