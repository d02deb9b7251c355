//! A profile as the tree that a flame graph draws, cut to a size that a browser can hold.
//!
//! ```
//! use warpwatch_profile::{ProfileType, flame::Flame, folded};
//!
//! let profile = folded::read(b"main;work 3\nmain 1\n", ProfileType::Cpu)?;
//! assert_eq!(Flame::new(&profile, Flame::DEFAULT_MAX_NODES).nodes.total, [4, 3]);
//! # Ok::<(), folded::FoldedError>(())
//! ```

use std::cmp::Reverse;

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use crate::{Frame, FrameKind, Node, Profile, ProfileType, Unit, Weight};

/// A tree of stacks with their values.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Flame {
    /// What the values measure.
    #[serde(rename = "type")]
    pub profile_type: ProfileType,
    /// The unit of the values.
    pub unit: Unit,
    /// The sum over all stacks.
    pub total: u64,
    /// How many recorded stacks stand behind the total.
    pub observations: u64,
    /// The frames that the nodes refer to.
    pub frames: Vec<FlameFrame>,
    /// The tree.
    pub nodes: FlameNodes,
}

/// A frame with its text.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct FlameFrame {
    /// Where the frame comes from.
    pub kind: FrameKind,
    /// The function.
    pub name: String,
    /// The source file or library; empty where there is none.
    pub file: String,
    /// The line; 0 where there is none.
    pub line: u32,
    /// The folded form.
    pub text: String,
}

/// Columns of equal length, in preorder, with siblings sorted by text. There is no root node.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct FlameNodes {
    /// The caller's position, or -1 at the top level.
    pub parent: Vec<i64>,
    /// A position in `frames`.
    pub frame: Vec<usize>,
    /// The value without that of callees.
    #[serde(rename = "self")]
    pub own: Vec<u64>,
    /// The value with that of callees.
    pub total: Vec<u64>,
    /// The observations behind `total`.
    pub observations: Vec<u64>,
}

/// A node while the tree is being cut. Branch 0 is the root, and parents come first.
#[derive(Clone, Copy, Default)]
struct Branch {
    parent: usize,
    frame: usize,
    own: u64,
    total: Weight,
}

impl Flame {
    /// More than a screen can show, and little for a browser to load.
    pub const DEFAULT_MAX_NODES: usize = 20_000;
    /// Stands for the callees that were too small to keep.
    pub const OTHER: &str = "[other]";
    /// Stands for values that came with no frames.
    pub const NO_STACK: &str = "[no stack]";

    /// Builds a tree of at most `max_nodes` nodes, and at least one if there is any value.
    ///
    /// The smallest subtrees are folded into a child named [`Self::OTHER`], so no total changes.
    pub fn new(profile: &Profile, max_nodes: usize) -> Self {
        Self::with_places(profile, max_nodes).0
    }

    /// Also gives, for each of the profile's stacks, the position of the node that holds its value.
    pub(crate) fn with_places(profile: &Profile, max_nodes: usize) -> (Self, Vec<Option<usize>>) {
        let markers = [Self::NO_STACK, Self::OTHER].map(Frame::marker);
        let frames: Vec<_> = profile.stacks.frames().chain(&markers).collect();
        let mut branches = weigh(profile, frames.len() - 2);
        let first_other = branches.len();
        let mut children = cut(&mut branches, max_nodes, frames.len() - 1);

        let texts: Vec<_> = frames.iter().map(ToString::to_string).collect();
        let (mut nodes, mut used) = (FlameNodes::default(), IndexSet::new());
        let (mut pending, mut position) = (vec![(0, -1)], -1);
        let (mut places, mut others) = (vec![None; first_other], vec![None; first_other]);
        while let Some((at, parent)) = pending.pop() {
            if at > 0 {
                position += 1;
                let place = places.get_mut(at).unwrap_or(&mut others[branches[at].parent]);
                *place = Some(nodes.parent.len());
                nodes.parent.push(parent);
                nodes.frame.push(used.insert_full(branches[at].frame).0);
                nodes.own.push(branches[at].own);
                nodes.total.push(branches[at].total.value);
                nodes.observations.push(branches[at].total.observations);
            }
            children[at].sort_by_key(|child| Reverse(&texts[branches[*child].frame]));
            pending.extend(children[at].iter().map(|child| (*child, position)));
        }
        for at in 1..first_other {
            if places[at].is_none() {
                others[at] = others[branches[at].parent];
                places[at] = others[at];
            }
        }
        let describe = |at: usize| {
            let Frame { kind, name, file, line, .. } = frames[at].clone();
            FlameFrame { kind, name, file, line, text: texts[at].clone() }
        };
        let flame = Self {
            profile_type: profile.profile_type,
            unit: profile.profile_type.unit(),
            total: branches[0].total.value,
            observations: branches[0].total.observations,
            frames: used.into_iter().map(describe).collect(),
            nodes,
        };
        (flame, places)
    }
}

fn weigh(profile: &Profile, no_stack: usize) -> Vec<Branch> {
    let mut branches = vec![Branch::default()];
    let nodes = profile.stacks.nodes().map(|(_, parent, frame)| (parent.index(), frame.index()));
    branches.extend(nodes.chain([(0, no_stack)]).map(|(parent, frame)| Branch {
        parent,
        frame,
        ..Branch::default()
    }));
    for (&node, &weight) in &profile.weights {
        let at = if node == Node::ROOT { branches.len() - 1 } else { node.index() };
        (branches[at].own, branches[at].total) = (weight.value, weight);
    }
    for at in (1..branches.len()).rev() {
        let Branch { parent, total, .. } = branches[at];
        branches[parent].total += total;
    }
    branches
}

/// Keeps the largest branches, adds one for the rest of each parent, and returns the children.
fn cut(branches: &mut Vec<Branch>, max_nodes: usize, other: usize) -> Vec<Vec<usize>> {
    let mut order: Vec<_> =
        (1..branches.len()).filter(|at| branches[*at].total != Weight::default()).collect();
    let mut kept = order.len();
    if kept > max_nodes {
        // The sort is stable, so a parent still comes before a child that is as large.
        order.sort_by_key(|at| Reverse(branches[*at].total.value));
        let mut left_out = vec![0_usize; branches.len()];
        for &at in &order {
            left_out[branches[at].parent] += 1;
        }
        let mut size = 1;
        let fits = order.iter().take_while(|&&at| {
            let parent = branches[at].parent;
            left_out[parent] -= 1;
            size += usize::from(left_out[at] > 0) + usize::from(left_out[parent] > 0);
            size <= max_nodes
        });
        kept = fits.count();
    }
    let mut children = vec![Vec::new(); branches.len()];
    let mut is_kept = vec![false; branches.len()];
    is_kept[0] = true;
    for &at in &order[..kept] {
        is_kept[at] = true;
        children[branches[at].parent].push(at);
    }
    let mut rests = indexmap::IndexMap::<usize, Weight>::new();
    for branch in order[kept..].iter().map(|at| branches[*at]).filter(|one| is_kept[one.parent]) {
        *rests.entry(branch.parent).or_default() += branch.total;
    }
    for (parent, total) in rests {
        children[parent].push(branches.len());
        children.push(Vec::new());
        branches.push(Branch { parent, frame: other, own: total.value, total });
    }
    children
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::folded;

    fn flame(text: &str, max_nodes: usize) -> Flame {
        Flame::new(&folded::read(text.as_bytes(), ProfileType::Cpu).unwrap(), max_nodes)
    }

    fn texts(flame: &Flame) -> Vec<&str> {
        flame.nodes.frame.iter().map(|at| flame.frames[*at].text.as_str()).collect()
    }

    #[test]
    fn nodes_are_in_preorder_with_siblings_by_text() {
        let flame = flame("m;z 1\nm;a;k 2\nm 4\nb 8\n 16\nunused 0", 100);
        assert_eq!(texts(&flame), ["[no stack]", "b", "m", "a", "k", "z"]);
        assert_eq!(
            json!(flame.nodes),
            json!({
                "parent": [-1, -1, -1, 2, 3, 2], "frame": [0, 1, 2, 3, 4, 5],
                "self": [16, 8, 4, 0, 2, 1], "total": [16, 8, 7, 2, 2, 1],
                "observations": [0, 0, 0, 0, 0, 0],
            })
        );
    }

    #[test]
    fn the_smallest_subtrees_are_folded_first() {
        let flame = flame("m;big 90\nm;small;deep 3\nm;tiny 2\nm 5", 3);
        assert_eq!(texts(&flame), ["m", "[other]", "big"]);
        assert_eq!(flame.nodes.own, [5, 5, 90]);
    }

    #[test]
    fn no_limit_changes_a_total() {
        let mut random = fastrand::Rng::with_seed(5);
        let frames = ["a", "b", "c"].map(Frame::other);
        for max_nodes in 1..200 {
            let mut profile = Profile::new(ProfileType::Cpu);
            for _ in 0..40 {
                let stack: Vec<_> =
                    (0..random.usize(..6)).map(|_| &frames[random.usize(..3)]).collect();
                profile.add(stack, Weight { value: random.u64(..9), observations: 1 });
            }
            let Flame { nodes, total, observations, .. } = Flame::new(&profile, max_nodes);
            assert!(nodes.total.len() <= max_nodes);
            assert_eq!((total, observations), (profile.total().value, 40));
            let below = |parent| -> u64 {
                let all = nodes.parent.iter().zip(&nodes.total);
                all.filter(|(one, _)| **one == parent).map(|(_, total)| total).sum()
            };
            assert_eq!(below(-1), total);
            for (position, (own, total)) in (0..).zip(nodes.own.iter().zip(&nodes.total)) {
                assert_eq!(own + below(position), *total);
            }
        }
    }
}
