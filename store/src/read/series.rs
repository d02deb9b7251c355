//! Totals over time. They come from the coverage table, so no sample is read.

use warpwatch_profile::wire::Coverage;
use warpwatch_profile::{ProfileType, Weight};

use super::{Scope, fetch, saturate};
use crate::{Store, StoreError};

const MAX_BUCKETS: usize = 1_000_000;

/// What one group of series recorded in one step. There is none where nothing was watched.
#[derive(Clone, Debug, PartialEq)]
pub struct Bucket {
    /// The value of the label that was grouped by; empty for series that lack it.
    pub group: String,
    /// A multiple of the step.
    pub start_unix_millis: i64,
    /// The sum of all values, and of their observations.
    pub total: Weight,
    /// What the total rests on.
    pub coverage: Coverage,
}

const SUMS: &str = "sum(toUInt128(total)), sum(toUInt128(observations)), \
                    sum(toUInt128(observed_ns)), \
                    sum(toUInt128(elapsed_ns)), sum(toUInt128(events)), sum(variance)";

/// A group, a start, and then `SUMS`.
type BucketRow = (String, i64, u128, u128, u128, u128, u128, f64);

impl Store {
    /// Sums by step and by the value of one label, in the order of those values and then of time.
    pub async fn buckets(
        &self,
        profile_type: ProfileType,
        scope: &Scope,
        step_millis: i64,
        group_by: Option<&str>,
    ) -> Result<Vec<Bucket>, StoreError> {
        // No label has an empty name, so without one all series fall in one group.
        let sql = format!(
            "SELECT label, intDiv(toUnixTimestamp64Milli(time), {{step:Int64}}) * {{step:Int64}} AS start, {SUMS} \
             FROM (SELECT * FROM coverage FINAL WHERE type = {{type:UInt8}} AND $ROWS) AS covered \
             INNER JOIN (SELECT DISTINCT id, labels[{{group:String}}] AS label FROM series WHERE $SERIES) AS named \
             ON covered.series = named.id \
             GROUP BY label, start ORDER BY label, start LIMIT {{limit:UInt64}}"
        );
        let query = (self.scoped(&sql, scope))
            .param("type", profile_type as u8)
            .param("step", step_millis)
            .param("group", group_by.unwrap_or_default());
        let rows: Vec<BucketRow> = fetch(query, MAX_BUCKETS, "points").await?;
        let buckets = rows.into_iter().map(
            |(group, start, total, seen, observed, elapsed, events, variance)| {
                let [value, observations, observed_nanos, elapsed_nanos, events] =
                    [total, seen, observed, elapsed, events].map(saturate);
                let coverage = Coverage { observed_nanos, elapsed_nanos, events, variance };
                let total = Weight { value, observations };
                Bucket { group, start_unix_millis: start, total, coverage }
            },
        );
        Ok(buckets.collect())
    }

    /// The coverage of a whole scope, or `None` if nothing in it was watched.
    pub async fn coverage(
        &self,
        profile_type: ProfileType,
        scope: &Scope,
    ) -> Result<Option<Coverage>, StoreError> {
        let whole = self.buckets(profile_type, scope, i64::MAX, None).await?;
        Ok(whole.first().map(|bucket| bucket.coverage))
    }
}
