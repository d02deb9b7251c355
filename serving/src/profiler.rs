//! The engine's profiler. It is stopped if this capture started it, and otherwise left alone.

use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::Error;
use crate::server::Server;

const STOP_TRIES: u32 = 3;
const STOP_PAUSE: Duration = Duration::from_millis(500);

/// A profiler that is running. Dropping it stops it.
pub(crate) struct Profiler<'a> {
    /// None once it is stopped.
    server: Option<&'a Server>,
}

/// Who ended a recording.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StoppedBy {
    Request,
    /// It had reached its limit of steps.
    Engine,
}

fn start_body(server: &Server, folder: Option<&str>, step_limit: u64) -> Option<Value> {
    let all = json!({
        "output_dir": folder,
        // It bounds the trace of a busy server, and ends the recording if this process is killed.
        "num_steps": step_limit,
        "activities": ["CPU", "GPU"],
        "with_stack": true,
        "record_shapes": true,
    });
    let fields = server.engine.start_fields;
    (!fields.is_empty()).then(|| fields.iter().map(|name| (*name, all[name].clone())).collect())
}

impl<'a> Profiler<'a> {
    /// No signal ends this wait, since only the answer tells whose profiler is running.
    pub fn start(server: &'a Server, folder: Option<&str>, step_limit: u64) -> Result<Self, Error> {
        let body = start_body(server, folder, step_limit);
        let reply = match server.control.post("/start_profile", body.as_ref()) {
            // The request may have taken effect, and a profiler that runs on harms the server.
            Err(error @ Error::NoAnswer { .. }) => {
                drop(Self { server: Some(server) });
                return Err(error);
            }
            reply => reply?,
        };
        let (name, stop) = (server.engine.name, server.control.url("/stop_profile"));
        let cause = match reply.status {
            _ if reply.is_success() => return Ok(Self { server: Some(server) }),
            404 | 405 => return Err(server.no_profiling()),
            409 => "another recording is in progress",
            // SGLang names the cause only in its log.
            500.. => "see its log; most often another recording is in progress",
            _ => "see its log",
        };
        Err(Error::Profiler(format!(
            "{name} answered /start_profile with {reply}: {cause}. Nothing was stopped; \
             `curl -X POST {stop}` ends a recording that was left behind"
        )))
    }

    /// Ends the recording. A trace on disk shows that the engine has done so already, and then a
    /// request could only end a recording that someone else has begun since.
    pub fn stop(mut self, has_written: impl FnOnce() -> bool) -> Result<StoppedBy, Error> {
        let is_over =
            self.server.is_some_and(|server| server.engine.stops_itself() && has_written());
        self.server.take().filter(|_| !is_over).map_or(Ok(StoppedBy::Engine), stop)
    }
}

fn stop(server: &Server) -> Result<StoppedBy, Error> {
    let mut cause = String::new();
    for _ in 0..STOP_TRIES {
        cause = match server.control.post("/stop_profile", None) {
            Ok(reply) if reply.is_success() => return Ok(StoppedBy::Request),
            // These engines call it an error to stop what has stopped itself.
            Ok(reply) if server.engine.stops_itself() && reply.status <= 500 => {
                return Ok(StoppedBy::Engine);
            }
            Ok(reply) => format!("it answered {reply}"),
            Err(Error::Unreachable { cause, .. } | Error::NoAnswer { cause, .. }) => cause,
            Err(error) => error.to_string(),
        };
        thread::sleep(STOP_PAUSE);
    }
    Err(Error::Profiler(format!(
        "cannot stop {}'s profiler: {cause}; if the server still runs, run `curl -X POST {}`",
        server.engine.name,
        server.control.url("/stop_profile"),
    )))
}

impl Drop for Profiler<'_> {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.server.take().map(stop) {
            tracing::warn!("{error}");
        }
    }
}
