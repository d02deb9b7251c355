//! Liveness and readiness.

use axum::extract::State;
use axum::http::StatusCode;
use warpwatch_store::StoreError;

use crate::Api;
use crate::problem::Problem;

/// Whether the server is running.
#[utoipa::path(get, path = "/healthz", security(()), responses((status = OK, description = "It is.", body = str)))]
pub(crate) async fn healthz() -> &'static str {
    "ok\n"
}

/// Whether the server can use its database.
#[utoipa::path(get, path = "/readyz", security(()), responses((status = OK, description = "It can.", body = str)))]
pub(crate) async fn readyz(State(api): State<Api>) -> Result<&'static str, Problem> {
    api.store.check().await.map(|()| "ok\n").map_err(|error| {
        // ClickHouse's own words can name its users, and this route needs no token.
        let detail = match error {
            StoreError::Database(_) => {
                "ClickHouse answers with an error; run a query to see it".into()
            }
            error => error.to_string(),
        };
        Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    })
}
