//! From paths to a report.

pub(crate) mod batch;
mod mapping;
pub(crate) mod naming;
pub(crate) mod recording;
pub(crate) mod strays;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use self::batch::{Unit, in_parallel};
use self::mapping::Mapping;
use self::recording::Identity;
use self::strays::Siblings;
use crate::analysis::baseline::{self, Baseline, Side};
use crate::analysis::memory::SnapshotReport;
use crate::analysis::ranks;
use crate::read::Input;
use crate::report::{Damaged, Rank};
use crate::study::Study;
use crate::timeline::Source;
use crate::{Error, Problem, Report, Timeline, TraceReport};

/// How many of a folder's files an error names.
const MOST_CAUSES: usize = 5;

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

/// How far the work has come, in bytes on disk. In the end, as much is read as was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// This many more are to be read.
    Found(u64),
    /// This many more have been read.
    Read(u64),
}

/// Reads a run and reports on it.
///
/// A named file that gives no report is an error. In a folder, such a file is listed in the report.
pub fn analyze(request: &Request, progress: &(dyn Fn(Progress) + Sync)) -> Result<Report, Error> {
    let mut notes = Vec::new();
    let mut units = Unit::under(&request.paths, &mut notes)?;
    let mapping_units = Unit::under(request.mapping.as_slice(), &mut Vec::new())?;
    let mut baseline_notes = Vec::new();
    let mut baseline_units = Unit::under(request.baseline.as_slice(), &mut baseline_notes)?;
    for unit in units.iter_mut().chain(&mut baseline_units) {
        unit.is_compared = request.baseline.is_some();
    }
    let all = units.iter().chain(&mapping_units).chain(&baseline_units);
    progress(Progress::Found(all.map(|unit| unit.bytes).sum()));

    let mapping = match &request.mapping {
        Some(path) => Mapping::read(&path.display().to_string(), &mapping_units, progress)?,
        None => Mapping::default(),
    };
    let name = list(&request.paths);
    let rank = |timeline: Timeline| {
        let study = Study::new(&timeline, mapping.for_file(&timeline.source.name));
        Rank {
            identity: Identity::new(&study),
            digest: ranks::Digest::new(&study),
            steps: request.baseline.as_ref().map(|_| baseline::Digest::new(&study)),
            report: TraceReport::new(&study),
        }
    };
    let run = Harvest::read(&name, &units, progress, |input| match input {
        Input::Snapshot(snapshot) => (Vec::new(), Some(SnapshotReport::new(&snapshot))),
        input => (input.into_timelines().into_iter().map(rank).collect(), None),
    })?;
    notes.extend(run.notes);
    let (ranks, snapshots): (Vec<Vec<_>>, Vec<_>) = run.found.into_iter().unzip();
    let ranks: Vec<_> = ranks.into_iter().flatten().collect();
    let snapshots = snapshots.into_iter().flatten().collect();
    let baseline = request.baseline.as_ref().map(|path| {
        let traces = ranks.iter().filter_map(|rank| Some((&rank.identity, rank.steps.as_ref()?)));
        let after = Side { name: &name, traces: traces.collect() };
        compare(&after, &path.display().to_string(), &baseline_units, baseline_notes, progress)
    });
    let baseline = baseline.transpose()?;
    let mut report = Report::new(name, ranks, snapshots, run.damaged, notes);
    report.baseline = baseline;
    Ok(report)
}

/// Reads the baseline of this name, and compares a run with it.
fn compare(
    after: &Side,
    name: &str,
    units: &[Unit],
    mut notes: Vec<String>,
    progress: &(dyn Fn(Progress) + Sync),
) -> Result<Baseline, Error> {
    let digest = |timeline: Timeline| {
        let study = Study::new(&timeline, None);
        let Source { name, skipped_events: lost, cut_off, .. } = &timeline.source;
        let loss = if *cut_off {
            Some(format!("Warning: {name} is cut off, so the baseline may lack events."))
        } else {
            (*lost > 0).then(|| format!("{lost} events of {name} could not be read."))
        };
        (Identity::new(&study), baseline::Digest::new(&study), loss)
    };
    let run = Harvest::read(name, units, progress, |input| {
        input.into_timelines().into_iter().map(digest).collect::<Vec<_>>()
    })?;
    let lacks =
        |trace: &Damaged| format!("Warning: the baseline lacks {}: {}", trace.name, trace.error);
    notes.extend(run.damaged.iter().map(lacks).chain(run.notes));
    notes.extend(run.found.iter().flatten().filter_map(|(.., loss)| loss.clone()));
    let traces = run.found.iter().flatten().map(|(identity, digest, _)| (identity, digest));
    Baseline::new(&Side { name, traces: traces.collect() }, after, notes)
}

fn list(paths: &[PathBuf]) -> String {
    match paths {
        [] => "no path".into(),
        [only] => only.display().to_string(),
        [first, second] => format!("{} and {}", first.display(), second.display()),
        [first, rest @ ..] => format!("{} and {} more", first.display(), rest.len()),
    }
}

/// What came of reading some files.
struct Harvest<T> {
    found: Vec<T>,
    damaged: Vec<Damaged>,
    notes: Vec<String>,
}

impl<T: Send> Harvest<T> {
    /// Reads the units of `name` in parallel, and keeps only what `digest` makes of each.
    fn read(
        name: &str,
        units: &[Unit],
        progress: &(dyn Fn(Progress) + Sync),
        digest: impl Fn(Input) -> T + Sync,
    ) -> Result<Self, Error> {
        let has_failed = AtomicBool::new(false);
        let results = in_parallel(units, None, |unit| {
            let result = (!has_failed.load(Relaxed)).then(|| unit.read(progress).map(&digest))?;
            has_failed.fetch_or(unit.is_named && result.is_err(), Relaxed);
            Some(result)
        });
        let (mut found, mut good, mut bad) = (Vec::new(), Vec::new(), Vec::new());
        for (unit, result) in units.iter().zip(results) {
            match result {
                Some(Ok(one)) => {
                    found.push(one);
                    good.push(unit.name());
                }
                Some(Err(error)) if unit.is_named => return Err(error),
                Some(Err(error)) => bad.push((unit, error)),
                None => {}
            }
        }
        let siblings = Siblings::new(good.iter().map(String::as_str));
        let (damaged, others): (Vec<_>, Vec<_>) =
            bad.into_iter().partition(|(unit, error)| siblings.is_damaged(unit, &error.problem));
        let errors = |bad: Vec<(&Unit, Error)>| bad.into_iter().map(|(_, error)| error).collect();
        let (mut damaged, others): (Vec<_>, Vec<_>) = (errors(damaged), errors(others));
        if found.is_empty() {
            damaged.extend(others);
            return Err(nothing_in(name, damaged));
        }
        let notes = strays::notes(&others);
        Ok(Self { found, damaged: damaged.into_iter().map(Damaged::from).collect(), notes })
    }
}

/// The error for a folder in which nothing could be read.
pub(crate) fn nothing_in(name: &str, mut errors: Vec<Error>) -> Error {
    if errors.len() == 1 {
        return errors.remove(0);
    }
    let mut lines = vec![match errors.len() {
        0 => "the folder holds no trace".to_owned(),
        count => format!("none of the folder's {count} files is a trace that can be read"),
    }];
    lines.extend(errors.iter().take(MOST_CAUSES).map(ToString::to_string));
    Problem::Malformed(lines.join("\n  ")).of(name)
}
