//! Does a job on only one of the servers that share a database.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;
use warpwatch_store::Store;

/// How long the others wait for a holder that has died.
const LIFETIME: Duration = Duration::from_secs(30);
const RENEWAL: Duration = Duration::from_secs(8);
/// How often the others ask.
const POLL: Duration = Duration::from_secs(2);
/// How long the work has to end by itself when the server stops.
const GRACE: Duration = Duration::from_secs(5);

/// Starts `work` whenever this server gains the named lease, and drops it if the lease is lost.
///
/// The work should return soon after `shutdown`. The lease is then released, and this returns.
pub async fn while_holding<F: Future<Output = ()>>(
    store: &Store,
    name: &str,
    shutdown: &CancellationToken,
    mut work: impl FnMut() -> F,
) {
    let holder = format!("{:032x}", fastrand::u128(..));
    let mut was_failing = false;
    while !shutdown.is_cancelled() {
        let asked = Instant::now();
        let held = store.hold_lease(name, &holder, LIFETIME).await;
        match &held {
            Ok(true) => {
                tracing::debug!("this server holds the lease {name}");
                let over = CancellationToken::new();
                let working = async {
                    let out_of_time = async {
                        shutdown.cancelled().await;
                        sleep(GRACE).await;
                    };
                    tokio::select! {
                        biased;
                        () = over.cancelled() => {}
                        () = out_of_time => {}
                        () = work() => {}
                    }
                    over.cancel();
                };
                // A renewal is never cut off, since the release could then lose its term to it.
                tokio::join!(working, renew(store, name, &holder, asked + LIFETIME, &over));
                if let Err(error) = store.release_lease(name, &holder).await {
                    tracing::debug!("the lease {name} is left to expire: {error}");
                }
            }
            Err(error) if !was_failing => tracing::warn!("cannot take the lease {name}: {error}"),
            Ok(false) | Err(_) => {}
        }
        was_failing = held.is_err();
        shutdown.run_until_cancelled(sleep(POLL)).await;
    }
}

/// Renews until `over`, and cancels that before another server could have the lease.
async fn renew(
    store: &Store,
    name: &str,
    holder: &str,
    mut expiry: Instant,
    over: &CancellationToken,
) {
    loop {
        let next = expiry.min(Instant::now() + RENEWAL);
        if over.run_until_cancelled(tokio::time::sleep_until(next)).await.is_none() {
            return;
        }
        let asked = Instant::now();
        match timeout_at(expiry, store.hold_lease(name, holder, LIFETIME)).await {
            Ok(Ok(true)) if asked < expiry => expiry = asked + LIFETIME,
            Ok(Err(error)) if Instant::now() < expiry => {
                tracing::debug!("cannot renew the lease {name}: {error}");
            }
            _ => {
                tracing::warn!("this server has lost the lease {name}, and will ask for it again");
                return over.cancel();
            }
        }
    }
}
