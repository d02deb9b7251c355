//! A serving engine's traces, read through its node's agent.

use std::time::Duration;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use utoipa::{IntoParams, OpenApi, ToSchema};
use warpwatch_profile::Selector;
use warpwatch_profile::engine_files::EngineFile;
use warpwatch_profile::time::Time;
use warpwatch_profile::wire::command::Action;
use warpwatch_profile::wire::command_report::State as Progress;
use warpwatch_profile::wire::{CommandReport, EngineFiles};

use crate::Api;
use crate::audit::Caller;
use crate::params::{NoParams, Params, parse, parse_with};
use crate::problem::Problem;

/// The agent's capability, and the audit record's action.
const ACTION: &str = "engine_files";
const LIMIT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(100);
const LONGEST_PATH: usize = 4096;

#[derive(OpenApi)]
#[openapi(paths(engine_files))]
pub(crate) struct Routes;

pub(crate) fn routes() -> Router<Api> {
    Router::new().route("/v1/agents/{id}/engine-files", post(engine_files))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct EngineParams {
    /// The TCP port on which the engine listens, in its own network.
    #[param(required = true, value_type = u16)]
    port: Option<String>,
    /// When the capture began, at most 6 hours ago. Files last written before it are not given.
    #[param(required = true, value_type = String)]
    since: Option<String>,
    /// The folder, as the engine sees it. The default is the one that vLLM was started with.
    folder: Option<String>,
    /// A selector that picks the engine, where several containers listen on that port.
    query: Option<String>,
    /// A name from the list, to get 8 MiB of that file. Without it, the reply is the list.
    file: Option<String>,
    /// Where in the file to begin. The default is 0.
    #[param(value_type = Option<u64>)]
    offset: Option<String>,
}

/// The traces in an engine's folder.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct EngineFilesReply {
    /// The time that `since` stood for.
    pub since: String,
    /// In no order.
    pub files: Vec<EngineFile>,
}

impl EngineParams {
    fn request(&self) -> Result<(EngineFiles, Time), Problem> {
        let needed = |name| Problem::bad_request(format!("{name} is needed"));
        let port = parse::<u16>("port", self.port.as_deref())?.ok_or_else(|| needed("port"))?;
        let since =
            parse_with("since", self.since.as_deref(), |text| Time::parse(text, Time::now()))?;
        let since = since.ok_or_else(|| needed("since"))?;
        parse::<Selector>("query", self.query.as_deref())?;
        let [folder, file] =
            [&self.folder, &self.file].map(|path| path.clone().unwrap_or_default());
        if folder.len() + file.len() > LONGEST_PATH {
            return Err(Problem::bad_request(format!("a path has at most {LONGEST_PATH} bytes")));
        }
        let offset = parse("offset", self.offset.as_deref())?.unwrap_or(0);
        let since_unix_nanos = since.unix_nanos();
        Ok((EngineFiles { port: port.into(), folder, since_unix_nanos, file, offset }, since))
    }
}

async fn find_agent(api: &Api, id: &str) -> Result<u64, Problem> {
    let (id, agents) = (u64::from_str_radix(id, 16).ok(), api.store.agents().await?);
    let agent = agents.iter().find(|agent| Some(agent.hello.agent) == id).ok_or_else(|| {
        Problem::new(StatusCode::NOT_FOUND, "there is no such agent; see /api/v1/agents")
    })?;
    let refusal = if !agent.is_connected(Time::now()) {
        "the agent is not connected; check that it is running"
    } else if !agent.hello.capabilities.iter().any(|known| known == ACTION) {
        "the agent is too old to read an engine's traces; upgrade it"
    } else {
        return Ok(agent.hello.agent);
    };
    Err(Problem::new(StatusCode::CONFLICT, refusal))
}

/// The result in an agent's reports, once the last of them has come.
fn result(reports: &[CommandReport]) -> Option<Result<Vec<u8>, Problem>> {
    reports.iter().find(|report| report.labels.is_empty() && report.state() > Progress::Running)?;
    if let Some(failure) = reports.iter().find(|report| report.state() > Progress::Done) {
        return Some(Err(Problem::new(StatusCode::UNPROCESSABLE_ENTITY, &failure.message)));
    }
    let own = || reports.iter().filter(|report| !report.labels.is_empty());
    let length = own().find(|report| report.state() == Progress::Done)?.output_offset;
    let pieces = own().filter(|report| report.state() == Progress::Unspecified);
    let whole = pieces.map(|piece| &*piece.output).collect::<Vec<_>>().concat();
    (whole.len() as u64 == length).then_some(Ok(whole))
}

/// Lists the traces that a serving engine has written, or gives a part of one. The agent gives only
/// regular files with a trace's name that the engine's user owns. Each request is audited.
#[utoipa::path(
    post,
    path = "/api/v1/agents/{id}/engine-files",
    params(("id" = String, Path, description = "The agent's id."), EngineParams),
    responses((
        status = OK,
        description = "The list, or with `file` its bytes.",
        content((EngineFilesReply = "application/json"), (String = "application/octet-stream")),
    )),
)]
async fn engine_files(
    State(api): State<Api>,
    Caller(actor): Caller,
    id: Result<Path<String>, PathRejection>,
    Params(params, NoParams {}): Params<EngineParams, NoParams>,
) -> Result<Response, Problem> {
    let (request, since) = params.request()?;
    let id = id.map(|id| id.0).unwrap_or_default();
    let EngineFiles { port, folder, file, offset, .. } = &request;
    let target = format!("agent {id}, port {port}, folder {folder:?}");
    let is_list = file.is_empty();
    let what = if is_list { "the list".to_owned() } else { format!("{file:?} from byte {offset}") };
    let agent = find_agent(&api, &id).await;
    let outcome = agent.as_ref().map(|_| &*what).map_err(Problem::detail);
    api.store.audit(&actor, ACTION, &target, outcome).await?;
    let (agent, selector) = (agent?, params.query.unwrap_or_default());
    let command =
        api.store.issue_command(&[agent], Action::EngineFiles(request), selector, LIMIT).await?;
    let deadline = Instant::now() + LIMIT;
    let bytes = loop {
        sleep(POLL).await;
        match result(&api.store.reports(&command, agent).await?) {
            Some(Ok(bytes)) => break bytes,
            Some(Err(problem)) => {
                api.store.audit(&actor, ACTION, &target, Err(problem.detail())).await?;
                return Err(problem);
            }
            None if Instant::now() < deadline => {}
            None => {
                let detail = "the agent did not answer; check that it is running";
                return Err(Problem::new(StatusCode::GATEWAY_TIMEOUT, detail));
            }
        }
    };
    if !is_list {
        return Ok(([(header::CONTENT_TYPE, "application/octet-stream")], bytes).into_response());
    }
    let files = serde_json::from_slice(&bytes).map_err(|error| {
        Problem::new(StatusCode::BAD_GATEWAY, format!("the agent's list cannot be read: {error}"))
    })?;
    Ok(Json(EngineFilesReply { since: since.to_string(), files }).into_response())
}
