//! An engine's folder that this machine can see.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use warpwatch_profile::engine_files::{EngineFile, holds_traces, is_trace};

use super::{Place, Source};
use crate::Error;

/// The engine's folder for traces, by its path here. With none, that is the engine's own path.
pub struct Folder(pub Option<PathBuf>);

impl Folder {
    fn path(&self, place: &Place) -> Result<PathBuf, Error> {
        let unknown = "vLLM does not say where it writes traces; give its torch_profiler_dir with \
                       --trace-dir, or fetch them through its node's agent with --agent";
        let folder = self.0.clone().or_else(|| place.folder.as_ref().map(PathBuf::from));
        let mut path = folder.ok_or_else(|| Error::Files(unknown.into()))?;
        path.extend(&place.below);
        Ok(path)
    }
}

/// Links are not followed: the engine's user may not be the one who reads.
fn walk(folder: &Path, prefix: &str, found: &mut Vec<EngineFile>) -> io::Result<()> {
    let entries = match folder.read_dir() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    for entry in entries {
        let entry = entry?;
        let Some(name) = entry.file_name().to_str().map(|name| format!("{prefix}{name}")) else {
            continue;
        };
        let Ok(facts) = entry.metadata() else { continue };
        if facts.is_dir() && holds_traces(&name) {
            walk(&entry.path(), &format!("{name}/"), found)?;
        } else if facts.is_file() && is_trace(&name) {
            let modified_unix_nanos =
                facts.mtime().saturating_mul(1_000_000_000).saturating_add(facts.mtime_nsec());
            found.push(EngineFile { name, bytes: facts.len(), modified_unix_nanos });
        }
    }
    Ok(())
}

impl Source for Folder {
    fn list(&self, place: &Place) -> Result<Vec<EngineFile>, Error> {
        let (folder, mut found) = (self.path(place)?, Vec::new());
        walk(&folder, "", &mut found).map_err(Error::at(&folder))?;
        Ok(found)
    }

    fn copy(&self, place: &Place, file: &EngineFile, to: &mut File) -> Result<(), Error> {
        let path = self.path(place)?.join(&file.name);
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let from = rustix::fs::open(&path, flags, Mode::empty()).map_err(io::Error::from);
        let copied = from.and_then(|from| io::copy(&mut File::from(from).take(file.bytes), to));
        copied.map(drop).map_err(Error::at(&path))
    }
}
