//! Finds the line of a Python function that grew most.
//!
//! An edit renumbers the lines below it, so equal numbers need not be one line. The two sides' lines
//! are therefore aligned in order, by what each calls and costs, as a text diff aligns them by content.

use std::collections::{BTreeMap, HashMap};

use super::scale::float;
use crate::top::sum_by_node;
use crate::{Frame, FrameIndex, Profile};

/// Aligning takes time and memory for each pair of lines. Past this many, numbers are trusted.
const MAX_PAIRS: usize = 40_000;
/// Of two lines that look alike, the one that kept its number is likelier to be the same.
const SAME_NUMBER: f64 = 1.25;

/// What a line costs in each function that it calls, and under `None` in itself.
type Calls = BTreeMap<Option<FrameIndex>, f64>;
/// A function's lines, in order.
pub(super) type Lines<'a> = BTreeMap<&'a Frame, Calls>;

/// The lines of each function of one side. `functions` gives each frame's.
pub(super) fn by_function<'a>(
    profile: &'a Profile,
    functions: &[FrameIndex],
    divisor: f64,
) -> HashMap<FrameIndex, Lines<'a>> {
    let mut all = HashMap::<_, Lines<'a>>::new();
    let mut add = |line: FrameIndex, callee, value| {
        let (function, line) = (functions[line.index()], profile.stacks.frame(line));
        // A call of itself costs what the inner lines do, and they are counted.
        if line.line > 0 && value > 0 && callee != Some(function) {
            let calls = all.entry(function).or_default().entry(line).or_default();
            *calls.entry(callee).or_default() += float(value) / divisor;
        }
    };
    let sums = sum_by_node(&profile.stacks, &profile.weights);
    for (node, parent, frame) in profile.stacks.nodes() {
        add(frame, None, sums[node.index()].own.value);
        if let Some((_, caller)) = profile.stacks.split(parent) {
            add(caller, Some(functions[frame.index()]), sums[node.index()].total.value);
        }
    }
    all
}

/// The current side's line that grew most, if any grew.
pub(super) fn grew_most<'a>(before: &Lines<'_>, after: &Lines<'a>) -> Option<&'a Frame> {
    let (before, after): (Vec<_>, Vec<_>) = (before.iter().collect(), after.iter().collect());
    let partners = if before.len() * after.len() > MAX_PAIRS {
        let numbered: HashMap<_, _> = (0..before.len()).map(|at| (before[at].0.line, at)).collect();
        after.iter().map(|(frame, _)| numbered.get(&frame.line).copied()).collect()
    } else {
        align(before.len(), after.len(), |old, new| {
            let ((old, was), (new, is)) = (before[old], after[new]);
            let alike = |a: f64, b: f64| a.min(b).powi(2) / a.max(b);
            let common =
                was.iter().filter_map(|(callee, cost)| Some(alike(*cost, *is.get(callee)?)));
            common.sum::<f64>() * if old.line == new.line { SAME_NUMBER } else { 1.0 }
        })
    };
    let cost = |calls: &Calls| calls.values().sum::<f64>();
    let growths = after.iter().zip(partners).map(|((frame, calls), partner)| {
        (**frame, cost(calls) - partner.map_or(0.0, |at| cost(before[at].1)))
    });
    growths.filter(|(_, growth)| *growth > 0.0).max_by(|a, b| a.1.total_cmp(&b.1)).map(|one| one.0)
}

/// Pairs two lists in order, for the largest sum of likeness. Gives each new item's old one.
fn align(olds: usize, news: usize, likeness: impl Fn(usize, usize) -> f64) -> Vec<Option<usize>> {
    let mut best = vec![vec![0.0_f64; news + 1]; olds + 1];
    for (old, new) in (0..olds).flat_map(|old| (0..news).map(move |new| (old, new))) {
        let paired = best[old][new] + likeness(old, new);
        best[old + 1][new + 1] = paired.max(best[old][new + 1]).max(best[old + 1][new]);
    }
    let (mut partners, mut old, mut new) = (vec![None; news], olds, news);
    while old > 0 && new > 0 {
        if best[old - 1][new] >= best[old][new] {
            old -= 1;
        } else if best[old][new - 1] >= best[old][new] {
            new -= 1;
        } else {
            (old, new) = (old - 1, new - 1);
            partners[new] = Some(old);
        }
    }
    partners
}
