//! Stacks' costs over time, for regression detection.
//!
//! A whole service by whole minutes is read from `history`, which is filled in as it is needed.
//! Anything else is read from `samples`.

use std::collections::HashMap;

use clickhouse::Row;
use serde::{Deserialize, Serialize};
use warpwatch_profile::time::{Range, Time};
use warpwatch_profile::{Operator, ProfileType, Selector};

use super::profile::IDS_PER_LOOKUP;
use super::{Scope, fetch};
use crate::connection::within;
use crate::{Store, StoreError};

const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;
const MAX_ROWS: usize = 2_000_000;

/// What was watched of one type, in one step and one version.
#[derive(Clone, Debug, PartialEq)]
pub struct Watched {
    /// The step's start, in Unix milliseconds.
    pub start: i64,
    /// The type.
    pub profile_type: ProfileType,
    /// The `version` label, unless that is only the job's id.
    pub version: String,
    /// The batches' lengths, summed over series. For launches, over those that made any.
    pub seconds: f64,
    /// Whether any of that time was observed, or the batches do not say.
    pub is_observed: bool,
    /// The sum of all values.
    pub total: f64,
    /// How many recorded stacks stand behind the total.
    pub observations: f64,
    /// The variance of the total.
    pub variance: f64,
}

/// What each stack of one type cost in one step.
#[derive(Clone, Debug, PartialEq)]
pub struct Costs {
    /// The step's start, in Unix milliseconds.
    pub start: i64,
    /// The type.
    pub profile_type: ProfileType,
    /// Stacks' ids, and their values.
    pub stacks: Vec<(u64, f32)>,
}

/// What one stack cost in some ranges.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StackSum {
    /// The type.
    pub profile_type: ProfileType,
    /// The stack's id.
    pub stack: u64,
    /// Its value.
    pub value: f64,
    /// How many recorded stacks stand behind that.
    pub observations: f64,
}

#[derive(Row, Deserialize)]
struct CostsRow {
    start: i64,
    r#type: u8,
    stacks: Vec<(u64, f32)>,
}

#[derive(Row, Serialize, Deserialize)]
struct MinuteRow {
    service: String,
    minute: u32,
    covered: u64,
}

/// A mark is trusted for a day less than the sums that it stands for are kept.
const STALE_MINUTES: &str = "\
SELECT {service:String} AS service, minute, covered FROM (
    SELECT toStartOfMinute(time) AS minute, count() AS covered FROM coverage FINAL WHERE $ROWS GROUP BY minute
) WHERE (minute, covered) NOT IN (
    SELECT minute, covered FROM history_minutes
    WHERE service = {service:String} AND written > now() - INTERVAL 7 DAY AND $MINUTES
) ORDER BY minute LIMIT {limit:UInt64}";

const SUM_MINUTES: &str = "\
INSERT INTO history (service, minute, type, stack, value, observations)
SELECT {service:String}, toStartOfMinute(time) AS minute, type, stack,
    least(sum(toUInt128(value)), 18446744073709551615), sum(observations)
FROM samples FINAL WHERE type IN {types:Array(UInt8)} AND service = {service:String} AND $TIMES
GROUP BY minute, type, stack";

const MINUTES: &str = "minute >= toDateTime(intDiv({from:Int64}, 1000)) AND minute < toDateTime(intDiv({to:Int64}, 1000))";

/// The fields of [`Watched`], in order.
type WatchedRow = (i64, u8, String, f64, u8, f64, f64, f64);

const WATCHED: &str = "\
SELECT intDiv(toUnixTimestamp64Milli(time), {step:Int64}) * {step:Int64} AS start, type, version,
    sumIf(toFloat64(duration_ns), type != {launches:UInt8} OR total > 0) / 1e9,
    toUInt8(max(observed_ns) > 0 OR max(elapsed_ns) = 0 OR max(total) > 0),
    sum(toFloat64(total)), sum(toFloat64(observations)), sum(variance)
FROM (SELECT * FROM coverage FINAL WHERE $ROWS) AS covered
INNER JOIN (
    SELECT DISTINCT id, if(labels['version'] = labels['job'], '', labels['version']) AS version
    FROM series WHERE $SERIES
) AS named ON covered.series = named.id
GROUP BY start, type, version ORDER BY start, type, version LIMIT {limit:UInt64}";

/// The service, if a selector picks all of one.
fn whole_service(selector: &Selector) -> Option<&str> {
    let first = selector.matchers().first()?.operand();
    let picks_it = |matcher: &warpwatch_profile::Matcher| {
        (matcher.name(), matcher.operator(), matcher.operand())
            == ("service", Operator::Equal, first)
    };
    selector.matchers().iter().all(picks_it).then_some(first)
}

fn all_types() -> [u8; ProfileType::ALL.len()] {
    ProfileType::ALL.map(|one| one as u8)
}

impl Store {
    /// A statement in which `$COSTS` has `millis`, `type`, `stack`, `value` and `observations`.
    ///
    /// `edges` are the times and lengths by which it will be cut.
    async fn over_costs(
        &self,
        sql: &str,
        scope: &Scope,
        edges: &[i64],
    ) -> Result<clickhouse::query::Query, StoreError> {
        let ends = [scope.range.from(), scope.range.to()].map(Time::unix_millis);
        let is_in_minutes = ends.iter().chain(edges).all(|edge| edge % MINUTE == 0);
        let Some(service) = whole_service(&scope.selector).filter(|_| is_in_minutes) else {
            let costs = "(SELECT toUnixTimestamp64Milli(time) AS millis, type, stack, value, observations \
                         FROM samples FINAL WHERE type IN {types:Array(UInt8)} AND $ROWS)";
            return Ok(self
                .scoped(&sql.replace("$COSTS", costs), scope)
                .param("types", all_types().as_slice()));
        };
        self.sum_minutes(service, scope).await?;
        let costs = format!(
            "(SELECT toInt64(minute) * 1000 AS millis, type, stack, value, observations \
             FROM history FINAL WHERE service = {{service:String}} AND {MINUTES})"
        );
        Ok(self.scoped(&sql.replace("$COSTS", &costs), scope).param("service", service))
    }

    /// Brings `history` up to date, an hour at a time.
    async fn sum_minutes(&self, service: &str, scope: &Scope) -> Result<(), StoreError> {
        let query = self.scoped(&STALE_MINUTES.replace("$MINUTES", MINUTES), scope);
        let stale: Vec<MinuteRow> =
            fetch(query.param("service", service), MAX_ROWS, "minutes").await?;
        let start = |row: &MinuteRow| i64::from(row.minute) * 1000;
        let hours: Vec<_> = stale.chunk_by(|a, b| start(a) / HOUR == start(b) / HOUR).collect();
        for rows in hours {
            let [from, to] =
                [start(&rows[0]), start(&rows[rows.len() - 1]) + MINUTE].map(Time::saturating);
            let hour = Scope { selector: Selector::default(), range: Range::between(from, to) };
            let insert = self
                .scoped(SUM_MINUTES, &hour)
                .param("service", service)
                .param("types", all_types().as_slice());
            within(Self::PATIENCE, async {
                insert.execute().await.map_err(StoreError::from_query)
            })
            .await?;
            let marks = rows.iter().map(|row| MinuteRow { service: row.service.clone(), ..*row });
            self.insert("history_minutes", marks.collect::<Vec<_>>()).await?;
        }
        Ok(())
    }

    /// What was watched in each step, in the order of time.
    pub async fn watched(
        &self,
        scope: &Scope,
        step_millis: i64,
    ) -> Result<Vec<Watched>, StoreError> {
        let query = self
            .scoped(WATCHED, scope)
            .param("step", step_millis)
            .param("launches", ProfileType::GpuLaunches as u8);
        let rows: Vec<WatchedRow> = fetch(query, MAX_ROWS, "points").await?;
        let watched = rows.into_iter().filter_map(
            |(start, number, version, seconds, observed, total, observations, variance)| {
                let profile_type = ProfileType::from_number(number.into())?;
                let is_observed = observed != 0;
                Some(Watched {
                    start,
                    profile_type,
                    version,
                    seconds,
                    is_observed,
                    total,
                    observations,
                    variance,
                })
            },
        );
        Ok(watched.collect())
    }

    /// What each stack cost in each step.
    pub async fn costs(&self, scope: &Scope, step_millis: i64) -> Result<Vec<Costs>, StoreError> {
        let sql = "SELECT start, type, groupArray((stack, toFloat32(total))) AS stacks FROM ( \
                   SELECT intDiv(millis, {step:Int64}) * {step:Int64} AS start, type, stack, \
                   sum(toFloat64(value)) AS total FROM $COSTS GROUP BY start, type, stack \
                   ) GROUP BY start, type LIMIT {limit:UInt64}";
        let query = self.over_costs(sql, scope, &[step_millis]).await?.param("step", step_millis);
        let rows: Vec<CostsRow> = fetch(query, MAX_ROWS, "points").await?;
        let costs = rows.into_iter().filter_map(|CostsRow { start, r#type: number, stacks }| {
            Some(Costs { start, profile_type: ProfileType::from_number(number.into())?, stacks })
        });
        Ok(costs.collect())
    }

    /// What each stack cost in some ranges together, which must be in order.
    pub async fn stack_sums(
        &self,
        selector: &Selector,
        ranges: &[Range],
    ) -> Result<Vec<StackSum>, StoreError> {
        let (Some(first), Some(last)) = (ranges.first(), ranges.last()) else {
            return Ok(Vec::new());
        };
        let scope =
            Scope { selector: selector.clone(), range: Range::between(first.from(), last.to()) };
        let edges: Vec<_> = ranges
            .iter()
            .flat_map(|range| [range.from(), range.to()])
            .map(Time::unix_millis)
            .collect();
        // A time is inside a range if the last edge up to it is a start and no end.
        let sql = "SELECT type, stack, sum(toFloat64(value)), sum(toFloat64(observations)) FROM $COSTS \
                   WHERE roundDown(millis, {edges:Array(Int64)}) IN {starts:Array(Int64)} \
                   GROUP BY type, stack ORDER BY type, stack LIMIT {limit:UInt64}";
        let starts: Vec<_> = edges.iter().step_by(2).collect();
        let query = self
            .over_costs(sql, &scope, &edges)
            .await?
            .param("edges", &edges)
            .param("starts", starts);
        let rows: Vec<(u8, u64, f64, f64)> = fetch(query, MAX_ROWS, "distinct stacks").await?;
        let sums = rows.into_iter().filter_map(|(number, stack, value, observations)| {
            Some(StackSum {
                profile_type: ProfileType::from_number(number.into())?,
                stack,
                value,
                observations,
            })
        });
        Ok(sums.collect())
    }

    /// What some stacks cost in each series, by its id. Stacks past the first 6,000 are left out.
    pub async fn series_sums(
        &self,
        profile_type: ProfileType,
        scope: &Scope,
        stacks: &[u64],
    ) -> Result<HashMap<u64, f64>, StoreError> {
        let sql = "SELECT series, sum(toFloat64(value)) FROM samples FINAL \
                   WHERE type = {type:UInt8} AND stack IN {stacks:Array(UInt64)} AND $ROWS \
                   GROUP BY series LIMIT {limit:UInt64}";
        let query = (self.scoped(sql, scope))
            .param("type", profile_type as u8)
            .param("stacks", &stacks[..stacks.len().min(IDS_PER_LOOKUP)]);
        Ok(fetch::<(u64, f64)>(query, MAX_ROWS, "series").await?.into_iter().collect())
    }
}
