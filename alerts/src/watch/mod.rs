//! Reviews every service on a schedule, and keeps each regression's state.
//!
//! Every server runs [`run`], and the one that holds a lease does the reviews. What they find is
//! only stored. [`notify`](crate::notify) and the API read it back as [`Item`]s.

mod item;
mod lease;
mod rounds;
mod schedule;

use std::sync::Arc;

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use warpwatch_store::Store;

pub use item::{Action, Item, State};
pub use lease::while_holding;
pub use schedule::Schedule;

use crate::Tuning;

/// Looks for regressions until `shutdown`.
pub async fn run(store: Store, schedule: Schedule, tuning: Tuning, shutdown: CancellationToken) {
    let due = Arc::new(Notify::new());
    let mut scheduler = match schedule.start(due.clone()).await {
        Ok(scheduler) => scheduler,
        Err(error) => return tracing::error!("cannot schedule detection: {error}"),
    };
    while_holding(&store, "detection", &shutdown, || async {
        shutdown.run_until_cancelled(rounds::Rounds::new(&store, &tuning).run(&due)).await;
    })
    .await;
    scheduler.shutdown().await.ok();
}
