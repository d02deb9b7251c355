//! The figures of GPUs and of the processes on them, over time.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use warpwatch_profile::Labels;
use warpwatch_profile::time::Time;
use warpwatch_profile::wire::metric;
use warpwatch_store::{MetricLine, MetricsWanted};

use crate::Api;
use crate::buckets::Buckets;
use crate::params::{Params, UntypedScopeParams, label_name, parse_with};
use crate::problem::Problem;

const MAX_NAMES: usize = 100;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct MetricsParams {
    /// Names joined by commas, such as `gpu_power_watts,gpu_xid_errors`. The default is all.
    metrics: Option<String>,
    /// The length of a bucket, as for `/series`.
    step: Option<String>,
    /// Merges the series that share a value of this label: gauges averaged, deltas summed.
    group_by: Option<String>,
}

/// Figures in buckets of equal length.
#[derive(Serialize, ToSchema)]
pub(crate) struct MetricsReply {
    #[schema(value_type = String, format = DateTime)]
    from: Time,
    #[schema(value_type = String, format = DateTime)]
    to: Time,
    step_ms: i64,
    /// Each bucket's start in Unix milliseconds, a multiple of the step.
    times: Vec<i64>,
    /// In the order of their names, then of their labels.
    series: Vec<MetricSeries>,
}

/// One metric of one device, process or group.
#[derive(Serialize, ToSchema)]
struct MetricSeries {
    /// It ends in the unit.
    name: String,
    kind: MetricKind,
    labels: BTreeMap<String, String>,
    /// As long as `times`, and null where there was no reading.
    values: Vec<Option<f64>>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum MetricKind {
    /// A level, averaged over the bucket.
    Gauge,
    /// An amount, summed over the bucket.
    Delta,
}

fn names(list: &str) -> Result<Vec<String>, String> {
    let names: Vec<_> = list.split(',').map(|name| name.trim().to_owned()).collect();
    if names.len() > MAX_NAMES || names.iter().any(|name| Labels::check_name(name).is_err()) {
        return Err(format!(
            "give up to {MAX_NAMES} names joined by commas, such as gpu_power_watts"
        ));
    }
    Ok(names)
}

/// Gives the figures of the selected series, and of the GPUs that their processes ran on.
#[utoipa::path(
    get,
    path = "/api/v1/gpu-metrics",
    params(UntypedScopeParams, MetricsParams),
    responses((status = OK, description = "The figures.", body = MetricsReply)),
)]
pub(crate) async fn gpu_metrics(
    State(api): State<Api>,
    Params(scope, params): Params<UntypedScopeParams, MetricsParams>,
) -> Result<Json<MetricsReply>, Problem> {
    let scope = scope.scope()?;
    let buckets = Buckets::new(scope.range, params.step.as_deref())?;
    let wanted = MetricsWanted {
        names: parse_with("metrics", params.metrics.as_deref(), names)?.unwrap_or_default(),
        step_millis: buckets.step_ms,
        group_by: label_name("group_by", params.group_by.as_deref())?,
        most_lines: buckets.most_lines(),
    };
    let _turn = api.turns.acquire().await;
    let lines = api.store.metrics(&scope, &wanted).await?;
    let describe = |MetricLine { name, kind, labels, points }| MetricSeries {
        name,
        kind: match kind {
            metric::Kind::Gauge => MetricKind::Gauge,
            metric::Kind::Delta => MetricKind::Delta,
        },
        labels,
        values: buckets.column(points.into_iter().map(|(start, value)| (start, Some(value)))),
    };
    Ok(Json(MetricsReply {
        from: scope.range.from(),
        to: scope.range.to(),
        series: lines.into_iter().map(describe).collect(),
        step_ms: buckets.step_ms,
        times: buckets.times,
    }))
}
