//! Finished results, kept on disk so that a repeated or resumed sweep need not read a trace again.

use std::fs::{self, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::brief::Brief;
use crate::run::batch::{Unit, files_of};

/// A folder with one entry for each trace. An entry is a stamp, a checksum and JSON.
pub(super) struct Cache {
    folder: PathBuf,
    build: Metadata,
}

/// Where one trace's entry is, and the state of its files and of this program just now.
pub(super) struct Slot {
    path: PathBuf,
    stamp: [u8; 16],
}

impl Cache {
    pub fn open(folder: &Path) -> io::Result<Self> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        Ok(Self { folder: folder.to_owned(), build: std::env::current_exe()?.metadata()? })
    }

    /// Take it before reading the trace, so that a change during the reading makes it stale.
    pub fn slot(&self, unit: &Unit) -> Slot {
        let real = unit.path.canonicalize().unwrap_or_else(|_| unit.path.clone());
        let mut stamp = Xxh3::new();
        stamp.update(env!("CARGO_PKG_VERSION").as_bytes());
        stamp.update(&self.build.len().to_le_bytes());
        stamp.update(&self.build.mtime().to_le_bytes());
        stamp.update(&self.build.mtime_nsec().to_le_bytes());
        // A rank or a stage may come from the name of a link.
        stamp.update(unit.path.file_name().unwrap_or_default().as_encoded_bytes());
        for (path, facts) in files_of(&real) {
            stamp.update(path.as_os_str().as_encoded_bytes());
            stamp.update(&facts.len().to_le_bytes());
            // A copy can keep a file's time of modification, but not its time of change.
            for time in [facts.mtime(), facts.mtime_nsec(), facts.ctime(), facts.ctime_nsec()] {
                stamp.update(&time.to_le_bytes());
            }
        }
        let name = xxhash_rust::xxh3::xxh3_128(real.as_os_str().as_encoded_bytes());
        let path = self.folder.join(format!("{name:032x}.entry"));
        Slot { path, stamp: stamp.digest128().to_le_bytes() }
    }
}

impl Slot {
    /// The entry, unless it is missing, stale or damaged.
    pub fn load(&self) -> Option<Vec<Brief>> {
        let bytes = fs::read(&self.path).ok()?;
        let (sum, json) = bytes.strip_prefix(&self.stamp)?.split_first_chunk()?;
        (*sum == xxh3_64(json).to_le_bytes()).then(|| serde_json::from_slice(json).ok())?
    }

    /// Replaces the entry in one step, so that no sweep ever sees half of one.
    pub fn store(&self, briefs: &[Brief]) -> io::Result<()> {
        let json = serde_json::to_vec(briefs)?;
        let mut file = tempfile::NamedTempFile::new_in(self.path.with_file_name(""))?;
        file.write_all(&[&self.stamp[..], &xxh3_64(&json).to_le_bytes(), &json].concat())?;
        file.persist(&self.path)?;
        Ok(())
    }
}
