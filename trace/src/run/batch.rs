//! Reads many files at once, with a few timelines in memory at a time.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::thread;

use super::Progress;
use crate::read::{self, Input};
use crate::{Error, Problem};

/// More threads than this gain little, and each holds a timeline.
const MOST_JOBS: usize = 8;
/// An Ascend profile keeps what is read of it this near its top.
const PROFILE_DEPTH: usize = 2;

/// A file or an Ascend folder.
#[derive(Clone, Debug)]
pub(crate) struct Unit {
    pub path: PathBuf,
    /// Whether the user named it, and not a folder above it.
    pub is_named: bool,
    pub bytes: u64,
    /// Whether it is to be set beside another run, which takes start times.
    pub is_compared: bool,
}

impl Unit {
    /// What some paths stand for, each once. Sentences on what is passed over go to `notes`.
    pub fn under(paths: &[PathBuf], notes: &mut Vec<String>) -> Result<Vec<Self>, Error> {
        let mut units = indexmap::IndexMap::new();
        for named in paths {
            let survey = read::survey(named)?;
            notes.extend(survey.notes);
            for path in survey.units {
                let is_named = path == *named;
                let real = path.canonicalize().unwrap_or_else(|_| path.clone());
                let bytes = files_of(&path).iter().map(|(_, facts)| facts.len()).sum();
                let unit = Self { path, is_named, bytes, is_compared: false };
                units.entry(real).or_insert(unit).is_named |= is_named;
            }
        }
        Ok(units.into_values().collect())
    }

    pub fn name(&self) -> String {
        self.path.display().to_string()
    }

    /// Reads it. The progress told adds up to `bytes`, however much the reader takes.
    pub fn read(&self, progress: &(dyn Fn(Progress) + Sync)) -> Result<Input, Error> {
        let left = AtomicU64::new(self.bytes);
        let tell = |bytes: u64| {
            let before =
                left.fetch_update(Relaxed, Relaxed, |left| Some(left.saturating_sub(bytes)));
            progress(Progress::Read(before.unwrap_or(0).min(bytes)));
        };
        let input = read::read(&self.path, &tell);
        tell(u64::MAX);
        match input? {
            Input::Timeline(totals) if totals.work.is_empty() && !self.is_named => {
                let cause = "it has Ascend's totals and no kernels; name it to see those".into();
                Err(Problem::NotATrace(cause).of(self.name()))
            }
            Input::Timeline(timeline) if self.is_compared && !timeline.is_timed() => {
                let cause = "it has no usable start times, so it cannot be compared with another \
                             run; analyse it alone, or pass the folder that the profiler wrote";
                Err(Problem::Malformed(cause.into()).of(self.name()))
            }
            input => Ok(input),
        }
    }
}

/// The files that a unit is made of, in order.
pub(crate) fn files_of(unit: &Path) -> Vec<(PathBuf, std::fs::Metadata)> {
    let (mut files, mut pending) = (Vec::new(), vec![(unit.to_owned(), 0)]);
    while let Some((path, depth)) = pending.pop() {
        let Ok(facts) = path.metadata() else { continue };
        if !facts.is_dir() {
            files.push((path, facts));
        } else if depth < PROFILE_DEPTH {
            let entries = path.read_dir().into_iter().flatten().flatten();
            pending.extend(entries.map(|entry| (entry.path(), depth + 1)));
        }
    }
    files.sort_by(|a, b| a.0.cmp(&b.0));
    files
}

/// Applies `work` to every item on `jobs` threads, and keeps the items' order.
pub(crate) fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    jobs: Option<NonZero<usize>>,
    work: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    let cores = || thread::available_parallelism().map_or(1, NonZero::get).min(MOST_JOBS);
    let jobs = jobs.map_or_else(cores, NonZero::get).min(items.len());
    let next = AtomicUsize::new(0);
    let worker = || {
        let claims = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        claims.map_while(|at| Some((at, work(items.get(at)?)))).collect::<Vec<_>>()
    };
    let mut done = thread::scope(|scope| {
        // Where no more threads are to be had, those that there are do all the work.
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, worker).ok();
        let others: Vec<_> = (1..jobs).map_while(spawn).collect();
        let mut done = worker();
        for other in others {
            done.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        done
    });
    done.sort_by_key(|(at, _)| *at);
    done.into_iter().map(|(_, result)| result).collect()
}
