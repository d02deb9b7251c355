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
    /// Whether it launched a kernel.
    pub uses_gpu: bool,
}

const SQL: &str = "\
SELECT series, pairs, settings, seconds, launched FROM (
    SELECT series, max(watched) / 1e9 AS seconds, max(has_launches) > 0 AS launched FROM (
        SELECT series, sum(toFloat64(duration_ns)) AS watched,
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
) AS latest ON covered.series = latest.owner
ORDER BY series LIMIT {limit:UInt64}";

#[derive(Row, Deserialize)]
struct RunRow {
    series: u64,
    pairs: Vec<(String, String)>,
    settings: Vec<(String, String)>,
    seconds: f64,
    launched: u8,
}

impl Store {
    /// The series that were watched in a scope.
    pub async fn runs(&self, scope: &Scope) -> Result<Vec<Run>, StoreError> {
        let query = self.scoped(SQL, scope).param("launches", ProfileType::GpuLaunches as u8);
        let rows: Vec<RunRow> = fetch(query, MAX_RUNS, "series").await?;
        let run = |RunRow { series, pairs, settings, seconds, launched }| Run {
            series,
            labels: Vec::into_iter(pairs).collect(),
            facts: Vec::into_iter(settings).collect(),
            seconds,
            uses_gpu: launched != 0,
        };
        Ok(rows.into_iter().map(run).collect())
    }
}
