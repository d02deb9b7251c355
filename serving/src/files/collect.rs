//! Waits until every rank's trace is there and whole, and copies them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use warpwatch_profile::engine_files::{ASCEND_ENDING, EngineFile, is_trace};

use super::{Place, Source, whole};
use crate::error::excerpt;
use crate::{Error, Interrupt, Stage};

const POLL: Duration = Duration::from_millis(200);
/// Where nothing says how many ranks there are, the folder must stand still for this long.
const QUIET: Duration = Duration::from_secs(2);

/// The files of each rank, by the name of its one file or of its folder.
type Listing = BTreeMap<String, Vec<EngineFile>>;

/// Watches the place of one recording.
pub(crate) struct Collector<'a> {
    source: &'a dyn Source,
    pub place: Place,
    stage: Stage,
    /// The traces that were there before the recording, which may still be growing.
    older: BTreeSet<String>,
}

/// The copies of one recording's traces.
pub(crate) struct Collected {
    pub paths: Vec<PathBuf>,
    /// A sentence on what never came.
    pub lack: Option<String>,
}

/// A rank's trace, as it was copied.
struct Copied {
    files: Vec<EngineFile>,
    path: PathBuf,
    whole: Option<whole::Whole>,
}

/// The name of a copy, which tells the analysis its stage where the trace has no marks of steps.
fn tagged(name: &str, stage: Stage) -> String {
    if let Some(stem) = name.strip_suffix(ASCEND_ENDING) {
        return format!("{stem}{}-stage{ASCEND_ENDING}", stage.tag());
    }
    let at = [".pt.trace.json", ".trace.json", ".json"].iter().find_map(|end| name.rfind(end));
    let (stem, ending) = name.split_at(at.unwrap_or(name.len()));
    format!("{stem}{}{ending}", stage.tag())
}

impl<'a> Collector<'a> {
    /// Notes what is there now, none of which is ever taken.
    pub fn new(source: &'a dyn Source, place: Place, stage: Stage) -> Result<Self, Error> {
        let collector = Self { source, place, stage, older: BTreeSet::new() };
        Ok(Self { older: collector.list()?.into_keys().collect(), ..collector })
    }

    fn list(&self) -> Result<Listing, Error> {
        let (mut files, mut listing) = (self.source.list(&self.place)?, Listing::new());
        files.sort_by(|a, b| a.name.cmp(&b.name));
        // The names become paths here, so those from another machine are checked again.
        for file in files.into_iter().filter(|file| is_trace(&file.name)) {
            let rank = file.name.split('/').next().unwrap_or_default();
            if !self.older.contains(rank) {
                listing.entry(rank.to_owned()).or_default().push(file);
            }
        }
        Ok(listing)
    }

    /// Whether the engine has begun to write a trace. An Ascend rank's folder is there all along.
    pub fn has_written(&self) -> bool {
        let is_written = |(name, files): (&String, &Vec<EngineFile>)| {
            !name.ends_with(ASCEND_ENDING) || has_ascend_ended(files)
        };
        self.list().is_ok_and(|listing| listing.iter().any(is_written))
    }

    fn copy(
        &self,
        name: &str,
        files: &[EngineFile],
        into: &Path,
        interrupt: &Interrupt,
    ) -> Result<Copied, Error> {
        let path = into.join(tagged(name, self.stage));
        for file in files {
            interrupt.check()?;
            let within = file.name.split_once('/');
            let target = within.map_or_else(|| path.clone(), |(_, rest)| path.join(rest));
            fs::create_dir_all(target.parent().unwrap_or(into)).map_err(Error::at(&target))?;
            let mut copy = File::create(&target).map_err(Error::at(&target))?;
            self.source.copy(&self.place, file, &mut copy)?;
        }
        let whole = if name.ends_with(ASCEND_ENDING) {
            has_ascend_ended(files).then_some(whole::Whole { world_size: None })
        } else {
            whole::check(&path)
        };
        Ok(Copied { files: files.to_vec(), path, whole })
    }

    /// Copies the traces into a folder. It gives up once nothing has changed for `patience`.
    pub fn collect(
        &self,
        ranks: Option<usize>,
        patience: Duration,
        into: &Path,
        interrupt: &Interrupt,
    ) -> Result<Collected, Error> {
        let (mut copies, mut before) = (BTreeMap::<String, Copied>::new(), Listing::new());
        let mut changed = Instant::now();
        loop {
            let listing = self.list()?;
            let (is_still, still_for) = (listing == before, changed.elapsed());
            for (name, files) in &listing {
                let is_stale = copies.get(name).is_none_or(|copy| copy.files != *files);
                if is_stale && before.get(name) == Some(files) {
                    copies.insert(name.clone(), self.copy(name, files, into, interrupt)?);
                }
            }
            let wholes = || copies.values().filter_map(|copy| copy.whole.as_ref());
            // A header can count too few: vLLM's replicas each have a world of their own.
            let in_headers = wholes().filter_map(|whole| whole.world_size).max();
            let expected = ranks.or(in_headers).unwrap_or(1).max(copies.len());
            let is_ascend = copies.keys().any(|name| name.ends_with(ASCEND_ENDING));
            let is_settled = (ranks.is_some() && !is_ascend) || still_for >= QUIET;
            let found = wholes().count();
            if !is_still {
                (before, changed) = (listing, Instant::now());
            } else if if found >= expected { is_settled } else { still_for >= patience } {
                if copies.is_empty() {
                    return Err(self.nothing());
                }
                let lack = (found < expected).then(|| {
                    format!(
                        "only {found} of {expected} ranks wrote a whole {} trace; if the others run \
                         on other nodes, give this node's count with --ranks, and otherwise raise \
                         --file-timeout",
                        self.stage.name()
                    )
                });
                let paths = copies.into_values().map(|copy| copy.path).collect();
                return Ok(Collected { paths, lack });
            }
            interrupt.sleep(POLL)?;
        }
    }

    fn nothing(&self) -> Error {
        let folder = self.place.path().unwrap_or_else(|| "its folder".into());
        Error::Files(format!(
            "the engine recorded the {} workload, but no new trace came to be seen in {}; check that \
             --trace-dir is the folder that it writes to, give --engine-dir if it has another path \
             there, and see its log",
            self.stage.name(),
            excerpt(&folder),
        ))
    }
}

/// `torch_npu` writes this file after a rank's last data.
fn has_ascend_ended(files: &[EngineFile]) -> bool {
    files.iter().any(|file| file.name.contains("_ascend_pt/profiler_info"))
}
