//! Why a capture fails.

use std::io;
use std::path::{Path, PathBuf};

/// Why a capture fails. Each message names the cause and the fix.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A signal asked for the end.
    #[error("interrupted")]
    Interrupted,
    /// No connection could be made, so the request was never sent.
    #[error("cannot reach {url}: {cause}; check that the server runs there")]
    Unreachable {
        /// What was asked for.
        url: String,
        /// What went wrong.
        cause: String,
    },
    /// A request was sent, and got no whole answer.
    #[error(
        "{url} did not finish its answer: {cause}; see the server's log, or raise --request-timeout"
    )]
    NoAnswer {
        /// What was asked for.
        url: String,
        /// What went wrong.
        cause: String,
    },
    /// The server wants another key.
    #[error("{0} refused the request as unauthorised; give the server's key with --api-key")]
    Unauthorised(String),
    /// The server is still starting.
    #[error("{0} is not ready; wait until it has loaded its model")]
    NotReady(String),
    /// It answers as no known engine does.
    #[error(
        "{0} does not answer as SGLang, vLLM, TensorRT-LLM or TokenSpeed does; give the server's root, or name its engine with --engine"
    )]
    UnknownEngine(String),
    /// The server has no routes for its profiler.
    #[error(
        "this {engine} server was started without profiling, so it has no /start_profile; {fix}"
    )]
    NoProfiling {
        /// The engine's name.
        engine: &'static str,
        /// What to do.
        fix: &'static str,
    },
    /// Its profiler would not start or stop.
    #[error("{0}")]
    Profiler(String),
    /// A workload does not fit the model, or the server refused it.
    #[error("{0}")]
    Workload(String),
    /// The traces cannot be had.
    #[error("{0}")]
    Files(String),
    /// The server's command did not give a server.
    #[error("{0}")]
    Launch(String),
    /// A file on this machine cannot be read or written.
    #[error("cannot use {}: {cause}", path.display())]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// What went wrong.
        cause: io::Error,
    },
}

impl Error {
    pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }
}

/// The start of what a server or a program said, on one line that cannot steer a terminal.
pub(crate) fn excerpt(text: &str) -> String {
    let plain = |letter: char| if letter.is_control() { ' ' } else { letter };
    text.trim().chars().take(400).map(plain).collect()
}
