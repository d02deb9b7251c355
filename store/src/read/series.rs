//! Totals over time. They come from the coverage table, so only a function's share reads samples.

use std::collections::BTreeMap;

use clickhouse::Row;
use serde::Deserialize;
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

/// What one series recorded over time.
#[derive(Clone, Debug, PartialEq)]
pub struct RateLine {
    /// All of its labels.
    pub labels: BTreeMap<String, String>,
    /// The steps in which it was watched, in no order.
    pub points: Vec<Rate>,
}

/// What one series recorded in one step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    /// A multiple of the step.
    pub start_unix_millis: i64,
    /// The length of its batches, however many processes they hold.
    pub seconds: f64,
    /// The total for each of those seconds.
    pub per_second: f64,
    /// That of `per_second`.
    pub variance: f64,
    /// The share of the time in which probes were recording.
    pub coverage: f64,
}

const RATES_SQL: &str = "\
SELECT pairs, points FROM (
    SELECT series, groupArray((start, seconds, amount / seconds, spread / seconds / seconds, seen)) AS points FROM (
        SELECT series, intDiv(toUnixTimestamp64Milli(time), {step:Int64}) * {step:Int64} AS start,
            sum(toFloat64(duration_ns)) / 1e9 AS seconds, sum(toFloat64(total)) AS amount, sum(variance) AS spread,
            sum(toFloat64(observed_ns)) / greatest(sum(toFloat64(elapsed_ns)), 1) AS seen
        FROM coverage FINAL WHERE type = {type:UInt8} AND $ROWS AND duration_ns > 0 GROUP BY series, start
    ) GROUP BY series
) AS covered INNER JOIN (
    SELECT id, CAST(labels, 'Array(Tuple(String, String))') AS pairs FROM series WHERE $SERIES LIMIT 1 BY id
) AS named ON covered.series = named.id
LIMIT {limit:UInt64}";

#[derive(Row, Deserialize)]
struct RatesRow {
    pairs: Vec<(String, String)>,
    /// The fields of each [`Rate`].
    points: Vec<(i64, f64, f64, f64, f64)>,
}

/// Samples are written before their coverage, so a part can be ahead of its whole for a moment.
const SHARES_SQL: &str = "\
SELECT start, least(part / whole, 1) FROM (
    SELECT intDiv(toUnixTimestamp64Milli(time), {step:Int64}) * {step:Int64} AS start, sum(toFloat64(total)) AS whole
    FROM coverage FINAL WHERE type = {type:UInt8} AND $ROWS GROUP BY start HAVING whole > 0
) AS wholes LEFT JOIN (
    SELECT intDiv(toUnixTimestamp64Milli(time), {step:Int64}) * {step:Int64} AS start, sum(toFloat64(value)) AS part
    FROM samples FINAL WHERE type = {type:UInt8} AND $ROWS AND stack IN (
        SELECT id FROM stacks WHERE id IN (SELECT stack FROM samples WHERE type = {type:UInt8} AND $ROWS)
        AND arrayExists(frame -> frame IN (
            SELECT id FROM frames WHERE name = {function:String}
            OR endsWith(name, concat('.', {function:String})) OR endsWith(name, concat('::', {function:String}))
        ), frames)
    ) GROUP BY start
) AS parts USING start
ORDER BY start LIMIT {limit:UInt64}";

impl Store {
    /// One line for each series that was watched, in no order. Imports of no duration are left out.
    pub async fn rates(
        &self,
        profile_type: ProfileType,
        scope: &Scope,
        step_millis: i64,
        most_lines: usize,
    ) -> Result<Vec<RateLine>, StoreError> {
        let query = self.scoped(RATES_SQL, scope);
        let query = query.param("type", profile_type as u8).param("step", step_millis);
        let rows: Vec<RatesRow> = fetch(query, most_lines, "series at this step").await?;
        let rate = |(start_unix_millis, seconds, per_second, variance, coverage)| Rate {
            start_unix_millis,
            seconds,
            per_second,
            variance,
            coverage,
        };
        let line = |RatesRow { pairs, points }| RateLine {
            labels: pairs.into_iter().collect(),
            points: points.into_iter().map(rate).collect(),
        };
        Ok(rows.into_iter().map(line).collect())
    }

    /// The start of each step that has a total, and the share of it that lies in and below a
    /// function. The name may leave out a class or a namespace.
    pub async fn function_shares(
        &self,
        profile_type: ProfileType,
        scope: &Scope,
        step_millis: i64,
        function: &str,
    ) -> Result<Vec<(i64, f64)>, StoreError> {
        let query = (self.scoped(SHARES_SQL, scope))
            .param("type", profile_type as u8)
            .param("step", step_millis)
            .param("function", function);
        fetch(query, MAX_BUCKETS, "points").await
    }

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
