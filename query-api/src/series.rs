//! Totals over time.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use warpwatch_profile::time::{Range, Time, parse_duration};
use warpwatch_profile::{ProfileType, Unit};
use warpwatch_store::{Bucket, StoreError};

use crate::Api;
use crate::params::{Params, ScopeParams, label_name, parse_with};
use crate::problem::Problem;
use crate::profile::Coverage;

/// Round steps, in seconds. Each is a multiple of the 10 s on which agents cut their batches.
const STEPS: [i64; 14] =
    [10, 20, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200];
const DAY_MILLIS: i64 = 86_400_000;
const USUAL_POINTS: i64 = 300;
const MAX_POINTS: i64 = 11_000;
const MAX_POINTS_IN_ALL: usize = 2_000_000;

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
}

fn usual_step(range: Range) -> i64 {
    let least = (range.to().unix_millis() - range.from().unix_millis()) / USUAL_POINTS;
    let round = STEPS.into_iter().map(|seconds| seconds * 1000).find(|step| *step >= least);
    round.unwrap_or((least + DAY_MILLIS - 1) / DAY_MILLIS * DAY_MILLIS)
}

fn bucket_starts(range: Range, step: i64) -> Result<Vec<i64>, Problem> {
    let (first, last) =
        (range.from().unix_millis() / step, (range.to().unix_millis() - 1).div_euclid(step));
    if last - first >= MAX_POINTS {
        return Err(Problem::bad_request(format!(
            "step: that gives more than {MAX_POINTS} points; use a longer step or a shorter range"
        )));
    }
    Ok((first..=last).map(|bucket| bucket * step).collect())
}

fn line(buckets: &[Bucket], times: &[i64], group_by: Option<&String>) -> Series {
    let label =
        group_by.cloned().zip(Some(buckets[0].group.clone()).filter(|value| !value.is_empty()));
    let (mut values, mut coverage) = (vec![None; times.len()], vec![None; times.len()]);
    for bucket in buckets {
        if let Ok(at) = times.binary_search(&bucket.start_unix_millis) {
            values[at] = Some(bucket.total);
            coverage[at] = Coverage::new(bucket.coverage).map(|coverage| coverage.ratio);
        }
    }
    Series { labels: label.into_iter().collect(), values, coverage }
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
    let step_ms = match parse_with("step", params.step.as_deref(), parse_duration)? {
        None => usual_step(scope.range),
        Some(step) => (i64::try_from(step.as_millis()).ok().filter(|millis| *millis > 0))
            .ok_or_else(|| Problem::bad_request("step: use a duration from 1ms up, such as 10s"))?,
    };
    let times = bucket_starts(scope.range, step_ms)?;
    let buckets = api.store.buckets(profile_type, &scope, step_ms, group_by.as_deref()).await?;
    let groups: Vec<_> = buckets.chunk_by(|a, b| a.group == b.group).collect();
    if groups.len() * times.len() > MAX_POINTS_IN_ALL {
        return Err(
            StoreError::TooBroad(format!("has more than {MAX_POINTS_IN_ALL} points")).into()
        );
    }
    Ok(Json(SeriesReply {
        r#type: profile_type,
        unit: profile_type.unit(),
        from: scope.range.from(),
        to: scope.range.to(),
        step_ms,
        series: groups.into_iter().map(|group| line(group, &times, group_by.as_ref())).collect(),
        times,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(from: &str, to: &str) -> Range {
        Range::parse(from, to, Time::now()).unwrap()
    }

    #[test]
    fn the_usual_step_is_round_and_gives_at_most_300_points() {
        for (from, seconds) in
            [("now", 10), ("now-15m", 10), ("now-1h", 20), ("now-1d", 300), ("now-400d", 172_800)]
        {
            assert_eq!(usual_step(range(from, "now")), seconds * 1000, "{from}");
        }
    }

    #[test]
    fn buckets_cover_the_range_and_not_its_end() {
        assert_eq!(bucket_starts(range("15", "40"), 10_000).unwrap(), [10_000, 20_000, 30_000]);
        assert!(bucket_starts(range("0", "12"), 1).is_err());
    }
}
