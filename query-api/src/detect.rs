//! Detection, replayed over stored history.

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, OpenApi, ToSchema};
use warpwatch_alerts::{Known, Regression, Tuning};
use warpwatch_profile::time::Time;

use crate::Api;
use crate::params::{Params, UntypedScopeParams};
use crate::problem::Problem;

#[derive(OpenApi)]
#[openapi(paths(detect))]
pub(crate) struct Routes;

pub(crate) fn routes() -> Router<Api> {
    Router::new().route("/v1/detect", get(detect))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct DetectParams {
    /// The length of one point of a series; `1m` by default.
    step: Option<String>,
    /// How long a change must last; `12m` by default.
    hold: Option<String>,
    /// Threshold rules, one on each line.
    rules: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct DetectReply {
    /// The costliest first.
    regressions: Vec<Replayed>,
}

#[derive(Serialize, ToSchema)]
struct Replayed {
    #[serde(flatten)]
    regression: Regression,
    /// When it was found to be over; null if it lasted to the end of the range.
    #[schema(value_type = Option<String>, format = DateTime)]
    ended_at: Option<Time>,
}

/// Gives what detection would have found in a range. It stores no regression, and notifies nobody.
#[utoipa::path(
    get,
    path = "/api/v1/detect",
    params(UntypedScopeParams, DetectParams),
    responses((status = OK, description = "The regressions.", body = DetectReply)),
)]
async fn detect(
    State(api): State<Api>,
    Params(scope, params): Params<UntypedScopeParams, DetectParams>,
) -> Result<Json<DetectReply>, Problem> {
    let (step, hold) = (params.step.as_deref(), params.hold.as_deref());
    let rules = params.rules.as_deref().unwrap_or_default().lines();
    let tuning = Tuning::parse(step.unwrap_or("1m"), hold.unwrap_or("12m"), rules)
        .map_err(Problem::bad_request)?;
    let scope = scope.scope()?;
    let _turn = api.turns.acquire().await;
    let found = warpwatch_alerts::replay(&api.store, &scope, &tuning).await?;
    let replayed = |Known { regression, ended_at }| Replayed { regression, ended_at };
    Ok(Json(DetectReply { regressions: found.into_iter().map(replayed).collect() }))
}
