//! What every request must show, and what every response carries.

use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use warpwatch_store::Token;

use crate::problem::Problem;

const CONTENT_SECURITY_POLICY: &str = "default-src 'self'; img-src 'self' data:; \
    object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'";

pub(crate) async fn require_token(
    State(token): State<Token>,
    request: Request,
    next: Next,
) -> Response {
    let detail = match request.headers().get(header::AUTHORIZATION) {
        Some(shown) if token.admits(shown.as_bytes()) => return next.run(request).await,
        Some(_) => {
            "the token is wrong; use the one in the server's sign-in link or WARPWATCH_TOKEN"
        }
        None => "a token is needed; send the header Authorization: Bearer TOKEN",
    };
    ([(header::WWW_AUTHENTICATE, "Bearer")], Problem::new(StatusCode::UNAUTHORIZED, detail))
        .into_response()
}

pub(crate) async fn add_headers(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // A sign-in link holds the token.
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
