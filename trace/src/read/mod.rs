//! Recognises files and folders by their content, and reads them.

pub mod ascend;
mod kineto;
pub mod snapshot;
mod source;
pub mod tokens;

use std::path::{Path, PathBuf};

pub use source::open;

use crate::{Error, Problem, Timeline};

/// What one file, or one Ascend folder, holds.
#[derive(Debug)]
pub enum Input {
    /// A trace of one rank.
    Timeline(Box<Timeline>),
    /// A PyTorch memory snapshot.
    Snapshot(Box<snapshot::Snapshot>),
}

/// The files and Ascend folders that a path stands for, each of which [`read`] takes.
pub fn discover(path: &Path) -> Result<Vec<PathBuf>, Error> {
    if !path.is_dir() || ascend::is_profile(path) {
        return Ok(vec![path.to_owned()]);
    }
    let fail = |error| Problem::Io(error).of(path.display().to_string());
    let mut found = Vec::new();
    for entry in path.read_dir().map_err(fail)? {
        found.extend(discover(&entry.map_err(fail)?.path())?);
    }
    found.sort();
    Ok(found)
}

/// Reads one file or Ascend folder. `progress` is told of each run of bytes taken from disk.
pub fn read(path: &Path, progress: &(dyn Fn(u64) + Sync)) -> Result<Input, Error> {
    let name = path.display().to_string();
    let timeline = open(path, progress).and_then(|mut bytes| kineto::read(&mut bytes));
    let mut timeline = timeline.map_err(|problem| problem.of(&name))?;
    timeline.source.name = name;
    Ok(Input::Timeline(Box::new(timeline)))
}
