//! Works through what one destination has yet to be told.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use warpwatch_profile::time::Time;
use warpwatch_store::{Delivery, RegressionFilter, Store, StoreError};

use super::message::Message;
use super::{Destination, ExternalUrl, alertmanager};
use crate::watch::Item;

const POLL: Duration = Duration::from_secs(1);
const AFTER_STORE_ERROR: Duration = Duration::from_secs(5);
/// Messages about a regression are given up on this long after its end.
const NEWS_FOR: Duration = Duration::from_hours(3 * 24);
const ALERTS_PER_REQUEST: usize = 64;

/// Delivers until `shutdown`, and finishes the message that is then on its way.
pub(super) async fn run(
    store: &Store,
    destination: &Destination,
    links: &ExternalUrl,
    shutdown: &CancellationToken,
) {
    let mut courier = None;
    while !shutdown.is_cancelled() {
        let step = match &mut courier {
            Some(courier) => Courier::step(courier).await,
            None => Courier::new(store, destination, links).await.map(|new| {
                courier = Some(new);
                Duration::ZERO
            }),
        };
        let pause = step.unwrap_or_else(|error| {
            tracing::warn!("alerts for {destination} are held up: {error}");
            AFTER_STORE_ERROR
        });
        shutdown.run_until_cancelled(sleep(pause)).await;
    }
}

/// Only the lease's holder writes a destination's deliveries, so it reads them once.
struct Courier<'a> {
    store: &'a Store,
    destination: &'a Destination,
    links: &'a ExternalUrl,
    known_since: Time,
    deliveries: HashMap<String, Delivery>,
    /// The regression whose delivery has changed, and is not yet stored.
    unsaved: Option<String>,
    /// The costliest first.
    items: Vec<Item>,
    /// The store's revision when they were read, and the time then.
    read: Option<(u64, Instant)>,
    held_until: Time,
    repeat_at: Instant,
}

impl<'a> Courier<'a> {
    async fn new(
        store: &'a Store,
        destination: &'a Destination,
        links: &'a ExternalUrl,
    ) -> Result<Self, StoreError> {
        let known_since = store.destination_known_since(destination.key()).await?;
        let deliveries: HashMap<_, _> =
            store.deliveries(destination.key()).await?.into_iter().collect();
        let holds = deliveries.values().filter(|one| one.holds_others).map(|one| one.due);
        Ok(Self {
            store,
            destination,
            links,
            known_since,
            held_until: holds.max().unwrap_or(Time::saturating(0)),
            deliveries,
            unsaved: None,
            items: Vec::new(),
            read: None,
            repeat_at: Instant::now(),
        })
    }

    /// Sends at most one message, and says how long to pause.
    async fn step(&mut self) -> Result<Duration, StoreError> {
        self.save().await?;
        let now = Time::now();
        if now < self.held_until {
            return Ok(POLL);
        }
        self.read_items().await?;
        let next = self.items.iter().find_map(|item| {
            let delivery = self.delivery(item);
            let holds_alerts = self.destination.holds_alerts();
            (delivery.due <= now && is_owed(item, &delivery, holds_alerts, self.known_since))
                .then_some((item, delivery))
        });
        let Some((item, delivery)) = next else {
            self.repeat_alerts().await;
            return Ok(POLL);
        };
        let (id, delivery) = (item.regression.id.clone(), self.attempt(item, &delivery).await);
        if delivery.holds_others {
            self.held_until = delivery.due;
        }
        self.deliveries.insert(id.clone(), delivery);
        self.unsaved = Some(id);
        self.save().await?;
        Ok(Duration::ZERO)
    }

    fn delivery(&self, item: &Item) -> Delivery {
        self.deliveries.get(&item.regression.id).cloned().unwrap_or_else(|| Delivery::after(0))
    }

    async fn save(&mut self) -> Result<(), StoreError> {
        if let Some((id, delivery)) =
            self.unsaved.as_ref().and_then(|id| self.deliveries.get_key_value(id))
        {
            self.store.record_delivery(self.destination.key(), id, delivery).await?;
        }
        self.unsaved = None;
        Ok(())
    }

    async fn read_items(&mut self) -> Result<(), StoreError> {
        let revision = self.store.regressions_revision().await?;
        // Old ones drop out with no change to the revision.
        let is_current =
            |(old, at): (u64, Instant)| old == revision && at.elapsed().as_secs() < 600;
        if !self.read.is_some_and(is_current) {
            let filter = RegressionFilter { ended_within: Some(NEWS_FOR), ..Default::default() };
            self.items = Item::load(self.store, filter).await?;
            self.read = Some((revision, Instant::now()));
        }
        Ok(())
    }

    async fn attempt(&self, item: &Item, delivery: &Delivery) -> Delivery {
        let (message, destination) =
            (Message::about(item, delivery.sent, self.links), self.destination);
        let Err(failure) = destination.send(&message).await else {
            tracing::info!("message {} went to {destination}", message.id);
            return Delivery::after(delivery.sent.saturating_add(1));
        };
        let failures = delivery.failures.saturating_add(1);
        let wait = failure.wait(failures);
        tracing::warn!(
            "message {} will be tried again in {} s, since {destination} failed: {}",
            message.id,
            wait.as_secs(),
            failure.reason,
        );
        Delivery {
            sent: delivery.sent,
            failures,
            due: after(wait),
            holds_others: failure.holds_others,
            error: failure.reason,
        }
    }

    /// Keeps firing alerts from expiring. Nothing is stored, since a repeat is harmless.
    async fn repeat_alerts(&mut self) {
        if !self.destination.holds_alerts() || Instant::now() < self.repeat_at {
            return;
        }
        self.repeat_at = Instant::now() + alertmanager::REPEAT;
        let firing = self.items.iter().filter(|item| {
            !item.muted && item.resolved_at.is_none() && is_firing(&self.delivery(item))
        });
        let messages: Vec<_> = firing.map(|item| Message::about(item, 0, self.links)).collect();
        for some in messages.chunks(ALERTS_PER_REQUEST) {
            if let Err(failure) = self.destination.send_alerts(some).await {
                tracing::warn!("cannot repeat alerts to {}: {}", self.destination, failure.reason);
                if failure.holds_others {
                    self.held_until = after(failure.wait(1));
                    return;
                }
            }
        }
    }
}

fn after(wait: Duration) -> Time {
    Time::now().plus_millis(wait.as_millis().try_into().unwrap_or(i64::MAX))
}

/// Whether the last message that the destination accepted was a firing one.
fn is_firing(delivery: &Delivery) -> bool {
    !delivery.sent.is_multiple_of(2)
}

/// Whether a destination is owed its next message about a regression.
fn is_owed(item: &Item, delivery: &Delivery, holds_alerts: bool, known_since: Time) -> bool {
    if item.muted {
        return holds_alerts && is_firing(delivery);
    }
    // One that seemed to fail may have arrived, so it is seen through whatever has happened since.
    if delivery.failures > 0 {
        return true;
    }
    match item.resolved_at {
        None => !is_firing(delivery),
        // One that came and went during an outage is still news, but not to a new destination.
        Some(time) => is_firing(delivery) || (delivery.sent == 0 && time >= known_since),
    }
}

#[cfg(test)]
mod tests {
    use warpwatch_profile::ProfileType;
    use warpwatch_profile::time::Range;
    use warpwatch_store::RegressionEvent;

    use super::*;
    use crate::{Kind, Regression, Side};

    /// How many messages there have been once the destination has caught up.
    fn caught_up(history: &str, sent: u32, holds_alerts: bool, known_since: i64) -> u32 {
        let time = Time::saturating(1000);
        let events: Vec<_> = (history.split_whitespace())
            .map(|name| RegressionEvent { name: name.into(), time, reason: String::new() })
            .collect();
        let what = (ProfileType::Cpu, Kind::Stall, String::new());
        let side = Side::new(&"{}", Range::between(time, time));
        let item = Item::new(Regression::new("train", what, time, side), &events);
        let owed = |sent: &u32| {
            is_owed(&item, &Delivery::after(*sent), holds_alerts, Time::saturating(known_since))
        };
        (sent..10).find(|sent| !owed(sent)).unwrap()
    }

    #[test]
    fn each_history_leads_to_its_messages() {
        for (history, sent, in_slack, in_alertmanager) in [
            ("", 0, 1, 1),
            ("acknowledge", 1, 1, 1),
            ("end", 0, 2, 2),
            ("resolve", 1, 2, 2),
            ("resolve end", 2, 2, 2),
            ("resolve reopen", 2, 3, 3),
            ("end reopen", 2, 2, 2),
            ("mute", 0, 0, 0),
            ("mute", 1, 1, 2),
            ("mute resolve end", 1, 1, 2),
            ("mute reopen", 1, 1, 1),
            ("mute reopen end", 1, 2, 2),
        ] {
            let found = [false, true].map(|holds| caught_up(history, sent, holds, 0));
            assert_eq!(found, [in_slack, in_alertmanager], "{history} after {sent}");
        }
    }

    #[test]
    fn a_new_destination_hears_only_of_what_still_lasts() {
        assert_eq!(["", "end", "resolve"].map(|past| caught_up(past, 0, false, 2000)), [1, 0, 0]);
    }
}
