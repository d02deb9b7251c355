//! Bursts and dumps across the fleet.

mod collect;
mod progress;
mod result;

use axum::body::{Body, to_bytes};
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use utoipa::{OpenApi, ToSchema};
use warpwatch_alerts::capture::{self, Capture, Headline, Kind, Order, Refusal, Trigger};
use warpwatch_profile::time::{Time, parse_duration};

pub use self::collect::collect_captures;
use crate::Api;
use crate::audit::Caller;
use crate::params::{NoParams, PageParams, Params, parse, parse_with};
use crate::problem::Problem;

const MAX_BODY_BYTES: usize = 64 << 10;

#[derive(OpenApi)]
#[openapi(paths(start_capture, list_captures, capture))]
pub(crate) struct Routes;

pub(crate) fn routes() -> Router<Api> {
    Router::new()
        .route("/v1/captures", get(list_captures).post(start_capture))
        .route("/v1/captures/{id}", get(capture))
}

/// What to capture.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct CaptureRequest {
    /// The default is `burst`.
    kind: Option<Kind>,
    /// A selector of processes, such as `{service="train"}`. `{}` selects all.
    query: String,
    /// A burst's length, from `10ms` to `30s`. The default is `2s`.
    duration: Option<String>,
}

impl CaptureRequest {
    async fn read(body: Body) -> Result<Self, Problem> {
        let bytes = to_bytes(body, MAX_BODY_BYTES).await.map_err(|_| {
            Problem::bad_request(format!("the body is cut short, or over {MAX_BODY_BYTES} bytes"))
        })?;
        serde_json::from_slice(&bytes).map_err(|error| {
            Problem::bad_request(format!(
                r#"bad body: {error}; send JSON such as {{"kind": "burst", "query": "{{service='train'}}", "duration": "2s"}}"#
            ))
        })
    }

    fn kind(&self) -> Kind {
        self.kind.unwrap_or(Kind::Burst)
    }

    fn order(&self) -> Result<Order, Problem> {
        // An unset variable in a script must not reach every job in the fleet.
        let query = Some(self.query.trim()).filter(|query| !query.is_empty());
        let selector = parse("query", query)?
            .ok_or_else(|| Problem::bad_request("query: it is empty; give {} to select all"))?;
        let duration = parse_with("duration", self.duration.as_deref(), parse_duration)?;
        Ok(Order {
            kind: self.kind(),
            selector,
            duration,
            trigger: Trigger::Request,
            regression: None,
        })
    }
}

/// Starts a burst or a dump of every matching process, and leaves an audit record.
#[utoipa::path(
    post,
    path = "/api/v1/captures",
    request_body = CaptureRequest,
    responses(
        (status = ACCEPTED, description = "It has begun. Poll its `Location` until its state is not `running`.", body = Capture),
        (status = CONFLICT, description = "No agent is connected, or recording is off.", body = Problem, content_type = "application/problem+json"),
        (status = TOO_MANY_REQUESTS, description = "A cap has been reached; see `Retry-After`.", body = Problem, content_type = "application/problem+json"),
    ),
)]
async fn start_capture(
    State(Api { store, .. }): State<Api>,
    Caller(actor): Caller,
    body: Body,
) -> Result<Response, Problem> {
    let (action, target, order) = match CaptureRequest::read(body).await {
        Ok(request) => (request.kind().name(), request.query.clone(), request.order()),
        Err(problem) => ("capture", String::new(), Err(problem)),
    };
    if let Err(problem) = &order {
        store.audit(&actor, action, &target, Err(problem.detail())).await?;
    }
    let order = order?;
    // In a task of its own, so that a client that hangs up does not leave it half begun.
    match tokio::spawn(async move { capture::start(&store, &actor, &order).await }).await? {
        Ok(capture) => {
            let location =
                [(header::LOCATION, format!("/api/v1/captures/{}", capture.headline.id))];
            Ok((StatusCode::ACCEPTED, location, Json(capture)).into_response())
        }
        Err(Refusal::TooOften { cause, wait }) => {
            let problem = Problem::new(StatusCode::TOO_MANY_REQUESTS, cause);
            Ok(([(header::RETRY_AFTER, wait.as_secs())], problem).into_response())
        }
        Err(Refusal::Invalid(cause)) => Err(Problem::bad_request(cause)),
        Err(Refusal::Impossible(cause)) => Err(Problem::new(StatusCode::CONFLICT, cause)),
        Err(Refusal::Store(error)) => Err(error.into()),
    }
}

#[derive(Serialize, ToSchema)]
struct CapturesReply {
    /// The latest first.
    captures: Vec<Headline>,
    /// The `offset` of the next page. Null on the last.
    next_offset: Option<usize>,
}

/// Lists the captures.
#[utoipa::path(
    get,
    path = "/api/v1/captures",
    params(PageParams),
    responses((status = OK, description = "The captures.", body = CapturesReply)),
)]
async fn list_captures(
    State(api): State<Api>,
    Params(page, NoParams {}): Params<PageParams, NoParams>,
) -> Result<Json<CapturesReply>, Problem> {
    let list = |offset, limit| Headline::list(&api.store, Time::saturating(0), offset, limit);
    let (captures, next_offset) = page.read(list).await?;
    Ok(Json(CapturesReply { captures, next_offset }))
}

/// One capture, with each rank's state and result.
#[utoipa::path(
    get,
    path = "/api/v1/captures/{id}",
    params(("id" = String, Path, description = "The capture's id.")),
    responses((status = OK, description = "The capture.", body = Capture)),
)]
async fn capture(
    State(api): State<Api>,
    id: Result<Path<String>, PathRejection>,
) -> Result<Json<Capture>, Problem> {
    let found = Capture::fetch(&api.store, id.as_ref().map_or("", |id| id.as_str())).await?;
    found.map(Json).ok_or_else(|| {
        Problem::new(StatusCode::NOT_FOUND, "there is no such capture; see /api/v1/captures")
    })
}
