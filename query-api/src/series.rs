//! Totals over time.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use warpwatch_profile::time::Time;
use warpwatch_profile::{ProfileType, Unit};
use warpwatch_store::{Bucket, StoreError};

use crate::Api;
use crate::buckets::Buckets;
use crate::interval::Estimate;
use crate::params::{Params, ScopeParams, label_name};
use crate::problem::Problem;
use crate::profile::Coverage;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct SeriesParams {
    /// A duration such as `1m`. The default is a round step that gives at most about 300 points.
    step: Option<String>,
    /// Gives one series for each value of this label.
    group_by: Option<String>,
}

/// Totals in buckets of equal length.
#[derive(Serialize, ToSchema)]
pub(crate) struct SeriesReply {
    r#type: ProfileType,
    unit: Unit,
    #[schema(value_type = String, format = DateTime)]
    from: Time,
    #[schema(value_type = String, format = DateTime)]
    to: Time,
    step_ms: i64,
    /// Each bucket's start in Unix milliseconds, a multiple of the step.
    times: Vec<i64>,
    /// Empty if nothing was watched.
    series: Vec<Series>,
}

/// One line of a chart. Its lists are as long as `times`.
#[derive(Serialize, ToSchema)]
struct Series {
    /// The label that was grouped by, where the series has it.
    labels: BTreeMap<String, String>,
    /// The sum in each bucket: 0 where nothing was seen, and null where nothing was watched.
    values: Vec<Option<u64>>,
    /// Observed time over elapsed time.
    coverage: Vec<Option<f64>>,
    /// The lower end of each value's 95% interval; null where its error is unknown.
    low: Vec<Option<u64>>,
    /// The upper end.
    high: Vec<Option<u64>>,
}

fn line(sums: &[Bucket], unit: Unit, buckets: &Buckets, group_by: Option<&String>) -> Series {
    let label =
        group_by.cloned().zip(Some(sums[0].group.clone()).filter(|value| !value.is_empty()));
    let each = || sums.iter().map(|sum| (sum.start_unix_millis, sum));
    let interval = |sum: &Bucket| Some(Estimate::new(unit, sum.total, sum.coverage)?.whole());
    let intervals = buckets.column(each().map(|(start, sum)| (start, interval(sum))));
    let ratio = |sum: &Bucket| Some(Coverage::new(sum.coverage)?.ratio);
    Series {
        labels: label.into_iter().collect(),
        values: buckets.column(each().map(|(start, sum)| (start, Some(sum.total.value)))),
        coverage: buckets.column(each().map(|(start, sum)| (start, ratio(sum)))),
        low: intervals.iter().map(|ends| Some((*ends)?.low)).collect(),
        high: intervals.iter().map(|ends| Some((*ends)?.high)).collect(),
    }
}

/// Sums one profile type over time.
#[utoipa::path(
    get,
    path = "/api/v1/series",
    params(ScopeParams, SeriesParams),
    responses((status = OK, description = "The totals.", body = SeriesReply)),
)]
pub(crate) async fn series(
    State(api): State<Api>,
    Params(scope, params): Params<ScopeParams, SeriesParams>,
) -> Result<Json<SeriesReply>, Problem> {
    let (profile_type, scope) = (scope.profile_type()?, scope.scope()?);
    let group_by = label_name("group_by", params.group_by.as_deref())?;
    let buckets = Buckets::new(scope.range, params.step.as_deref())?;
    let sums =
        api.store.buckets(profile_type, &scope, buckets.step_ms, group_by.as_deref()).await?;
    let groups: Vec<_> = sums.chunk_by(|a, b| a.group == b.group).collect();
    if groups.len() > buckets.most_lines() {
        let excess = format!("has more than {} series at this step", buckets.most_lines());
        return Err(StoreError::TooBroad(excess).into());
    }
    let unit = profile_type.unit();
    Ok(Json(SeriesReply {
        r#type: profile_type,
        unit,
        from: scope.range.from(),
        to: scope.range.to(),
        series: groups.iter().map(|sums| line(sums, unit, &buckets, group_by.as_ref())).collect(),
        step_ms: buckets.step_ms,
        times: buckets.times,
    }))
}
