//! The options for a language model.

use tokio_util::sync::CancellationToken;
use warpwatch_store::{Store, Token};

/// Which model explains regressions, if any.
#[derive(Clone, clap::Args)]
#[group(id = "llm-options")]
pub struct Args {}

/// Checked before the database starts.
pub struct Settings;

impl Args {
    pub fn settings(&self) -> anyhow::Result<Settings> {
        Ok(Settings)
    }
}

/// The API's routes. With a model, it also starts explaining new regressions until `shutdown`.
pub fn router(
    _settings: Settings,
    store: Store,
    token: Token,
    _shutdown: &CancellationToken,
) -> axum::Router {
    warpwatch_query_api::router(store, token)
}
