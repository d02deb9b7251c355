//! Puts one process's result together from its pieces, and keeps it.

use std::time::Duration;

use axum::body::Body;
use warpwatch_alerts::capture::{Dump, Headline, Kind, Summary};
use warpwatch_profile::Labels;
use warpwatch_profile::wire::command_report::State;
use warpwatch_store::{Progress, Store, StoreError};

use crate::Api;
use crate::traces::{Upload, store_trace};

const MAX_BURST_BYTES: u64 = 256 << 20;
const MAX_DUMP_BYTES: u64 = 16 << 20;
const MAX_SUMMARY_BYTES: usize = 16 << 10;
const BYTES_IN_A_QUERY: u64 = 16 << 20;
/// An agent that has just reconnected may be about to send the pieces that its last stream lost.
const REPLAY: Duration = Duration::from_secs(5);

/// What has come of a result.
pub(super) enum Kept {
    Trace { id: String, first_finding: Option<String> },
    Dump(Dump),
}

pub(super) enum Failure {
    /// Another try may succeed.
    Passing(String),
    Lasting(String),
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Passing(error.to_string())
    }
}

/// What the agent counted in a burst. `done` is the process's last report.
pub(super) async fn summary(
    store: &Store,
    id: &str,
    done: &Progress,
) -> Result<Option<Summary>, Failure> {
    let offsets = done.output_offset..done.output_offset.saturating_add(1);
    let output = store.report_outputs(id, done, State::Done, offsets).await?.pop();
    let output = output.filter(|(_, json)| json.len() <= MAX_SUMMARY_BYTES);
    Ok(output.and_then(|(_, json)| serde_json::from_slice(&json).ok()))
}

async fn assemble(store: &Store, id: &str, done: &Progress, most: u64) -> Result<Vec<u8>, Failure> {
    let length = done.output_offset;
    if length == 0 {
        return Err(Failure::Lasting("the agent sent an empty result".into()));
    }
    if length > most {
        let cause = format!("the result is over {} MiB, which a server does not take", most >> 20);
        return Err(Failure::Lasting(cause));
    }
    let mut bytes = Vec::new();
    'whole: while (bytes.len() as u64) < length {
        let from = bytes.len() as u64;
        let offsets = from..length.min(from + BYTES_IN_A_QUERY);
        for (offset, piece) in store.report_outputs(id, done, State::Unspecified, offsets).await? {
            if offset != bytes.len() as u64 {
                break 'whole;
            }
            bytes.extend(piece);
        }
        if bytes.len() as u64 == from {
            break;
        }
    }
    if bytes.len() as u64 == length {
        return Ok(bytes);
    }
    let cause =
        format!("the result is not whole: {} of its {length} bytes came in order", bytes.len());
    Err(if done.age < REPLAY { Failure::Passing(cause) } else { Failure::Lasting(cause) })
}

/// Reads a dump, or stores a burst as an upload would be. Doing so again stores nothing more.
pub(super) async fn keep(api: &Api, capture: &Headline, done: &Progress) -> Result<Kept, Failure> {
    if capture.kind == Kind::Dump {
        let bytes = assemble(&api.store, &capture.id, done, MAX_DUMP_BYTES).await?;
        return (serde_json::from_slice(&bytes).map(Kept::Dump))
            .map_err(|error| Failure::Lasting(format!("the agent sent no dump: {error}")));
    }
    let _turn = api.traces.uploads.acquire().await;
    let bytes = assemble(&api.store, &capture.id, done, MAX_BURST_BYTES).await?;
    let labels = Labels::from_pairs(done.labels.iter().filter(|(name, _)| *name != "pid"))
        .map_err(|error| Failure::Lasting(error.to_string()))?;
    let rank = labels.get("rank").and_then(|rank| rank.parse::<u32>().ok());
    let rank = rank.map(|rank| format!("-rank{rank}")).unwrap_or_default();
    let upload = Upload {
        name: format!("burst-{}{rank}.json.gz", capture.id),
        labels,
        time: Some(capture.starts_at),
        written_time: &capture.starts_at.to_string(),
        key: None,
        needs_kernels: true,
    };
    match store_trace(api, upload, Body::from(bytes)).await {
        Ok(item) => Ok(Kept::Trace { id: item.id, first_finding: item.headline.first_finding }),
        Err(problem) if problem.may_pass() => Err(Failure::Passing(problem.detail().into())),
        Err(problem) => Err(Failure::Lasting(problem.detail().into())),
    }
}
