//! Named leases, so that one of several servers does a job.
//!
//! A lease is a chain of terms. Whoever wants it writes the term after the one that they read, and
//! of inserts that race for a term ClickHouse keeps one. Only the database's clock is used.

use std::time::Duration;

use clickhouse::Row;
use serde::{Deserialize, Serialize};

use crate::connection::within;
use crate::{Store, StoreError};

/// Older terms are not read, so it does not matter in what order the table's TTL drops them.
const LONGEST: Duration = Duration::from_hours(1);
/// An answer that takes longer than this is of no use to a holder.
const PATIENCE: Duration = Duration::from_secs(10);

/// The latest term of a lease. With none, it is term 0 and expired in 1970.
#[derive(Row, Deserialize)]
struct Latest {
    number: u64,
    owner: String,
    expires: i64,
    clock: i64,
}

#[derive(Row, Serialize)]
struct LeaseRow {
    name: String,
    term: u64,
    holder: String,
    lifetime_ms: u32,
}

impl Store {
    /// Takes or renews a lease, unless another holds it. Returns whether `holder` now has it, in
    /// which case it lasts for at least `lifetime` (an hour at most) from the start of the call.
    pub async fn hold_lease(
        &self,
        name: &str,
        holder: &str,
        lifetime: Duration,
    ) -> Result<bool, StoreError> {
        within(PATIENCE, async {
            let latest = self.latest_term(name).await?;
            if latest.owner != holder && latest.clock < latest.expires {
                return Ok(false);
            }
            self.write_term(name, holder, lifetime, &latest).await?;
            let next = self.latest_term(name).await?;
            Ok::<_, StoreError>(next.owner == holder && next.number > latest.number)
        })
        .await
    }

    /// Ends a lease now, if `holder` has it.
    pub async fn release_lease(&self, name: &str, holder: &str) -> Result<(), StoreError> {
        within(PATIENCE, async {
            let latest = self.latest_term(name).await?;
            if latest.owner != holder {
                return Ok(());
            }
            self.write_term(name, holder, Duration::ZERO, &latest).await
        })
        .await
    }

    async fn latest_term(&self, name: &str) -> Result<Latest, StoreError> {
        let query = self.query(
            "SELECT max(term) AS number, argMin(holder, (-toInt64(term), written)) AS owner, \
             argMin(toUnixTimestamp64Milli(written) + lifetime_ms, (-toInt64(term), written)) AS expires, \
             toUnixTimestamp64Milli(now64(3)) AS clock FROM leases \
             WHERE name = {name:String} AND written > now64(6) - toIntervalSecond({age:UInt64})",
        );
        Ok(query.param("name", name).param("age", LONGEST.as_secs()).fetch_one().await?)
    }

    async fn write_term(
        &self,
        name: &str,
        holder: &str,
        lifetime: Duration,
        after: &Latest,
    ) -> Result<(), StoreError> {
        // A crash can leave a token used and its row lost, so an overdue lease has a new token each minute.
        let overdue = (after.clock - after.expires).max(0) / 60_000;
        let token = format!("{name}/{}/{}/{overdue}", after.number, after.expires);
        let row = LeaseRow {
            name: name.into(),
            term: after.number + 1,
            holder: holder.into(),
            lifetime_ms: lifetime.min(LONGEST).as_millis().try_into().unwrap_or(u32::MAX),
        };
        let insert = self.client().insert::<LeaseRow>("leases").await?;
        let mut insert = insert.with_setting("insert_deduplication_token", token);
        insert.write(&row).await?;
        Ok(insert.end().await?)
    }
}
