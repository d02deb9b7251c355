//! Memory from the allocator's reports in a timeline.

use std::cmp::Reverse;

use warpwatch_profile::{Frame, Node, Stacks, Weight};

use super::history::{self, Ledger};
use super::live::Origin;
use super::{DeviceMemory, Level, Live, OutOfMemory, Peak, Site, total};
use crate::study::Study;
use crate::timeline::{HostKind, MemorySample};

/// Only this many of the largest live blocks are traced to their stacks.
const MOST_TRACED: usize = 10_000;

pub(super) fn analyze(study: &Study, samples: &[&MemorySample]) -> Option<DeviceMemory> {
    let levels = levels(samples)?;
    let peak = Peak::of(&levels)?;
    let mut memory = DeviceMemory {
        device: samples.first()?.device,
        events: samples.len(),
        peak: Some(peak),
        curve: history::curve(&levels),
        out_of_memory: out_of_memory(study, samples, &levels),
        ..DeviceMemory::default()
    };
    match peak.level.allocated_bytes {
        None => memory.notes.push(
            "The trace records changes but no totals, so the curve counts from the level at its start."
                .to_owned(),
        ),
        Some(allocated) if samples.iter().any(|sample| sample.address.is_some()) => {
            memory.live_at_peak = live(study, &samples[..peak.level.event], allocated);
            if memory.live_at_peak.is_none() {
                let note = "The trace misses some releases, so what is live at the peak is not known.";
                memory.notes.push(note.to_owned());
            }
        }
        Some(_) => {}
    }
    if samples.iter().all(|sample| sample.address.is_none()) {
        let note = "The events have no addresses, so what is live at the peak is not known.";
        memory.notes.push(note.to_owned());
    }
    Some(memory)
}

/// The level before the first sample, and after each.
fn levels(samples: &[&MemorySample]) -> Option<Vec<Level>> {
    let change = |sample: &MemorySample| sample.change.filter(|_| !sample.out_of_memory);
    samples.iter().find(|sample| sample.allocated.is_some() || sample.change.is_some())?;
    // The first total, less the changes that led up to it.
    let start = samples.iter().position(|sample| sample.allocated.is_some()).and_then(|at| {
        let changes = samples[..=at].iter().filter_map(|sample| change(sample));
        let changes = changes.fold(0, i64::saturating_add);
        Some(samples[at].allocated?.saturating_sub_signed(changes))
    });
    let mut level = Level {
        event: 0,
        time: Some(samples[0].time),
        allocated_bytes: start,
        growth_bytes: 0,
        reserved_bytes: samples[0].reserved,
    };
    let mut levels = vec![level];
    for sample in samples {
        level.event += 1;
        level.time = Some(sample.time);
        level.reserved_bytes = sample.reserved.or(level.reserved_bytes);
        level.growth_bytes = match sample.allocated.zip(start) {
            Some((now, start)) => now.checked_signed_diff(start)?,
            None => level.growth_bytes.saturating_add(change(sample).unwrap_or(0)),
        };
        level.allocated_bytes = start.map(|start| start.saturating_add_signed(level.growth_bytes));
        levels.push(level);
    }
    Some(levels)
}

/// What is live after the last of the samples. None if that is more than the allocator's own total.
fn live(study: &Study, samples: &[&MemorySample], allocated: u64) -> Option<Live> {
    let mut ledger = Ledger::new();
    for (event, sample) in (1..).zip(samples).filter(|(_, sample)| !sample.out_of_memory) {
        let Some((address, change)) = sample.address.zip(sample.change) else { continue };
        match u64::try_from(change) {
            Ok(bytes) => ledger.allocate(event, address, bytes, *sample),
            Err(_) => drop(ledger.release(event, address)),
        }
    }
    let mut lives = ledger.lives;
    lives.retain(|life| life.died.is_none());
    lives.sort_by_key(|life| Reverse(life.bytes));
    let older = allocated.checked_sub(total(lives.iter().map(|life| life.bytes)))?;
    let mut stacks = Stacks::default();
    let blocks: Vec<_> = (lives.iter().take(MOST_TRACED))
        .map(|life| {
            (origin(study, life.origin, &mut stacks), Weight { value: life.bytes, observations: 1 })
        })
        .collect();
    let mut live = Live::new(&stacks, &blocks, allocated);
    let untraced = total(lives.iter().skip(MOST_TRACED).map(|life| life.bytes));
    live.omitted_bytes = live.omitted_bytes.saturating_add(untraced);
    live.unattributed_bytes = live.unattributed_bytes.saturating_sub(untraced);
    Some(Live { before_history_bytes: Some(older), ..live })
}

fn origin(study: &Study, sample: &MemorySample, stacks: &mut Stacks) -> Origin {
    let timeline = study.timeline;
    let Some(event) = sample.thread.and_then(|thread| timeline.running(thread, sample.time)) else {
        return Origin { line: None, operator: None, stack: Node::ROOT };
    };
    // The outermost operator is the one that the model called; the innermost is `aten::empty`.
    let operator = (timeline.ancestry(event).take(Stacks::MAX_DEPTH))
        .map(|(_, event)| event)
        .take_while(|event| matches!(event.kind, HostKind::Operator | HostKind::Call))
        .filter(|event| event.kind == HostKind::Operator)
        .map(|event| &timeline.names[event.name])
        .filter(|name| !name.starts_with("autograd::engine::"))
        .last();
    Origin {
        line: study.locations.line_of_event(event).map(|line| stacks.intern(line)),
        operator: operator.map(|name| stacks.intern(&Frame::other(name))),
        stack: stacks.insert(&study.locations.stack(timeline, event)),
    }
}

fn out_of_memory(
    study: &Study,
    samples: &[&MemorySample],
    levels: &[Level],
) -> Option<OutOfMemory> {
    let first = samples.iter().position(|sample| sample.out_of_memory)?;
    let mut stacks = Stacks::default();
    let origin = origin(study, samples[first], &mut stacks);
    Some(OutOfMemory {
        level: levels[first + 1],
        site: Site::new(&stacks, origin),
        requested_bytes: samples[first].change.map(i64::unsigned_abs),
        failures: samples.iter().filter(|sample| sample.out_of_memory).count(),
        ..OutOfMemory::default()
    })
}
