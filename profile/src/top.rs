//! A profile's functions, costliest first. A stack counts once, however often a function recurs in it.
//!
//! ```
//! use warpwatch_profile::top::{self, By, Column};
//! use warpwatch_profile::{ProfileType, folded};
//!
//! let profile = folded::read(b"f (a.py:1);f (a.py:2) 3\nf (a.py:3) 1\n", ProfileType::Cpu)?;
//! let (frame, sums) = &top::rank(&profile, By::Function, Column::Own)[0];
//! assert_eq!((frame.line, sums.total.value), (2, 4));
//! # Ok::<(), folded::FoldedError>(())
//! ```

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::flame::Flame;
use crate::{Frame, FrameIndex, Node, Profile, Stacks, Weight};

/// What one row of a table stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum By {
    /// All lines of a Python function together.
    #[default]
    Function,
    /// Each line apart.
    Line,
}

/// The figure that orders a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Column {
    /// Without callees.
    #[serde(rename = "self")]
    Own,
    /// With callees.
    Total,
}

/// What was measured in a frame or a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sums {
    /// Without callees.
    pub own: Weight,
    /// With callees.
    pub total: Weight,
}

impl Sums {
    /// The column's value, and then the other's to break a tie.
    fn order(self, column: Column) -> (u64, u64) {
        match column {
            Column::Own => (self.own.value, self.total.value),
            Column::Total => (self.total.value, self.own.value),
        }
    }
}

/// Every function or line that has a value. A function is given as its costliest line.
pub fn rank(profile: &Profile, by: By, column: Column) -> Vec<(Frame, Sums)> {
    let mut stacks = Stacks::default();
    let groups: Vec<_> =
        profile.stacks.frames().map(|frame| stacks.intern(&by.group(frame))).collect();
    let weights = replant(profile, &groups, &mut stacks);
    let mut rows: Vec<_> = stacks.frames().cloned().zip(sum_by_frame(&stacks, &weights)).collect();

    let lines = profile.stacks.frames().zip(sum_by_frame(&profile.stacks, &profile.weights));
    let mut lines: Vec<_> = lines.zip(groups).collect();
    lines.sort_by_key(|((frame, sums), _)| (sums.order(column), Reverse(frame.line)));
    for ((frame, _), group) in lines {
        rows[group.index()].0.line = frame.line;
    }
    rows.retain(|(_, sums)| sums.total.value > 0);
    rows.sort_by(|(a, of_a), (b, of_b)| of_b.order(column).cmp(&of_a.order(column)).then(a.cmp(b)));
    rows
}

impl By {
    /// The frame that stands for all of a row's.
    pub(crate) fn group(self, frame: &Frame) -> Frame {
        Frame { line: if self == Self::Line { frame.line } else { 0 }, ..frame.clone() }
    }
}

/// Adds a profile's stacks to another tree, with each frame replaced by its entry in `frames`.
pub(crate) fn replant(
    profile: &Profile,
    frames: &[FrameIndex],
    tree: &mut Stacks,
) -> BTreeMap<Node, Weight> {
    let mut nodes = vec![Node::ROOT];
    for (_, parent, frame) in profile.stacks.nodes() {
        nodes.push(tree.child(nodes[parent.index()], frames[frame.index()]));
    }
    if profile.weights.contains_key(&Node::ROOT) {
        nodes[0] = tree.insert([&Frame::marker(Flame::NO_STACK)]);
    }
    let mut weights = BTreeMap::<_, Weight>::new();
    for (node, weight) in &profile.weights {
        *weights.entry(nodes[node.index()]).or_default() += *weight;
    }
    weights
}

/// The sums of each node, by its index.
pub(crate) fn sum_by_node(stacks: &Stacks, weights: &BTreeMap<Node, Weight>) -> Vec<Sums> {
    let mut sums = vec![Sums::default(); stacks.node_count()];
    for (node, &weight) in weights {
        sums[node.index()] = Sums { own: weight, total: weight };
    }
    for (node, parent, _) in stacks.nodes().rev() {
        let total = sums[node.index()].total;
        sums[parent.index()].total += total;
    }
    sums
}

/// The sums of each frame, by its index.
pub(crate) fn sum_by_frame(stacks: &Stacks, weights: &BTreeMap<Node, Weight>) -> Vec<Sums> {
    let nodes = sum_by_node(stacks, weights);
    let mut callees = vec![Vec::new(); nodes.len()];
    for (node, parent, frame) in stacks.nodes() {
        callees[parent.index()].push((node, frame));
    }
    let mut sums = vec![Sums::default(); stacks.frames().len()];
    let (mut path, mut on_path) = (Vec::<usize>::new(), vec![0_u32; sums.len()]);
    let mut pending: Vec<_> = callees[0].iter().map(|callee| (*callee, 0)).collect();
    while let Some(((node, frame), depth)) = pending.pop() {
        let (node, frame) = (node.index(), frame.index());
        for left in path.drain(depth..) {
            on_path[left] -= 1;
        }
        sums[frame].own += nodes[node].own;
        if on_path[frame] == 0 {
            sums[frame].total += nodes[node].total;
        }
        on_path[frame] += 1;
        path.push(frame);
        pending.extend(callees[node].iter().map(|callee| (*callee, depth + 1)));
    }
    sums
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ProfileType, folded};

    fn rows(by: By, column: Column) -> Vec<String> {
        let text = "f (a.py:1);g;f (a.py:2) 6\nf (a.py:1);f (a.py:1);g 3\nf (b/a.py:1) 2\n 1\nh 0";
        let profile = folded::read(text.as_bytes(), ProfileType::Cpu).unwrap();
        let rows = rank(&profile, by, column).into_iter();
        rows.map(|(frame, sums)| format!("{frame} {} {}", sums.own.value, sums.total.value))
            .collect()
    }

    #[test]
    fn a_function_counts_once_in_a_stack_and_shows_its_costliest_line() {
        assert_eq!(
            rows(By::Function, Column::Own),
            ["f (a.py:2) 6 9", "g 3 9", "f (b/a.py:1) 2 2", "[no stack] 1 1"]
        );
        assert_eq!(rows(By::Function, Column::Total)[0], "f (a.py:1) 6 9");
    }

    #[test]
    fn lines_can_be_kept_apart() {
        assert_eq!(
            rows(By::Line, Column::Total)[..3],
            ["g 3 9", "f (a.py:1) 0 9", "f (a.py:2) 6 6"]
        );
    }
}
