//! Bursts and dumps across a fleet, with the test in the agents' place.

mod automatic;
mod bursts;
mod detection;
mod dumps;

use std::collections::HashSet;
use std::io::Write;
use std::process::{Child, Stdio};
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc;
use tonic::Streaming;
use warpwatch_profile::Labels;
use warpwatch_profile::wire::command::Action;
use warpwatch_profile::wire::command_report::State;
use warpwatch_profile::wire::{
    AgentMessage, Command, CommandReport, ServerMessage, agent_message, server_message,
};

use crate::agents::attach;
use crate::harness::{Reply, Server, eventually, warpwatch};

const CAPTURES: &str = "/api/v1/captures";
/// Small, so that every result comes in several.
const PIECE_BYTES: usize = 100;

/// An agent on the host `node-ID` that says what the test tells it to.
struct Agent {
    outbox: mpsc::Sender<AgentMessage>,
    inbox: Streaming<ServerMessage>,
    /// The id of the command that it is working on.
    id: String,
    /// A command can be delivered more than once.
    taken: HashSet<String>,
    runtime: Runtime,
}

impl Agent {
    fn attach(server: &Server, id: u64) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (outbox, inbox, _) = runtime.block_on(attach(server, id));
        Self { outbox, inbox, id: String::new(), taken: HashSet::new(), runtime }
    }

    /// Waits for a burst or a dump, and says that it has taken it.
    fn take(&mut self) -> Command {
        let next = async {
            loop {
                if let Some(server_message::Body::Command(command)) =
                    self.inbox.message().await.unwrap().unwrap().body
                    && matches!(command.action, Some(Action::Capture(_) | Action::Dump(_)))
                    && self.taken.insert(command.id.clone())
                {
                    return command;
                }
            }
        };
        let limited = async { tokio::time::timeout(Duration::from_mins(2), next).await };
        let command = self.runtime.block_on(limited).expect("no command came");
        self.id.clone_from(&command.id);
        self.say("", State::Running, "");
        command
    }

    fn send(&self, labels: &str, state: State, report: CommandReport) {
        let labels = labels.parse::<Labels>().unwrap().into();
        let report = CommandReport { id: self.id.clone(), state: state.into(), labels, ..report };
        let body = Some(agent_message::Body::Report(report));
        self.outbox.blocking_send(AgentMessage { body }).unwrap();
    }

    fn say(&self, labels: &str, state: State, message: &str) {
        self.send(labels, state, CommandReport { message: message.into(), ..Default::default() });
    }

    /// Sends those pieces of a result whose numbers pass a test.
    fn pieces(&self, labels: &str, result: &[u8], is_sent: impl Fn(usize) -> bool) {
        for (at, piece) in result.chunks(PIECE_BYTES).enumerate().filter(|(at, _)| is_sent(*at)) {
            let (output, output_offset) = (piece.into(), (at * PIECE_BYTES) as u64);
            let report = CommandReport { output, output_offset, ..Default::default() };
            self.send(labels, State::Unspecified, report);
        }
    }

    fn done(&self, labels: &str, length: usize) {
        let (output, output_offset) = (summary().to_string().into(), length as u64);
        self.send(
            labels,
            State::Done,
            CommandReport { output, output_offset, ..Default::default() },
        );
    }

    fn deliver(&self, labels: &str, result: &[u8]) {
        self.pieces(labels, result, |_| true);
        self.done(labels, result.len());
    }

    /// Sends a dump of a process whose only thread is in a stack, given root first.
    fn dump(&self, labels: &str, pid: u32, state: &str, stack: &str) {
        let frames: Vec<_> = stack.split(';').collect();
        let thread = json!({"pid": pid, "python": "3.12.1", "tid": pid, "name": "python",
            "state": state, "holds_gil": false, "frames": frames});
        let output = json!({"threads": [thread]}).to_string().into_bytes();
        let (labels, length) = (format!("{labels},pid='{pid}'"), output.len());
        self.send(&labels, State::Unspecified, CommandReport { output, ..Default::default() });
        self.done(&labels, length);
    }

    fn finish(&self) {
        self.say("", State::Done, "");
    }
}

fn summary() -> Value {
    json!({"kernels": 8, "launches": 8, "launches_with_stack": 7, "dropped_records": 0,
        "still_attached": true, "notes": ["One launch has no stack."]})
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn ask(server: &Server, request: &Value) -> Reply {
    server.post(CAPTURES, &[], "", request.to_string().as_bytes())
}

fn item(server: &Server, id: &str) -> Value {
    server.get(&format!("{CAPTURES}/{id}"), &[]).json()
}

fn ended(server: &Server, id: &str) -> Value {
    eventually("the capture has ended", || {
        Some(item(server, id)).filter(|item| item["state"] != "running")
    })
}

/// One field of each object in a list.
fn each(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|one| one.pointer(field).cloned().unwrap()).collect()
}

fn spawn(server: &Server, arguments: &[&str]) -> Child {
    let mut command = warpwatch(arguments);
    command.args(["--server", &server.url]).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.spawn().unwrap()
}

/// A command's exit status, standard output and standard error.
fn outcome(child: Child) -> (i32, String, String) {
    let output = child.wait_with_output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    (output.status.code().unwrap(), stdout, stderr)
}
