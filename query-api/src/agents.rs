//! The agents, and a way to check that commands reach one.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde::Serialize;
use tokio::time::{Instant, sleep};
use utoipa::ToSchema;
use warpwatch_profile::time::Time;
use warpwatch_profile::wire::Ping;
use warpwatch_profile::wire::command::Action;
use warpwatch_profile::wire::command_report::State as Progress;

use crate::Api;
use crate::problem::Problem;

const PING_LIMIT: Duration = Duration::from_secs(10);

/// Every agent that has attached.
#[derive(Serialize, ToSchema)]
pub(crate) struct AgentsReply {
    /// In the order of their hosts.
    agents: Vec<Agent>,
}

/// An agent, as it described itself when it last attached.
#[derive(Serialize, ToSchema)]
struct Agent {
    /// Sixteen hexadecimal digits.
    id: String,
    host: String,
    version: String,
    /// The newest protocol that it speaks.
    protocol: u32,
    /// The profile types and commands that work on its node.
    capabilities: Vec<String>,
    labels: BTreeMap<String, String>,
    kernel_release: String,
    architecture: String,
    #[schema(value_type = String, format = DateTime)]
    attached_at: Time,
    #[schema(value_type = String, format = DateTime)]
    last_seen: Time,
    /// Whether its stream is open, and it was seen in the last two minutes.
    connected: bool,
}

/// An agent's answer to a ping.
#[derive(Serialize, ToSchema)]
pub(crate) struct PingReply {
    /// `done`, `failed` or `refused`.
    state: String,
    message: String,
}

/// Lists the agents.
#[utoipa::path(get, path = "/api/v1/agents", responses((status = OK, description = "The agents.", body = AgentsReply)))]
pub(crate) async fn agents(State(api): State<Api>) -> Result<Json<AgentsReply>, Problem> {
    let agents = api.store.agents().await?.into_iter().map(|agent| Agent {
        connected: agent.is_connected(Time::now()),
        id: format!("{:016x}", agent.hello.agent),
        host: agent.hello.host,
        version: agent.hello.agent_version,
        protocol: agent.hello.protocol,
        capabilities: agent.hello.capabilities,
        labels: agent.hello.labels,
        kernel_release: agent.hello.kernel_release,
        architecture: agent.hello.architecture,
        attached_at: agent.attached,
        last_seen: agent.last_seen,
    });
    Ok(Json(AgentsReply { agents: agents.collect() }))
}

/// Sends a command that does nothing, and waits up to 10 s for the agent's report.
#[utoipa::path(
    post,
    path = "/api/v1/agents/{id}/ping",
    params(("id" = String, Path, description = "The agent's id.")),
    responses((status = OK, description = "The agent answered.", body = PingReply)),
)]
pub(crate) async fn ping(
    State(api): State<Api>,
    id: Result<Path<String>, PathRejection>,
) -> Result<Json<PingReply>, Problem> {
    let known = api.store.agents().await?;
    let agent = (id.ok().and_then(|id| u64::from_str_radix(&id, 16).ok()))
        .filter(|id| known.iter().any(|agent| agent.hello.agent == *id))
        .ok_or_else(|| {
            Problem::new(StatusCode::NOT_FOUND, "there is no such agent; see /api/v1/agents")
        })?;
    let command =
        api.store.issue_command(&[agent], Action::Ping(Ping {}), String::new(), PING_LIMIT).await?;
    let deadline = Instant::now() + PING_LIMIT;
    while Instant::now() < deadline {
        sleep(Duration::from_millis(100)).await;
        let mut reports = api.store.reports(&command, agent).await?.into_iter();
        if let Some(report) = reports.find(|report| report.state() > Progress::Running) {
            let state = report.state().as_str_name().trim_start_matches("STATE_").to_lowercase();
            return Ok(Json(PingReply { state, message: report.message }));
        }
    }
    Err(Problem::new(
        StatusCode::GATEWAY_TIMEOUT,
        "the agent did not answer; check that it is running",
    ))
}
