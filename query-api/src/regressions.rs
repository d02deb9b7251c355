//! Regressions and their states.

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, OpenApi, ToSchema};
use warpwatch_alerts::watch::{self, Action, Item};

use crate::Api;
use crate::params::{Params, parse_with};
use crate::problem::Problem;

#[derive(OpenApi)]
#[openapi(paths(list_regressions, regression, acknowledge, mute, resolve, reopen))]
pub(crate) struct Routes;

pub(crate) fn routes() -> Router<Api> {
    Router::new()
        .route("/v1/regressions", get(list_regressions))
        .route("/v1/regressions/{id}", get(regression))
        .route("/v1/regressions/{id}/acknowledge", post(acknowledge))
        .route("/v1/regressions/{id}/mute", post(mute))
        .route("/v1/regressions/{id}/resolve", post(resolve))
        .route("/v1/regressions/{id}/reopen", post(reopen))
}

type Id = Result<Path<String>, PathRejection>;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct StateParam {
    /// `open`, `acknowledged`, `muted` or `resolved`, or several with commas between. The default is all.
    state: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ServiceParam {
    /// One service's name. The default is all.
    service: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct RegressionsReply {
    /// The costliest first.
    regressions: Vec<Item>,
}

/// Lists the regressions that have not ended, or ended in the last 30 days.
#[utoipa::path(
    get,
    path = "/api/v1/regressions",
    params(StateParam, ServiceParam),
    responses((status = OK, description = "The regressions.", body = RegressionsReply)),
)]
async fn list_regressions(
    State(api): State<Api>,
    Params(StateParam { state }, ServiceParam { service }): Params<StateParam, ServiceParam>,
) -> Result<Json<RegressionsReply>, Problem> {
    let states = parse_with("state", state.as_deref(), |text| {
        text.split(',').map(|one| one.trim().parse()).collect::<Result<Vec<watch::State>, _>>()
    })?;
    let mut regressions = Item::list(&api.store, service.as_deref()).await?;
    regressions.retain(|item| states.as_ref().is_none_or(|states| states.contains(&item.state)));
    Ok(Json(RegressionsReply { regressions }))
}

/// One regression, however old.
#[utoipa::path(
    get,
    path = "/api/v1/regressions/{id}",
    params(("id" = String, Path, description = "The regression's id.")),
    responses((status = OK, description = "The regression.", body = Item)),
)]
async fn regression(State(api): State<Api>, id: Id) -> Result<Json<Item>, Problem> {
    find(&api, id.as_ref().map_or("", |id| id.as_str())).await.map(Json)
}

/// Marks a regression as being looked into. Its alert still fires.
#[utoipa::path(
    post,
    path = "/api/v1/regressions/{id}/acknowledge",
    params(("id" = String, Path, description = "The regression's id.")),
    responses((status = OK, description = "As it now stands.", body = Item)),
)]
async fn acknowledge(State(api): State<Api>, id: Id) -> Result<Json<Item>, Problem> {
    act(&api, id, Action::Acknowledge).await
}

/// Sends nothing more about a regression, and stops its alert in Alertmanager.
#[utoipa::path(
    post,
    path = "/api/v1/regressions/{id}/mute",
    params(("id" = String, Path, description = "The regression's id.")),
    responses((status = OK, description = "As it now stands.", body = Item)),
)]
async fn mute(State(api): State<Api>, id: Id) -> Result<Json<Item>, Problem> {
    act(&api, id, Action::Mute).await
}

/// Closes a regression. It is not raised again while it lasts.
#[utoipa::path(
    post,
    path = "/api/v1/regressions/{id}/resolve",
    params(("id" = String, Path, description = "The regression's id.")),
    responses((status = OK, description = "As it now stands.", body = Item)),
)]
async fn resolve(State(api): State<Api>, id: Id) -> Result<Json<Item>, Problem> {
    act(&api, id, Action::Resolve).await
}

/// Undoes the other actions.
#[utoipa::path(
    post,
    path = "/api/v1/regressions/{id}/reopen",
    params(("id" = String, Path, description = "The regression's id.")),
    responses((status = OK, description = "As it now stands.", body = Item)),
)]
async fn reopen(State(api): State<Api>, id: Id) -> Result<Json<Item>, Problem> {
    act(&api, id, Action::Reopen).await
}

async fn find(api: &Api, id: &str) -> Result<Item, Problem> {
    Item::fetch(&api.store, id).await?.ok_or_else(|| {
        let detail =
            "there is no such regression; see `warpwatch regressions` or /api/v1/regressions";
        Problem::new(StatusCode::NOT_FOUND, detail)
    })
}

async fn act(api: &Api, id: Id, action: Action) -> Result<Json<Item>, Problem> {
    let item = find(api, id.as_ref().map_or("", |id| id.as_str())).await?;
    if item.state == action.state() {
        return Ok(Json(item));
    }
    if let Some(end) = item.ended_at {
        let detail =
            format!("the regression ended at {end}, so there is nothing to {}", action.name());
        return Err(Problem::new(StatusCode::CONFLICT, detail));
    }
    let id = &item.regression.id;
    action.apply(&api.store, id).await?;
    tracing::info!("regression {id} was set to {}", action.state().name());
    find(api, id).await.map(Json)
}
