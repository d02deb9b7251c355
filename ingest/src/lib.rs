//! The service that agents dial: it stores their batches and holds their command streams.
//!
//! [`service`] builds it, to be served beside the HTTP API.

mod attach;
mod dispatch;
mod push;

use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;
use tonic::{Request, Response, Status, Streaming};
use warpwatch_profile::wire::ingest_server::{Ingest, IngestServer};
use warpwatch_profile::wire::{AgentMessage, MAX_MESSAGE_BYTES, PushReply, PushRequest};
use warpwatch_store::{Store, StoreError, Token};

/// The path under which gRPC calls arrive.
pub const PATH: &str = "/warpwatch.v1.Ingest/";

/// Builds the service. Open streams end when `shutdown` is cancelled.
pub async fn service(
    store: Store,
    token: Token,
    shutdown: CancellationToken,
) -> Result<Routes, StoreError> {
    let (commands, _) = watch::channel(dispatch::Pending::default());
    let service = Service {
        window_seed: store.window_seed().await?,
        writers: Semaphore::new(push::MAX_WRITERS),
        store,
        commands,
        shutdown,
    };
    let polling = dispatch::poll(service.store.clone(), service.commands.clone());
    tokio::spawn(service.shutdown.clone().run_until_cancelled_owned(polling));

    let server = IngestServer::new(service)
        .max_decoding_message_size(MAX_MESSAGE_BYTES)
        .max_encoding_message_size(MAX_MESSAGE_BYTES);
    // An interceptor runs before the body is read, so a stranger cannot make the server buffer one.
    Ok(Routes::new(InterceptedService::new(server, move |request: Request<()>| {
        match request.metadata().get("authorization") {
            Some(shown) if token.admits(shown.as_bytes()) => Ok(request),
            _ => Err(Status::unauthenticated(
                "the token is missing or wrong; set WARPWATCH_TOKEN to the server's token",
            )),
        }
    })))
}

struct Service {
    store: Store,
    window_seed: u64,
    writers: Semaphore,
    commands: watch::Sender<dispatch::Pending>,
    shutdown: CancellationToken,
}

#[tonic::async_trait]
impl Ingest for Service {
    type AttachStream = attach::Outbox;

    async fn push(&self, request: Request<PushRequest>) -> Result<Response<PushReply>, Status> {
        self.accept(request.into_inner()).await.map(Response::new)
    }

    async fn attach(
        &self,
        request: Request<Streaming<AgentMessage>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        self.greet(request.into_inner()).await.map(Response::new)
    }
}

/// An agent drops what is refused as invalid, and keeps everything else to try again.
fn status(error: StoreError) -> Status {
    match error {
        StoreError::Invalid(cause) => Status::invalid_argument(cause),
        error => {
            tracing::warn!("cannot store what an agent sent: {error}");
            Status::unavailable(error.to_string())
        }
    }
}
