//! Two profiles, compared: a table of what changed, a merged tree, and files for other tools.
//!
//! Every pair in this module holds the baseline first, and then the current side.
//!
//! ```
//! use warpwatch_profile::diff::{Diff, Normalize, Side};
//! use warpwatch_profile::top::{By, Column};
//! use warpwatch_profile::{ProfileType, folded};
//!
//! let before = folded::read(b"f (a.py:1) 9\ng 1\n", ProfileType::Cpu)?;
//! let after = folded::read(b"f (a.py:2) 14\ng 6\n", ProfileType::Cpu)?;
//! let sides = [&before, &after].map(|profile| Side { profile, coverage: None });
//! let table = Diff::new(sides, Normalize::Total, By::Function)?.table(Column::Total);
//! assert_eq!((table.grew[0].frame.as_str(), table.grew[0].total.change), ("g", 0.2));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod lines;
mod matching;
mod scale;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::{BTreeMap, HashMap};

pub use scale::{Change, Normalize};
use scale::{Scale, float};
use serde::{Deserialize, Serialize};
pub use tree::{DiffNodes, DiffTree};

use crate::time::Range;
use crate::top::{By, Column, replant, sum_by_frame};
use crate::wire::Coverage;
use crate::{Frame, FrameKind, Node, Profile, ProfileType, Stacks, Weight, folded, pprof};

/// One of the two profiles. Both are of one type.
#[derive(Clone, Copy, Debug)]
pub struct Side<'a> {
    /// What was seen.
    pub profile: &'a Profile,
    /// What it rests on, or `None` if nothing was watched.
    pub coverage: Option<Coverage>,
}

/// Why two sides cannot be compared. Each variant holds the words for the side at fault.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Incomparable {
    /// Nothing was watched, which is not a cost of zero.
    #[error("there is no {1} data on {0}; check the selector and the range")]
    NoData(&'static str, ProfileType),
    /// Processes were watched, and nothing was seen.
    #[error("no {1} was seen on {0}, so there are no shares to compare; normalize by second")]
    NoShares(&'static str, ProfileType),
    /// The data was imported with no duration.
    #[error("the data on {0} has no duration, so it has no rate; normalize by total")]
    NoDuration(&'static str),
}

impl Side<'_> {
    /// Whether anything was watched, even if nothing was seen.
    pub fn has_data(&self) -> bool {
        let is_blind = |coverage: Coverage| coverage.observed_nanos == 0;
        self.profile.total().value > 0 || !self.coverage.is_none_or(is_blind)
    }

    /// What its values are divided by, if that is above zero.
    pub fn divisor(&self, normalize: Normalize) -> Option<f64> {
        let divisor = match normalize {
            Normalize::Total => float(self.profile.total().value),
            // Agents scale what they observed up to the elapsed time.
            Normalize::Second => float(self.coverage?.elapsed_nanos) / 1e9,
            Normalize::None => 1.0,
        };
        (divisor > 0.0).then_some(divisor)
    }
}

/// The words for the sides that lack something.
fn lacking(has: [bool; 2]) -> &'static str {
    match has {
        [true, _] => "the current side",
        [false, true] => "the baseline side",
        [false, false] => "either side",
    }
}

/// A function, or a line, on both sides.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = DiffRow))]
pub struct Row {
    /// In its folded form. A Python function that grew has the line that grew most.
    pub frame: String,
    /// Where the frame comes from.
    pub kind: FrameKind,
    /// The function.
    pub name: String,
    /// The source file or library; empty where there is none.
    pub file: String,
    /// The line; 0 where there is none.
    pub line: u32,
    /// Without callees.
    #[serde(rename = "self")]
    pub own: Change,
    /// With callees. A stack counts once, however often the function recurs in it.
    pub total: Change,
}

impl Row {
    /// One of its two figures.
    pub fn column(&self, column: Column) -> Change {
        if column == Column::Own { self.own } else { self.total }
    }
}

/// What changed. Each list has the largest change first, and those within sampling error last.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = DiffTable))]
pub struct Table {
    /// What costs more than in the baseline.
    pub grew: Vec<Row>,
    /// What costs less.
    pub shrank: Vec<Row>,
}

/// Two profiles on one tree of stacks and one scale.
#[derive(Clone, Debug)]
pub struct Diff {
    profile_type: ProfileType,
    stacks: Stacks,
    weights: [BTreeMap<Node, Weight>; 2],
    scale: Scale,
    /// For a function's index in `stacks`, its line that grew most.
    lines: HashMap<usize, Frame>,
}

impl Diff {
    /// Matches the frames of two sides, and puts their values on one scale.
    pub fn new(sides: [Side<'_>; 2], normalize: Normalize, by: By) -> Result<Self, Incomparable> {
        let profile_type = sides[1].profile.profile_type;
        let has_data = sides.map(|side| side.has_data());
        if has_data.contains(&false) {
            return Err(Incomparable::NoData(lacking(has_data), profile_type));
        }
        let divisors = match sides.map(|side| side.divisor(normalize)) {
            [Some(baseline), Some(current)] => [baseline, current],
            known => {
                let side = lacking(known.map(|divisor| divisor.is_some()));
                return Err(match normalize {
                    Normalize::Total => Incomparable::NoShares(side, profile_type),
                    Normalize::Second | Normalize::None => Incomparable::NoDuration(side),
                });
            }
        };
        let mut stacks = Stacks::default();
        let frames = matching::pair_up(sides.map(|side| &side.profile.stacks), by, &mut stacks);
        let weights = [0, 1].map(|at| replant(sides[at].profile, &frames[at], &mut stacks));
        let [mut before, after] =
            [0, 1].map(|at| lines::by_function(sides[at].profile, &frames[at], divisors[at]));
        let lines = after.into_iter().filter_map(|(function, after)| {
            let line = lines::grew_most(&before.remove(&function).unwrap_or_default(), &after)?;
            Some((function.index(), line.clone()))
        });
        let figures = stacks.node_count() + 2 * stacks.frames().len();
        let scale = Scale::new(sides, divisors, normalize, figures);
        Ok(Self { profile_type, stacks, weights, scale, lines: lines.collect() })
    }

    /// The change in the sum of all stacks.
    pub fn whole(&self) -> Change {
        self.scale.compare(self.scale.totals())
    }

    /// Every function or line whose figure in `column` differs.
    pub fn table(&self, column: Column) -> Table {
        let sums = self.weights.each_ref().map(|weights| sum_by_frame(&self.stacks, weights));
        let (mut levels, mut depths) = (vec![0_usize], vec![0; self.stacks.frames().len()]);
        for (_, parent, frame) in self.stacks.nodes() {
            let level = levels[parent.index()] + 1;
            depths[frame.index()] = level.max(depths[frame.index()]);
            levels.push(level);
        }
        let mut rows = Vec::new();
        for (at, function) in self.stacks.frames().enumerate() {
            let own = self.scale.compare([sums[0][at].own, sums[1][at].own]);
            let total = self.scale.compare([sums[0][at].total, sums[1][at].total]);
            let has_grown = if column == Column::Own { own } else { total }.change > 0.0;
            let frame = self.lines.get(&at).filter(|_| has_grown).unwrap_or(function);
            let Frame { kind, name, file, line, .. } = frame.clone();
            rows.push((Row { frame: frame.to_string(), kind, name, file, line, own, total }, at));
        }
        rows.retain(|(row, _)| row.column(column).change != 0.0);
        rows.sort_by(|(a, at_a), (b, at_b)| {
            let [of_a, of_b] = [a, b].map(|row| row.column(column));
            let is_noise = |figure: Change| figure.significant == Some(false);
            (is_noise(of_a).cmp(&is_noise(of_b)))
                .then(of_b.change.abs().total_cmp(&of_a.change.abs()))
                // Callers change by as much as their callee. The innermost Python says most.
                .then(a.total.current.total_cmp(&b.total.current))
                .then(a.kind.cmp(&b.kind))
                .then(depths[*at_b].cmp(&depths[*at_a]))
                .then_with(|| a.frame.cmp(&b.frame))
        });
        let rows = rows.into_iter().map(|(row, _)| row);
        let (grew, shrank) = rows.partition(|row| row.column(column).change > 0.0);
        Table { grew, shrank }
    }

    /// Both sides' weights in the type's unit, with the baseline's scaled to the current side's size.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "they saturate")]
    fn on_current_scale(&self) -> [BTreeMap<Node, Weight>; 2] {
        let [mut baseline, current] = self.weights.clone();
        let [from, to] = self.scale.divisors();
        if from.total_cmp(&to).is_ne() {
            for weight in baseline.values_mut() {
                weight.value = (float(weight.value) * to / from).round() as u64;
            }
        }
        [baseline, current]
    }

    /// Each stack with two values, as `flamegraph.pl` reads a diff.
    pub fn folded(&self) -> String {
        folded::write_columns(&self.stacks, self.on_current_scale().each_ref())
    }

    /// Gzipped pprof in which the baseline is negative, as `pprof -diff_base` makes it.
    pub fn pprof(&self, range: Range) -> Vec<u8> {
        let [baseline, weights] = self.on_current_scale();
        let current =
            Profile { profile_type: self.profile_type, stacks: self.stacks.clone(), weights };
        pprof::write_diff(&current, &baseline, Some(range))
    }
}
