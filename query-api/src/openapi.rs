//! The description of the API, gathered from its routes.

use axum::Json;
use serde_json::{Value, json};
use utoipa::OpenApi;

use crate::problem::{self, Problem};
use crate::{
    agents, audit, captures, detect, diff, engine_files, explain, gpu_metrics, health, ingest,
    labels, profile, recording, regressions, series, traces,
};

#[derive(OpenApi)]
#[openapi(
    info(title = "Warpwatch"),
    paths(
        profile::profile,
        series::series,
        gpu_metrics::gpu_metrics,
        labels::labels,
        ingest::ingest,
        agents::agents,
        agents::ping,
        recording::recording,
        recording::set_recording,
        health::healthz,
        health::readyz,
        description,
    ),
    components(schemas(Problem)),
    security(("token" = [])),
)]
struct Routes;

/// This description.
#[utoipa::path(get, path = "/api/v1/openapi.json", responses((status = OK, description = "OpenAPI 3.1.", body = Object)))]
pub(crate) async fn description() -> Json<Value> {
    let groups = [
        audit::Routes::openapi(),
        captures::Routes::openapi(),
        detect::Routes::openapi(),
        diff::Routes::openapi(),
        engine_files::Routes::openapi(),
        explain::Routes::openapi(),
        regressions::Routes::openapi(),
        traces::Routes::openapi(),
    ];
    let mut document =
        json!(groups.into_iter().fold(Routes::openapi(), utoipa::openapi::OpenApi::merge_from));
    document["components"]["securitySchemes"] =
        json!({"token": {"type": "http", "scheme": "bearer"}});
    let paths = document["paths"].as_object_mut().into_iter().flat_map(|paths| paths.values_mut());
    for operation in paths.filter_map(Value::as_object_mut).flat_map(|path| path.values_mut()) {
        operation["responses"]["default"] = json!({
            "description": "An error.",
            "content": {problem::MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
        });
    }
    Json(document)
}
