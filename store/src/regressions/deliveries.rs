//! How far each destination has been told of each regression.

use clickhouse::Row;
use serde::{Deserialize, Serialize};
use warpwatch_profile::time::Time;

use crate::connection::within;
use crate::{Store, StoreError};

/// One destination's progress through the messages about one regression.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    /// How many messages it has accepted.
    pub sent: u32,
    /// How often the next one has failed.
    pub failures: u32,
    /// The next one is not tried before this.
    pub due: Time,
    /// Whether the failure was the destination's, so that its other messages wait too.
    pub holds_others: bool,
    /// The last failure.
    pub error: String,
}

impl Delivery {
    /// With so many accepted, and no failure since.
    pub fn after(sent: u32) -> Self {
        let due = Time::saturating(0);
        Self { sent, failures: 0, due, holds_others: false, error: String::new() }
    }
}

#[derive(Row, Serialize, Deserialize)]
struct DeliveryRow {
    destination: String,
    regression: String,
    sent: u32,
    failures: u32,
    due: i64,
    holds_others: bool,
    error: String,
}

impl Store {
    /// When any server was first given this destination.
    pub async fn destination_known_since(&self, destination: &str) -> Result<Time, StoreError> {
        let now = Time::now();
        let first = self.claim(&format!("destination/{destination}"), &now.to_string()).await?;
        Ok(Time::parse(&first, now).unwrap_or(now))
    }

    /// A destination's deliveries, each with its regression's id.
    pub async fn deliveries(
        &self,
        destination: &str,
    ) -> Result<Vec<(String, Delivery)>, StoreError> {
        let query = self.query(
            "SELECT destination, regression, sent, failures, due, holds_others, error \
             FROM deliveries FINAL WHERE destination = {destination:String}",
        );
        let rows = query.param("destination", destination).fetch_all::<DeliveryRow>();
        let read = |row: DeliveryRow| {
            let DeliveryRow { regression, sent, failures, due, holds_others, error, .. } = row;
            (
                regression,
                Delivery { sent, failures, due: Time::saturating(due), holds_others, error },
            )
        };
        Ok(within(Self::PATIENCE, rows).await?.into_iter().map(read).collect())
    }

    /// Stores progress. Of several rows for one regression, the furthest holds.
    pub async fn record_delivery(
        &self,
        destination: &str,
        regression: &str,
        delivery: &Delivery,
    ) -> Result<(), StoreError> {
        let row = DeliveryRow {
            destination: destination.into(),
            regression: regression.into(),
            sent: delivery.sent,
            failures: delivery.failures,
            due: delivery.due.unix_millis(),
            holds_others: delivery.holds_others,
            error: delivery.error.clone(),
        };
        self.insert("deliveries", [row]).await
    }
}
