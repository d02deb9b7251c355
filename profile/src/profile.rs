//! Stacks with their values: what a query returns and what a file holds.

use std::collections::BTreeMap;
use std::iter::Sum;
use std::ops::AddAssign;

use crate::{Frame, Node, ProfileType, Stacks};

/// What was measured on one stack. Sums stop at `u64::MAX` and never wrap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    /// The estimate, in the unit of the profile's type.
    pub value: u64,
    /// How many recorded stacks stand behind the estimate; 0 where a file does not say.
    pub observations: u64,
}

impl AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.value = self.value.saturating_add(other.value);
        self.observations = self.observations.saturating_add(other.observations);
    }
}

impl Sum for Weight {
    fn sum<I: Iterator<Item = Self>>(weights: I) -> Self {
        let mut sum = Self::default();
        weights.for_each(|weight| sum += weight);
        sum
    }
}

/// One profile type's stacks and their weights.
#[derive(Clone, Debug)]
pub struct Profile {
    /// What the values measure.
    pub profile_type: ProfileType,
    /// The stacks that `weights` refers to. It may hold others as well.
    pub stacks: Stacks,
    /// Each stack's own weight, without that of its callees.
    pub weights: BTreeMap<Node, Weight>,
}

impl Profile {
    /// A profile with no stacks.
    pub fn new(profile_type: ProfileType) -> Self {
        Self { profile_type, stacks: Stacks::default(), weights: BTreeMap::new() }
    }

    /// Adds weight to a stack, given root first.
    pub fn add<'a>(&mut self, frames: impl IntoIterator<Item = &'a Frame>, weight: Weight) {
        *self.weights.entry(self.stacks.insert(frames)).or_default() += weight;
    }

    /// The sum over all stacks.
    pub fn total(&self) -> Weight {
        self.weights.values().copied().sum()
    }
}
