//! From paths to a report.

use std::path::PathBuf;

use crate::read::{self, Input};
use crate::study::Study;
use crate::{Error, Report, TraceReport};

/// What to analyse.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The files and folders of one run.
    pub paths: Vec<PathBuf>,
    /// An earlier run to compare it with.
    pub baseline: Option<PathBuf>,
    /// An eager trace of the same model, for the lines of kernels that a graph replays.
    pub mapping: Option<PathBuf>,
}

/// How far the work has come, in bytes on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// This many more are to be read.
    Found(u64),
    /// This many more have been read.
    Read(u64),
}

/// Reads a run and reports on it.
pub fn analyze(request: &Request, progress: &(dyn Fn(Progress) + Sync)) -> Result<Report, Error> {
    let mut report = Report::default();
    for path in &request.paths {
        for unit in read::discover(path)? {
            match read::read(&unit, &|bytes| progress(Progress::Read(bytes)))? {
                Input::Timeline(timeline) => {
                    report.traces.push(TraceReport::new(&Study::new(&timeline, None)));
                }
                Input::Merged(_) | Input::Snapshot(_) => {}
            }
        }
    }
    Ok(report)
}
