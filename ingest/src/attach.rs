//! An agent's stream: the handshake, then commands out and reports in.

use std::collections::HashSet;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, MissedTickBehavior, interval_at};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};
use warpwatch_profile::time::Time;
use warpwatch_profile::wire::{
    AgentMessage, Hello, PROTOCOL, ServerMessage, Welcome, agent_message, server_message,
};
use warpwatch_profile::{Labels, ProfileType};
use warpwatch_store::{Recording, Store};

use crate::dispatch::Pending;
use crate::{Service, status};

const HELLO_LIMIT: Duration = Duration::from_secs(30);
/// How often the kill switch is sent again. A stopped agent has no batches, so its answers are all
/// that shows it to be alive.
const REMINDER: Duration = Duration::from_secs(30);

pub(crate) type Outbox = ReceiverStream<Result<ServerMessage, Status>>;

struct Link {
    store: Store,
    agent: u64,
    attached: Time,
    inbox: Streaming<AgentMessage>,
    outbox: mpsc::Sender<Result<ServerMessage, Status>>,
    commands: watch::Receiver<Pending>,
    /// The pending commands that this stream has already carried.
    sent: HashSet<String>,
    /// The newest setting of the kill switch that it has carried.
    recording: Recording,
}

async fn read_hello(inbox: &mut Streaming<AgentMessage>) -> Result<Hello, Status> {
    let first = tokio::time::timeout(HELLO_LIMIT, inbox.message()).await;
    let first = first.map_err(|_| Status::deadline_exceeded("no Hello came"))??;
    let Some(agent_message::Body::Hello(hello)) = first.and_then(|message| message.body) else {
        return Err(Status::invalid_argument("the stream must begin with Hello"));
    };
    if hello.protocol == 0 {
        return Err(Status::invalid_argument("Hello must name a protocol of 1 or more"));
    }
    Labels::from_pairs(hello.labels.clone())
        .map_err(|error| Status::invalid_argument(format!("Hello has a bad label: {error}")))?;
    Ok(hello)
}

impl Service {
    pub(crate) async fn greet(&self, mut inbox: Streaming<AgentMessage>) -> Result<Outbox, Status> {
        let hello = read_hello(&mut inbox).await?;
        let attached = Time::now();
        // Read afresh, since nothing is polled while no agent is attached.
        let recording = self.store.recording().await.map_err(status)?;
        self.store.record_agent(&hello, attached, None).await.map_err(status)?;
        tracing::info!("agent {:016x} on {:?} attached", hello.agent, hello.host);
        let welcome = Welcome {
            protocol: hello.protocol.min(PROTOCOL),
            server_version: env!("CARGO_PKG_VERSION").into(),
            capabilities: ProfileType::ALL.map(|known| known.name().to_owned()).into(),
            server_unix_nanos: Time::now().unix_nanos(),
            window_seed: self.window_seed,
        };
        let (outbox, receiver) = mpsc::channel(16);
        let mut link = Link {
            store: self.store.clone(),
            agent: hello.agent,
            attached,
            inbox,
            outbox,
            commands: self.commands.subscribe(),
            sent: HashSet::new(),
            recording,
        };
        let shutdown = self.shutdown.clone();
        tokio::spawn(async move {
            if let Some(Err(error)) = shutdown.run_until_cancelled(link.run(welcome)).await {
                let _ = link.outbox.try_send(Err(error));
            }
            tracing::info!("agent {:016x} on {:?} detached", hello.agent, hello.host);
            let recorded = link.store.record_agent(&hello, attached, Some(Time::now())).await;
            if let Err(error) = recorded {
                tracing::warn!("cannot record that an agent detached: {error}");
            }
            // Only now does the stream end, so a server that is stopping waits for that row.
            drop(link);
        });
        Ok(ReceiverStream::new(receiver))
    }
}

impl Link {
    async fn run(&mut self, welcome: Welcome) -> Result<(), Status> {
        self.send(server_message::Body::Welcome(welcome)).await?;
        self.send_recording().await?;
        let mut reminder = interval_at(Instant::now() + REMINDER, REMINDER);
        reminder.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                message = self.inbox.message() => match message? {
                    None => return Ok(()),
                    Some(AgentMessage { body: Some(agent_message::Body::Report(report)) }) => {
                        self.store.record_report(self.agent, report).await.map_err(status)?;
                    }
                    Some(_) => {}
                },
                Ok(()) = self.commands.changed() => self.deliver().await?,
                // Never waited for: an agent that is busy stopping does not read its stream.
                _ = reminder.tick() => {
                    let body = server_message::Body::Command(self.recording.command(self.attached));
                    let _ = self.outbox.try_send(Ok(ServerMessage { body: Some(body) }));
                }
                () = self.outbox.closed() => return Ok(()),
            }
        }
    }

    async fn deliver(&mut self) -> Result<(), Status> {
        let (recording, pending) = {
            let all = self.commands.borrow_and_update();
            (all.recording, all.commands.get(&self.agent).cloned().unwrap_or_default())
        };
        // A poll that began before this stream did can bring an older setting.
        if recording.revision > self.recording.revision {
            self.recording = recording;
            self.send_recording().await?;
        }
        self.sent.retain(|id| pending.iter().any(|command| command.id == *id));
        for command in pending {
            if self.sent.insert(command.id.clone()) {
                self.send(server_message::Body::Command(command)).await?;
            }
        }
        Ok(())
    }

    async fn send_recording(&mut self) -> Result<(), Status> {
        self.send(server_message::Body::Command(self.recording.command(self.attached))).await
    }

    async fn send(&mut self, body: server_message::Body) -> Result<(), Status> {
        let sent = self.outbox.send(Ok(ServerMessage { body: Some(body) })).await;
        sent.map_err(|_| Status::cancelled("the agent has gone"))
    }
}
