//! Recognises files and folders by their content, and reads them.

pub mod ascend;
pub mod chrome;
mod folder;
mod kineto;
pub mod snapshot;
mod source;
mod stranger;
pub mod tokens;

use std::io::{BufRead, Read};
use std::path::{Path, PathBuf};

pub use folder::{Survey, natural_order, survey};
pub use source::open;

use crate::{Error, Problem, Timeline};

/// How much of a file's start its format is told from.
const HEAD_BYTES: usize = 64 << 10;

/// What one file, or one Ascend folder, holds.
#[derive(Debug)]
pub enum Input {
    /// A trace of one rank.
    Timeline(Box<Timeline>),
    /// The traces of several ranks that were merged into one file, in their order.
    Merged(Vec<Timeline>),
    /// A PyTorch memory snapshot.
    Snapshot(Box<snapshot::Snapshot>),
}

impl Input {
    /// Its timelines: one for each rank, and none in a snapshot.
    pub fn into_timelines(self) -> Vec<Timeline> {
        match self {
            Self::Timeline(timeline) => vec![*timeline],
            Self::Merged(timelines) => timelines,
            Self::Snapshot(_) => Vec::new(),
        }
    }
}

/// The files and Ascend folders that a path stands for: a [`survey`] without its notes.
pub fn discover(path: &Path) -> Result<Vec<PathBuf>, Error> {
    survey(path).map(|found| found.units)
}

/// Reads one file, pipe or Ascend folder. `progress` is told of each run of bytes taken from disk.
pub fn read(path: &Path, progress: &(dyn Fn(u64) + Sync)) -> Result<Input, Error> {
    let name = path.display().to_string();
    let input = if path.is_dir() && ascend::is_profile(path) {
        ascend::read_folder(path, progress).map(|timeline| named(&name, timeline))
    } else {
        open(path, progress).and_then(|bytes| dispatch(&name, bytes))
    };
    match input {
        // An Ascend trace whose start shows nothing of that has no kernels that Kineto knows.
        Err(problem @ Problem::NoGpuEvents(_)) if path.is_file() => open(path, &|_| ())
            .and_then(|mut bytes| ascend::File::View.read(&mut bytes))
            .map_or(Err(problem), |timeline| Ok(named(&name, timeline))),
        input => input,
    }
    .map_err(|problem| problem.of(name))
}

fn named(name: &str, mut timeline: Timeline) -> Input {
    name.clone_into(&mut timeline.source.name);
    Input::Timeline(Box::new(timeline))
}

/// Reads one file's bytes from anywhere, such as an upload or a slice. `name` stands for its path.
pub fn read_from(
    name: &str,
    bytes: impl Read + Send,
    progress: &(dyn Fn(u64) + Sync),
) -> Result<Input, Error> {
    let input = source::decode(bytes, progress).and_then(|bytes| dispatch(name, bytes));
    input.map_err(|problem| problem.of(name))
}

/// Chooses the reader by `head`: the start of the file, decompressed and with no byte-order mark.
fn dispatch(name: &str, bytes: Box<dyn BufRead + Send + '_>) -> Result<Input, Problem> {
    let (head, mut bytes) = source::peek(bytes, HEAD_BYTES)?;
    if snapshot::is_pickle(&head) {
        return Ok(Input::Snapshot(Box::new(snapshot::read(name, &mut bytes)?)));
    }
    if tokens::is_token_trace(&head) {
        return Ok(Input::Timeline(Box::new(tokens::read(name, &mut bytes)?)));
    }
    if let Some(file) = ascend::File::recognise(&head) {
        return Ok(named(name, file.read(&mut bytes)?));
    }
    // Kineto's reader takes any JSON, so it comes last.
    if kineto::recognises(&head) {
        return Ok(match <[_; 1]>::try_from(kineto::read(name, &mut bytes)?) {
            Ok([timeline]) => Input::Timeline(Box::new(timeline)),
            Err(timelines) => Input::Merged(timelines),
        });
    }
    Err(Problem::NotATrace(stranger::describe(&head)))
}
