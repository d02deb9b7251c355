//! A command's reports. They are kept until it expires, and all are sent again on a new connection.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::{mpsc, watch};
use warpwatch_profile::Labels;
use warpwatch_profile::wire::command::Action;
use warpwatch_profile::wire::command_report::State;
use warpwatch_profile::wire::{AgentMessage, Command, CommandReport, agent_message};

use crate::clock::{self, SECOND};

const PIECE_BYTES: usize = 1 << 20;
/// Bounds how long a result is held, whatever the command's own expiry.
const LONGEST_KEPT: u64 = 900 * SECOND;

type Log = Vec<CommandReport>;

/// Adds to a command's reports. Dropped unfinished, as by a panic, it reports a failure.
pub struct Reporter {
    id: String,
    log: watch::Sender<Log>,
}

/// Adds to the reports on one process.
pub struct Subject<'a> {
    reporter: &'a Reporter,
    labels: Labels,
}

fn is_last(report: &CommandReport) -> bool {
    report.labels.is_empty() && report.state() > State::Running
}

impl Reporter {
    fn add(&self, state: State, report: CommandReport) {
        let report = CommandReport { id: self.id.clone(), state: state.into(), ..report };
        self.log.send_modify(|log| log.push(report));
    }

    pub(super) fn begin(&self) {
        self.add(State::Running, CommandReport::default());
    }

    /// The agent's last word on the command.
    pub fn finish(&self, state: State, message: String) {
        self.add(state, CommandReport { message, ..CommandReport::default() });
    }

    pub fn about(&self, pid: u32, labels: &Labels) -> Subject<'_> {
        let others = labels.iter().filter(|(name, _)| *name != "pid").take(Labels::MAX_COUNT - 1);
        let labels = Labels::from_pairs(others.chain([("pid", &*pid.to_string())]));
        Subject { reporter: self, labels: labels.unwrap_or_default() }
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        if !self.log.borrow().last().is_some_and(is_last) {
            self.finish(
                State::Failed,
                "the agent could not finish the command; see its log".into(),
            );
        }
    }
}

impl Subject<'_> {
    fn add(&self, state: State, report: CommandReport) {
        self.reporter.add(state, CommandReport { labels: self.labels.clone().into(), ..report });
    }

    /// A step, a failure or a refusal.
    pub fn state(&self, state: State, message: impl Into<String>) {
        self.add(state, CommandReport { message: message.into(), ..CommandReport::default() });
    }

    /// The result in pieces, and then word that it is whole, with a few facts about it.
    pub fn done(&self, result: &[u8], facts: Vec<u8>) {
        let piece = |offset: usize, output| CommandReport {
            output,
            output_offset: offset as u64,
            ..CommandReport::default()
        };
        for (number, bytes) in result.chunks(PIECE_BYTES).enumerate() {
            self.add(State::Unspecified, piece(number * PIECE_BYTES, bytes.to_vec()));
        }
        self.add(State::Done, piece(result.len(), facts));
    }
}

#[derive(Default)]
struct Held {
    waiting: Vec<(Command, Reporter)>,
    /// By id, with the time until which each is kept.
    logs: HashMap<String, (watch::Receiver<Log>, u64)>,
}

/// The commands that have come, and the reports of those that may come again.
#[derive(Default)]
pub struct Inbox(Mutex<Held>);

impl Inbox {
    fn held(&self) -> MutexGuard<'_, Held> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes in a command unless it is known. The future sends all of its reports, past and to come.
    pub fn accept(
        &self,
        command: Command,
        to: mpsc::Sender<AgentMessage>,
    ) -> impl Future<Output = ()> + use<> {
        let Held { waiting, logs } = &mut *self.held();
        let (log, _) = logs.entry(command.id.clone()).or_insert_with(|| {
            let (log, reader) = watch::channel(Log::new());
            let left = command.expires_unix_nanos.cast_unsigned().saturating_sub(clock::unix_now());
            // A file can be read again, which costs less than holding all of a trace's parts.
            let is_read = matches!(command.action, Some(Action::EngineFiles(_)));
            let kept = if is_read { 0 } else { left.min(LONGEST_KEPT) + 10 * SECOND };
            let reporter = Reporter { id: command.id.clone(), log };
            waiting.push((command, reporter));
            (reader, clock::now() + kept)
        });
        let mut log = log.clone();
        async move {
            for next in 0.. {
                let report =
                    log.wait_for(|log| log.len() > next).await.map(|log| log[next].clone());
                let Ok(report) = report else { return };
                let body = Some(agent_message::Body::Report(report));
                if to.send(AgentMessage { body }).await.is_err() {
                    return;
                }
            }
        }
    }

    /// The commands that nobody has started.
    pub fn take(&self) -> Vec<(Command, Reporter)> {
        let (Held { waiting, logs }, now) = (&mut *self.held(), clock::now());
        logs.retain(|_, (_, until)| now < *until);
        std::mem::take(waiting)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn delivered(inbox: &Inbox, run: impl FnOnce(Vec<(Command, Reporter)>)) -> Log {
        let command =
            Command { id: "a".into(), expires_unix_nanos: i64::MAX, ..Command::default() };
        let (to, mut sent) = mpsc::channel(16);
        let sending = inbox.accept(command, to);
        run(inbox.take());
        sending.await;
        let report = |message: AgentMessage| match message.body {
            Some(agent_message::Body::Report(report)) => report,
            other => panic!("{other:?}"),
        };
        std::iter::from_fn(|| sent.try_recv().ok().map(report)).collect()
    }

    #[tokio::test]
    async fn a_command_that_comes_again_is_not_run_again_and_its_result_is_sent_again() {
        let (inbox, result) = (Inbox::default(), vec![7; 2 * PIECE_BYTES + 5]);
        let first = delivered(&inbox, |commands| {
            commands[0].1.about(42, &Labels::default()).done(&result, Vec::new());
            commands[0].1.finish(State::Done, String::new());
        })
        .await;
        let offsets: Vec<_> = first.iter().map(|report| report.output_offset).collect();
        assert_eq!(offsets, [0, 1_048_576, 2_097_152, 2_097_157, 0]);
        assert!(first.iter().flat_map(|report| &report.output).eq(&result));
        assert!(delivered(&inbox, |commands| assert!(commands.is_empty())).await == first);
    }

    #[tokio::test]
    async fn a_command_that_is_abandoned_fails() {
        let reports = delivered(&Inbox::default(), drop).await;
        assert_eq!(reports.iter().map(CommandReport::state).collect::<Vec<_>>(), [State::Failed]);
    }
}
