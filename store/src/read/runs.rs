//! Which series were running, and with what settings.

use std::collections::BTreeMap;

use clickhouse::Row;
use serde::Deserialize;
use warpwatch_profile::ProfileType;

use super::{Scope, fetch};
use crate::{Store, StoreError};

const MAX_RUNS: usize = 200_000;

/// One series in a range.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    /// The series' id.
    pub series: u64,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// Its latest facts.
    pub facts: BTreeMap<String, String>,
    /// For how long it was watched.
    pub seconds: f64,
    /// The start of its first batch.
    pub first_unix_millis: i64,
    /// The end of its last batch.
    pub end_unix_millis: i64,
    /// Whether it launched a kernel.
    pub uses_gpu: bool,
}

const SQL: &str = "\
SELECT series, pairs, settings, seconds, began, ended, launched FROM (
    SELECT series, max(watched) / 1e9 AS seconds, min(earliest) AS began, max(latest) AS ended,
        max(has_launches) > 0 AS launched FROM (
        SELECT series, sum(toFloat64(duration_ns)) AS watched, min(toUnixTimestamp64Milli(time)) AS earliest,
            max(toUnixTimestamp64Milli(time) + toInt64(intDiv(duration_ns, 1000000))) AS latest,
            type = {launches:UInt8} AND max(total) > 0 AS has_launches
        FROM coverage FINAL WHERE $ROWS GROUP BY series, type
    ) GROUP BY series
) AS covered
INNER JOIN (
    SELECT id, CAST(any(labels), 'Array(Tuple(String, String))') AS pairs FROM series WHERE $SERIES GROUP BY id
) AS named ON covered.series = named.id
LEFT JOIN (
    SELECT series AS owner, CAST(argMax(facts, time), 'Array(Tuple(String, String))') AS settings
    FROM facts WHERE $ROWS GROUP BY series
) AS newest ON covered.series = newest.owner
ORDER BY series LIMIT {limit:UInt64}";

#[derive(Row, Deserialize)]
struct RunRow {
    series: u64,
    pairs: Vec<(String, String)>,
    settings: Vec<(String, String)>,
    seconds: f64,
    began: i64,
    ended: i64,
    launched: u8,
}

impl Store {
    /// The series that were watched in a scope.
    pub async fn runs(&self, scope: &Scope) -> Result<Vec<Run>, StoreError> {
        let query = self.scoped(SQL, scope).param("launches", ProfileType::GpuLaunches as u8);
        let rows: Vec<RunRow> = fetch(query, MAX_RUNS, "series").await?;
        let run = |RunRow { series, pairs, settings, seconds, began, ended, launched }| Run {
            series,
            labels: Vec::into_iter(pairs).collect(),
            facts: Vec::into_iter(settings).collect(),
            seconds,
            first_unix_millis: began,
            end_unix_millis: ended,
            uses_gpu: launched != 0,
        };
        Ok(rows.into_iter().map(run).collect())
    }
}
