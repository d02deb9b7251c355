//! A language model's explanations, and the tools that it reads through.

use axum::body::{Body, to_bytes};
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, RawQuery, State};
use axum::http::{Request, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use tower::ServiceExt;
use utoipa::{IntoParams, OpenApi};
use warpwatch_alerts::explain::{
    self, ExplainError, Explainer, Explanation, Progress, Reading, ToolReply, ToolSpec, Toolbox,
};
use warpwatch_alerts::watch::Item;
use warpwatch_profile::diff::Normalize;
use warpwatch_profile::top::{By, Column};

use crate::params::{Params, SidesParams};
use crate::problem::Problem;
use crate::tools::{Call, TOOLS};
use crate::{Api, api_routes};

#[derive(OpenApi)]
#[openapi(paths(explanation, explain_again, explain_diff))]
pub(crate) struct Routes;

pub(crate) fn routes() -> Router<Api> {
    Router::new()
        .route("/v1/regressions/{id}/explanation", get(explanation).post(explain_again))
        .route("/v1/explain", post(explain_diff))
}

/// The query tools, calling this server's routes in process.
pub(crate) fn toolbox(api: &Api) -> Toolbox {
    let routes: Router = api_routes().with_state(api.clone());
    let call = move |name: &str, arguments: &Value| -> ToolReply {
        let (routes, call) = (routes.clone(), Call::new(name, arguments));
        Box::pin(async move { read(routes, call?).await.map_err(|(_, detail)| detail) })
    };
    let specs = TOOLS.iter().map(|tool| ToolSpec {
        name: tool.name,
        description: tool.description,
        schema: tool.schema(),
    });
    Toolbox { specs: specs.collect(), call: Box::new(call) }
}

/// Only ever a GET, so that no tool can change anything.
async fn read(routes: Router, call: Call) -> Result<Value, (StatusCode, String)> {
    let query = serde_urlencoded::to_string(call.parameters()).unwrap_or_default();
    let request = Request::get(format!("/v1/{}?{query}", call.route()))
        .body(Body::empty())
        .map_err(|_| (StatusCode::BAD_REQUEST, "the arguments are too long".to_owned()))?;
    let Ok(response) = routes.oneshot(request).await;
    let status = response.status();
    let body = to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
    if !status.is_success() {
        let problem: Value = serde_json::from_slice(&body).unwrap_or_default();
        return Err((status, problem["detail"].as_str().unwrap_or_default().to_owned()));
    }
    let reply = tokio::task::spawn_blocking(move || call.reply(&body)).await;
    (reply.unwrap_or_else(|error| Err(error.to_string())))
        .map_err(|detail| (StatusCode::INTERNAL_SERVER_ERROR, detail))
}

impl From<ExplainError> for Problem {
    fn from(error: ExplainError) -> Self {
        let status = match error {
            ExplainError::Store(error) => return error.into(),
            ExplainError::Model(_) => StatusCode::BAD_GATEWAY,
            ExplainError::TimedOut(_) => StatusCode::GATEWAY_TIMEOUT,
            ExplainError::DailyCap(_) => StatusCode::TOO_MANY_REQUESTS,
            ExplainError::TokenCap(_) => StatusCode::UNPROCESSABLE_ENTITY,
            ExplainError::Evidence(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error)
    }
}

fn explainer(api: &Api) -> Result<&Explainer, Problem> {
    api.explainer.as_deref().ok_or_else(|| {
        let detail = "the server has no language model; start it with --llm-url and --llm-model";
        Problem::new(StatusCode::CONFLICT, detail)
    })
}

async fn find(api: &Api, id: Result<Path<String>, PathRejection>) -> Result<Item, Problem> {
    Item::fetch(&api.store, id.as_ref().map_or("", |id| id.as_str())).await?.ok_or_else(|| {
        Problem::new(StatusCode::NOT_FOUND, "there is no such regression; see /api/v1/regressions")
    })
}

/// What a language model has said of a regression.
#[utoipa::path(
    get,
    path = "/api/v1/regressions/{id}/explanation",
    params(("id" = String, Path, description = "The regression's id.")),
    responses((status = OK, description = "The explanation, or why there is none.", body = Progress)),
)]
async fn explanation(
    State(api): State<Api>,
    id: Result<Path<String>, PathRejection>,
) -> Result<Json<Progress>, Problem> {
    let item = find(&api, id).await?;
    Ok(Json(explain::progress(&api.store, &item, api.explainer.is_some()).await?))
}

/// Asks the model about a regression now, and stores the answer in place of any earlier one.
#[utoipa::path(
    post,
    path = "/api/v1/regressions/{id}/explanation",
    params(("id" = String, Path, description = "The regression's id.")),
    responses((status = OK, description = "The explanation.", body = Explanation)),
)]
async fn explain_again(
    State(api): State<Api>,
    id: Result<Path<String>, PathRejection>,
) -> Result<Json<Explanation>, Problem> {
    let item = find(&api, id).await?;
    Ok(Json(explainer(&api)?.explain_again(&item.regression).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "they are checked here, and passed on as they came")]
struct TableParams {
    /// As for `/diff`.
    #[param(inline)]
    normalize: Option<Normalize>,
    /// As for `/diff`.
    #[param(inline)]
    by: Option<By>,
    /// As for `/diff`.
    #[param(inline)]
    sort: Option<Column>,
    /// The most rows that the model is first shown; 10 by default, and 30 at most.
    #[param(value_type = Option<u64>, minimum = 1)]
    limit: Option<String>,
}

/// Asks the model about a diff. The answer is not stored.
#[utoipa::path(
    post,
    path = "/api/v1/explain",
    params(SidesParams, TableParams),
    responses((status = OK, description = "The explanation.", body = Explanation)),
)]
async fn explain_diff(
    State(api): State<Api>,
    RawQuery(query): RawQuery,
    _: Params<SidesParams, TableParams>,
) -> Result<Json<Explanation>, Problem> {
    let (explainer, query) = (explainer(&api)?, query.unwrap_or_default());
    let pairs = form_urlencoded::parse(query.as_bytes());
    let arguments: Value = pairs.map(|(name, value)| (name, json!(value))).collect();
    let call = Call::new("diff", &arguments).map_err(Problem::bad_request)?;
    let reply = read(api_routes().with_state(api.clone()), call).await;
    let reply = reply.map_err(|(status, detail)| Problem::new(status, detail))?;
    if let Some(why_not) = reply["note"].as_str() {
        return Err(Problem::new(StatusCode::UNPROCESSABLE_ENTITY, why_not));
    }
    Ok(Json(explainer.explain(vec![Reading { tool: "diff".into(), arguments, reply }]).await?))
}
