//! The server's half of the kill switch, with the test in the agents' place.

use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::{block_in_place, spawn_blocking};
use tonic::Streaming;
use warpwatch_profile::wire::command::Action;
use warpwatch_profile::wire::command_report::State;
use warpwatch_profile::wire::{
    AgentMessage, CommandReport, ServerMessage, agent_message, server_message,
};

use crate::agents::{attach, second_server};
use crate::harness::{Reply, Server, TOKEN, eventually, http, warpwatch};

const ROUTE: &str = "/api/v1/recording";

/// The id and the setting of the next message, which must be the kill switch.
pub async fn next_setting(inbox: &mut Streaming<ServerMessage>) -> (String, bool) {
    let message = inbox.message().await.unwrap().unwrap();
    if let Some(server_message::Body::Command(command)) = message.body.clone()
        && let Some(Action::SetRecording(setting)) = command.action
    {
        return (command.id, setting.enabled);
    }
    panic!("{message:?} is not the kill switch");
}

async fn report(outbox: &mpsc::Sender<AgentMessage>, id: String, state: State) {
    let report = CommandReport { id, state: state.into(), ..CommandReport::default() };
    outbox.send(AgentMessage { body: Some(agent_message::Body::Report(report)) }).await.unwrap();
}

fn put(server: &Server, token: &str, body: &str) -> Reply {
    let request = http().put(format!("{}{ROUTE}", server.url));
    Reply::new(request.header("Authorization", format!("Bearer {token}")).send(body))
}

/// The setting, whether all follow it, and each agent's state.
fn summary(server: &Server) -> Value {
    let reply = server.get(ROUTE, &[]).json();
    let states: Vec<_> =
        reply["agents"].as_array().unwrap().iter().map(|one| &one["state"]).collect();
    json!([reply["enabled"], reply["done"], states])
}

fn wait_for(server: &Server, expected: &Value) {
    let is_so = || (summary(server) == *expected).then_some(());
    block_in_place(|| eventually(&expected.to_string(), is_so));
}

/// Starts `warpwatch recording`. It gives the exit status, and all that was printed.
fn command(server: &Server, arguments: &[&str]) -> tokio::task::JoinHandle<(Option<i32>, String)> {
    let mut command = warpwatch(&["recording", "--server", &server.url]);
    command.args(arguments);
    spawn_blocking(move || {
        let output = command.output().unwrap();
        (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    })
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_switch_reaches_agents_on_every_server_and_those_that_attach_later() {
    let first = Server::start();
    let second = second_server(&first);
    let (near_outbox, mut near, _) = attach(&first, 1).await;
    let (far_outbox, mut far, _) = attach(&second, 2).await;
    let (near_on, far_on) = (next_setting(&mut near).await, next_setting(&mut far).await);
    assert!(near_on.1 && far_on.1);
    report(&near_outbox, near_on.0, State::Done).await;
    wait_for(&first, &json!([true, false, ["recording", "pending"]]));

    put(&first, "wrong", r#"{"enabled": false}"#).assert_problem(401, "token");
    for body in ["", "{}", r#"{"enabled": "false"}"#, r#"{"enabled": false, "host": "a"}"#] {
        put(&first, TOKEN, body).assert_problem(400, "enabled");
    }
    assert_eq!(summary(&first)[0], true);

    let off = command(&first, &["off", "--timeout", "2m"]);
    let (near_off, far_off) = (next_setting(&mut near).await, next_setting(&mut far).await);
    assert!(!near_off.1 && !far_off.1);
    // Neither a late answer to the last setting nor one that is under way counts.
    report(&far_outbox, far_on.0, State::Done).await;
    report(&far_outbox, far_off.0.clone(), State::Running).await;
    block_in_place(|| {
        let stored = || first.sql("SELECT count() FROM command_reports WHERE agent = 2") == "2\n";
        eventually("both reports are stored", || stored().then_some(()));
    });
    report(&near_outbox, near_off.0, State::Done).await;
    wait_for(&second, &json!([false, false, ["stopped", "pending"]]));
    assert!(!off.is_finished());
    report(&far_outbox, far_off.0, State::Done).await;
    let (status, printed) = off.await.unwrap();
    assert!(status == Some(0) && printed.contains("is off. Confirmed by 2 of 2"), "{printed}");

    // An agent that has restarted must confirm again.
    drop((far_outbox, far));
    wait_for(&first, &json!([false, true, ["stopped"]]));
    let (far_outbox, mut far, _) = attach(&first, 2).await;
    let (id, enabled) = next_setting(&mut far).await;
    assert_eq!((enabled, summary(&first)), (false, json!([false, false, ["stopped", "pending"]])));
    report(&far_outbox, id, State::Refused).await;
    wait_for(&first, &json!([false, false, ["stopped", "refused"]]));

    assert_eq!(put(&second, TOKEN, r#"{"enabled": true}"#).json()["enabled"], true);
    assert!(next_setting(&mut near).await.1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn turning_it_off_names_an_agent_that_does_not_answer_and_stays_off() {
    let server = Server::start();
    let _silent = attach(&server, 7).await;
    let (status, printed) = command(&server, &["off", "--timeout", "1s"]).await.unwrap();
    assert!(status == Some(1) && printed.contains("did not confirm it: node-7;"), "{printed}");
    let (status, printed) = command(&server, &["status"]).await.unwrap();
    assert!(status == Some(0) && printed.starts_with("Recording is off."), "{printed}");
    assert!(printed.ends_with("\nnode-7  0000000000000007  pending\n"), "{printed}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_agent_with_no_batches_is_asked_again_and_its_answers_keep_it_connected() {
    let server = Server::start();
    let (_outbox, mut inbox, _) = attach(&server, 1).await;
    assert_eq!(next_setting(&mut inbox).await, next_setting(&mut inbox).await);

    // Three agents attached an hour ago. One still answers, one went silent when it was told to
    // stop ten minutes ago, and one had gone long before.
    for statement in [
        "INSERT INTO agents (id, attached) SELECT number + 2, now() - 3600 FROM numbers(3)",
        "INSERT INTO command_reports (agent, written) VALUES (2, now()), (3, now() - 610)",
        "INSERT INTO recording SELECT toUnixTimestamp64Micro(now64(6)) - 600000000, false",
    ] {
        server.sql(statement);
    }
    let each = |route, field: &str| -> Value {
        let reply = server.get(route, &[]).json();
        reply["agents"].as_array().unwrap().iter().map(|agent| agent[field].clone()).collect()
    };
    assert_eq!(each("/api/v1/agents", "connected"), json!([true, false, false, true]));
    assert_eq!(each(ROUTE, "id"), json!([2, 3, 1].map(|id| format!("{id:016x}"))));
}
