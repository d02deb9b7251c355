//! PyTorch's memory snapshots, as `torch.cuda.memory._dump_snapshot` writes them.

mod extract;
mod pickle;

use std::collections::BTreeMap;
use std::io::{BufRead, Read};

use warpwatch_profile::{Node, Stacks};

use crate::{Nanos, Problem, limits};

/// The state of PyTorch's allocator, and how it came about.
#[derive(Debug, Default)]
pub struct Snapshot {
    /// The file, as the user named it.
    pub name: String,
    /// The stacks that blocks and events refer to: Python frames, and under them the autograd
    /// node and the operator, where C++ frames name those.
    pub stacks: Stacks,
    /// Each device that has segments or events, by its number.
    pub devices: BTreeMap<u32, Allocator>,
}

/// One device's allocator.
#[derive(Debug, Default)]
pub struct Allocator {
    /// What it held when the snapshot was taken.
    pub segments: Vec<Segment>,
    /// What it did while recording was on, oldest first. PyTorch keeps only the latest events.
    pub history: Vec<Event>,
}

/// Memory that the allocator took from the driver in one piece.
#[derive(Debug)]
pub struct Segment {
    /// Where it begins.
    pub address: u64,
    /// Its size.
    pub bytes: u64,
    /// Whether it grows and shrinks by pages.
    pub expandable: bool,
    /// Whether it belongs to a private pool, such as a CUDA graph's.
    pub private: bool,
    /// The parts that it is split into.
    pub blocks: Vec<Block>,
}

/// A part of a segment.
#[derive(Debug)]
pub struct Block {
    /// Where it begins.
    pub address: u64,
    /// Its size.
    pub bytes: u64,
    /// The size that was asked for, before rounding.
    pub requested: u64,
    /// What it is used for.
    pub state: State,
    /// Where it was allocated; the root if that was not recorded.
    pub stack: Node,
}

/// What a block is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// A tensor holds it.
    Allocated,
    /// It was freed, but another stream may still use it.
    Pending,
    /// It is cached for reuse.
    Free,
}

/// One thing that the allocator did.
#[derive(Clone, Copy, Debug)]
pub struct Event {
    /// What it did.
    pub action: Action,
    /// The block's or segment's address.
    pub address: u64,
    /// A block's requested size, or a segment's size.
    pub bytes: u64,
    /// The Unix time, which early snapshots lack.
    pub time: Option<Nanos>,
    /// Where it was asked for; the root if that was not recorded.
    pub stack: Node,
    /// Its position in the file's list for this device.
    pub place: u32,
}

/// What an allocator can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Hands out a block.
    Allocate,
    /// Takes a block back for reuse.
    Free,
    /// Takes a segment, or pages of an expandable one, from the driver.
    Reserve {
        /// Whether it maps pages.
        expandable: bool,
    },
    /// Gives those back.
    Release {
        /// Whether it unmaps pages.
        expandable: bool,
    },
    /// Fails a request.
    OutOfMemory {
        /// What the driver still had.
        device_free: Option<u64>,
    },
}

/// Whether a file's first bytes are those of a pickle of protocol 2 to 5.
pub(super) fn is_pickle(head: &[u8]) -> bool {
    matches!(head, [0x80, 2..=5, ..])
}

pub(super) fn read(name: &str, source: &mut dyn BufRead) -> Result<Snapshot, Problem> {
    let mut bytes = Vec::new();
    if source.take(limits::PICKLE_BYTES + 1).read_to_end(&mut bytes)? as u64 > limits::PICKLE_BYTES
    {
        let most = limits::PICKLE_BYTES >> 30;
        return Err(Problem::TooLarge(format!(
            "the snapshot is larger than {most} GiB; record with a smaller max_entries"
        )));
    }
    let snapshot = extract::snapshot(&pickle::Pickle::load(&bytes)?, bytes.len())?;
    if snapshot.devices.is_empty() {
        return Err(Problem::NoGpuEvents(
            "the memory snapshot has no segments and no history; take it after the model has run"
                .to_owned(),
        ));
    }
    Ok(Snapshot { name: name.to_owned(), ..snapshot })
}
