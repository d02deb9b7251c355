//! Carries out the commands that take time, each once however often it is delivered.
//!
//! The connection's thread puts them in the [`Inbox`]. The profiler's thread picks their processes, and
//! [`Commands`] gives each a thread of its own.

mod capture;
mod dump;
mod reporter;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use warpwatch_profile::Selector;
use warpwatch_profile::wire::command::Action;
use warpwatch_profile::wire::command_report::State;

use self::capture::Captures;
pub use self::reporter::{Inbox, Reporter};
use crate::burst::BurstPolicy;
use crate::profiler::{Options, Profiler};

/// The names of these commands, for the handshake.
pub const CAPABILITIES: [&str; 3] = ["dump", "capture", "engine_files"];
/// Each dump or burst loads probes of its own.
const MOST_AT_ONCE: usize = 4;

/// Whether an action is for the [`Inbox`].
pub fn takes(action: &Action) -> bool {
    matches!(action, Action::Dump(_) | Action::Capture(_) | Action::EngineFiles(_))
}

/// What a command does on its own thread. The flag asks it to end soon.
pub type Task = Box<dyn FnOnce(&Reporter, &AtomicBool) -> Result<(), String> + Send>;

pub struct Commands {
    options: Options,
    pub captures: Captures,
    threads: Vec<JoinHandle<()>>,
    stop: Arc<AtomicBool>,
}

impl Commands {
    pub fn new(options: Options, policy: BurstPolicy) -> Self {
        Self { options, captures: Captures::new(policy), threads: Vec::new(), stop: Arc::default() }
    }

    /// Starts the commands that have come. It does not wait for any.
    pub fn serve(&mut self, inbox: &Inbox, profiler: &mut Profiler) {
        self.threads.retain(|thread| !thread.is_finished());
        self.captures.take_results(profiler);
        for (command, reporter) in inbox.take() {
            let task = command.selector.parse().map_err(|error| format!("bad selector: {error}"));
            match task.and_then(|selector| self.prepare(command.action, &selector, profiler)) {
                Ok(task) => self.spawn(task, reporter),
                Err(cause) => reporter.finish(State::Refused, cause),
            }
        }
    }

    /// Fails with the reason for a refusal.
    fn prepare(
        &mut self,
        action: Option<Action>,
        selector: &Selector,
        profiler: &Profiler,
    ) -> Result<Task, String> {
        if self.threads.len() >= MOST_AT_ONCE {
            return Err(format!(
                "{MOST_AT_ONCE} commands are under way on this node; try again soon"
            ));
        }
        let options = self.options.clone();
        match action {
            Some(Action::Dump(_)) => Ok(dump::prepare(options, selector, profiler)),
            Some(Action::Capture(asked)) => {
                self.captures.prepare(options, asked, selector, profiler)
            }
            Some(Action::EngineFiles(asked)) => {
                Ok(crate::engine_files::prepare(asked, selector, profiler))
            }
            _ => Err("this agent does not take that command".to_owned()),
        }
    }

    fn spawn(&mut self, task: Task, reporter: Reporter) {
        let stop = self.stop.clone();
        let thread = std::thread::Builder::new().name("command".into()).spawn(move || {
            reporter.begin();
            match task(&reporter, &stop) {
                Ok(()) => reporter.finish(State::Done, String::new()),
                Err(cause) => reporter.finish(State::Failed, cause),
            }
        });
        self.threads.extend(thread);
    }

    /// Ends what is under way, and returns once its probes are gone.
    pub fn stop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
        self.stop.store(false, Ordering::Relaxed);
    }
}
