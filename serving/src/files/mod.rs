//! Gets the traces from the engine's disk.

mod collect;
mod folder;
mod whole;

use std::fs::File;

use warpwatch_profile::engine_files::EngineFile;

pub(crate) use self::collect::{Collected, Collector};
pub use self::folder::Folder;
use crate::Error;

/// Where an engine writes one recording.
#[derive(Clone, Debug)]
pub struct Place {
    /// The port of the engine's profiler.
    pub port: u16,
    /// The folder for traces, as the engine sees it. None if only the engine knows it.
    pub folder: Option<String>,
    /// The recording's own folder in that, where the engine takes one.
    pub below: Option<String>,
}

impl Place {
    /// The whole path, as the engine sees it.
    pub fn path(&self) -> Option<String> {
        let folder = self.folder.as_deref()?;
        let join = |below| format!("{}/{below}", folder.trim_end_matches('/'));
        Some(self.below.as_ref().map_or_else(|| folder.to_owned(), join))
    }
}

/// A way to an engine's disk.
pub trait Source {
    /// The files of the traces in a place. A folder that is not there yet has none.
    fn list(&self, place: &Place) -> Result<Vec<EngineFile>, Error>;

    /// Copies a file from the list.
    fn copy(&self, place: &Place, file: &EngineFile, to: &mut File) -> Result<(), Error>;
}
