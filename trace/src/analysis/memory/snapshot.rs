//! Memory from a snapshot.
//!
//! The segments tell the end, and the history only the latest changes. So the start is worked out
//! backwards: a block is older than the history if it is freed there without being allocated, or
//! if it is in use at the end and the history never touches it.

use std::collections::BTreeMap;

use warpwatch_profile::{FrameKind, Node, Stacks, Weight};

use super::history::{self, Ledger, Life};
use super::live::Origin;
use super::{
    DeviceMemory, Fragmentation, Level, Live, OutOfMemory, Peak, Site, fragmentation, total,
};
use crate::read::snapshot::{Action, Allocator, State};
use crate::study::Locations;

pub(super) fn analyze(device: u32, allocator: &Allocator, stacks: &Stacks) -> DeviceMemory {
    let (lives, stopped_early) = lives(allocator);
    let mut memory = DeviceMemory {
        device,
        events: allocator.history.len(),
        fragmentation: Fragmentation::of(&allocator.segments),
        ..DeviceMemory::default()
    };
    if allocator.history.is_empty() {
        memory.live_at_end = Some(live(stacks, &lives, 0));
        memory.notes.push(
            "The snapshot has no history, so it has no curve and no peak. \
             Call torch.cuda.memory._record_memory_history() before the work."
                .to_owned(),
        );
        return memory;
    }
    if stopped_early {
        memory.notes.push(
            "Recording stopped before the snapshot was taken, so the last segments differ from the \
             end of the curve. Blocks and segments that the history cannot place count as older than it."
                .to_owned(),
        );
    }
    let levels = levels(allocator, &lives);
    if levels[0].reserved_bytes.is_none() {
        let note =
            "The segments do not fit the history, so reserved memory over time is not known.";
        memory.notes.push(note.to_owned());
    }
    memory.peak = Peak::of(&levels);
    memory.curve = history::curve(&levels);
    memory.live_at_peak = memory.peak.map(|peak| {
        let at = peak.level.event;
        let older = lives.iter().filter(|life| life.born == 0 && life.is_live(at));
        let before_history_bytes = Some(total(older.map(|life| life.bytes)));
        Live { before_history_bytes, ..live(stacks, &lives, at) }
    });

    let mut failures = (1..).zip(&allocator.history).filter_map(|(at, event)| match event.action {
        Action::OutOfMemory { device_free } => Some((at, event, device_free)),
        _ => None,
    });
    memory.out_of_memory = failures.next().map(|(at, event, device_free_bytes)| OutOfMemory {
        level: levels[at],
        site: Site::new(stacks, origin(stacks, event.stack)),
        place: Some(event.place),
        requested_bytes: Some(event.bytes),
        device_free_bytes,
        largest_free_block_bytes: (!stopped_early && levels[at].reserved_bytes.is_some())
            .then(|| fragmentation::largest_gap(allocator, &lives, at)),
        failures: 1 + failures.count(),
    });
    memory
}

/// Every block's life, and whether the allocator went on after the history's end.
fn lives(allocator: &Allocator) -> (Vec<Life<Node>>, bool) {
    let mut ledger = Ledger::new();
    let older = |address, bytes, died, origin| Life { address, bytes, born: 0, died, origin };
    for (at, event) in (1..).zip(&allocator.history) {
        match event.action {
            Action::Allocate => ledger.allocate(at, event.address, event.bytes, event.stack),
            Action::Free if !ledger.release(at, event.address) => {
                ledger.lives.push(older(event.address, event.bytes, Some(at), Node::ROOT));
            }
            _ => {}
        }
    }
    let touched = touched(&ledger.lives);
    let (mut untouched, mut confirmed, mut newer) = (Vec::new(), 0, false);
    let blocks = allocator.segments.iter().flat_map(|segment| &segment.blocks);
    for block in blocks.filter(|block| block.state != State::Free) {
        let end = block.address.saturating_add(block.requested);
        let reach = touched[..touched.partition_point(|(start, _)| *start < end)].last();
        if ledger.open_at(block.address).is_some_and(|life| life.bytes <= block.bytes) {
            confirmed += 1;
        } else if reach.is_some_and(|(_, reach)| *reach > block.address) {
            newer = true;
        } else {
            untouched.push(older(block.address, block.requested, None, block.stack));
        }
    }
    let stopped_early = newer || confirmed < ledger.open_count();
    ledger.lives.extend(untouched);
    (ledger.lives, stopped_early)
}

/// The blocks' addresses in order, each with the furthest end of any block up to it.
fn touched(lives: &[Life<Node>]) -> Vec<(u64, u64)> {
    let mut ranges: Vec<_> =
        lives.iter().map(|life| (life.address, life.address.saturating_add(life.bytes))).collect();
    ranges.sort_unstable();
    let mut reach = 0;
    for (_, end) in &mut ranges {
        reach = reach.max(*end);
        *end = reach;
    }
    ranges
}

/// The level before the first event, and after each. The history must not be empty.
fn levels(allocator: &Allocator, lives: &[Life<Node>]) -> Vec<Level> {
    let history = &allocator.history;
    let mut changes = vec![0_i128; history.len() + 1];
    for life in lives {
        changes[life.born] += i128::from(life.bytes);
        if let Some(died) = life.died {
            changes[died] -= i128::from(life.bytes);
        }
    }
    let reserves = history.iter().map(|event| match event.action {
        Action::Reserve { .. } => i128::from(event.bytes),
        Action::Release { .. } => -i128::from(event.bytes),
        _ => 0,
    });
    let at_end = total(allocator.segments.iter().map(|segment| segment.bytes));
    let reserved_at_start = i128::from(at_end) - reserves.clone().sum::<i128>();

    let (mut allocated, mut reserved, mut fits) = (0, 0, true);
    let mut levels = Vec::with_capacity(changes.len());
    for (event, reserve) in std::iter::once(reserved_at_start).chain(reserves).enumerate() {
        allocated += changes[event];
        reserved += reserve;
        fits &= reserved >= allocated;
        let times = history[event.saturating_sub(1)].time.zip(history[0].time);
        levels.push(Level {
            event,
            time: times.map(|(time, first)| time - first),
            allocated_bytes: u64::try_from(allocated).ok(),
            growth_bytes: i64::try_from(allocated - changes[0]).unwrap_or(i64::MAX),
            reserved_bytes: u64::try_from(reserved).ok(),
        });
    }
    if !fits {
        for level in &mut levels {
            level.reserved_bytes = None;
        }
    }
    levels
}

fn live(stacks: &Stacks, lives: &[Life<Node>], event: usize) -> Live {
    let mut by_stack = BTreeMap::<Node, Weight>::new();
    for life in lives.iter().filter(|life| life.is_live(event)) {
        *by_stack.entry(life.origin).or_default() += Weight { value: life.bytes, observations: 1 };
    }
    let all = total(by_stack.values().map(|weight| weight.value));
    let blocks: Vec<_> =
        by_stack.into_iter().map(|(stack, weight)| (origin(stacks, stack), weight)).collect();
    Live::new(stacks, &blocks, all)
}

/// Where no frame is model code, the innermost Python frame is the best that there is.
fn origin(stacks: &Stacks, stack: Node) -> Origin {
    let is_python = |frame: &_| stacks.frame(*frame).kind == FrameKind::Python;
    let mut python: Vec<_> = stacks.ancestry(stack).filter(is_python).collect();
    python.reverse();
    let line = Locations::line_among(python.iter().map(|frame| stacks.frame(*frame)));
    Origin {
        line: line.map_or(python.last(), |at| python.get(at)).copied(),
        operator: stacks.ancestry(stack).take_while(|frame| !is_python(frame)).last(),
        stack,
    }
}
