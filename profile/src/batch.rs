//! A batch as programs use it, and its compressed form in the spool and on the wire.
//!
//! Decoding checks every index and limit, so code that holds a [`Batch`] need not.

use std::collections::BTreeMap;
use std::io::Read;

use indexmap::IndexSet;
use prost::Message;

use crate::stacks::narrow;
use crate::wire::{self, BatchId, Coverage, Health, Metric};
use crate::{Frame, FrameKind, LabelError, Labels, Node, ProfileType, Stacks, Weight};

/// What an agent saw in one interval.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// Makes a retry recognisable.
    pub id: BatchId,
    /// When the interval began.
    pub start_unix_nanos: i64,
    /// How long it lasted.
    pub duration_nanos: u64,
    /// The stacks of all series.
    pub stacks: Stacks,
    /// What was recorded under each set of labels.
    pub series: BTreeMap<Labels, Series>,
    /// The agent's account of itself; absent from imported profiles.
    pub health: Option<Health>,
}

/// Everything recorded under one set of labels.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Series {
    /// Each type that was watched, even if nothing was seen.
    pub samples: BTreeMap<ProfileType, Samples>,
    /// Figures for the interval.
    pub metrics: Vec<Metric>,
    /// Settings of the run.
    pub facts: BTreeMap<String, String>,
}

/// One profile type of one series.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Samples {
    /// Each stack's own weight.
    pub weights: BTreeMap<Node, Weight>,
    /// How much of the interval the weights rest on.
    pub coverage: Coverage,
}

/// Why a batch can never be accepted.
#[derive(Debug, thiserror::Error)]
pub enum BatchError {
    /// The bytes are not a zstd frame.
    #[error("the batch is not valid zstd: {0}")]
    Compression(#[from] std::io::Error),
    /// The batch grows past the limit when decompressed.
    #[error("the batch is larger than {} MiB once decompressed", Batch::MAX_BYTES >> 20)]
    TooLarge,
    /// The bytes are not a protobuf `Batch`.
    #[error("the batch is not valid protobuf: {0}")]
    Encoding(#[from] prost::DecodeError),
    /// A stack is deeper than the limit.
    #[error("the batch has a stack of more than {} frames", Stacks::MAX_DEPTH)]
    TooDeep,
    /// A series has labels that are not allowed.
    #[error("the batch has a bad label: {0}")]
    Label(#[from] LabelError),
    /// The batch's tables contradict each other.
    #[error("the batch is inconsistent: {0}")]
    Inconsistent(&'static str),
}

impl Batch {
    /// The limit on a batch once decompressed, and on the text of its frames once expanded.
    pub const MAX_BYTES: usize = 64 << 20;

    /// The bytes to spool and ship.
    pub fn compress(&self) -> std::io::Result<Vec<u8>> {
        let mut compressor = zstd::bulk::Compressor::new(6)?;
        compressor.include_checksum(true)?;
        compressor.compress(&self.to_wire().encode_to_vec())
    }

    /// Reads and checks what [`Self::compress`] wrote, in this release or another.
    pub fn decompress(bytes: &[u8]) -> Result<Self, BatchError> {
        let mut encoded = Vec::new();
        zstd::Decoder::with_buffer(bytes)?
            .take(Self::MAX_BYTES as u64 + 1)
            .read_to_end(&mut encoded)?;
        if encoded.len() > Self::MAX_BYTES {
            return Err(BatchError::TooLarge);
        }
        Self::from_wire(wire::Batch::decode(encoded.as_slice())?)
    }

    fn to_wire(&self) -> wire::Batch {
        let mut strings = IndexSet::from([""]);
        let mut frames = wire::Frames::default();
        for frame in self.stacks.frames() {
            frames.kinds.push(frame.kind as i32);
            frames.names.push(narrow(strings.insert_full(&frame.name).0));
            frames.files.push(narrow(strings.insert_full(&frame.file).0));
            frames.lines.push(frame.line);
            frames.build_ids.push(narrow(strings.insert_full(&frame.build_id).0));
        }
        let mut stacks = wire::Stacks::default();
        for (node, parent, frame) in self.stacks.nodes() {
            stacks.parent_distances.push(narrow(node.index() - parent.index()));
            stacks.frames.push(narrow(frame.index()));
        }
        wire::Batch {
            id: Some(self.id),
            start_unix_nanos: self.start_unix_nanos,
            duration_nanos: self.duration_nanos,
            strings: strings.into_iter().map(str::to_owned).collect(),
            frames: Some(frames),
            stacks: Some(stacks),
            series: self.series.iter().map(|(labels, series)| series.to_wire(labels)).collect(),
            health: self.health.clone(),
        }
    }

    fn from_wire(batch: wire::Batch) -> Result<Self, BatchError> {
        let id = batch.id.ok_or(BatchError::Inconsistent("it has no id"))?;
        let frames = read_frames(&batch.frames.unwrap_or_default(), &batch.strings)?;
        let (stacks, nodes) = read_stacks(&batch.stacks.unwrap_or_default(), &frames)?;
        let mut series = BTreeMap::new();
        for one in batch.series {
            let samples = read_samples(&one.samples, &nodes)?;
            let read = Series { samples, metrics: one.metrics, facts: one.facts };
            if series.insert(Labels::from_pairs(one.labels)?, read).is_some() {
                return Err(BatchError::Inconsistent("two series have the same labels"));
            }
        }
        let wire::Batch { start_unix_nanos, duration_nanos, health, .. } = batch;
        Ok(Self { id, start_unix_nanos, duration_nanos, stacks, series, health })
    }
}

impl Series {
    fn to_wire(&self, labels: &Labels) -> wire::Series {
        let samples = self.samples.iter().map(|(profile_type, samples)| wire::Samples {
            r#type: *profile_type as i32,
            stacks: samples.weights.keys().map(|node| narrow(node.index())).collect(),
            values: samples.weights.values().map(|weight| weight.value).collect(),
            observations: samples.weights.values().map(|weight| weight.observations).collect(),
            coverage: Some(samples.coverage),
        });
        wire::Series {
            labels: labels.clone().into(),
            samples: samples.collect(),
            metrics: self.metrics.clone(),
            facts: self.facts.clone(),
        }
    }
}

fn check_columns(lengths: &[usize]) -> Result<usize, BatchError> {
    let equal = lengths.iter().all(|length| *length == lengths[0]);
    equal
        .then_some(lengths[0])
        .ok_or(BatchError::Inconsistent("a table's columns differ in length"))
}

fn entry<T>(table: &[T], index: u32) -> Result<&T, BatchError> {
    table
        .get(index as usize)
        .ok_or(BatchError::Inconsistent("an index is past the end of its table"))
}

fn read_frames(frames: &wire::Frames, strings: &[String]) -> Result<Vec<Frame>, BatchError> {
    let wire::Frames { kinds, names, files, lines, build_ids } = frames;
    let count =
        check_columns(&[kinds.len(), names.len(), files.len(), lines.len(), build_ids.len()])?;
    // Many frames can name one long string, so a small batch could expand without bound.
    let mut room = Batch::MAX_BYTES;
    let mut text = |index| {
        let text = entry(strings, index)?;
        room = room.checked_sub(text.len() + size_of::<String>()).ok_or(BatchError::TooLarge)?;
        Ok::<_, BatchError>(text.clone())
    };
    (0..count)
        .map(|at| {
            Ok(Frame {
                kind: FrameKind::from_number(kinds[at]),
                name: text(names[at])?,
                file: text(files[at])?,
                line: lines[at],
                build_id: text(build_ids[at])?,
            })
        })
        .collect()
}

fn read_stacks(tree: &wire::Stacks, frames: &[Frame]) -> Result<(Stacks, Vec<Node>), BatchError> {
    check_columns(&[tree.parent_distances.len(), tree.frames.len()])?;
    let mut stacks = Stacks::default();
    let frames: Vec<_> = frames.iter().map(|frame| stacks.intern(frame)).collect();
    let (mut nodes, mut depths) = (vec![Node::ROOT], vec![0]);
    for (&distance, &frame) in tree.parent_distances.iter().zip(&tree.frames) {
        let parent = nodes.len().checked_sub(distance as usize).filter(|_| distance > 0);
        let parent =
            parent.ok_or(BatchError::Inconsistent("a stack does not come after its parent"))?;
        if depths[parent] == Stacks::MAX_DEPTH {
            return Err(BatchError::TooDeep);
        }
        depths.push(depths[parent] + 1);
        nodes.push(stacks.child(nodes[parent], *entry(&frames, frame)?));
    }
    Ok((stacks, nodes))
}

fn read_samples(
    all: &[wire::Samples],
    nodes: &[Node],
) -> Result<BTreeMap<ProfileType, Samples>, BatchError> {
    let mut by_type = BTreeMap::new();
    for samples in all {
        // A newer agent's new type must not cost the types that this release does know.
        let Some(profile_type) = ProfileType::from_number(samples.r#type) else { continue };
        let wire::Samples { stacks, values, observations, .. } = samples;
        let mut read =
            Samples { coverage: samples.coverage.unwrap_or_default(), ..Samples::default() };
        if !(0.0..f64::INFINITY).contains(&read.coverage.variance) {
            return Err(BatchError::Inconsistent("a variance is negative or not a number"));
        }
        for at in 0..check_columns(&[stacks.len(), values.len(), observations.len()])? {
            let weight = Weight { value: values[at], observations: observations[at] };
            *read.weights.entry(*entry(nodes, stacks[at])?).or_default() += weight;
        }
        if by_type.insert(profile_type, read).is_some() {
            return Err(BatchError::Inconsistent("a series has one profile type twice"));
        }
    }
    Ok(by_type)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn example() -> Batch {
        let mut batch =
            Batch { id: BatchId { agent: 1, epoch: 2, sequence: 3 }, ..Batch::default() };
        let step = Frame::python("step", "/app/é.py", 7);
        let launch = batch.stacks.insert([&step, &Frame::gpu("saxpy")]);
        let unnamed = batch.stacks.insert([&step, &Frame::unnamed_native(0x40, "libx.so", "ab12")]);
        let series =
            batch.series.entry(Labels::from_pairs([("service", "train")]).unwrap()).or_default();
        for (profile_type, node) in
            [(ProfileType::GpuLaunches, launch), (ProfileType::Cpu, unnamed)]
        {
            let coverage =
                Coverage { observed_nanos: 5, elapsed_nanos: 10, events: 20, variance: 1.5 };
            let weights = [(node, Weight { value: 40, observations: 2 })].into();
            series.samples.insert(profile_type, Samples { weights, coverage });
        }
        batch
    }

    #[test]
    fn a_batch_comes_back_as_it_was_sent() {
        let (sent, read) = (example(), Batch::decompress(&example().compress().unwrap()).unwrap());
        assert_eq!(
            (read.id, &read.series, read.stacks.ids()),
            (sent.id, &sent.series, sent.stacks.ids())
        );
    }

    #[test]
    fn a_type_from_a_later_release_costs_no_other_type() {
        let mut sent = example().to_wire();
        sent.series[0].samples[0].r#type = 99;
        let read = Batch::from_wire(sent).unwrap();
        let types: Vec<_> = read.series.values().flat_map(|series| series.samples.keys()).collect();
        assert_eq!(types, [&ProfileType::GpuLaunches]);
    }

    #[test]
    fn a_small_batch_cannot_expand_past_the_limits() {
        let zeros = zstd::bulk::compress(&vec![0; Batch::MAX_BYTES + 1], 1).unwrap();
        assert!(matches!(Batch::decompress(&zeros), Err(BatchError::TooLarge)));

        let mut wide = example().to_wire();
        wide.strings[1] = "x".repeat(1 << 20);
        let ones = vec![1; 100];
        let (names, files, lines, build_ids) = (ones.clone(), ones.clone(), ones.clone(), ones);
        wide.frames = Some(wire::Frames { kinds: vec![1; 100], names, files, lines, build_ids });
        assert!(matches!(Batch::from_wire(wide), Err(BatchError::TooLarge)));

        let mut deep = example().to_wire();
        deep.stacks = Some(wire::Stacks { parent_distances: vec![1; 4097], frames: vec![0; 4097] });
        assert!(matches!(Batch::from_wire(deep), Err(BatchError::TooDeep)));
    }

    #[test]
    fn a_damaged_batch_is_refused_or_refers_only_to_what_it_holds() {
        let encoded = example().to_wire().encode_to_vec();
        let mut random = fastrand::Rng::with_seed(2);
        let mut refused = 0;
        for _ in 0..5000 {
            let mut damaged = encoded.clone();
            damaged[random.usize(..encoded.len())] = random.u8(..);
            let Ok(Ok(batch)) = wire::Batch::decode(damaged.as_slice()).map(Batch::from_wire)
            else {
                refused += 1;
                continue;
            };
            for samples in batch.series.values().flat_map(|series| series.samples.values()) {
                assert!(samples.weights.keys().all(|node| batch.stacks.path(*node).len() <= 3));
            }
        }
        assert!(refused > 1000, "{refused}");
    }
}
