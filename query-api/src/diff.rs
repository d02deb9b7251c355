//! Two profiles, compared.

use axum::Router;
use utoipa::OpenApi;

use crate::Api;

#[derive(OpenApi)]
pub(crate) struct Routes;

pub(crate) fn routes() -> Router<Api> {
    Router::new()
}
