//! What changed since an earlier run, per step, largest first.

mod change;
mod digest;
mod noise;
mod sections;
mod verdict;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde::Serialize;

pub use self::change::{Change, Subject, Verdict};
pub(crate) use self::digest::Digest;
use self::digest::{Key, Sheet};
use self::noise::Test;
use crate::run::recording::{Identity, recordings};
use crate::study::Stage;
use crate::{Error, Problem};

const MOST_CHANGES: usize = 200;
/// Steps whose requests or tokens differ by this share are not doing the same work.
const UNLIKE_LOAD_SHARE: f64 = 0.05;

/// A run against an earlier one.
#[derive(Clone, Debug, Serialize)]
pub struct Baseline {
    /// The earlier run's path.
    pub name: String,
    /// One for each stage that both runs have, or one in all.
    pub comparisons: Vec<Comparison>,
    /// Sentences on what limits the comparison.
    pub notes: Vec<String>,
}

/// The steps of one stage in both runs. All times are means per step and rank.
#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    /// The stage, in a serving engine's traces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<Stage>,
    /// The outcome in words.
    pub summary: String,
    /// The kernels, copies and causes of idle time that changed, largest first.
    pub changes: Vec<Change>,
    /// How many smaller changes are left out.
    pub omitted_changes: usize,
    /// Whether any kernel changed, or their total.
    pub kernel_work_changed: bool,
    /// How many steps were compared. None where whole traces were.
    #[serde(flatten)]
    pub steps: Option<StepCounts>,
    /// The step, or the whole trace's span.
    pub step_time: Change,
    /// The sum of the kernels' durations.
    pub kernel_time: Change,
    /// The parts of the step, which sum to it.
    pub breakdown: Vec<Change>,
    /// The classes of kernel, largest difference first.
    pub classes: Vec<Change>,
}

/// How many steps a rank's figures rest on.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct StepCounts {
    /// In the baseline.
    pub steps_before: f64,
    /// In this run.
    pub steps_after: f64,
}

/// The traces of one of the two runs.
pub(crate) struct Side<'a> {
    pub name: &'a str,
    pub traces: Vec<(&'a Identity, &'a Digest)>,
}

impl Side<'_> {
    /// Refuses traces whose mean would mean nothing.
    fn check(&self, notes: &mut Vec<String>) -> Result<(), Error> {
        let identities: Vec<_> = self.traces.iter().map(|(identity, _)| *identity).collect();
        let firsts: Vec<_> = recordings(&identities).iter().map(|set| identities[set[0]]).collect();
        let refuse = |cause: String| Err(Problem::Malformed(cause).of(self.name));
        let Some(first) = firsts.first() else {
            return refuse(
                "a memory snapshot has no times to compare; --baseline needs a trace on each side"
                    .into(),
            );
        };
        let stages: BTreeSet<_> = firsts.iter().map(|one| one.stage()).collect();
        if stages.len() == firsts.len() && !stages.contains(&None) {
            return Ok(());
        }
        if let Some(other) = firsts.iter().find(|other| other.job() != first.job()) {
            return refuse(format!(
                "--baseline compares one run with one run, and {} and {} are not of one run; name \
                 a trace, or the folder of one run's ranks",
                first.name, other.name
            ));
        }
        if firsts.len() > 1 {
            notes.push(format!("The {} recordings in {} are pooled.", firsts.len(), self.name));
        }
        Ok(())
    }

    fn stages(&self) -> BTreeSet<Option<Stage>> {
        self.traces.iter().flat_map(|(_, digest)| digest.stages.keys().copied()).collect()
    }

    fn ranks(&self) -> usize {
        self.traces.iter().map(|(identity, _)| identity.rank).collect::<BTreeSet<_>>().len()
    }

    fn pool(&self, sheet: impl Fn(&Digest) -> Option<&Sheet>) -> Sheet {
        let own = self.traces.iter().filter_map(|(own, digest)| Some((own.rank, sheet(digest)?)));
        let (ranks, sheets): (BTreeSet<_>, Vec<_>) = own.unzip();
        Sheet::pool(&sheets, ranks.len())
    }
}

fn steps_of(stage: Option<Stage>) -> String {
    stage.map_or_else(|| "steps with no stage".into(), |stage| format!("{} steps", stage.label()))
}

impl Baseline {
    /// Compares a run with its baseline. `notes` are on the reading of the baseline.
    pub(crate) fn new(before: &Side, after: &Side, mut notes: Vec<String>) -> Result<Self, Error> {
        before.check(&mut notes)?;
        after.check(&mut notes)?;
        if before.ranks() != after.ranks() {
            let (old, new) = (before.ranks(), after.ranks());
            notes.push(format!("Figures are means over ranks: {old} in the baseline, {new} here."));
        }
        let (old, new) = (before.stages(), after.stages());
        let mut comparisons = Vec::new();
        if old.is_empty() || new.is_empty() {
            let lack = match (old.is_empty(), new.is_empty()) {
                (true, true) => "Neither run marks steps",
                (true, false) => "The baseline marks no steps",
                (false, _) => "This run marks no steps",
            };
            notes.push(format!(
                "{lack}, so whole traces are compared. That holds only if both did the same work."
            ));
            let sheets = [before, after].map(|side| side.pool(|digest| Some(&digest.whole)));
            comparisons.push(Comparison::new(None, &sheets, false));
        } else if old.is_disjoint(&new) {
            let [old, new] = [old, new]
                .map(|stages| stages.into_iter().map(steps_of).collect::<Vec<_>>().join(" and "));
            let cause =
                format!("nothing to compare: the baseline has {old}, and the run has {new}");
            return Err(Problem::Malformed(cause).of(before.name));
        } else {
            for &stage in old.intersection(&new) {
                let sheets = [before, after].map(|side| side.pool(|own| own.stages.get(&stage)));
                notes.extend(unlike_load(stage, &sheets));
                comparisons.push(Comparison::new(stage, &sheets, true));
            }
            notes.extend(old.symmetric_difference(&new).map(|stage| {
                let owner = if old.contains(stage) { "the baseline" } else { "this run" };
                format!("Only {owner} has {}, so they are not compared.", steps_of(*stage))
            }));
        }
        Ok(Self { name: before.name.to_owned(), comparisons, notes })
    }
}

fn unlike_load(stage: Option<Stage>, [before, after]: &[Sheet; 2]) -> Option<String> {
    let loads =
        [("tokens", before.tokens, after.tokens), ("requests", before.requests, after.requests)];
    loads.into_iter().find_map(|(unit, old, new)| {
        let (old, new) = old.zip(new)?;
        ((new - old).abs() > UNLIKE_LOAD_SHARE * old).then(|| {
            let steps = steps_of(stage);
            format!("The {steps} differ in size: {new:.0} {unit} here, {old:.0} in the baseline.")
        })
    })
}

impl Comparison {
    fn new(stage: Option<Stage>, [before, after]: &[Sheet; 2], has_steps: bool) -> Self {
        let sides = |key: &Key| [before, after].map(|sheet| sheet.measures.get(key));
        let step =
            sides(&Key::Step).into_iter().flatten().map(|own| own.time.mean).reduce(f64::min);
        let test = Test { counts: [before.batches, after.batches], step: step.unwrap_or(0.0) };
        let compare = |key: &Key| Change::new(key, sides(key), test);
        let keys: BTreeSet<_> = before.measures.keys().chain(after.measures.keys()).collect();
        let (mut changes, mut breakdown, mut classes) = (Vec::new(), Vec::new(), Vec::new());
        for key in keys {
            let times = sides(key).map(|side| side.map(|own| own.time).unwrap_or_default());
            match key {
                Key::Step | Key::KernelTime => {}
                Key::Part(_) => breakdown.push(compare(key)),
                Key::Class(_) => classes.push(compare(key)),
                Key::Idle(..) | Key::Kernel(_) | Key::Copy(_) => {
                    changes.extend(test.is_material(times).then(|| compare(key)));
                }
            }
        }
        changes.retain(|change| change.verdict.is_change());
        changes.sort_by_key(|change| Reverse(change.size()));
        classes.sort_by_key(|change| Reverse(change.size()));
        let kernel_time = compare(&Key::KernelTime);
        let mut comparison = Self {
            stage,
            summary: String::new(),
            omitted_changes: changes.len().saturating_sub(MOST_CHANGES),
            kernel_work_changed: kernel_time.verdict.is_change()
                || changes.iter().any(|change| change.kind == Subject::Kernel),
            changes,
            steps: has_steps
                .then_some(StepCounts { steps_before: before.steps, steps_after: after.steps }),
            step_time: compare(&Key::Step),
            kernel_time,
            breakdown,
            classes,
        };
        if !has_steps {
            comparison.step_time.name = "span".into();
        }
        comparison.summary = comparison.sentences();
        comparison.changes.truncate(MOST_CHANGES);
        comparison
    }
}
