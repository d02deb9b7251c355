//! The level of memory after each event, and the life of each block.

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::Nanos;
use crate::analysis::thin::keep_extremes;

/// About how many points a curve keeps.
const CURVE_POINTS: usize = 1000;

/// How much memory was in use at a moment.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Level {
    /// How many of the device's events had happened.
    pub event: usize,
    /// The moment, from the first event. Early snapshots have no times.
    #[serde(rename = "time_us", skip_serializing_if = "Option::is_none")]
    pub time: Option<Nanos>,
    /// What tensors held. Early traces record only changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocated_bytes: Option<u64>,
    /// How much more that is than before the first event.
    pub growth_bytes: i64,
    /// What the allocator held, in use or cached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reserved_bytes: Option<u64>,
}

impl Level {
    /// What the allocator held that no tensor did.
    pub fn cached_bytes(&self) -> Option<u64> {
        self.reserved_bytes?.checked_sub(self.allocated_bytes?)
    }
}

/// The first moment at which the most was allocated.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Peak {
    /// The level then.
    #[serde(flatten)]
    pub level: Level,
    /// The most that was reserved at any moment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub most_reserved_bytes: Option<u64>,
}

impl Peak {
    pub(super) fn of(levels: &[Level]) -> Option<Self> {
        Some(Self {
            level: *levels.iter().rev().max_by_key(|level| level.growth_bytes)?,
            most_reserved_bytes: levels.iter().filter_map(|level| level.reserved_bytes).max(),
        })
    }
}

pub(super) fn curve(levels: &[Level]) -> Vec<Level> {
    let mut kept = keep_extremes(levels, CURVE_POINTS, |level| level.growth_bytes);
    kept.extend((0..levels.len()).rev().max_by_key(|at| levels[*at].reserved_bytes));
    kept.sort_unstable();
    kept.dedup();
    kept.into_iter().map(|at| levels[at]).collect()
}

/// One block, from its allocation to its release. Both are counted as in [`Level::event`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Life<T> {
    pub address: u64,
    pub bytes: u64,
    /// Zero for a block that is older than the history.
    pub born: usize,
    pub died: Option<usize>,
    pub origin: T,
}

impl<T> Life<T> {
    pub fn is_live(&self, event: usize) -> bool {
        self.born <= event && self.died.is_none_or(|died| event < died)
    }
}

/// Pairs releases with allocations by address.
pub(super) struct Ledger<T> {
    pub lives: Vec<Life<T>>,
    open: FxHashMap<u64, usize>,
}

impl<T> Ledger<T> {
    pub fn new() -> Self {
        Self { lives: Vec::new(), open: FxHashMap::default() }
    }

    /// A block that was still open at the address must have been released unseen.
    pub fn allocate(&mut self, event: usize, address: u64, bytes: u64, origin: T) {
        self.release(event, address);
        self.open.insert(address, self.lives.len());
        self.lives.push(Life { address, bytes, born: event, died: None, origin });
    }

    /// Whether the history has the block's allocation.
    pub fn release(&mut self, event: usize, address: u64) -> bool {
        self.open.remove(&address).map(|at| self.lives[at].died = Some(event)).is_some()
    }

    /// The block that was never released from an address.
    pub fn open_at(&self, address: u64) -> Option<&Life<T>> {
        self.open.get(&address).map(|at| &self.lives[*at])
    }

    pub fn open_count(&self) -> usize {
        self.open.len()
    }
}
