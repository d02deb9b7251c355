//! Tells Alertmanager, Slack and webhooks when a regression begins and ends.
//!
//! The outbox is the difference between each regression's stored state and what each destination
//! is stored as having accepted. So storing a regression is all it takes to have it sent, and no
//! crash can come between the two. Each destination has its own task and its own lease.

mod alertmanager;
mod courier;
mod destination;
mod link;
mod message;
mod retry;
mod slack;
mod webhook;

use tokio_util::sync::CancellationToken;
use warpwatch_store::Store;

pub use destination::{Destination, Settings};
pub use link::ExternalUrl;

use crate::watch::while_holding;

/// Keeps a destination told until `shutdown`.
pub async fn run(
    store: Store,
    destination: Destination,
    links: ExternalUrl,
    shutdown: CancellationToken,
) {
    let lease = format!("delivery/{}", destination.key());
    while_holding(&store, &lease, &shutdown, || {
        courier::run(&store, &destination, &links, &shutdown)
    })
    .await;
}

/// Sends a test message, once. The error says why it failed.
pub async fn send_test(destination: &Destination, links: &ExternalUrl) -> Result<(), String> {
    destination.send(&message::Message::test(links)).await.map_err(|failure| failure.reason)
}
