//! One poll of the command table for all of this server's agents.

use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::watch;
use warpwatch_profile::wire::Command;
use warpwatch_store::Store;

const INTERVAL: Duration = Duration::from_secs(1);

/// The commands that each agent has yet to finish.
pub(crate) type Pending = HashMap<u64, Vec<Command>>;

/// Publishes the pending commands after every poll, for as long as it is run.
pub(crate) async fn poll(store: Store, commands: watch::Sender<Pending>) {
    loop {
        let _ = tokio::time::timeout(INTERVAL, store.command_issued()).await;
        // With no agent attached, the database is left idle.
        if commands.is_closed() {
            continue;
        }
        match store.pending_commands().await {
            Ok(rows) => {
                let mut pending = Pending::new();
                for (agent, command) in rows {
                    pending.entry(agent).or_default().push(command);
                }
                commands.send_replace(pending);
            }
            Err(error) => tracing::debug!("cannot poll for commands: {error}"),
        }
    }
}
