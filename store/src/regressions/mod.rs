//! Regressions, what has happened to each, who has been told, and which server is in charge.

mod deliveries;
mod leases;

use std::collections::HashMap;
use std::time::Duration;

use clickhouse::Row;
use serde::Serialize;
use warpwatch_profile::time::Time;

pub use deliveries::Delivery;

use crate::connection::within;
use crate::{Store, StoreError};

/// A regression with its history.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredRegression {
    /// The regression's.
    pub id: String,
    /// JSON, as it was first stored.
    pub record: String,
    /// The oldest first.
    pub events: Vec<RegressionEvent>,
}

/// Something that happened to a regression after it was found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RegressionEvent {
    /// A user's action, or [`Self::END`].
    pub name: String,
    /// When it happened.
    pub time: Time,
    /// Why, if that is known.
    pub reason: String,
}

impl RegressionEvent {
    /// The name of the event by which a review ends a regression.
    pub const END: &str = "end";
}

/// Which regressions to read. The default is all of them.
#[derive(Clone, Copy, Debug, Default)]
pub struct RegressionFilter<'a> {
    /// Only this one.
    pub id: Option<&'a str>,
    /// Only this service's.
    pub service: Option<&'a str>,
    /// Leaves out those whose end was stored longer ago than this.
    pub ended_within: Option<Duration>,
}

#[derive(Row, Serialize)]
struct RegressionRow {
    id: String,
    service: String,
    record: String,
}

#[derive(Row, Serialize)]
struct EventRow {
    regression: String,
    event: String,
    time: i64,
    reason: String,
}

const WANTED: &str = "({id:String} = '' OR id = {id:String}) \
    AND ({service:String} = '' OR service = {service:String}) \
    AND id NOT IN (SELECT regression FROM regression_events \
        WHERE event = {end:String} AND dateDiff('second', written, now64(6)) > {age:UInt64})";

impl Store {
    /// Stores a regression. If its id is already stored, the first record holds.
    pub async fn add_regression(
        &self,
        id: &str,
        service: &str,
        record: String,
    ) -> Result<(), StoreError> {
        let row = RegressionRow { id: id.into(), service: service.into(), record };
        self.insert("regressions", [row]).await
    }

    /// Adds to a regression's history. The database's clock orders events from several servers.
    pub async fn add_regression_event(
        &self,
        id: &str,
        event: RegressionEvent,
    ) -> Result<(), StoreError> {
        let RegressionEvent { name, time, reason } = event;
        let row = EventRow { regression: id.into(), event: name, time: time.unix_millis(), reason };
        self.insert("regression_events", [row]).await
    }

    /// The regressions that a filter picks, in the order of their ids.
    pub async fn regressions(
        &self,
        filter: RegressionFilter<'_>,
    ) -> Result<Vec<StoredRegression>, StoreError> {
        let query = |sql: &str| {
            (self.query(&sql.replace("$WANTED", WANTED)))
                .param("id", filter.id.unwrap_or_default())
                .param("service", filter.service.unwrap_or_default())
                .param("end", RegressionEvent::END)
                .param("age", filter.ended_within.map_or(u64::MAX, |age| age.as_secs()))
        };
        let records = query(
            "SELECT id, argMin(record, written) FROM regressions WHERE $WANTED GROUP BY id ORDER BY id",
        );
        let records = within(Self::PATIENCE, records.fetch_all::<(String, String)>()).await?;
        if records.is_empty() {
            return Ok(Vec::new());
        }
        let events = query(
            "SELECT regression, event, toUnixTimestamp64Milli(time), reason FROM regression_events \
             WHERE regression IN (SELECT id FROM regressions WHERE $WANTED) ORDER BY written",
        );
        let events = events.fetch_all::<(String, String, i64, String)>();
        let mut histories = HashMap::<_, Vec<_>>::new();
        for (id, name, time, reason) in within(Self::PATIENCE, events).await? {
            let event = RegressionEvent { name, time: Time::saturating(time), reason };
            histories.entry(id).or_default().push(event);
        }
        let with_events = |(id, record): (String, String)| {
            let events = histories.remove(&id).unwrap_or_default();
            StoredRegression { id, record, events }
        };
        Ok(records.into_iter().map(with_events).collect())
    }

    /// A number that changes whenever a regression or an event is added. It is cheap to poll.
    pub async fn regressions_revision(&self) -> Result<u64, StoreError> {
        let query = self.query(
            "SELECT assumeNotNull(toUInt64((SELECT count() FROM regressions) \
             + (SELECT count() FROM regression_events)))",
        );
        within(Self::PATIENCE, query.fetch_one()).await
    }

    /// The services that have a batch from `since` on. Series with no service are left out.
    pub async fn services_since(&self, since: Time) -> Result<Vec<String>, StoreError> {
        let recent = |table| {
            format!(
                "SELECT DISTINCT CAST(service AS String) AS owner FROM {table} \
                 WHERE service != '' AND time >= fromUnixTimestamp64Milli({{since:Int64}}, 'UTC')"
            )
        };
        let query =
            self.query(&format!("{} UNION DISTINCT {}", recent("coverage"), recent("metrics")));
        within(Self::PATIENCE, query.param("since", since.unix_millis()).fetch_all()).await
    }
}
