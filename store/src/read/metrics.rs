//! The agents' figures over time: those of processes, and of the GPUs that they ran on.

use std::collections::{BTreeMap, HashMap, HashSet};

use clickhouse::Row;
use serde::Deserialize;
use warpwatch_profile::time::Range;
use warpwatch_profile::wire::metric::Kind;

use super::{Scope, fetch};
use crate::{Store, StoreError};

/// Which figures to read, and how finely.
#[derive(Clone, Debug)]
pub struct MetricsWanted {
    /// Empty for all.
    pub names: Vec<String>,
    /// The length of a bucket.
    pub step_millis: i64,
    /// Merges the series that share this label's value.
    pub group_by: Option<String>,
    /// The query fails if it has more lines than this.
    pub most_lines: usize,
}

/// One metric of one series or group.
#[derive(Clone, Debug, PartialEq)]
pub struct MetricLine {
    /// Such as `gpu_power_watts`.
    pub name: String,
    /// A gauge's points are means, and a delta's are sums or rates.
    pub kind: Kind,
    /// All of a series' labels, or the one that was grouped by.
    pub labels: BTreeMap<String, String>,
    /// The start of each bucket that has a value, in Unix milliseconds, and the value.
    pub points: Vec<(i64, f64)>,
}

/// A device's series has only its node's labels and `gpu`, so a service's selector does not match
/// it. `used` finds it through the figures of that service's processes. The join spans the whole
/// range, because the interval in which a GPU's error ends a job has no figure of that job.
const SQL: &str = "\
WITH used AS (
    SELECT labels['host'] AS host, labels['gpu'] AS gpu FROM series
    WHERE id IN (SELECT series FROM metrics WHERE name = 'gpu_process_count' AND $ROWS)
), wanted AS (
    SELECT id, service, ($SERIES) AS is_selected, arraySort(arrayFilter(
        pair -> {group:String} = '' OR pair.1 = {group:String},
        CAST(labels, 'Array(Tuple(String, String))')
    )) AS shown
    FROM series WHERE is_selected OR (labels['host'], labels['gpu']) IN (SELECT host, gpu FROM used)
    LIMIT 1 BY id
)
SELECT metric, kind, shown, groupArray((start, point)) AS points FROM (
    SELECT CAST(name, 'String') AS metric, kind, shown,
        intDiv(toUnixTimestamp64Milli(time), {step:Int64}) * {step:Int64} AS start,
        if(kind = {delta:Int32}, sum(value), avgWeighted(value, toFloat64(greatest(duration_ns, 1)))) AS point
    FROM (
        SELECT * FROM metrics FINAL
        WHERE (empty({names:Array(String)}) OR name IN {names:Array(String)}) AND $TIMES
        AND service IN (SELECT service FROM wanted) AND series IN (SELECT id FROM wanted)
    ) AS figures INNER JOIN wanted ON figures.series = wanted.id
    WHERE isFinite(value)
    AND (is_selected OR (startsWith(name, 'gpu_') AND NOT startsWith(name, 'gpu_process_')))
    GROUP BY metric, kind, shown, start
)
GROUP BY metric, kind, shown ORDER BY metric, shown, kind LIMIT {limit:UInt64}";

#[derive(Row, Deserialize)]
struct LineRow {
    metric: String,
    kind: i32,
    shown: Vec<(String, String)>,
    points: Vec<(i64, f64)>,
}

/// Groups by the series' id and adds its labels last, since a day of a fleet is millions of rows.
const LEVELS_SQL: &str = "\
WITH used AS (
    SELECT labels['host'] AS host, labels['gpu'] AS gpu FROM series
    WHERE {with_devices:Bool} AND labels['gpu'] != '' AND ($SERIES)
), wanted AS (
    SELECT id, service, toUInt8($SERIES) AS is_selected, CAST(labels, 'Array(Tuple(String, String))') AS shown
    FROM series WHERE is_selected OR (labels['host'], labels['gpu']) IN (SELECT host, gpu FROM used)
    LIMIT 1 BY id
)
SELECT CAST(name, 'String') AS metric, kind, shown, is_selected, points FROM (
    SELECT name, kind, series, groupArray((start, if(kind = {delta:Int32}, amount * 1e9, weighted) / nanos)) AS points
    FROM (
        SELECT name, kind, series, intDiv(toUnixTimestamp64Milli(time), {step:Int64}) * {step:Int64} AS start,
            sum(value) AS amount, sum(value * duration_ns) AS weighted, sum(toFloat64(duration_ns)) AS nanos
        FROM metrics FINAL
        WHERE name IN {names:Array(String)} AND $TIMES AND isFinite(value) AND duration_ns > 0
        AND service IN (SELECT service FROM wanted) AND series IN (SELECT id FROM wanted)
        GROUP BY name, kind, series, start
    ) GROUP BY name, kind, series
) AS figures INNER JOIN wanted ON figures.series = wanted.id
LIMIT {limit:UInt64}";

#[derive(Row, Deserialize)]
struct LevelsRow {
    metric: String,
    kind: i32,
    shown: Vec<(String, String)>,
    is_selected: u8,
    points: Vec<(i64, f64)>,
}

fn is_of_device(name: &str) -> bool {
    name.starts_with("gpu_") && !name.starts_with("gpu_process_")
}

fn device(labels: &BTreeMap<String, String>) -> [Option<String>; 2] {
    ["host", "gpu"].map(|name| labels.get(name).cloned())
}

impl Store {
    /// One line for each series and name, in no order, in which a delta is a rate per second.
    ///
    /// A device's line has only the steps in which a selected process had a context on it, and the
    /// step after each, which may hold the error that ended the process.
    pub async fn levels(
        &self,
        scope: &Scope,
        names: &[&str],
        step_millis: i64,
        most_lines: usize,
    ) -> Result<Vec<MetricLine>, StoreError> {
        let mut rows = self.level_rows(scope, names, step_millis, most_lines).await?;
        rows.retain(|(line, is_selected)| *is_selected || is_of_device(&line.name));
        let mut in_use = HashMap::<_, HashSet<i64>>::new();
        if rows.iter().any(|(_, is_selected)| !is_selected) {
            let range =
                Range::between(scope.range.from().plus_millis(-step_millis), scope.range.to());
            let scope = Scope { selector: scope.selector.clone(), range };
            let names = ["gpu_process_count"];
            for (line, _) in self.level_rows(&scope, &names, step_millis, most_lines).await? {
                let starts =
                    line.points.iter().flat_map(|(start, _)| [*start, start + step_millis]);
                in_use.entry(device(&line.labels)).or_default().extend(starts);
            }
        }
        let lines = rows.into_iter().filter_map(|(mut line, is_selected)| {
            if !is_selected {
                let starts = in_use.get(&device(&line.labels))?;
                line.points.retain(|(start, _)| starts.contains(start));
            }
            Some(line)
        });
        Ok(lines.collect())
    }

    /// Each line, and whether the selector matches it.
    async fn level_rows(
        &self,
        scope: &Scope,
        names: &[&str],
        step_millis: i64,
        most_lines: usize,
    ) -> Result<Vec<(MetricLine, bool)>, StoreError> {
        let query = (self.scoped(LEVELS_SQL, scope))
            .param("names", names)
            .param("with_devices", names.iter().any(|name| is_of_device(name)))
            .param("step", step_millis)
            .param("delta", Kind::Delta as i32);
        let rows: Vec<LevelsRow> = fetch(query, most_lines, "series at this step").await?;
        let line = |LevelsRow { metric: name, kind, shown, is_selected, points }| {
            let (kind, labels) = (Kind::try_from(kind).ok()?, shown.into_iter().collect());
            Some((MetricLine { name, kind, labels, points }, is_selected != 0))
        };
        Ok(rows.into_iter().filter_map(line).collect())
    }

    /// The lines of a scope, in the order of their names and then of their labels.
    pub async fn metrics(
        &self,
        scope: &Scope,
        wanted: &MetricsWanted,
    ) -> Result<Vec<MetricLine>, StoreError> {
        let query = (self.scoped(SQL, scope))
            .param("names", &wanted.names)
            .param("step", wanted.step_millis)
            .param("group", wanted.group_by.as_deref().unwrap_or_default())
            .param("delta", Kind::Delta as i32);
        let rows: Vec<LineRow> = fetch(query, wanted.most_lines, "series at this step").await?;
        let line = |LineRow { metric: name, kind, shown, points }| {
            // A kind from a newer agent may be neither summed nor averaged.
            let kind = Kind::try_from(kind).ok()?;
            Some(MetricLine { name, kind, labels: shown.into_iter().collect(), points })
        };
        Ok(rows.into_iter().filter_map(line).collect())
    }
}
