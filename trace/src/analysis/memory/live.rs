//! What is allocated at one moment, by who asked for it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;
use warpwatch_profile::flame::Flame;
use warpwatch_profile::{FrameIndex, Node, Profile, ProfileType, Stacks, Weight};

use super::{share, total};

const MOST_HOLDERS: usize = 100;
const MOST_FRAMES: usize = 128;
const FLAME_NODES: usize = 2000;

/// Who asked for memory, within one [`Stacks`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Origin {
    pub line: Option<FrameIndex>,
    pub operator: Option<FrameIndex>,
    pub stack: Node,
}

/// Who asked for memory.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Site {
    /// The innermost line of model code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
    /// The operator, or the node of the backward pass.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operator: Option<String>,
    /// The innermost frames, root first.
    pub stack: Vec<String>,
}

impl Site {
    pub(super) fn new(stacks: &Stacks, origin: Origin) -> Self {
        let frames = stacks.path(origin.stack);
        let frames = &frames[frames.len().saturating_sub(MOST_FRAMES)..];
        Self {
            location: origin.line.map(|line| stacks.frame(line).to_string()),
            operator: origin.operator.map(|operator| stacks.frame(operator).name.clone()),
            stack: frames.iter().map(ToString::to_string).collect(),
        }
    }

    /// The operator and the line, as far as they are known.
    pub(super) fn describe(&self) -> Option<String> {
        match (&self.operator, &self.location) {
            (Some(operator), Some(location)) => Some(format!("{operator} in {location}")),
            (Some(node), None) if node.ends_with("AccumulateGrad") => {
                Some(format!("{node} (the parameters' gradients)"))
            }
            (operator, location) => operator.as_ref().or(location.as_ref()).cloned(),
        }
    }
}

/// The blocks that one line and operator hold.
#[derive(Clone, Debug, Serialize)]
pub struct Holder {
    /// The line and operator, with the stack that holds most of their bytes.
    #[serde(flatten)]
    pub site: Site,
    /// The blocks' size.
    pub size_bytes: u64,
    /// Its share of all that is allocated.
    pub share: f64,
    /// How many blocks there are.
    pub blocks: u64,
}

/// What is allocated at one moment. The holders, the omitted and the unattributed sum to the total.
#[derive(Clone, Debug, Serialize)]
pub struct Live {
    /// All of it.
    pub total_bytes: u64,
    /// The largest holders, largest first.
    pub holders: Vec<Holder>,
    /// What smaller holders have.
    pub omitted_bytes: u64,
    /// What the input has no line or operator for.
    pub unattributed_bytes: u64,
    /// The part of the total that was allocated before the history begins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before_history_bytes: Option<u64>,
    /// All of it by stack.
    #[serde(skip)]
    pub flame: Flame,
}

impl Live {
    /// `blocks` may leave some of `total_bytes` unexplained.
    pub(super) fn new(stacks: &Stacks, blocks: &[(Origin, Weight)], total_bytes: u64) -> Self {
        let mut by_origin = BTreeMap::<_, Weight>::new();
        for (origin, weight) in blocks {
            *by_origin.entry(*origin).or_default() += *weight;
        }
        let by_origin: Vec<_> = by_origin.into_iter().collect();

        let mut groups: Vec<_> = by_origin
            .chunk_by(|(a, _), (b, _)| (a.line, a.operator) == (b.line, b.operator))
            .filter_map(|group| {
                let (origin, _) = group.iter().max_by_key(|(_, weight)| weight.value)?;
                origin.line.or(origin.operator)?;
                Some((*origin, group.iter().map(|(_, weight)| *weight).sum::<Weight>()))
            })
            .collect();
        groups.sort_by_key(|(_, weight)| Reverse(weight.value));
        let sizes = || groups.iter().map(|(_, weight)| weight.value);

        let mut profile = Profile::new(ProfileType::GpuAlloc);
        for (origin, weight) in &by_origin {
            profile.add(stacks.path(origin.stack), *weight);
        }
        let unexplained = total_bytes.saturating_sub(profile.total().value);
        profile.add([], Weight { value: unexplained, observations: 0 });

        Self {
            total_bytes,
            holders: (groups.iter().take(MOST_HOLDERS))
                .map(|(origin, weight)| Holder {
                    site: Site::new(stacks, *origin),
                    size_bytes: weight.value,
                    share: share(weight.value, total_bytes),
                    blocks: weight.observations,
                })
                .collect(),
            omitted_bytes: total(sizes().skip(MOST_HOLDERS)),
            unattributed_bytes: total_bytes.saturating_sub(total(sizes())),
            before_history_bytes: None,
            flame: Flame::new(&profile, FLAME_NODES),
        }
    }
}
