//! Compares many runs: finds them in a tree, analyses them in parallel, and gives one table.

mod brief;
mod cache;
mod figures;
mod rows;
mod sections;

use std::collections::BTreeMap;
use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};

use serde::Serialize;

use self::brief::Brief;
use self::cache::Cache;
pub use self::figures::{Figures, Lead, StepTime};
pub use self::rows::Run;
use crate::read::{Input, natural_order};
use crate::run::batch::{Unit, in_parallel};
use crate::run::{naming, nothing_in, strays};
use crate::study::Study;
use crate::{Error, Problem, Progress};

/// How to sweep.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// How many traces to analyse at once. By default, one for each core, up to eight.
    pub jobs: Option<NonZero<usize>>,
    /// The folder that keeps finished results, such as [`default_cache`]. None keeps nothing.
    pub cache: Option<PathBuf>,
}

/// The user's own folder for finished results, if the environment names a home.
pub fn default_cache() -> Option<PathBuf> {
    let named = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let caches = named.filter(|path| path.is_absolute());
    Some(caches.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("warpwatch/sweep"))
}

/// Many runs, side by side.
#[derive(Clone, Debug, Serialize)]
pub struct Sweep {
    /// The tree that they are in.
    pub root: String,
    /// One row for each, by name.
    pub runs: Vec<Run>,
    /// Sentences on what was left out.
    pub notes: Vec<String>,
}

/// What came of one file.
enum Outcome {
    Traces { briefs: Vec<Brief>, is_reused: bool },
    Snapshot,
    Failed(Error),
}

/// Analyses every run under `root`. It fails only if there is none: a bad run is a row.
pub fn sweep(
    root: &Path,
    options: &Options,
    progress: &(dyn Fn(Progress) + Sync),
) -> Result<Sweep, Error> {
    let name = root.display().to_string();
    root.metadata().map_err(|error| Problem::Io(error).of(&name))?;
    let cache_error = OnceLock::new();
    let cache = options
        .cache
        .as_deref()
        .map(Cache::open)
        .and_then(|cache| cache.map_err(|error| cache_error.set(error)).ok());
    let mut notes = Vec::new();
    let mut units = Unit::under(&[root.to_owned()], &mut notes)?;
    if let Some(Ok(own)) = options.cache.as_deref().map(Path::canonicalize) {
        let is_entry = |path: &Path| path.extension().is_some_and(|ending| ending == "entry");
        let is_inside = |path: &Path| path.canonicalize().is_ok_and(|real| real.starts_with(&own));
        units.retain(|unit| !(is_entry(&unit.path) && is_inside(&unit.path)));
    }
    for unit in &mut units {
        unit.is_compared = true;
    }
    progress(Progress::Found(units.iter().map(|unit| unit.bytes).sum()));

    let mut by_folder: BTreeMap<PathBuf, Vec<&Unit>> = BTreeMap::new();
    for unit in &units {
        by_folder.entry(naming::home(&unit.name()).to_owned()).or_default().push(unit);
    }
    let folders: Vec<_> =
        by_folder.into_values().map(|own| (own, Mutex::new(Vec::new()))).collect();
    let tasks: Vec<_> = (folders.iter())
        .flat_map(|(own, done)| own.iter().map(move |unit| (*unit, own.len(), done)))
        .collect();
    // Whoever ends a folder's last file makes its rows, so only a few folders' briefs are held.
    let finished = in_parallel(&tasks, options.jobs, |(unit, count, done)| {
        let outcome = examine(unit, cache.as_ref(), &cache_error, progress);
        let mut done = done.lock().unwrap_or_else(PoisonError::into_inner);
        done.push((*unit, outcome));
        (done.len() == *count).then(|| rows::of_folder(root, std::mem::take(&mut *done)))
    });

    let (mut runs, mut skipped) = (Vec::new(), Vec::new());
    for (own_runs, own_skipped) in finished.into_iter().flatten() {
        runs.extend(own_runs);
        skipped.extend(own_skipped);
    }
    if runs.is_empty() {
        return Err(nothing_in(&name, skipped));
    }
    runs.sort_by(|one, other| natural_order(&one.name, &other.name));
    notes.extend(strays::notes(&skipped));
    if let (Some(error), Some(folder)) = (cache_error.get(), &options.cache) {
        notes.push(format!("Results could not be kept in {}: {error}", folder.display()));
    }
    Ok(Sweep { root: name, runs, notes })
}

fn examine(
    unit: &Unit,
    cache: Option<&Cache>,
    cache_error: &OnceLock<std::io::Error>,
    progress: &(dyn Fn(Progress) + Sync),
) -> Outcome {
    let slot = cache.map(|cache| cache.slot(unit));
    let traces = |mut briefs: Vec<Brief>, is_reused| {
        for brief in &mut briefs {
            brief.identity.name = unit.name();
        }
        Outcome::Traces { briefs, is_reused }
    };
    if let Some(briefs) = slot.as_ref().and_then(cache::Slot::load) {
        progress(Progress::Read(unit.bytes));
        return traces(briefs, true);
    }
    let analyse = || match unit.read(progress) {
        Ok(Input::Snapshot(_)) => Outcome::Snapshot,
        Ok(input) => {
            let timelines = input.into_timelines().into_iter();
            let briefs: Vec<_> = timelines.map(|own| Brief::new(&Study::new(&own, None))).collect();
            if let Some(Err(error)) = slot.map(|slot| slot.store(&briefs)) {
                cache_error.get_or_init(|| error);
            }
            traces(briefs, false)
        }
        Err(error) => Outcome::Failed(error),
    };
    catch_unwind(AssertUnwindSafe(analyse)).unwrap_or_else(|_| {
        let cause = "Warpwatch failed on this trace; please report it as a bug";
        Outcome::Failed(Problem::Malformed(cause.into()).of(unit.name()))
    })
}
