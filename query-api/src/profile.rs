//! One profile, summed over a selector and a range.

use axum::Json;
use axum::extract::State;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use warpwatch_profile::flame::{Flame, FlameFrame, FlameNodes};
use warpwatch_profile::time::{Range, Time};
use warpwatch_profile::{Profile, ProfileType, Unit, Weight, folded, pprof, wire};
use warpwatch_store::{Scope, StoreError};

use crate::Api;
use crate::interval::Estimate;
use crate::params::{Params, ScopeParams, count};
use crate::problem::Problem;

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Format {
    #[default]
    Json,
    Folded,
    Pprof,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct ProfileParams {
    /// The default is `json`.
    #[param(inline)]
    format: Option<Format>,
    /// The most nodes in a JSON tree; 20,000 by default. Totals never change.
    #[param(value_type = Option<u64>, minimum = 1)]
    max_nodes: Option<String>,
}

/// A flame tree, with the range that it covers.
#[derive(Serialize, ToSchema)]
pub struct ProfileReply {
    r#type: ProfileType,
    unit: Unit,
    /// The sum over all stacks.
    total: u64,
    /// The lower end of the total's 95% interval; null where its error is unknown.
    low: Option<u64>,
    /// The upper end. Both equal a total that is exact.
    high: Option<u64>,
    /// How many recorded stacks stand behind the total.
    observations: u64,
    frames: Vec<FlameFrame>,
    nodes: Nodes,
    #[schema(value_type = String, format = DateTime)]
    from: Time,
    #[schema(value_type = String, format = DateTime)]
    to: Time,
    /// Null where nothing was watched, or for no known time.
    coverage: Option<Coverage>,
}

/// The tree's columns, with each node's interval.
#[derive(Serialize, ToSchema)]
struct Nodes {
    #[serde(flatten)]
    tree: FlameNodes,
    /// The lower end of the 95% interval of `total`; null where its error is unknown.
    low: Vec<Option<u64>>,
    /// The upper end.
    high: Vec<Option<u64>>,
}

impl ProfileReply {
    /// The JSON form of a profile, which a saved report holds too.
    pub fn new(flame: Flame, range: Range, coverage: Option<wire::Coverage>) -> Self {
        let Flame { profile_type, unit, total, observations, frames, nodes: tree } = flame;
        let whole = Weight { value: total, observations };
        let estimate = coverage.and_then(|coverage| Estimate::new(unit, whole, coverage));
        let interval = |(&value, &observations)| {
            let ends = estimate.and_then(|estimate| estimate.part(Weight { value, observations }));
            ends.map(|ends| (ends.low, ends.high)).unzip()
        };
        let (low, high) = tree.total.iter().zip(&tree.observations).map(interval).unzip();
        Self {
            r#type: profile_type,
            unit,
            total,
            low: estimate.map(|estimate| estimate.whole().low),
            high: estimate.map(|estimate| estimate.whole().high),
            observations,
            frames,
            nodes: Nodes { tree, low, high },
            from: range.from(),
            to: range.to(),
            coverage: coverage.and_then(Coverage::new),
        }
    }
}

/// How much of the processes' time the values rest on.
#[derive(Serialize, ToSchema)]
pub(crate) struct Coverage {
    /// How long probes were recording, summed over processes.
    observed_ns: u64,
    /// How long those processes were there to be recorded.
    elapsed_ns: u64,
    /// The first over the second.
    pub(crate) ratio: f64,
    /// The calls counted, or the samples taken, before any scaling.
    events: u64,
    /// The variance of the total, as the agents gave it.
    variance: f64,
}

impl Coverage {
    pub(crate) fn new(sums: wire::Coverage) -> Option<Self> {
        let wire::Coverage {
            observed_nanos: observed_ns,
            elapsed_nanos: elapsed_ns,
            events,
            variance,
        } = sums;
        #[expect(clippy::cast_precision_loss, reason = "a ratio needs few digits")]
        let ratio = observed_ns as f64 / elapsed_ns as f64;
        (elapsed_ns > 0).then_some(Self { observed_ns, elapsed_ns, ratio, events, variance })
    }
}

/// Sums the stacks of one profile type.
#[utoipa::path(
    get,
    path = "/api/v1/profile",
    params(ScopeParams, ProfileParams),
    responses((
        status = OK,
        description = "A flame tree, folded stacks or gzipped pprof.",
        content((ProfileReply = "application/json"), (String = "text/plain"), ("application/octet-stream")),
    )),
)]
pub(crate) async fn profile(
    State(api): State<Api>,
    Params(scope, params): Params<ScopeParams, ProfileParams>,
) -> Result<Response, Problem> {
    let (profile_type, scope) = (scope.profile_type()?, scope.scope()?);
    let max_nodes = count("max_nodes", params.max_nodes.as_deref())?;
    let _turn = api.turns.acquire().await;
    let (profile, coverage) = load(&api, profile_type, &scope).await?;
    let reply = tokio::task::spawn_blocking(move || match params.format.unwrap_or_default() {
        Format::Json => {
            let flame = Flame::new(&profile, max_nodes.unwrap_or(Flame::DEFAULT_MAX_NODES));
            Json(ProfileReply::new(flame, scope.range, coverage)).into_response()
        }
        Format::Folded => folded::write(&profile).into_response(),
        Format::Pprof => pprof_file(profile_type.name(), pprof::write(&profile, Some(scope.range))),
    });
    Ok(reply.await?)
}

/// A profile, and what it rests on.
pub(crate) async fn load(
    api: &Api,
    profile_type: ProfileType,
    scope: &Scope,
) -> Result<(Profile, Option<wire::Coverage>), StoreError> {
    tokio::try_join!(
        api.store.profile(profile_type, scope),
        api.store.coverage(profile_type, scope)
    )
}

pub(crate) fn pprof_file(name: &str, bytes: Vec<u8>) -> Response {
    let name = format!("attachment; filename=\"{name}.pb.gz\"");
    ([(CONTENT_TYPE, "application/octet-stream"), (CONTENT_DISPOSITION, &name)], bytes)
        .into_response()
}
