//! The signals that ask a long-running command to stop.

use tokio::signal::unix::{SignalKind, signal};

/// Catches SIGINT and SIGTERM from now on. The future ends at the first of them.
pub fn stop_requested() -> std::io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
