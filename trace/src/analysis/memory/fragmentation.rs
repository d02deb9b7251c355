//! Memory that the allocator holds and no tensor uses.

use std::collections::BTreeMap;

use serde::Serialize;
use warpwatch_profile::Node;

use super::history::Life;
use super::{share, total};
use crate::read::snapshot::{Action, Allocator, Block, Segment, State};

/// The allocator rounds every request up to a multiple of this.
const ROUNDING: u64 = 512;

/// How reserved memory is split. Allocated, pending and free memory sum to it.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Fragmentation {
    /// How many segments there are.
    pub segments: usize,
    /// Their size.
    pub reserved_bytes: u64,
    /// The blocks that tensors hold.
    pub allocated_bytes: u64,
    /// What those tensors asked for, before rounding.
    pub requested_bytes: u64,
    /// Blocks that were freed, and that another stream may still use.
    pub pending_bytes: u64,
    /// Blocks that are cached for reuse.
    pub free_bytes: u64,
    /// The largest of them.
    pub largest_free_block_bytes: u64,
    /// Free blocks that share a segment with one in use, and so cannot go back to the driver.
    pub inactive_split_bytes: u64,
    /// How many of those there are.
    pub inactive_split_blocks: usize,
    /// Their share of the reserved memory.
    pub inactive_split_share: f64,
    /// Free blocks that only a private pool, such as a CUDA graph's, can use.
    pub private_free_bytes: u64,
}

impl Fragmentation {
    pub(super) fn of(segments: &[Segment]) -> Option<Self> {
        let blocks = |state, wanted: fn(&Segment) -> bool| {
            let blocks = segments.iter().filter(move |segment| wanted(segment));
            blocks.flat_map(|segment| &segment.blocks).filter(move |block| block.state == state)
        };
        let size = |state, wanted| total(blocks(state, wanted).map(|block: &Block| block.bytes));
        let any: fn(&Segment) -> bool = |_| true;
        // An expandable segment gives back its free pages, so PyTorch counts no splits there.
        let split: fn(&Segment) -> bool = |segment| {
            !segment.expandable && segment.blocks.iter().any(|block| block.state != State::Free)
        };
        let reserved_bytes = total(segments.iter().map(|segment| segment.bytes));
        let inactive_split_bytes = size(State::Free, split);
        (!segments.is_empty()).then(|| Self {
            segments: segments.len(),
            reserved_bytes,
            allocated_bytes: size(State::Allocated, any),
            requested_bytes: total(blocks(State::Allocated, any).map(|block| block.requested)),
            pending_bytes: size(State::Pending, any),
            free_bytes: size(State::Free, any),
            largest_free_block_bytes: (blocks(State::Free, any).map(|block| block.bytes))
                .fold(0, u64::max),
            inactive_split_bytes,
            inactive_split_blocks: blocks(State::Free, split).count(),
            inactive_split_share: share(inactive_split_bytes, reserved_bytes),
            private_free_bytes: size(State::Free, |segment| segment.private),
        })
    }
}

/// The longest stretch of one segment that no block used after an event.
pub(super) fn largest_gap(allocator: &Allocator, lives: &[Life<Node>], event: usize) -> u64 {
    let mut ranges = Ranges::default();
    for segment in &allocator.segments {
        ranges.add(segment.address, segment.bytes, segment.expandable);
    }
    for later in allocator.history[event..].iter().rev() {
        match later.action {
            Action::Reserve { .. } => ranges.cut(later.address, later.bytes),
            Action::Release { expandable } => ranges.add(later.address, later.bytes, expandable),
            _ => {}
        }
    }
    for life in lives.iter().filter(|life| life.is_live(event)) {
        ranges.cut(life.address, life.bytes.div_ceil(ROUNDING).saturating_mul(ROUNDING));
    }
    // Pages of an expandable segment that lie side by side are one stretch.
    let (mut largest, mut from, mut joins_at) = (0, 0, None);
    for (start, (end, expandable)) in ranges.0 {
        if !expandable || joins_at != Some(start) {
            from = start;
        }
        joins_at = expandable.then_some(end);
        largest = largest.max(end - from);
    }
    largest
}

/// Address ranges that do not overlap: for each start, the end and whether it is expandable.
#[derive(Default)]
struct Ranges(BTreeMap<u64, (u64, bool)>);

impl Ranges {
    fn add(&mut self, start: u64, bytes: u64, expandable: bool) {
        self.cut(start, bytes);
        let end = start.saturating_add(bytes);
        if start < end {
            self.0.insert(start, (end, expandable));
        }
    }

    fn cut(&mut self, from: u64, bytes: u64) {
        let to = from.saturating_add(bytes);
        while from < to
            && let Some((&start, &(end, expandable))) = self.0.range(..to).next_back()
            && end > from
        {
            self.0.remove(&start);
            self.0.extend((start < from).then_some((start, (from, expandable))));
            self.0.extend((to < end).then_some((to, (end, expandable))));
        }
    }
}
