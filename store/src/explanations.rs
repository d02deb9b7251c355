//! A language model's explanations, and the count of its calls.

use clickhouse::Row;
use serde::{Deserialize, Serialize};

use crate::connection::within;
use crate::{Store, StoreError};

/// How far the explanation of one regression has come.
#[derive(Clone, Debug, Default, PartialEq, Eq, Row, Serialize, Deserialize)]
pub struct ExplanationRow {
    /// The regression's id.
    pub regression: String,
    /// How many have begun.
    pub attempts: u32,
    /// When the next may begin, in Unix milliseconds.
    pub due: i64,
    /// Why the last one failed, or empty.
    pub error: String,
    /// The explanation as JSON, or empty.
    pub body: String,
}

impl Store {
    /// The rows of those of these regressions that have one.
    pub async fn explanations(&self, ids: &[&str]) -> Result<Vec<ExplanationRow>, StoreError> {
        let mut rows = Vec::new();
        // Parameters travel in the URL.
        for ids in ids.chunks(500) {
            let query = self.query(
                "SELECT regression, attempts, due, error, body FROM explanations FINAL \
                 WHERE regression IN {ids:Array(String)}",
            );
            rows.extend(within(Self::PATIENCE, query.param("ids", ids).fetch_all()).await?);
        }
        Ok(rows)
    }

    /// Replaces a regression's row, unless that has a body and this has none.
    pub async fn put_explanation(&self, row: ExplanationRow) -> Result<(), StoreError> {
        self.insert("explanations", [row]).await
    }

    /// Takes one of the UTC day's calls, and says how many are left. `None` if there was none.
    pub async fn take_model_call(&self, per_day: u32) -> Result<Option<u64>, StoreError> {
        if matches!(self.model_calls_left(per_day).await?, None | Some(0)) {
            return Ok(None);
        }
        // Counting again after the write means that servers which race can fall short, but never exceed.
        let insert = self.query("INSERT INTO model_calls (time) SELECT now('UTC')");
        within(Self::PATIENCE, insert.execute()).await?;
        self.model_calls_left(per_day).await
    }

    async fn model_calls_left(&self, per_day: u32) -> Result<Option<u64>, StoreError> {
        let sql = "SELECT count() FROM model_calls WHERE time >= toStartOfDay(now('UTC'))";
        let made = within(Self::PATIENCE, self.query(sql).fetch_one::<u64>()).await?;
        Ok(u64::from(per_day).checked_sub(made))
    }
}
