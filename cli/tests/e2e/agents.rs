//! The gRPC service, with the test in the agent's place.

use nix::sys::signal::Signal;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::task::block_in_place;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Channel;
use tonic::{Code, Request, Status, Streaming};
use warpwatch_profile::time::Time;
use warpwatch_profile::wire::command::Action;
use warpwatch_profile::wire::command_report::State;
use warpwatch_profile::wire::ingest_client::IngestClient;
use warpwatch_profile::wire::{
    AgentMessage, BatchId, CommandReport, Coverage, Health, Hello, LostBatch, Metric, PushRequest,
    ServerMessage, Welcome, agent_message, server_message,
};
use warpwatch_profile::{Batch, Frame, ProfileType, Samples, Series, Weight};

use crate::harness::{Server, TOKEN, eventually, warpwatch};
use crate::recording::next_setting;

async fn dial(server: &Server) -> IngestClient<Channel> {
    IngestClient::new(Channel::from_shared(server.url.clone()).unwrap().connect().await.unwrap())
}

fn signed<T>(token: &str, message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
    request
}

pub async fn push(server: &Server, batch: &Batch) -> Result<Option<BatchId>, Status> {
    let request = signed(TOKEN, PushRequest { zstd_batch: batch.compress().unwrap() });
    Ok(dial(server).await.push(request).await?.into_inner().id)
}

/// A batch with something for every table, and 40 launches.
fn batch() -> Batch {
    let id = BatchId { agent: 7, epoch: 1, sequence: 1 };
    let start_unix_nanos = Time::now().unix_nanos() - 20_000_000_000;
    let lost_batches = vec![LostBatch { reason: "spool full".into(), ..LostBatch::default() }];
    let health = Some(Health { lost_batches, ..Health::default() });
    let mut batch = Batch { id, start_unix_nanos, health, ..Batch::default() };
    let node = batch.stacks.insert([&Frame::python("step", "a.py", 2), &Frame::gpu("saxpy")]);
    let samples = Samples {
        weights: [(node, Weight { value: 40, observations: 2 })].into(),
        coverage: Coverage { observed_nanos: 1, elapsed_nanos: 4, events: 10, variance: 1.5 },
    };
    let series = Series {
        samples: [(ProfileType::GpuLaunches, samples)].into(),
        metrics: vec![Metric { name: "watts".into(), kind: 0, value: 300.0 }],
        facts: [("driver".into(), "595".into())].into(),
    };
    batch.series.insert("service='train'".parse().unwrap(), series);
    batch
}

pub fn second_server(first: &Server) -> Server {
    Server::spawn(
        warpwatch(&["server", "--listen", "127.0.0.1:0", "--clickhouse-url"])
            .arg(first.clickhouse_url())
            .env("WARPWATCH_DATA_DIR", first.data_dir()),
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn a_retried_batch_counts_once_whichever_server_takes_it() {
    let first = Server::start();
    let second = second_server(&first);
    let sums = || {
        let profile = second.get("/api/v1/profile", &[("type", "gpu_launches")]).json();
        json!([profile["total"], profile["observations"], profile["coverage"]])
    };
    let once = json!([40, 2, {"observed_ns": 1, "elapsed_ns": 4, "ratio": 0.25, "events": 10, "variance": 1.5}]);
    let mut batch = batch();

    first.sql("SYSTEM STOP MERGES");
    for server in [&first, &first, &second] {
        assert_eq!(push(server, &batch).await.unwrap(), Some(batch.id));
    }
    assert_eq!(first.sql("SELECT count() FROM samples"), "3\n");
    assert_eq!(sums(), once);

    first.sql("SYSTEM START MERGES");
    for table in [
        "samples",
        "coverage",
        "metrics",
        "facts",
        "agent_health",
        "lost_batches",
        "stacks",
        "series",
    ] {
        first.sql(&format!("OPTIMIZE TABLE {table} FINAL"));
        assert_eq!(first.sql(&format!("SELECT count() FROM {table}")), "1\n", "{table}");
    }
    push(&second, &batch).await.unwrap();
    assert_eq!(sums(), once);

    batch.id.sequence += 1;
    push(&first, &batch).await.unwrap();
    assert_eq!(first.folded("gpu_launches", "{}"), "step (a.py:2);saxpy (gpu) 80\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn no_sample_is_stored_before_its_stack() {
    let (server, batch) = (Server::start(), batch());
    server.sql("ALTER TABLE stacks ADD CONSTRAINT refuse CHECK id = 0");
    assert_eq!(push(&server, &batch).await.unwrap_err().code(), Code::Unavailable);
    assert_eq!(
        server.sql("SELECT (SELECT count() FROM samples) + (SELECT count() FROM coverage)"),
        "0\n"
    );

    server.sql("ALTER TABLE stacks DROP CONSTRAINT refuse");
    push(&server, &batch).await.unwrap();
    assert_eq!(server.folded("gpu_launches", "{}"), "step (a.py:2);saxpy (gpu) 40\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn only_what_no_retry_can_mend_is_refused_as_invalid() {
    let server = Server::start();
    let junk = || PushRequest { zstd_batch: b"junk".into() };
    let mut client = dial(&server).await;
    assert_eq!(client.push(junk()).await.unwrap_err().code(), Code::Unauthenticated);
    assert_eq!(
        client.push(signed("wrong", junk())).await.unwrap_err().code(),
        Code::Unauthenticated
    );
    assert_eq!(client.push(signed(TOKEN, junk())).await.unwrap_err().code(), Code::InvalidArgument);
    let before_1970 = Batch { start_unix_nanos: -1, ..batch() };
    assert_eq!(push(&server, &before_1970).await.unwrap_err().code(), Code::InvalidArgument);
    let no_hello = signed(TOKEN, tokio_stream::once(AgentMessage::default()));
    assert_eq!(client.attach(no_hello).await.unwrap_err().code(), Code::InvalidArgument);
}

pub async fn attach(
    server: &Server,
    agent: u64,
) -> (mpsc::Sender<AgentMessage>, Streaming<ServerMessage>, Welcome) {
    let (outbox, stream) = mpsc::channel(4);
    let hello = Hello { protocol: 99, agent, host: format!("node-{agent}"), ..Hello::default() };
    outbox.send(AgentMessage { body: Some(agent_message::Body::Hello(hello)) }).await.unwrap();
    let call = dial(server).await.attach(signed(TOKEN, ReceiverStream::new(stream))).await;
    let mut inbox = call.unwrap().into_inner();
    let Some(server_message::Body::Welcome(welcome)) = inbox.message().await.unwrap().unwrap().body
    else {
        panic!("the first message is not Welcome");
    };
    (outbox, inbox, welcome)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_ping_from_any_server_reaches_its_agent_and_no_other() {
    let first = Server::start();
    let second = second_server(&first);
    let (outbox, mut inbox, welcome) = attach(&first, 1).await;
    let (other_outbox, mut other_inbox, other_welcome) = attach(&second, 2).await;
    assert_eq!((welcome.protocol, welcome.window_seed), (1, other_welcome.window_seed));
    next_setting(&mut inbox).await;
    next_setting(&mut other_inbox).await;

    let agent = tokio::spawn(async move {
        let mut answered = 0;
        while let Ok(Some(ServerMessage { body: Some(server_message::Body::Command(command)) })) =
            inbox.message().await
        {
            assert!(matches!(command.action, Some(Action::Ping(_))));
            answered += 1;
            let (state, message) = (State::Done.into(), format!("pong {answered}"));
            let report =
                CommandReport { id: command.id, state, message, ..CommandReport::default() };
            outbox
                .send(AgentMessage { body: Some(agent_message::Body::Report(report)) })
                .await
                .unwrap();
        }
    });
    for (server, message) in [(&second, "pong 1"), (&first, "pong 2")] {
        let reply =
            block_in_place(|| server.post("/api/v1/agents/0000000000000001/ping", &[], "", b""));
        assert_eq!(reply.json(), json!({"state": "done", "message": message}));
    }
    first.post("/api/v1/agents/3/ping", &[], "", b"").assert_problem(404, "no such agent");

    drop(other_outbox);
    assert_eq!(other_inbox.message().await.unwrap(), None);
    let listed = eventually("the second agent has left", || {
        Some(first.get("/api/v1/agents", &[]).json()["agents"].take())
            .filter(|agents| agents[1]["connected"] == false)
    });
    assert_eq!(json!([listed[0]["host"], listed[0]["connected"]]), json!(["node-1", true]));
    agent.abort();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_server_that_is_stopped_ends_its_streams_and_records_that() {
    let first = Server::start();
    let mut second = second_server(&first);
    let (_outbox, mut inbox, _) = attach(&second, 1).await;
    next_setting(&mut inbox).await;
    assert!(block_in_place(|| second.stop(Signal::SIGTERM)).success());
    assert_eq!(inbox.message().await.unwrap(), None);
    assert_eq!(first.get("/api/v1/agents", &[]).json()["agents"][0]["connected"], false);
}
