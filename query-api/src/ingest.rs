//! Takes profiles from other tools.

use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use http_body_util::LengthLimitError;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use warpwatch_profile::import::{self, Imported};
use warpwatch_profile::time::{Time, parse_duration};
use warpwatch_profile::wire::Coverage;
use warpwatch_profile::{Batch, Labels, ProfileType, Samples, Series, Unit, Weight};
use warpwatch_store::ImportClaim;

use crate::Api;
use crate::interval::sampling_variance;
use crate::params::{Params, TypeParam, parse, parse_with};
use crate::problem::Problem;

const UPLOAD_LIMIT: Duration = Duration::from_mins(2);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct IngestParams {
    /// The profile's labels, as `{service="a",host="b"}`.
    labels: Option<String>,
    /// When the recording began. The default is `now`.
    time: Option<String>,
    /// How long it lasted, such as `10s`. The default is what a pprof file says.
    duration: Option<String>,
    /// Which of a pprof file's sample types to take. The default is one in the type's unit.
    sample_type: Option<String>,
}

/// What was stored.
#[derive(Serialize, ToSchema)]
pub(crate) struct IngestReply {
    r#type: ProfileType,
    unit: Unit,
    /// The time under which it is stored.
    #[schema(value_type = String, format = DateTime)]
    time: Time,
    /// The number of distinct stacks.
    stacks: usize,
    /// The sum of their values.
    total: u64,
}

/// Stores folded stacks or pprof, gzipped or not. It returns once they are on disk.
#[utoipa::path(
    post,
    path = "/api/v1/ingest",
    params(
        TypeParam,
        IngestParams,
        ("Idempotency-Key" = Option<String>, Header, description = "Requests with one key count once."),
    ),
    request_body(description = "At most 64 MiB.", content((String = "text/plain"), ("application/octet-stream"))),
    responses((status = OK, description = "It is stored.", body = IngestReply)),
)]
pub(crate) async fn ingest(
    State(api): State<Api>,
    Params(profile_type, params): Params<TypeParam, IngestParams>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<IngestReply>, Problem> {
    let (profile_type, now) = (profile_type.get()?, Time::now());
    let labels: Labels = parse("labels", params.labels.as_deref())?.unwrap_or_default();
    let start =
        parse_with("time", params.time.as_deref(), |text| Time::parse(text, now))?.unwrap_or(now);
    let duration = parse_with("duration", params.duration.as_deref(), parse_duration)?;

    let _turn = api.uploads.acquire().await;
    let body = read_body(&headers, body).await?;
    let (bytes, sample_type) = (body.clone(), params.sample_type.clone());
    let imported = tokio::task::spawn_blocking(move || {
        import::read(&bytes, profile_type, sample_type.as_deref())
    });
    let mut imported = imported.await?.map_err(Problem::bad_request)?;
    imported.duration = duration.or(imported.duration);

    let claim = match headers.get("idempotency-key").filter(|key| !key.is_empty()) {
        None => ImportClaim::unique(start),
        Some(key) => {
            // The time is left out, since a client may read its clock again for a retry.
            let asked =
                format!("{profile_type} {labels} {}", params.sample_type.unwrap_or_default());
            let claim =
                api.store.claim_import(key.as_bytes(), &[asked.as_bytes(), &body], start).await?;
            claim.ok_or_else(|| {
                let detail =
                    "this Idempotency-Key was used for another profile; use a new key for each";
                Problem::new(StatusCode::UNPROCESSABLE_ENTITY, detail)
            })?
        }
    };
    let (stacks, total) = (imported.profile.weights.len(), imported.profile.total());
    api.store.write(&batch(claim, labels, imported, total)).await?;
    let unit = profile_type.unit();
    Ok(Json(IngestReply {
        r#type: profile_type,
        unit,
        time: claim.start,
        stacks,
        total: total.value,
    }))
}

/// A form would be read as a damaged file, which tells the sender nothing.
pub(crate) fn refuse_form(headers: &HeaderMap) -> Result<(), Problem> {
    if headers
        .get(header::CONTENT_TYPE)
        .is_some_and(|media| media.as_bytes().starts_with(b"multipart/"))
    {
        let detail = "send the file itself as the body, as curl --data-binary @FILE does";
        return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, detail));
    }
    Ok(())
}

async fn read_body(headers: &HeaderMap, body: Body) -> Result<Bytes, Problem> {
    refuse_form(headers)?;
    let read =
        tokio::time::timeout(UPLOAD_LIMIT, axum::body::to_bytes(body, import::MAX_BYTES)).await;
    match read.map(|read| read.map_err(axum::Error::into_inner)) {
        Ok(Ok(bytes)) if bytes.is_empty() => {
            Err(Problem::bad_request("the body is empty; send folded stacks or pprof"))
        }
        Ok(Ok(bytes)) => Ok(bytes),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(Problem::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is larger than {} MiB; split the profile", import::MAX_BYTES >> 20),
        )),
        Ok(Err(error)) => Err(Problem::bad_request(format!("cannot read the body: {error}"))),
        Err(_) => Err(Problem::new(
            StatusCode::REQUEST_TIMEOUT,
            "the body took too long to arrive; send it gzipped",
        )),
    }
}

fn batch(claim: ImportClaim, labels: Labels, imported: Imported, total: Weight) -> Batch {
    let Imported { profile, duration } = imported;
    let nanos = duration.map_or(0, |duration| duration.as_nanos().try_into().unwrap_or(u64::MAX));
    let coverage = Coverage {
        observed_nanos: nanos,
        elapsed_nanos: nanos,
        events: total.observations,
        variance: sampling_variance(profile.weights.values()),
    };
    let samples = [(profile.profile_type, Samples { weights: profile.weights, coverage })].into();
    Batch {
        id: claim.id,
        start_unix_nanos: claim.start.unix_nanos(),
        duration_nanos: nanos,
        stacks: profile.stacks,
        series: [(labels, Series { samples, ..Series::default() })].into(),
        health: None,
    }
}
