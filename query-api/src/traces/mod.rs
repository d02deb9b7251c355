//! Uploaded traces and their reports.

mod read;
mod spool;
mod upload;

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use utoipa::{IntoParams, OpenApi, ToSchema};
use warpwatch_profile::time::Time;
use warpwatch_store::{StoredTrace, TraceFile};

pub(crate) use self::upload::{Upload, store_trace};
use crate::Api;
use crate::params::{PageParams, Params, parse};
use crate::problem::Problem;

#[derive(OpenApi)]
#[openapi(paths(upload::upload_trace, list_traces, read::trace, read::original, delete_trace))]
pub(crate) struct Routes;

pub(crate) fn routes() -> Router<Api> {
    Router::new()
        .route("/v1/traces", get(list_traces).post(upload::upload_trace))
        .route("/v1/traces/{id}", get(read::trace).delete(delete_trace))
        .route("/v1/traces/{id}/original", get(read::original))
}

/// Keeps traces, which are large, from using up the server or holding up its other work.
pub(crate) struct Turns {
    /// Bounds the temporary files.
    pub(crate) uploads: Semaphore,
    /// Bounds the timelines and reports in memory.
    analyses: Arc<Semaphore>,
}

impl Default for Turns {
    fn default() -> Self {
        Self { uploads: Semaphore::new(4), analyses: Arc::new(Semaphore::new(2)) }
    }
}

impl Turns {
    /// The turn goes with the work, which runs on if its client hangs up.
    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let turn = self.analyses.clone().acquire_owned().await;
        let work = move || {
            let _turn = turn;
            work()
        };
        tokio::task::spawn_blocking(work).await?
    }
}

/// What a list shows of a report.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[schema(as = TraceHeadline)]
pub(crate) struct Headline {
    /// When it was recorded, if the file tells.
    #[schema(value_type = Option<String>, format = DateTime)]
    recorded_at: Option<Time>,
    /// The totals of its first rank, as in the report. Null for a memory snapshot.
    #[schema(value_type = Option<Object>)]
    summary: serde_json::Value,
    /// The title of its costliest finding.
    pub(crate) first_finding: Option<String>,
}

/// A stored trace.
#[derive(Serialize, ToSchema)]
#[schema(as = Trace)]
pub(crate) struct Item {
    pub(crate) id: String,
    name: String,
    /// The labels of its `gpu_time` profile.
    labels: BTreeMap<String, String>,
    /// The time of its `gpu_time` profile.
    #[schema(value_type = String, format = DateTime)]
    time: Time,
    #[schema(value_type = String, format = DateTime)]
    uploaded_at: Time,
    /// The length of the file that was uploaded.
    size_bytes: u64,
    #[serde(flatten)]
    pub(crate) headline: Headline,
}

impl From<&StoredTrace> for Item {
    fn from(trace: &StoredTrace) -> Self {
        Self {
            id: trace.id.clone(),
            name: trace.name.clone(),
            labels: trace.labels(),
            time: trace.time(),
            uploaded_at: trace.uploaded(),
            size_bytes: trace.size(TraceFile::Original),
            headline: serde_json::from_str(&trace.headline).unwrap_or_default(),
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct SelectorParam {
    /// A selector on the traces' labels. The default selects all.
    query: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct TracesReply {
    /// The latest upload first.
    traces: Vec<Item>,
    /// The `offset` of the next page. Null on the last.
    next_offset: Option<usize>,
}

/// Lists the stored traces.
#[utoipa::path(
    get,
    path = "/api/v1/traces",
    params(SelectorParam, PageParams),
    responses((status = OK, description = "The traces.", body = TracesReply)),
)]
async fn list_traces(
    State(api): State<Api>,
    Params(SelectorParam { query }, page): Params<SelectorParam, PageParams>,
) -> Result<Json<TracesReply>, Problem> {
    let selector = parse("query", query.as_deref())?.unwrap_or_default();
    let (traces, next_offset) =
        page.read(|offset, limit| api.store.traces(&selector, offset, limit)).await?;
    Ok(Json(TracesReply { next_offset, traces: traces.iter().map(Item::from).collect() }))
}

/// Deletes a trace, its report and its `gpu_time` profile.
#[utoipa::path(
    delete,
    path = "/api/v1/traces/{id}",
    params(("id" = String, Path, description = "The trace's id.")),
    responses((status = NO_CONTENT, description = "It is gone.")),
)]
async fn delete_trace(State(api): State<Api>, id: Id) -> Result<StatusCode, Problem> {
    let trace = find(&api, id).await?;
    // In a task of its own, so that a client that hangs up does not leave it half done.
    tokio::spawn(async move { api.store.delete_trace(&trace).await }).await??;
    Ok(StatusCode::NO_CONTENT)
}

type Id = Result<Path<String>, PathRejection>;

async fn find(api: &Api, id: Id) -> Result<StoredTrace, Problem> {
    let found = api.store.trace(id.as_ref().map_or("", |id| id.as_str())).await?;
    found.ok_or_else(|| {
        Problem::new(StatusCode::NOT_FOUND, "there is no such trace; see /api/v1/traces")
    })
}

/// A failure that is the server's own.
fn internal(error: impl std::fmt::Display) -> Problem {
    tracing::warn!("a request failed: {error}");
    Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error)
}
