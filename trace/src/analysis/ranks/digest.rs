//! The little of a timeline that a comparison of ranks needs, so that the timeline can go.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::intervals::{Intervals, Span};
use crate::study::{Class, Study, function_name};
use crate::timeline::{Name, Work, WorkKind};
use crate::{Nanos, Timeline};

/// How many of a rank's kernels are kept, to name the one behind unequal work.
const MOST_KERNELS: usize = 64;
/// How far above its launch PyTorch's `nccl:` range can be.
const MOST_CALLERS: usize = 8;

/// A kind of collective, by how its ranks wait for each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    /// Every rank needs every other, twice over.
    AllReduce,
    /// Every rank needs every other.
    AllToAll,
    /// Its root need not wait for the rest.
    Rooted,
    /// A send or a receive, which has one peer and no place in the group's order.
    Pair,
}

/// Words in the name of an operation or a kernel, with the operation's name. The first match wins.
const OPERATIONS: [(&str, &str, Shape); 13] = [
    ("allreduce", "all_reduce", Shape::AllReduce),
    ("crossdevicereduce", "all_reduce", Shape::AllReduce),
    ("reducescatter", "reduce_scatter", Shape::AllToAll),
    ("allgather", "all_gather", Shape::AllToAll),
    ("alltoall", "all_to_all", Shape::AllToAll),
    ("barrier", "barrier", Shape::AllToAll),
    ("broadcast", "broadcast", Shape::Rooted),
    ("send", "send or receive", Shape::Pair),
    ("recv", "send or receive", Shape::Pair),
    ("receive", "send or receive", Shape::Pair),
    ("reduce", "reduce", Shape::Rooted),
    ("gather", "gather", Shape::Rooted),
    ("scatter", "scatter", Shape::Rooted),
];

fn operation_in(text: &str) -> Option<&'static str> {
    let function = text.split(['<', '(']).next().unwrap_or(text);
    let letters = function.to_ascii_lowercase().replace('_', "");
    OPERATIONS.iter().find(|(word, ..)| letters.contains(word)).map(|(_, name, _)| *name)
}

impl Shape {
    /// An operation that is not known, such as an expert dispatch, is taken to need every rank.
    pub fn of(operation: &str) -> Self {
        let known = OPERATIONS.iter().find(|(_, name, _)| *name == operation);
        known.map_or(Self::AllToAll, |(.., shape)| *shape)
    }
}

/// One rank's part in one collective.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Call {
    /// Its position in [`Digest::operations`].
    pub operation: usize,
    pub start: Nanos,
    pub length: Nanos,
    pub place: u32,
    pub bytes: Option<u64>,
}

/// A rank's collectives in one group, in order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Sequence {
    /// The group's name and its ranks. Without them, this is what one stream ran.
    pub group: Option<(String, String)>,
    pub size: Option<u32>,
    pub calls: Vec<Call>,
}

/// A kernel's time on one rank.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct KernelTime {
    /// Of its whole name.
    pub hash: u64,
    pub name: String,
    pub time: Nanos,
}

/// What is kept of one rank.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Digest {
    pub(super) rank: Option<u32>,
    pub(super) world_size: Option<u32>,
    pub(super) steps: usize,
    pub(super) span: Nanos,
    pub(super) busy: Nanos,
    pub(super) compute: Nanos,
    pub(super) communication: Nanos,
    pub(super) kernel_count: usize,
    /// The compute kernels that took most time.
    pub(super) kernels: Vec<KernelTime>,
    pub(super) operations: Vec<String>,
    pub(super) sequences: Vec<Sequence>,
    /// Sends and receives.
    pub(super) pair_count: usize,
}

impl Digest {
    pub fn new(study: &Study) -> Self {
        let timeline = study.timeline;
        let (mut talk, mut compute) = (Vec::new(), Vec::new());
        for (at, work) in timeline.work.iter().enumerate() {
            if work.kind == WorkKind::Kernel {
                let talks = study.classes.of(at) == Class::Communication;
                if talks { &mut talk } else { &mut compute }.push(at);
            }
        }
        let union = |work: &[usize]| {
            work.iter().map(|&at| timeline.work[at].span).collect::<Intervals>().length()
        };
        let spans = || timeline.work.iter().map(|work| work.span);
        let mut digest = Self {
            rank: timeline.source.rank,
            world_size: timeline.source.world_size,
            steps: study.steps.list.len(),
            span: spans().reduce(Span::hull).unwrap_or_default().length(),
            busy: spans().collect::<Intervals>().length(),
            compute: union(&compute),
            communication: union(&talk),
            kernel_count: talk.len() + compute.len(),
            kernels: longest_kernels(study, &compute),
            operations: Vec::new(),
            sequences: Vec::new(),
            pair_count: 0,
        };
        digest.take_collectives(study, &talk);
        digest
    }

    fn take_collectives(&mut self, study: &Study, talk: &[usize]) {
        let timeline = study.timeline;
        let talk = || talk.iter().map(|&at| (at, &timeline.work[at]));
        // A process that drives several devices runs each collective on all of them.
        let device = talk().map(|(_, work)| work.device).min();
        let (mut operations, mut known) = (IndexSet::new(), FxHashMap::default());
        let mut sequences = BTreeMap::new();
        for (at, work) in talk().filter(|(_, work)| Some(work.device) == device) {
            let said = timeline.detail(work).and_then(|detail| detail.collective.as_deref());
            let named = said.and_then(|said| said.operation).or_else(|| range_of(timeline, work));
            let (operation, shape) =
                *known.entry((named, study.classes.id(at))).or_insert_with(|| {
                    let kernel = study.classes.kernel(at);
                    let operation = (named.and_then(|name| operation_in(&timeline.names[name])))
                        .or_else(|| operation_in(&kernel.short_name))
                        .map_or_else(|| function_name(&kernel.name), str::to_owned);
                    let shape = Shape::of(&operation);
                    (operations.insert_full(operation).0, shape)
                });
            if shape == Shape::Pair {
                self.pair_count += 1;
                continue;
            }
            let group = said.and_then(|said| Some((said.group?, said.group_ranks)));
            let key = (group, if group.is_some() { 0 } else { work.stream });
            let text =
                |name: Option<Name>| name.map_or("", |name| &timeline.names[name]).to_owned();
            let sequence = sequences.entry(key).or_insert_with(|| Sequence {
                group: group.map(|(name, ranks)| (text(Some(name)), text(ranks))),
                size: said.and_then(|said| said.group_size),
                calls: Vec::new(),
            });
            sequence.calls.push(Call {
                operation,
                start: work.span.start,
                length: work.span.length(),
                place: work.place,
                bytes: said.and_then(|said| said.bytes),
            });
        }
        self.operations = operations.into_iter().collect();
        self.sequences = sequences.into_values().collect();
    }
}

/// The range that PyTorch puts around a launch, as `nccl:all_to_all`. NCCL runs an all-to-all and
/// a send with the same kernel, and in older traces only this tells them apart.
fn range_of(timeline: &Timeline, work: &Work) -> Option<Name> {
    let mut callers = timeline.ancestry(work.launch?).take(MOST_CALLERS).map(|(_, call)| call.name);
    callers.find(|name| timeline.names[*name].starts_with("nccl:"))
}

fn longest_kernels(study: &Study, compute: &[usize]) -> Vec<KernelTime> {
    let mut times = BTreeMap::<_, Nanos>::new();
    for &at in compute {
        *times.entry(study.classes.id(at)).or_default() += study.timeline.work[at].span.length();
    }
    let mut times: Vec<_> = times.into_iter().collect();
    times.sort_by_key(|(_, time)| Reverse(*time));
    let named = |(id, time): (usize, _)| {
        let kernel = &study.classes.kernels()[id];
        KernelTime { hash: xxh3_64(kernel.name.as_bytes()), name: kernel.short_name.clone(), time }
    };
    times.into_iter().take(MOST_KERNELS).map(named).collect()
}
