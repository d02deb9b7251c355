//! Analyses an uploaded trace, and stores it.

use std::io::Cursor;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use serde::Deserialize;
use serde_json::json;
use utoipa::IntoParams;
use warpwatch_profile::time::Time;
use warpwatch_profile::{Labels, Profile};
use warpwatch_store::{NewTrace, TraceFile};
use warpwatch_trace::{Nanos, Request, analyze};

use super::spool::{self, Spool};
use super::{Headline, Item, internal};
use crate::Api;
use crate::ingest::refuse_form;
use crate::params::{Params, parse, parse_with};
use crate::problem::Problem;

/// The longest name of a file, which it becomes.
const MAX_NAME_BYTES: usize = 255;
/// The `time` that stands for the trace's own clock.
const RECORDED: &str = "recorded";

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct NameParam {
    /// The file's name, of at most 255 bytes. The default is `trace`.
    name: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct SeriesParams {
    /// The labels of its profile, as `{service="a"}`. The default of `rank` is the trace's own.
    labels: Option<String>,
    /// The time of its profile, or `recorded` for the trace's own clock. The default is `now`.
    time: Option<String>,
}

/// How to store a trace. The fields are those of [`NewTrace`].
pub(crate) struct Upload<'a> {
    pub name: String,
    pub labels: Labels,
    /// `None` for the trace's own clock.
    pub time: Option<Time>,
    pub written_time: &'a str,
    pub key: Option<&'a [u8]>,
    /// Whether one with no kernel is refused.
    pub needs_kernels: bool,
}

/// What is kept of a report.
struct Analysis {
    report: Vec<u8>,
    document: Vec<u8>,
    headline: Headline,
    span: Nanos,
    /// One for each rank. A file has several if they were merged into it.
    gpu_time: Vec<(Option<u32>, Profile)>,
}

/// Analyses one trace file, and stores it with its report and its kernel times as `gpu_time`.
///
/// The same file with the same labels and `time` is stored once, however often it is sent.
#[utoipa::path(
    post,
    path = "/api/v1/traces",
    params(
        NameParam,
        SeriesParams,
        ("Idempotency-Key" = Option<String>, Header, description = "Requests with one key count once."),
    ),
    request_body(
        description = "Gzipped or not. At most 1 GiB, and 4 GiB once decompressed.",
        content(("application/octet-stream")),
    ),
    responses((status = OK, description = "It is stored.", body = Item)),
)]
pub(super) async fn upload_trace(
    State(api): State<Api>,
    Params(NameParam { name }, series): Params<NameParam, SeriesParams>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Item>, Problem> {
    let now = Time::now();
    let name = parse_with("name", name.as_deref(), check_name)?.unwrap_or_else(|| "trace".into());
    let labels: Labels = parse("labels", series.labels.as_deref())?.unwrap_or_default();
    let written_time = series.time.as_deref().unwrap_or("now");
    let given = Some(written_time).filter(|text| *text != RECORDED);
    let time = parse_with("time", given, |text| Time::parse(text, now))?;
    refuse_form(&headers)?;
    spool::check_length(&body)?;

    let _turn = api.traces.uploads.acquire().await;
    let key = headers.get("idempotency-key").map(AsRef::as_ref).filter(|key| !key.is_empty());
    let upload = Upload { name, labels, time, written_time, key, needs_kernels: false };
    store_trace(&api, upload, body).await.map(Json)
}

/// Analyses a trace and stores it. The caller holds a turn to upload.
pub(crate) async fn store_trace(
    api: &Api,
    upload: Upload<'_>,
    body: Body,
) -> Result<Item, Problem> {
    let Upload { name, mut labels, time, written_time, key, needs_kernels } = upload;
    let (spool, shown) = (Spool::fill(body, &name).await?, name.clone());
    let (analysis, spool) =
        api.traces.run(move || Ok((analyse(&spool, &shown, needs_kernels)?, spool))).await?;
    let time = time.or(analysis.headline.recorded_at).ok_or_else(|| {
        Problem::bad_request("time: the file does not tell when it was recorded; give a time")
    })?;
    let profiles: Vec<_> = (analysis.gpu_time.into_iter())
        .map(|(rank, profile)| Ok((with_rank(labels.clone(), rank)?, profile)))
        .collect::<Result<_, Problem>>()?;
    if let [(only, _)] = &profiles[..] {
        labels.clone_from(only);
    }
    let original = tokio::fs::File::open(&spool.path).await.map_err(spool::no_room)?;
    let new = NewTrace {
        key,
        content: &spool.sha256,
        name,
        labels,
        time,
        written_time,
        headline: json!(analysis.headline).to_string(),
        profiles,
        duration_nanos: analysis.span.0.try_into().unwrap_or(0),
        files: vec![
            (TraceFile::Original, Box::new(original)),
            (TraceFile::Report, Box::new(Cursor::new(analysis.report))),
            (TraceFile::Document, Box::new(Cursor::new(analysis.document))),
        ],
    };
    let stored = Box::pin(api.store.add_trace(new)).await?.ok_or_else(|| {
        let detail = "this Idempotency-Key was used for another trace; use a new key for each";
        Problem::new(StatusCode::UNPROCESSABLE_ENTITY, detail)
    })?;
    Ok(Item::from(&stored))
}

fn check_name(name: &str) -> Result<String, String> {
    if name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        return Err(format!("use at most {MAX_NAME_BYTES} bytes, and no control characters"));
    }
    Ok(name.to_owned())
}

fn with_rank(mut labels: Labels, rank: Option<u32>) -> Result<Labels, Problem> {
    if let (None, Some(rank)) = (labels.get("rank"), rank) {
        labels.set("rank", rank.to_string()).map_err(Problem::bad_request)?;
    }
    Ok(labels)
}

fn analyse(spool: &Spool, name: &str, needs_kernels: bool) -> Result<Analysis, Problem> {
    let no_kernels =
        || Problem::bad_request("the trace has no kernels; check that the job was using its GPU");
    spool.check_decompressed_length()?;
    let request = Request { paths: vec![spool.path.clone()], ..Request::default() };
    let mut report = analyze(&request, &|_| ()).map_err(|error| {
        let status = match error.problem {
            warpwatch_trace::Problem::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            warpwatch_trace::Problem::NoGpuEvents(_) if needs_kernels => return no_kernels(),
            _ => StatusCode::BAD_REQUEST,
        };
        Problem::new(status, error.problem.of(name))
    })?;
    if needs_kernels && report.traces.iter().all(|trace| trace.summary.kernel_count == 0) {
        return Err(no_kernels());
    }
    report.rename(&spool.path, name);
    let origin = report.traces.iter().filter_map(|trace| trace.source.unix_origin).min();
    let headline = Headline {
        recorded_at: origin.and_then(|origin| Time::from_unix_millis(origin.0 / 1_000_000)),
        summary: json!(report.traces.first().map(|trace| &trace.summary)),
        first_finding: report.findings.first().map(|finding| finding.title.clone()),
    };
    Ok(Analysis {
        report: serde_json::to_vec(&report).map_err(internal)?,
        document: serde_json::to_vec(&report.document()).map_err(internal)?,
        headline,
        span: report.traces.iter().map(|trace| trace.summary.span).max().unwrap_or_default(),
        gpu_time: report.traces.into_iter().map(|one| (one.source.rank, one.gpu_time)).collect(),
    })
}
