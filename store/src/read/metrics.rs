//! The agents' figures over time: those of processes, and of the GPUs that they ran on.

use std::collections::BTreeMap;

use clickhouse::Row;
use serde::Deserialize;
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
    /// A gauge's points are means, and a delta's are sums.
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

impl Store {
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
