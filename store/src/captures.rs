//! Bursts and dumps across the fleet, and the reports from which they are put together.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use clickhouse::Row;
use serde::{Deserialize, Serialize};
use warpwatch_profile::time::Time;
use warpwatch_profile::wire::command_report::State;

use crate::connection::within;
use crate::{Store, StoreError};

/// The most rows of progress that are read: a few for each of some tens of thousands of processes.
const MOST_PROGRESS: u64 = 200_000;

/// A capture as it last stood.
#[derive(Clone, Debug, PartialEq, Eq, Row, Serialize, Deserialize)]
pub struct CaptureRow {
    /// That of its command too.
    pub id: String,
    /// When it was asked for, in Unix milliseconds.
    pub requested: i64,
    /// Whether it will change no more.
    pub finished: bool,
    /// JSON: what a list shows.
    pub headline: String,
    /// JSON: the rest.
    pub details: String,
}

/// An agent's latest report in one state about one process, without its output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    /// Who sent it.
    pub agent: u64,
    /// The hash of `labels`, or 0 for the agent as a whole.
    pub subject: u64,
    /// The process's.
    pub labels: BTreeMap<String, String>,
    /// Unspecified for a piece of the result.
    pub state: State,
    /// The step, or the cause of a failure.
    pub message: String,
    /// When the process is done, the length of its result.
    pub output_offset: u64,
    /// How long ago it was stored, by the database's clock.
    pub age: Duration,
}

#[derive(Row, Deserialize)]
struct ProgressRow {
    agent: u64,
    subject: u64,
    state: i32,
    pairs: Vec<(String, String)>,
    text: String,
    length: u64,
    age_ms: i64,
}

#[derive(Row, Deserialize)]
struct PieceRow {
    output_offset: u64,
    #[serde(with = "serde_bytes")]
    output: Vec<u8>,
}

impl Store {
    /// Replaces a capture's row, unless that is finished and this is not.
    pub async fn put_capture(&self, row: CaptureRow) -> Result<(), StoreError> {
        self.insert("captures", [row]).await
    }

    /// The capture with an id.
    pub async fn capture(&self, id: &str) -> Result<Option<CaptureRow>, StoreError> {
        // Parameters travel in the URL.
        if id.len() > 64 {
            return Ok(None);
        }
        let query = self.query(
            "SELECT id, requested, finished, headline, details FROM captures \
             WHERE (requested, id) IN (SELECT requested, id FROM captures WHERE id = {id:String}) \
             ORDER BY revision DESC LIMIT 1",
        );
        within(Self::PATIENCE, query.param("id", id).fetch_optional()).await
    }

    /// A page of the headlines of the captures from `since` on, the latest first.
    pub async fn capture_headlines(
        &self,
        since: Time,
        offset: usize,
        limit: usize,
    ) -> Result<Vec<String>, StoreError> {
        let query = self.query(
            "SELECT headline FROM captures FINAL \
             WHERE requested >= fromUnixTimestamp64Milli({since:Int64}, 'UTC') \
             ORDER BY requested DESC, id LIMIT {limit:UInt64} OFFSET {offset:UInt64}",
        );
        let query = query.param("since", since.unix_millis());
        within(Self::PATIENCE, query.param("limit", limit).param("offset", offset).fetch_all())
            .await
    }

    /// The ids of the captures that are not finished.
    pub async fn unfinished_captures(&self) -> Result<Vec<String>, StoreError> {
        let query = self.query("SELECT id FROM captures GROUP BY id HAVING NOT max(finished)");
        within(Self::PATIENCE, query.fetch_all()).await
    }

    /// Waits until this server begins a capture. Only polling finds those of other servers.
    pub async fn capture_begun(&self) {
        self.capture_begun.notified().await;
    }

    /// Wakes [`Self::capture_begun`].
    pub fn announce_capture(&self) {
        self.capture_begun.notify_one();
    }

    /// What all agents have said about a command, by agent, process and state.
    pub async fn progress(&self, command: &str) -> Result<Vec<Progress>, StoreError> {
        let query = self.query(
            "SELECT agent, subject, state, CAST(any(labels), 'Array(Tuple(String, String))') AS pairs, \
             argMax(leftUTF8(message, 2000), written) AS text, argMax(output_offset, written) AS length, \
             dateDiff('millisecond', max(written), now64(3)) AS age_ms \
             FROM command_reports WHERE command = {command:String} \
             GROUP BY agent, subject, state ORDER BY agent, subject, state LIMIT {limit:UInt64}",
        );
        let rows = query.param("command", command).param("limit", MOST_PROGRESS);
        let rows = within(Self::PATIENCE, rows.fetch_all::<ProgressRow>()).await?;
        let known = rows.into_iter().filter_map(|row| {
            Some(Progress {
                agent: row.agent,
                subject: row.subject,
                labels: row.pairs.into_iter().collect(),
                state: row.state.try_into().ok()?,
                message: row.text,
                output_offset: row.length,
                age: Duration::from_millis(row.age_ms.try_into().unwrap_or(0)),
            })
        });
        Ok(known.collect())
    }

    /// The outputs of one process's reports in a state, of those that begin within some offsets.
    /// Each comes once, with its offset, in order.
    pub async fn report_outputs(
        &self,
        command: &str,
        of: &Progress,
        state: State,
        offsets: Range<u64>,
    ) -> Result<Vec<(u64, Vec<u8>)>, StoreError> {
        let query = self.query(
            "SELECT output_offset, output FROM command_reports WHERE command = {command:String} \
             AND agent = {agent:UInt64} AND subject = {subject:UInt64} AND state = {state:Int32} \
             AND output_offset >= {from:UInt64} AND output_offset < {to:UInt64} \
             ORDER BY output_offset, written DESC LIMIT 1 BY output_offset",
        );
        let query = (query.param("command", command).param("agent", of.agent))
            .param("subject", of.subject)
            .param("state", state as i32)
            .param("from", offsets.start)
            .param("to", offsets.end)
            .with_setting("max_result_bytes", (128_u32 << 20).to_string());
        let rows = within(Self::PATIENCE, query.fetch_all::<PieceRow>()).await?;
        Ok(rows.into_iter().map(|row| (row.output_offset, row.output)).collect())
    }
}
