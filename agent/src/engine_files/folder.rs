//! A folder inside a job's root, of which only the job's new traces can be seen.

use std::fs::{File, Metadata};
use std::io::{Read, Seek, SeekFrom};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;

use rustix::fs::{Dir, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use warpwatch_profile::engine_files::{
    EngineFile, MOST_FILE_BYTES, MOST_FILES, RANGE_BYTES, holds_traces, is_trace,
};

use crate::process::files;

/// How many names one list looks at, traces or not.
const MOST_NAMES: usize = 10 * MOST_FILES;

pub(super) struct TraceFolder {
    folder: OwnedFd,
    user: u32,
    since_unix_nanos: i64,
}

fn modified(facts: &Metadata) -> i64 {
    facts.mtime().saturating_mul(1_000_000_000).saturating_add(facts.mtime_nsec())
}

impl TraceFolder {
    /// None if it is not there yet.
    pub fn open(
        root: &OwnedFd,
        path: &str,
        user: u32,
        since_unix_nanos: i64,
    ) -> Result<Option<Self>, String> {
        if !path.starts_with('/') {
            return Err(format!("{path:?} is relative; give the whole path with --engine-dir"));
        }
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let inside = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        match openat2(root, path, flags, Mode::empty(), inside) {
            Ok(folder) => Ok(Some(Self { folder, user, since_unix_nanos })),
            Err(Errno::NOENT) => Ok(None),
            Err(Errno::LOOP) => Err(format!(
                "{path:?} has a symbolic link, and the agent follows none; give the real path with \
                 --engine-dir"
            )),
            Err(error) => Err(format!("cannot open the engine's folder {path:?}: {error}")),
        }
    }

    fn below(&self, path: &str, flags: OFlags) -> Option<OwnedFd> {
        let beneath = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
        openat2(&self.folder, path, flags | OFlags::CLOEXEC, Mode::empty(), beneath).ok()
    }

    /// A handle that cannot read, since opening a device or a pipe for reading has effects.
    fn trace(&self, name: &str) -> Option<(File, Metadata)> {
        let handle = File::from(is_trace(name).then(|| self.below(name, OFlags::PATH))??);
        let facts = handle.metadata().ok()?;
        // A hard link could give any of the user's files a trace's name.
        let is_own = facts.is_file() && facts.nlink() == 1 && facts.uid() == self.user;
        (is_own && modified(&facts) >= self.since_unix_nanos).then_some((handle, facts))
    }

    pub fn list(&self) -> Result<Vec<EngineFile>, String> {
        let (mut found, mut prefixes, mut seen) = (Vec::new(), vec![String::new()], 0);
        while let Some(prefix) = prefixes.pop() {
            let folder = self.below(&format!("./{prefix}"), OFlags::RDONLY | OFlags::DIRECTORY);
            let entries = folder.and_then(|folder| Dir::new(folder).ok());
            for entry in entries.into_iter().flatten().map_while(Result::ok) {
                let Ok(name) = entry.file_name().to_str() else { continue };
                let name = format!("{prefix}{name}");
                if let Some((_, facts)) = self.trace(&name) {
                    let (bytes, modified_unix_nanos) = (facts.len(), modified(&facts));
                    found.push(EngineFile { name, bytes, modified_unix_nanos });
                } else if holds_traces(&name) {
                    prefixes.push(name + "/");
                }
                seen += 1;
                if found.len() > MOST_FILES || seen > MOST_NAMES {
                    return Err(format!(
                        "the engine's folder has more than {MOST_FILES} new files, or {MOST_NAMES} \
                         in all; clear out old traces, or record fewer steps"
                    ));
                }
            }
        }
        Ok(found)
    }

    /// One range of a file. It is empty at the file's end.
    pub fn read(&self, name: &str, offset: u64) -> Result<Vec<u8>, String> {
        // One answer for every reason, so that it tells nothing about other files.
        let (handle, facts) = self.trace(name).ok_or_else(|| {
            format!("{name:?} is not a trace that the engine has written since the capture began")
        })?;
        if facts.len() > MOST_FILE_BYTES {
            let most = MOST_FILE_BYTES >> 30;
            return Err(format!("{name:?} is larger than {most} GiB; record fewer steps"));
        }
        let mut range = Vec::new();
        // Through the handle, so it is the very file that was checked.
        let read = File::open(files::path_of(&handle)).and_then(|mut file| {
            file.seek(SeekFrom::Start(offset.min(facts.len())))?;
            file.take(RANGE_BYTES).read_to_end(&mut range)
        });
        read.map_err(|error| format!("cannot read {name:?}: {error}"))?;
        Ok(range)
    }
}
