//! Writes the frames, stacks and series that a batch refers to, each at most once a day.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Mutex, PoisonError};

use clickhouse::Row;
use serde::{Deserialize, Serialize};
use warpwatch_profile::time::Time;
use warpwatch_profile::{Batch, Frame, FrameId, FrameKind, Labels, Node, StackId};

use crate::{Store, StoreError};

/// The most frames in all of a batch's new stacks. A small prefix tree can stand for very many.
const MAX_EXPANDED_FRAMES: usize = 32_000_000;

/// What this server knows to be stored. Forgetting costs only a repeated insert.
#[derive(Default)]
pub(crate) struct Dictionary {
    frames: Stored,
    stacks: Stored,
    series: Stored,
}

/// Hashes, each with the day that its row was written for.
#[derive(Default)]
struct Stored(Mutex<HashSet<(u64, u16)>>);

impl Stored {
    const CAPACITY: usize = 900_000;

    fn has(&self, id: u64, day: u16) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).contains(&(id, day))
    }

    fn remember(&self, ids: impl Iterator<Item = u64>, day: u16) {
        let mut stored = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for id in ids {
            if stored.len() == Self::CAPACITY {
                stored.clear();
            }
            stored.insert((id, day));
        }
    }
}

#[derive(Row, Serialize, Deserialize)]
pub(crate) struct FrameRow {
    pub(crate) id: u64,
    kind: u8,
    name: String,
    file: String,
    line: u32,
    build_id: String,
    used: u16,
}

impl From<FrameRow> for Frame {
    fn from(FrameRow { kind, name, file, line, build_id, .. }: FrameRow) -> Self {
        Self { kind: FrameKind::from_number(kind.into()), name, file, line, build_id }
    }
}

#[derive(Row, Serialize)]
struct StackRow {
    id: u64,
    frames: Vec<u64>,
    used: u16,
}

#[derive(Row, Serialize)]
struct SeriesRow {
    id: u64,
    service: String,
    labels: Vec<(String, String)>,
    used: u16,
}

/// The label that leads the sort keys.
pub(crate) fn service(labels: &Labels) -> String {
    labels.get("service").unwrap_or_default().to_owned()
}

impl Store {
    /// Once this returns, everything that the batch's rows will refer to is on disk.
    pub(crate) async fn write_dictionaries(
        &self,
        batch: &Batch,
        start: Time,
        (frame_ids, stack_ids): &(Vec<FrameId>, Vec<StackId>),
    ) -> Result<(), StoreError> {
        let day = start.max(Time::now()).unix_millis() / 86_400_000;
        let used = u16::try_from(day).unwrap_or(u16::MAX);
        let Dictionary { frames, stacks, series } = &*self.dictionary;

        let all_samples = batch.series.values().flat_map(|one| one.samples.values());
        let mut new_stacks: BTreeSet<Node> =
            all_samples.flat_map(|samples| samples.weights.keys().copied()).collect();
        new_stacks.retain(|node| !stacks.has(stack_ids[node.index()].0, used));
        let mut needed = vec![false; frame_ids.len()];
        let expanded = new_stacks.iter().flat_map(|node| batch.stacks.ancestry(*node));
        for (count, frame) in expanded.enumerate() {
            if count == MAX_EXPANDED_FRAMES {
                return Err(StoreError::Invalid(format!(
                    "the stacks hold more than {MAX_EXPANDED_FRAMES} frames in all; split them"
                )));
            }
            needed[frame.index()] = true;
        }
        let new_frames: Vec<_> = (frame_ids.iter().zip(batch.stacks.frames()).zip(needed))
            .filter_map(|((id, frame), needed)| {
                (needed && !frames.has(id.0, used)).then_some((id.0, frame))
            })
            .collect();
        let new_series: Vec<_> = (batch.series.keys().map(|labels| (labels.id().0, labels)))
            .filter(|(id, _)| !series.has(*id, used))
            .collect();

        let frame_rows = (0..new_frames.len()).map(|at| {
            let (id, frame) = new_frames[at];
            let Frame { kind, name, file, line, build_id } = frame.clone();
            FrameRow { id, kind: kind as u8, name, file, line, build_id, used }
        });
        let series_rows: Vec<_> = (new_series.iter())
            .map(|&(id, labels)| SeriesRow {
                id,
                service: service(labels),
                labels: labels.iter().map(|(name, value)| (name.into(), value.into())).collect(),
                used,
            })
            .collect();
        tokio::try_join!(self.insert("frames", frame_rows), self.insert("series", series_rows))?;
        frames.remember(new_frames.iter().map(|(id, _)| *id), used);
        series.remember(new_series.iter().map(|(id, _)| *id), used);

        let stack_rows = new_stacks.iter().copied().map(|node: Node| {
            let mut frames: Vec<_> =
                batch.stacks.ancestry(node).map(|frame| frame_ids[frame.index()].0).collect();
            frames.reverse();
            StackRow { id: stack_ids[node.index()].0, frames, used }
        });
        self.insert("stacks", stack_rows).await?;
        stacks.remember(new_stacks.iter().map(|node| stack_ids[node.index()].0), used);
        Ok(())
    }
}
