//! One poll of the commands and the kill switch for all of this server's agents.

use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::watch;
use warpwatch_profile::wire::Command;
use warpwatch_store::{Recording, Store};

const INTERVAL: Duration = Duration::from_secs(1);

/// What agents are to be told.
#[derive(Default)]
pub(crate) struct Pending {
    /// The commands that each agent has yet to finish.
    pub(crate) commands: HashMap<u64, Vec<Command>>,
    pub(crate) recording: Recording,
}

/// Publishes what is pending after every poll, for as long as it is run.
pub(crate) async fn poll(store: Store, published: watch::Sender<Pending>) {
    loop {
        let _ = tokio::time::timeout(INTERVAL, store.command_issued()).await;
        // With no agent attached, the database is left idle.
        if published.is_closed() {
            continue;
        }
        match tokio::try_join!(store.pending_commands(), store.recording()) {
            Ok((rows, recording)) => {
                let mut pending = Pending { recording, ..Pending::default() };
                for (agent, command) in rows {
                    pending.commands.entry(agent).or_default().push(command);
                }
                published.send_replace(pending);
            }
            Err(error) => tracing::debug!("cannot poll for commands: {error}"),
        }
    }
}
