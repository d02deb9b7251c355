//! The merged tree that a differential flame graph draws.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Diff;
use super::scale::float;
use crate::flame::{Flame, FlameFrame};
use crate::top::Sums;
use crate::{Profile, Weight};

/// The stacks of both sides as one tree.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct DiffTree {
    /// The frames that the nodes refer to. Matched by function, they have no line.
    pub frames: Vec<FlameFrame>,
    /// The tree.
    pub nodes: DiffNodes,
}

/// Columns of equal length, in preorder, with siblings sorted by text. There is no root node.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct DiffNodes {
    /// The caller's position, or -1 at the top level.
    pub parent: Vec<i64>,
    /// A position in `frames`.
    pub frame: Vec<usize>,
    /// The baseline's value without that of callees, in the type's unit.
    pub baseline_self: Vec<u64>,
    /// The same with that of callees.
    pub baseline_total: Vec<u64>,
    /// The current side's value without that of callees.
    pub current_self: Vec<u64>,
    /// The same with that of callees.
    pub current_total: Vec<u64>,
    /// The change in the total, after normalizing.
    pub change: Vec<f64>,
    /// How far `change` may be out through sampling; null where that is unknown.
    pub margin: Vec<Option<f64>>,
}

impl Diff {
    /// A tree of at most `max_nodes` nodes. What is small on both sides is folded into `[other]`.
    pub fn tree(&self, max_nodes: usize) -> DiffTree {
        let (flame, places) = Flame::with_places(&self.outline(), max_nodes);
        let parents = flame.nodes.parent;
        let [before, after] = self.weights.each_ref().map(|weights| {
            let mut sums = vec![Sums::default(); parents.len()];
            for (node, &weight) in weights {
                if let Some(at) = places[node.index()] {
                    sums[at].own += weight;
                    sums[at].total += weight;
                }
            }
            for (at, parent) in parents.iter().enumerate().rev() {
                if let Ok(parent) = usize::try_from(*parent) {
                    let total = sums[at].total;
                    sums[parent].total += total;
                }
            }
            sums
        });
        let mut nodes =
            DiffNodes { parent: parents, frame: flame.nodes.frame, ..DiffNodes::default() };
        for (before, after) in before.into_iter().zip(after) {
            let figure = self.scale.compare([before.total, after.total]);
            nodes.baseline_self.push(before.own.value);
            nodes.baseline_total.push(before.total.value);
            nodes.current_self.push(after.own.value);
            nodes.current_total.push(after.total.value);
            nodes.change.push(figure.change);
            nodes.margin.push(figure.margin);
        }
        DiffTree { frames: flame.frames, nodes }
    }

    /// The sum of the normalized sides, in units so fine that no stack rounds to nothing.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "they saturate")]
    fn outline(&self) -> Profile {
        let whole = self.whole();
        let units = 1e15 / (whole.baseline + whole.current);
        let mut weights = BTreeMap::<_, Weight>::new();
        for (side, divisor) in self.weights.iter().zip(self.scale.divisors()) {
            for (node, weight) in side {
                let value = (float(weight.value) / divisor * units).ceil() as u64;
                *weights.entry(*node).or_default() += Weight { value, observations: 0 };
            }
        }
        Profile { profile_type: self.profile_type, stacks: self.stacks.clone(), weights }
    }
}
