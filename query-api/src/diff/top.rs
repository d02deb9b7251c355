//! One profile's costliest functions.

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use warpwatch_profile::diff::Side;
use warpwatch_profile::top::{By, Column, rank};
use warpwatch_profile::{Frame, FrameKind, ProfileType, Unit, Weight};

use super::{DEFAULT_ROWS, Selected, estimate};
use crate::Api;
use crate::params::{Params, ScopeParams, count};
use crate::problem::Problem;
use crate::profile::load;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct TopParams {
    /// Whether a row is a Python `function` (the default) or a `line`.
    #[param(inline)]
    by: Option<By>,
    /// The figure that orders the rows. The default is `self`.
    #[param(inline)]
    sort: Option<Column>,
    /// The most rows; 50 by default.
    #[param(value_type = Option<u64>, minimum = 1)]
    limit: Option<String>,
}

/// A profile's functions, costliest first.
#[derive(Serialize, ToSchema)]
pub(super) struct TopReply {
    r#type: ProfileType,
    unit: Unit,
    by: By,
    #[serde(flatten)]
    selected: Selected,
    /// How many rows there are with no limit.
    count: usize,
    functions: Vec<TopRow>,
}

/// A function, or a line.
#[derive(Serialize, ToSchema)]
struct TopRow {
    /// In its folded form. A Python function has its costliest line.
    frame: String,
    kind: FrameKind,
    name: String,
    /// The source file or library; empty where there is none.
    file: String,
    /// 0 where there is none.
    line: u32,
    /// Without callees.
    #[serde(rename = "self")]
    own: Amount,
    /// With callees. A stack counts once, however often the function recurs in it.
    total: Amount,
}

/// A part of a profile.
#[derive(Serialize, ToSchema)]
struct Amount {
    /// In the type's unit.
    value: u64,
    /// Of the profile's total, from 0 to 1.
    share: f64,
    /// The lower end of the value's 95% interval; null where its error is unknown.
    low: Option<u64>,
    /// The upper end.
    high: Option<u64>,
    /// How many recorded stacks stand behind the value.
    observations: u64,
}

/// Lists the costliest functions of one profile type.
#[utoipa::path(
    get,
    path = "/api/v1/top",
    params(ScopeParams, TopParams),
    responses((status = OK, description = "The functions.", body = TopReply)),
)]
pub(super) async fn top(
    State(api): State<Api>,
    Params(scope, params): Params<ScopeParams, TopParams>,
) -> Result<Json<TopReply>, Problem> {
    let (profile_type, scope) = (scope.profile_type()?, scope.scope()?);
    let limit = count("limit", params.limit.as_deref())?.unwrap_or(DEFAULT_ROWS);
    let (by, column) = (params.by.unwrap_or_default(), params.sort.unwrap_or(Column::Own));
    let _turn = api.turns.acquire().await;
    let (profile, coverage) = load(&api, profile_type, &scope).await?;
    let reply = tokio::task::spawn_blocking(move || {
        let side = Side { profile: &profile, coverage };
        let (whole, estimate) = (profile.total().value, estimate(side));
        let amount = |part: Weight| {
            let ends = estimate.and_then(|estimate| estimate.part(part));
            let (low, high) = ends.map(|ends| (ends.low, ends.high)).unzip();
            #[expect(clippy::cast_precision_loss, reason = "a share needs few digits")]
            let share = part.value as f64 / whole as f64;
            Amount { value: part.value, share, low, high, observations: part.observations }
        };
        let rows = rank(&profile, by, column);
        let count = rows.len();
        let functions = rows.into_iter().take(limit).map(|(frame, sums)| {
            let text = frame.to_string();
            let Frame { kind, name, file, line, .. } = frame;
            let (own, total) = (amount(sums.own), amount(sums.total));
            TopRow { frame: text, kind, name, file, line, own, total }
        });
        TopReply {
            r#type: profile_type,
            unit: profile_type.unit(),
            by,
            selected: Selected::new(&scope, side),
            count,
            functions: functions.collect(),
        }
    });
    Ok(Json(reply.await?))
}
