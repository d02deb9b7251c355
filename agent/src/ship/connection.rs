//! The agent's calls to a server.

use std::time::Duration;

use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::metadata::{Ascii, MetadataValue};
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status};
use warpwatch_profile::wire::command_report::State;
use warpwatch_profile::wire::ingest_client::IngestClient;
use warpwatch_profile::wire::{
    self, AgentMessage, Command, CommandReport, Hello, PushRequest, Welcome, agent_message,
    command, server_message,
};

use super::Local;
use crate::clock::{self, SECOND};
use crate::error::root_cause;
use crate::switch::Switch;
use crate::{Error, commands};

/// Past this, an agent's data lands visibly in the wrong place on a chart.
const MOST_CLOCK_SKEW: u64 = 5 * SECOND;

/// Where a server is, and how to sign in.
#[derive(Clone)]
pub struct Address {
    url: String,
    endpoint: Endpoint,
    authorization: MetadataValue<Ascii>,
}

impl Address {
    /// Checks a server's URL and token. Nothing is sent yet.
    pub fn new(url: &str, token: &str) -> Result<Self, Error> {
        let endpoint = Endpoint::from_shared(url.to_owned()).ok();
        let endpoint = endpoint.filter(|endpoint| {
            endpoint.uri().scheme_str() == Some("http") && endpoint.uri().host().is_some()
        });
        let endpoint = endpoint.ok_or_else(|| {
            Error::Server(format!("{url:?} is not a server's address; give it as http://HOST:PORT"))
        })?;
        let mut authorization: MetadataValue<Ascii> =
            format!("Bearer {}", token.trim()).parse().map_err(|_| {
                Error::Server(
                    "the token has a character that a header cannot carry; copy it again".into(),
                )
            })?;
        authorization.set_sensitive(true);
        let endpoint = endpoint
            .connect_timeout(Duration::from_secs(10))
            .http2_keep_alive_interval(Duration::from_secs(30))
            .keep_alive_timeout(Duration::from_secs(20));
        Ok(Self { url: url.to_owned(), endpoint, authorization })
    }
}

#[derive(Clone)]
pub struct Connection {
    address: Address,
    client: IngestClient<Channel>,
}

impl Connection {
    /// Connects when first used, and again whenever the connection is lost.
    pub fn new(address: Address) -> Self {
        let client = IngestClient::new(address.endpoint.connect_lazy())
            .max_decoding_message_size(wire::MAX_MESSAGE_BYTES);
        Self { address, client }
    }

    fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        request.metadata_mut().insert("authorization", self.address.authorization.clone());
        request
    }

    pub async fn push(&mut self, zstd_batch: Vec<u8>) -> Result<(), Status> {
        if zstd_batch.len() + 16 > wire::MAX_MESSAGE_BYTES {
            return Err(Status::invalid_argument("the batch is larger than a message may be"));
        }
        let call = self.client.push(self.request(PushRequest { zstd_batch }));
        let reply = tokio::time::timeout(Duration::from_mins(1), call).await;
        reply.unwrap_or_else(|_| Err(Status::deadline_exceeded("no answer in 60 s"))).map(drop)
    }

    /// Shakes hands, and answers commands until the stream ends.
    pub async fn attach(
        &mut self,
        hello: Hello,
        local: &Local,
        mut on_welcome: impl FnMut(&Welcome),
    ) -> Result<(), Status> {
        let (sender, outgoing) = mpsc::channel(16);
        let send = async |body| {
            sender
                .send(AgentMessage { body: Some(body) })
                .await
                .map_err(|_| Status::aborted("the stream closed"))
        };
        send(agent_message::Body::Hello(hello)).await?;
        let request = self.request(ReceiverStream::new(outgoing));
        let mut incoming = self.client.attach(request).await?.into_inner();
        // These end with the stream.
        let mut reporting = tokio::task::JoinSet::new();
        while let Some(message) = incoming.message().await? {
            match message.body {
                Some(server_message::Body::Welcome(welcome)) => {
                    let skew = welcome.server_unix_nanos.abs_diff(clock::unix_now().cast_signed());
                    if skew > MOST_CLOCK_SKEW {
                        tracing::warn!(
                            "this machine's clock is {} s from the server's; run NTP on both",
                            skew / SECOND
                        );
                    }
                    on_welcome(&welcome);
                }
                Some(server_message::Body::Command(command))
                    if command.action.as_ref().is_some_and(commands::takes)
                        && !has_expired(&command) =>
                {
                    while reporting.try_join_next().is_some() {}
                    reporting.spawn(local.inbox.accept(command, sender.clone()));
                }
                Some(server_message::Body::Command(command)) => {
                    send(agent_message::Body::Report(answer(command, &local.switch).await)).await?;
                }
                None => {}
            }
        }
        Ok(())
    }

    /// A failed call as one line, with the fix.
    pub fn explain(&self, status: &Status) -> String {
        let url = &self.address.url;
        match (status.code(), std::error::Error::source(status)) {
            (Code::Unauthenticated | Code::PermissionDenied, _) => {
                format!(
                    "the server at {url} refused the token; give its token with --token or WARPWATCH_TOKEN"
                )
            }
            (_, Some(cause)) => format!(
                "cannot reach the server at {url}: {}; check that `warpwatch server` runs there, or give another --server",
                root_cause(cause)
            ),
            _ => format!("the server at {url} failed: {:?}; see its log", status.message()),
        }
    }
}

fn has_expired(command: &Command) -> bool {
    command.expires_unix_nanos < clock::unix_now().cast_signed()
}

async fn answer(command: Command, switch: &Switch) -> CommandReport {
    let (state, message) = match command.action {
        // A setting holds however late it comes, and whatever this machine's clock says.
        Some(command::Action::SetRecording(setting)) => {
            match switch.set_by_server(setting.enabled).await {
                Ok(()) => (State::Done, String::new()),
                Err(cause) => (State::Failed, cause),
            }
        }
        _ if has_expired(&command) => (State::Refused, "the command had expired".to_owned()),
        Some(command::Action::Ping(_)) => (State::Done, String::new()),
        _ => (State::Refused, "this agent does not take that command".to_owned()),
    };
    CommandReport { id: command.id, state: state.into(), message, ..CommandReport::default() }
}
