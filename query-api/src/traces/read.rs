//! A stored trace's report in each format, and its original.

use axum::body::Body;
use axum::extract::State;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio_stream::StreamExt;
use utoipa::{IntoParams, ToSchema};
use warpwatch_store::TraceFile;
use warpwatch_trace::document::Document;
use warpwatch_trace::render::{self, RenderError};

use super::{Id, Item, find, internal};
use crate::Api;
use crate::params::{Params, count, parse_with};
use crate::problem::Problem;

const JSON: &str = "application/json";
const XLSX: &str = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet";

/// Each `format`, and its media type.
const FORMATS: [(&str, &str); 6] = [
    ("json", JSON),
    ("md", "text/markdown; charset=utf-8"),
    ("html", "text/html; charset=utf-8"),
    ("csv", "text/csv; charset=utf-8"),
    ("xlsx", XLSX),
    ("document", JSON),
];

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct FormatParam {
    /// `json` (the default), `md`, `html`, `csv` or `xlsx`. `document` gives the sections from which
    /// the last four are made, as JSON that may change between releases.
    format: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct LayoutParams {
    /// The most rows of each table in `md`.
    #[param(value_type = Option<u32>)]
    rows: Option<String>,
    /// The one table to give in `csv`.
    table: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct TraceReply {
    #[serde(flatten)]
    item: Item,
    /// What `warpwatch analyze --format json` prints.
    #[schema(value_type = Object)]
    report: Box<RawValue>,
}

/// A trace's report, as it was made at the upload.
#[utoipa::path(
    get,
    path = "/api/v1/traces/{id}",
    params(("id" = String, Path, description = "The trace's id."), FormatParam, LayoutParams),
    responses((status = OK, description = "The report.", content(
        (TraceReply = "application/json"),
        (String = "text/markdown"),
        (String = "text/html"),
        (String = "text/csv"),
        ("application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"),
    ))),
)]
pub(super) async fn trace(
    State(api): State<Api>,
    id: Id,
    Params(FormatParam { format }, layout): Params<FormatParam, LayoutParams>,
) -> Result<Response, Problem> {
    let known = parse_with("format", format.as_deref(), |text| {
        let known = FORMATS.into_iter().find(|(name, _)| *name == text);
        known.ok_or("use json, md, html, csv or xlsx")
    })?;
    let (format, media_type) = known.unwrap_or(FORMATS[0]);
    let rows = count("rows", layout.rows.as_deref())?;
    if layout.table.is_some() && format != "csv" {
        return Err(Problem::bad_request("table picks from a CSV file; add format=csv"));
    }
    let trace = find(&api, id).await?;
    // Even HTML is an attachment, since this origin's policy would not run its inline script.
    let disposition = (media_type != JSON)
        .then(|| [(CONTENT_DISPOSITION, attachment(&format!("{}.{format}", trace.name)))]);

    let _turn = api.turns.acquire().await;
    let file = if format == "json" { TraceFile::Report } else { TraceFile::Document };
    let stored = api.store.trace_file(&trace, file).await?;
    let body = tokio::task::spawn_blocking(move || match format {
        "json" => serde_json::from_slice(&stored)
            .and_then(|report| serde_json::to_vec(&TraceReply { item: Item::from(&trace), report }))
            .map_err(internal),
        "document" => Ok(stored),
        _ => write(&stored, format, rows, layout.table.as_deref()),
    });
    Ok(([(CONTENT_TYPE, media_type)], disposition, body.await??).into_response())
}

fn write(
    stored: &[u8],
    format: &str,
    rows: Option<usize>,
    table: Option<&str>,
) -> Result<Vec<u8>, Problem> {
    let document: Document = serde_json::from_slice(stored).map_err(|error| {
        internal(format!("cannot read the stored report ({error}); delete it, and upload it again"))
    })?;
    let usual = render::Options::default();
    let options = render::Options { rows: rows.unwrap_or(usual.rows), ..usual };
    let written = match format {
        "md" => Ok(render::markdown(&document, &options).into()),
        "csv" => render::csv(&document, table).map(Vec::from),
        "xlsx" => render::xlsx(&document),
        _ => Ok(warpwatch_web::analysis(&document.title, &String::from_utf8_lossy(stored)).into()),
    };
    written.map_err(|error| match error {
        RenderError::NoSuchTable { .. } => Problem::bad_request(error),
        _ => internal(error),
    })
}

/// The file that was uploaded, byte for byte.
#[utoipa::path(
    get,
    path = "/api/v1/traces/{id}/original",
    params(("id" = String, Path, description = "The trace's id.")),
    responses((status = OK, description = "The file.", content(("application/octet-stream")))),
)]
pub(super) async fn original(State(api): State<Api>, id: Id) -> Result<Response, Problem> {
    let trace = find(&api, id).await?;
    let headers = [
        (CONTENT_TYPE, "application/octet-stream".to_owned()),
        // With it, a client can tell a download that a failure cut short.
        (CONTENT_LENGTH, trace.size(TraceFile::Original).to_string()),
        (CONTENT_DISPOSITION, attachment(&trace.name)),
    ];
    let pieces = tokio_stream::iter(trace.pieces(TraceFile::Original)).then(move |piece| {
        let (store, trace) = (api.store.clone(), trace.clone());
        async move { store.trace_piece(&trace, TraceFile::Original, piece).await }
    });
    Ok((headers, Body::from_stream(pieces)).into_response())
}

/// RFC 6266: a plain name for old clients, then the true one. Neither can name a folder.
fn attachment(name: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
    let name = name.replace(['/', '\\'], "_");
    let name = name.trim_start_matches('.');
    let plain = name.replace(|c: char| !c.is_ascii_alphanumeric() && !".-".contains(c), "_");
    format!(
        "attachment; filename=\"{plain}\"; filename*=UTF-8''{}",
        utf8_percent_encode(name, ESCAPED)
    )
}
