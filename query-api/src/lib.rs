//! The HTTP API and the UI's files.
//!
//! [`router`] builds every route. Each module below it holds one route, with its parameters, its
//! reply and its part of the OpenAPI description. [`tools`] are the same queries, sized for a model.
//! [`collect_captures`] runs beside the routes, and keeps what agents send for bursts and dumps.

mod agents;
mod audit;
mod buckets;
mod captures;
mod detect;
mod diff;
mod engine_files;
mod explain;
mod gpu_metrics;
mod guard;
mod health;
mod ingest;
mod interval;
mod labels;
mod openapi;
mod params;
mod problem;
mod profile;
mod recording;
mod regressions;
mod series;
pub mod tools;
mod traces;
mod ui;

use std::sync::Arc;

use axum::Router;
use axum::http::{Method, StatusCode};
use axum::middleware::{from_fn_with_state, map_response};
use axum::routing::{get, post};
use tokio::sync::Semaphore;
use warpwatch_alerts::explain::{Explainer, Model};
use warpwatch_store::{Store, Token};

pub use crate::captures::collect_captures;
pub use crate::engine_files::EngineFilesReply;
use crate::problem::Problem;
pub use crate::profile::ProfileReply;
pub use crate::recording::{RecordingAgent, RecordingReply, RecordingState};

/// What the routes share.
#[derive(Clone)]
struct Api {
    store: Store,
    /// Bounds how many queried profiles are in memory at once.
    turns: Arc<Semaphore>,
    /// The same for imported ones, kept apart so that slow uploads cannot hold up queries.
    uploads: Arc<Semaphore>,
    traces: Arc<traces::Turns>,
    explainer: Option<Arc<Explainer>>,
}

impl Api {
    fn new(store: Store) -> Self {
        let (turns, uploads) = (Arc::new(Semaphore::new(4)), Arc::new(Semaphore::new(4)));
        Self { store, turns, uploads, traces: Arc::default(), explainer: None }
    }
}

/// Builds the routes. Those under `/api` need the token.
pub fn router(store: Store, token: Token) -> Router {
    all_routes(Api::new(store), token)
}

/// The same with a language model, whose tools read through these routes.
pub fn router_with_model(store: Store, token: Token, model: Model) -> (Router, Arc<Explainer>) {
    let api = Api::new(store);
    let explainer = Arc::new(Explainer::new(model, api.store.clone(), explain::toolbox(&api)));
    (all_routes(Api { explainer: Some(explainer.clone()), ..api }, token), explainer)
}

/// The routes under `/api`, with no guard.
fn api_routes() -> Router<Api> {
    Router::new()
        .route("/v1/openapi.json", get(openapi::description))
        .route("/v1/profile", get(profile::profile))
        .route("/v1/series", get(series::series))
        .route("/v1/gpu-metrics", get(gpu_metrics::gpu_metrics))
        .route("/v1/labels", get(labels::labels))
        .route("/v1/ingest", post(ingest::ingest))
        .route("/v1/agents", get(agents::agents))
        .route("/v1/agents/{id}/ping", post(agents::ping))
        .route("/v1/recording", get(recording::recording).put(recording::set_recording))
        .merge(audit::routes())
        .merge(captures::routes())
        .merge(detect::routes())
        .merge(diff::routes())
        .merge(engine_files::routes())
        .merge(explain::routes())
        .merge(regressions::routes())
        .merge(traces::routes())
        .method_not_allowed_fallback(wrong_method)
        .fallback(async || Problem::no_route())
}

fn all_routes(api: Api, token: Token) -> Router {
    Router::new()
        .nest("/api", api_routes().layer(from_fn_with_state(token, guard::require_token)))
        .route("/healthz", get(health::healthz).fallback(wrong_method))
        .route("/readyz", get(health::readyz).fallback(wrong_method))
        .fallback(ui::file)
        .layer(map_response(guard::add_headers))
        .with_state(api)
}

async fn wrong_method(method: Method) -> Problem {
    let detail = format!("this route does not take {method}; see /api/v1/openapi.json");
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, detail)
}
