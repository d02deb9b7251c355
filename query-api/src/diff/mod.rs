//! Two profiles, compared; and in [`top`], one profile's functions.

mod top;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, OpenApi, ToSchema};
use warpwatch_profile::diff::{Change, Diff, DiffTree, Normalize, Side, Table};
use warpwatch_profile::flame::Flame;
use warpwatch_profile::time::Time;
use warpwatch_profile::top::{By, Column};
use warpwatch_profile::{ProfileType, Unit};
use warpwatch_store::Scope;

use crate::Api;
use crate::interval::Estimate;
use crate::params::{Params, SidesParams, count};
use crate::problem::Problem;
use crate::profile::{Coverage, Format, load, pprof_file};

const DEFAULT_ROWS: usize = 50;

#[derive(OpenApi)]
#[openapi(paths(diff, top::top))]
pub(crate) struct Routes;

pub(crate) fn routes() -> Router<Api> {
    Router::new().route("/v1/diff", get(diff)).route("/v1/top", get(top::top))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct DiffParams {
    /// What each side is divided by: its `total` (the default), each `second` that a process was
    /// watched, or `none`.
    #[param(inline)]
    normalize: Option<Normalize>,
    /// Whether Python frames match by `function` (the default) or by `line`.
    #[param(inline)]
    by: Option<By>,
    /// The figure whose change orders the table. The default is `total`.
    #[param(inline)]
    sort: Option<Column>,
    /// The most rows in each of `grew` and `shrank`; 50 by default.
    #[param(value_type = Option<u64>, minimum = 1)]
    limit: Option<String>,
    /// The most nodes in the tree; 20,000 by default. Totals and the table never change.
    #[param(value_type = Option<u64>, minimum = 1)]
    max_nodes: Option<String>,
    /// The default is `json`.
    #[param(inline)]
    format: Option<Format>,
}

/// What a selector picked in a range.
#[derive(Serialize, ToSchema)]
struct Selected {
    query: String,
    #[schema(value_type = String, format = DateTime)]
    from: Time,
    #[schema(value_type = String, format = DateTime)]
    to: Time,
    /// The sum over all stacks, in the type's unit. Null where nothing was watched.
    total: Option<u64>,
    /// The lower end of the total's 95% interval; null where its error is unknown.
    low: Option<u64>,
    /// The upper end.
    high: Option<u64>,
    /// How many recorded stacks stand behind the total.
    observations: u64,
    /// Null where nothing was watched, or for no known time.
    coverage: Option<Coverage>,
}

impl Selected {
    fn new(scope: &Scope, side: Side<'_>) -> Self {
        let total = side.profile.total();
        let ends = estimate(side).map(Estimate::whole);
        Self {
            query: scope.selector.to_string(),
            from: scope.range.from(),
            to: scope.range.to(),
            total: side.has_data().then_some(total.value),
            low: ends.map(|ends| ends.low),
            high: ends.map(|ends| ends.high),
            observations: total.observations,
            coverage: side.coverage.and_then(Coverage::new),
        }
    }
}

fn estimate(Side { profile, coverage }: Side<'_>) -> Option<Estimate> {
    Estimate::new(profile.profile_type.unit(), profile.total(), coverage?)
}

/// One side of a comparison.
#[derive(Serialize, ToSchema)]
struct DiffSide {
    #[serde(flatten)]
    selected: Selected,
    /// What its values are divided by; null where there is nothing to divide by.
    divisor: Option<f64>,
}

/// What differs between two profiles.
#[derive(Serialize, ToSchema)]
struct DiffReply {
    r#type: ProfileType,
    unit: Unit,
    normalize: Normalize,
    by: By,
    baseline: DiffSide,
    current: DiffSide,
    /// Why the sides cannot be compared. The lists are then empty.
    note: Option<String>,
    /// The sum of all stacks, after normalizing. Null where the sides cannot be compared.
    whole: Option<Change>,
    #[serde(flatten)]
    table: Table,
    #[serde(flatten)]
    tree: DiffTree,
}

/// Compares a profile with a baseline.
#[utoipa::path(
    get,
    path = "/api/v1/diff",
    params(SidesParams, DiffParams),
    responses((
        status = OK,
        description = "A table and a merged tree, folded stacks with two values, or gzipped pprof.",
        content((DiffReply = "application/json"), (String = "text/plain"), ("application/octet-stream")),
    )),
)]
async fn diff(
    State(api): State<Api>,
    Params(sides, params): Params<SidesParams, DiffParams>,
) -> Result<Response, Problem> {
    let (profile_type, scopes) = (sides.profile_type()?, sides.scopes()?);
    let limit = count("limit", params.limit.as_deref())?.unwrap_or(DEFAULT_ROWS);
    let max_nodes =
        count("max_nodes", params.max_nodes.as_deref())?.unwrap_or(Flame::DEFAULT_MAX_NODES);
    let (normalize, by) = (params.normalize.unwrap_or_default(), params.by.unwrap_or_default());
    let _turns = api.turns.acquire_many(2).await;
    let loaded = tokio::try_join!(
        load(&api, profile_type, &scopes[0]),
        load(&api, profile_type, &scopes[1])
    )?;
    let reply = tokio::task::spawn_blocking(move || {
        let sides =
            [&loaded.0, &loaded.1].map(|(profile, coverage)| Side { profile, coverage: *coverage });
        let compared = match (params.format.unwrap_or_default(), Diff::new(sides, normalize, by)) {
            (Format::Json, compared) => compared,
            (Format::Folded, Ok(diff)) => return diff.folded().into_response(),
            (Format::Pprof, Ok(diff)) => {
                return pprof_file(&format!("{profile_type}-diff"), diff.pprof(scopes[1].range));
            }
            // These formats have no way to tell an empty side from a zero.
            (_, Err(reason)) => {
                return Problem::new(StatusCode::UNPROCESSABLE_ENTITY, reason).into_response();
            }
        };
        let (diff, column) = (compared.as_ref().ok(), params.sort.unwrap_or(Column::Total));
        let mut table = diff.map(|diff| diff.table(column)).unwrap_or_default();
        table.grew.truncate(limit);
        table.shrank.truncate(limit);
        let [baseline, current] = [0, 1].map(|at| DiffSide {
            selected: Selected::new(&scopes[at], sides[at]),
            divisor: sides[at].divisor(normalize),
        });
        let reply = DiffReply {
            r#type: profile_type,
            unit: profile_type.unit(),
            normalize,
            by,
            baseline,
            current,
            note: compared.as_ref().err().map(ToString::to_string),
            whole: diff.map(Diff::whole),
            table,
            tree: diff.map(|diff| diff.tree(max_nodes)).unwrap_or_default(),
        };
        Json(reply).into_response()
    });
    Ok(reply.await?)
}
