//! The fleet's kill switch.

use axum::Json;
use axum::body::Bytes;
use axum::extract::State;
use axum::extract::rejection::BytesRejection;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use warpwatch_profile::wire::command_report::State as Progress;

use crate::Api;
use crate::problem::Problem;

/// A setting of the switch.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RecordingRequest {
    /// False stops every agent.
    enabled: bool,
}

/// The setting, and how far each connected agent has followed it.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct RecordingReply {
    /// Whether agents are to record.
    pub enabled: bool,
    /// Whether every connected agent has reported that it follows the setting.
    pub done: bool,
    /// In the order of their hosts.
    pub agents: Vec<RecordingAgent>,
}

/// One connected agent.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct RecordingAgent {
    /// Sixteen hexadecimal digits.
    pub id: String,
    /// Its node.
    pub host: String,
    /// What it has reported of the current setting.
    pub state: RecordingState,
    /// What it added to that, if anything.
    pub message: String,
}

/// How far an agent has followed the setting.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RecordingState {
    /// It follows a setting of true.
    Recording,
    /// Its probes are gone, and it has let go of NVML.
    Stopped,
    /// It has not answered, or has not finished.
    Pending,
    /// It tried, and could not.
    Failed,
    /// It does not take the command.
    Refused,
}

impl RecordingState {
    /// Whether the agent has done as it was told.
    pub fn is_done(self) -> bool {
        matches!(self, Self::Recording | Self::Stopped)
    }
}

/// Says whether agents are to record, and what each has reported.
#[utoipa::path(get, path = "/api/v1/recording", responses((status = OK, description = "The setting.", body = RecordingReply)))]
pub(crate) async fn recording(State(api): State<Api>) -> Result<Json<RecordingReply>, Problem> {
    let setting = api.store.recording().await?;
    let mut agents = Vec::new();
    for (agent, report) in api.store.recording_reports(setting).await? {
        let report = report.unwrap_or_default();
        let state = match report.state() {
            Progress::Done if setting.enabled => RecordingState::Recording,
            Progress::Done => RecordingState::Stopped,
            Progress::Failed => RecordingState::Failed,
            Progress::Refused => RecordingState::Refused,
            Progress::Unspecified | Progress::Running => RecordingState::Pending,
        };
        let (id, host) = (format!("{:016x}", agent.hello.agent), agent.hello.host);
        agents.push(RecordingAgent { id, host, state, message: report.message });
    }
    let done = agents.iter().all(|agent| agent.state.is_done());
    Ok(Json(RecordingReply { enabled: setting.enabled, done, agents }))
}

/// Stops or starts recording on every node. It replies once the setting is stored, without waiting
/// for the agents.
#[utoipa::path(
    put,
    path = "/api/v1/recording",
    request_body = RecordingRequest,
    responses((status = OK, description = "It is stored.", body = RecordingReply)),
)]
pub(crate) async fn set_recording(
    State(api): State<Api>,
    body: Result<Bytes, BytesRejection>,
) -> Result<Json<RecordingReply>, Problem> {
    // Any content type is taken, so that a hurried `curl -d` works.
    let request = body.ok().and_then(|body| serde_json::from_slice(&body).ok());
    let RecordingRequest { enabled } = request.ok_or_else(|| {
        Problem::bad_request(r#"send {"enabled": false} or {"enabled": true} as the body"#)
    })?;
    api.store.set_recording(enabled).await?;
    tracing::info!("recording was turned {} for every agent", if enabled { "on" } else { "off" });
    recording(State(api)).await
}
