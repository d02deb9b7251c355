//! Queries over a selector and a range. Each reads with `FINAL`, which drops a retry's rows.

pub(crate) mod history;
mod labels;
mod metrics;
mod profile;
pub(crate) mod runs;
mod series;

use std::fmt::Write;

use clickhouse::query::Query;
use clickhouse::{RowOwned, RowRead};
use warpwatch_profile::time::Range;
use warpwatch_profile::{Operator, Selector};

pub use labels::LabelValues;
pub use metrics::{MetricLine, MetricsWanted};
pub use series::{Bucket, Rate, RateLine};

use crate::connection::within;
use crate::{Store, StoreError};

const TIMES: &str = "time >= fromUnixTimestamp64Milli({from:Int64}, 'UTC') \
                     AND time < fromUnixTimestamp64Milli({to:Int64}, 'UTC')";

/// The part of the data that a query is about.
#[derive(Clone, Debug)]
pub struct Scope {
    /// Picks the series.
    pub selector: Selector,
    /// Picks the batches, by their start.
    pub range: Range,
}

/// A condition on `series`. The text holds only the numbers of parameters, never their values.
fn series_condition(selector: &Selector) -> String {
    let mut sql = "1".to_owned();
    for (at, matcher) in selector.matchers().iter().enumerate() {
        let label = match matcher.name() {
            "service" => "service".to_owned(),
            _ => format!("labels[{{name{at}:String}}]"),
        };
        let test = match matcher.operator() {
            Operator::Equal => "equals",
            Operator::NotEqual => "notEquals",
            Operator::Matches => "match",
            Operator::NotMatches => "NOT match",
        };
        let _ = write!(sql, " AND {test}({label}, {{operand{at}:String}})");
    }
    sql
}

impl Scope {
    /// A condition on a table that has `service`, `series` and `time`.
    fn row_condition(&self) -> String {
        let series = series_condition(&self.selector);
        // Even for an empty selector, the list of services lets the index narrow down the hours.
        format!(
            "{TIMES} AND service IN (SELECT service FROM series WHERE {series}) \
             AND series IN (SELECT id FROM series WHERE {series})"
        )
    }
}

impl Store {
    /// Binds a scope to a statement, in which `$ROWS`, `$SERIES` and `$TIMES` are its conditions.
    fn scoped(&self, sql: &str, scope: &Scope) -> Query {
        let sql = sql.replace("$ROWS", &scope.row_condition()).replace("$TIMES", TIMES);
        (self.selected(&sql, &scope.selector))
            .param("from", scope.range.from().unix_millis())
            .param("to", scope.range.to().unix_millis())
            // A retry's rows have the same time, so they are in the same partition.
            .with_setting("do_not_merge_across_partitions_select_final", "1")
    }

    /// The same for a selector alone, whose `$SERIES` needs the columns `service` and `labels`.
    pub(crate) fn selected(&self, sql: &str, selector: &Selector) -> Query {
        let sql = sql.replace("$SERIES", &series_condition(selector));
        let mut query = self.query(&sql).with_setting("max_execution_time", "60");
        for (at, matcher) in selector.matchers().iter().enumerate() {
            query = query
                .param(&format!("name{at}"), matcher.name())
                .param(&format!("operand{at}"), matcher.operand());
        }
        query
    }
}

/// Runs a query that ends in `LIMIT {limit:UInt64}`, and fails if it has more than `limit` rows.
async fn fetch<T: RowOwned + RowRead>(
    query: Query,
    limit: usize,
    what: &str,
) -> Result<Vec<T>, StoreError> {
    let rows = query.param("limit", limit as u64 + 1).fetch_all::<T>();
    let rows =
        within(Store::PATIENCE, async { rows.await.map_err(StoreError::from_query) }).await?;
    if rows.len() > limit {
        return Err(StoreError::TooBroad(format!("has more than {limit} {what}")));
    }
    Ok(rows)
}

/// Sums are taken as 128-bit numbers, since ClickHouse's would wrap around.
fn saturate(sum: u128) -> u64 {
    sum.try_into().unwrap_or(u64::MAX)
}
