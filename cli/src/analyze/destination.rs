//! Writes a report to a file, never over an input and never by halves.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use warpwatch_trace::{Problem, read};

use crate::output::{self, usage};

/// Where a report goes.
pub enum Destination {
    Stdout,
    /// A device or a pipe, which is written in place.
    Stream(PathBuf),
    /// A file, which appears whole or not at all. Links in the path are resolved.
    File(PathBuf),
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write to {}", path.display())
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

impl Destination {
    /// Finds out now, before the work, whether the report can go there.
    pub fn new<'a>(
        path: Option<&Path>,
        mut inputs: impl Iterator<Item = &'a PathBuf>,
    ) -> Result<Self> {
        let Some(given) = path else { return Ok(Self::Stdout) };
        if given.is_dir() || given.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(usage(format!(
                "{} is a folder; give --output a file's name",
                given.display()
            )));
        }
        if given.exists() && !given.is_file() {
            return Ok(Self::Stream(given.to_owned()));
        }
        let path = given.canonicalize().unwrap_or_else(|_| given.to_owned());
        if path.exists() && inputs.any(|input| takes(input, &path)) {
            return Err(usage(format!("{} is an input; choose another --output", given.display())));
        }
        tempfile::tempfile_in(folder_of(&path)).with_context(|| cannot_write(given))?;
        Ok(Self::File(path))
    }

    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        match self {
            Self::Stdout => output::print(bytes),
            Self::Stream(path) => match fs::write(path, bytes) {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
                written => written.with_context(|| cannot_write(path)),
            },
            Self::File(path) => replace(path, bytes).with_context(|| cannot_write(path)),
        }
    }
}

/// Whether an analysis of `input` reads the file at `path`, which exists.
fn takes(input: &Path, path: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    if !input.is_dir() {
        return identity(input) == identity(path);
    }
    // A folder of links reads files that lie elsewhere.
    let units = read::discover(input).unwrap_or_default();
    let holds_it = |folder: &Path| folder.canonicalize().is_ok_and(|whole| path.starts_with(whole));
    if !holds_it(input) && !units.iter().any(|unit| holds_it(unit)) {
        return false;
    }
    // A report may lie among its traces, and be written again. An Ascend folder has files that
    // are of no use alone, so there the ending decides.
    if path.ancestors().skip(1).any(read::ascend::is_profile) {
        return !["md", "html", "xlsx"]
            .iter()
            .any(|ending| path.extension() == Some(ending.as_ref()));
    }
    let problem = read::read(path, &|_| ()).err().map(|error| error.problem);
    !matches!(problem, Some(Problem::NotATrace(_) | Problem::Empty))
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut staged = (tempfile::Builder::new().prefix(".warpwatch-"))
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder_of(path))?;
    if let Ok(earlier) = path.metadata() {
        staged.as_file().set_permissions(earlier.permissions())?;
    }
    staged.write_all(bytes)?;
    staged.persist(path).map(drop).map_err(|failure| failure.error)
}
