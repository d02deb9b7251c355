//! Faults that need no baseline, and users' threshold rules.

use warpwatch_profile::Selector;
use warpwatch_profile::time::Time;
use warpwatch_store::{Store, StoreError};

use crate::{Kind, Known, Review, Tuning};

/// The kinds that are found, and ended, here.
pub const KINDS: [Kind; 7] = [
    Kind::Straggler,
    Kind::GpuThrottling,
    Kind::CpuThrottling,
    Kind::MemoryGrowth,
    Kind::Stall,
    Kind::PinnedWorkers,
    Kind::Rule,
];

/// A user's threshold.
#[derive(Clone, Debug)]
pub struct Rule;

impl std::str::FromStr for Rule {
    type Err = String;

    fn from_str(_: &str) -> Result<Self, String> {
        todo!()
    }
}

pub(crate) struct Diagnoser;

impl Diagnoser {
    pub fn new(_service: &str, _selector: &Selector, _tuning: &Tuning) -> Self {
        Self
    }

    /// Reads what reviews at any time from `first` to `last` need.
    pub async fn load(
        &mut self,
        _store: &Store,
        _first: Time,
        _last: Time,
    ) -> Result<(), StoreError> {
        Ok(())
    }

    pub async fn review(
        &mut self,
        _store: &Store,
        _now: Time,
        _known: &[Known],
    ) -> Result<Review, StoreError> {
        Ok(Review::default())
    }
}
