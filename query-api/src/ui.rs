//! The UI's files, which hold no data and so need no token.

use axum::http::{Method, Uri, header};
use axum::response::{IntoResponse, Response};

use crate::problem::Problem;

pub(crate) async fn file(method: Method, uri: Uri) -> Result<Response, Problem> {
    let path = uri.path().trim_start_matches('/');
    // The page routes itself. A missing script must not be answered with HTML, though.
    let is_page = !path.contains('.')
        && !matches!(path.split('/').next(), Some("api" | "assets" | "metrics"));
    let asset = warpwatch_web::asset(if is_page { "index.html" } else { path })
        .filter(|_| method == Method::GET || method == Method::HEAD)
        .ok_or_else(Problem::no_route)?;
    let caching = if asset.immutable { "public, max-age=31536000, immutable" } else { "no-store" };
    let headers = [(header::CONTENT_TYPE, asset.content_type), (header::CACHE_CONTROL, caching)];
    Ok((headers, asset.bytes).into_response())
}
