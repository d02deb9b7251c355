//! Batches that no server has acknowledged yet, kept on disk across restarts.
//!
//! The data folder holds `lock`, `agent-id` (16 hexadecimal digits) and `spool/`. There each batch
//! is one file, `START-EPOCH-SEQUENCE.batch`, with the bytes that are shipped.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use warpwatch_profile::Batch;
use warpwatch_profile::wire::{BatchId, LostBatch};

use crate::Error;

/// Hours of a busy node's batches.
const MOST_BYTES: u64 = 256 << 20;
/// What may be held in memory while the disk refuses it.
const MOST_UNWRITTEN_BYTES: usize = 16 << 20;
/// Bounds the reports of loss that wait for a batch to carry them.
const MOST_LOSSES: usize = 1024;

struct Entry {
    id: BatchId,
    start_unix_nanos: i64,
    bytes: u64,
    /// The batch, if it could not be written.
    unwritten: Option<Vec<u8>>,
}

impl Entry {
    fn file_name(&self) -> String {
        format!("{:020}-{:016x}-{}.batch", self.start_unix_nanos, self.id.epoch, self.id.sequence)
    }

    fn from_file(agent: u64, file: &fs::DirEntry) -> Option<Self> {
        let name = file.file_name().into_string().ok()?;
        let mut parts = name.strip_suffix(".batch")?.split('-');
        let (start_unix_nanos, epoch) =
            (parts.next()?.parse().ok()?, u64::from_str_radix(parts.next()?, 16).ok()?);
        let id = BatchId { agent, epoch, sequence: parts.next()?.parse().ok()? };
        let entry =
            Self { id, start_unix_nanos, bytes: file.metadata().ok()?.len(), unwritten: None };
        (entry.file_name() == name).then_some(entry)
    }
}

pub struct Spool {
    folder: PathBuf,
    next_id: BatchId,
    /// Oldest first.
    entries: VecDeque<Entry>,
    most_bytes: u64,
    losses: Vec<LostBatch>,
    /// How many batches have been lost since the agent started.
    pub lost: u64,
    is_failing: bool,
    _lock: File,
}

fn write_whole(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let partial = path.with_file_name("partial");
    fs::write(&partial, bytes)
        .and_then(|()| fs::rename(&partial, path))
        .inspect_err(|_| drop(fs::remove_file(&partial)))
}

fn agent_id(path: &Path) -> io::Result<u64> {
    if let Some(id) =
        fs::read_to_string(path).ok().and_then(|text| u64::from_str_radix(text.trim(), 16).ok())
    {
        return Ok(id);
    }
    let id = random();
    write_whole(path, format!("{id:016x}\n").as_bytes()).map(|()| id)
}

/// From the system's generator, since machines cloned from one image must not agree.
fn random() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ()).max(1)
}

impl Spool {
    pub fn open(data_dir: &Path) -> Result<Self, Error> {
        let failed = |cause| Error::DataDir { path: data_dir.to_owned(), cause };
        let folder = data_dir.join("spool");
        fs::create_dir_all(data_dir).map_err(failed)?;
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(failed)?;
        let lock = File::create(data_dir.join("lock")).map_err(failed)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::DataDirInUse(data_dir.to_owned()),
            TryLockError::Error(cause) => failed(cause),
        })?;
        let agent = agent_id(&data_dir.join("agent-id")).map_err(failed)?;
        let files = fs::read_dir(&folder).map_err(failed)?.flatten();
        let mut entries: Vec<_> = files.filter_map(|file| Entry::from_file(agent, &file)).collect();
        entries.sort_by_key(|entry| (entry.start_unix_nanos, entry.id.sequence));
        Ok(Self {
            folder,
            // A new epoch at each start, so that no counter has to survive a crash.
            next_id: BatchId { agent, epoch: random(), sequence: 0 },
            entries: entries.into(),
            most_bytes: MOST_BYTES,
            losses: Vec::new(),
            lost: 0,
            is_failing: false,
            _lock: lock,
        })
    }

    pub fn agent(&self) -> u64 {
        self.next_id.agent
    }

    /// How many batches are waiting, and their size.
    pub fn size(&self) -> (usize, u64) {
        (self.entries.len(), self.entries.iter().map(|entry| entry.bytes).sum())
    }

    /// Gives a batch its id and keeps it. The oldest go if there is no room.
    pub fn push(&mut self, mut batch: Batch) {
        batch.id = self.next_id;
        self.next_id.sequence += 1;
        batch.health.get_or_insert_default().lost_batches.append(&mut self.losses);
        let bytes = match batch.compress() {
            Ok(bytes) => bytes,
            Err(error) => return self.report(batch.id, batch, &error.to_string()),
        };
        let mut entry = Entry {
            id: batch.id,
            start_unix_nanos: batch.start_unix_nanos,
            bytes: bytes.len() as u64,
            unwritten: None,
        };
        let written = write_whole(&self.folder.join(entry.file_name()), &bytes);
        if let (Err(error), false) = (&written, self.is_failing) {
            tracing::warn!(
                "cannot write to {}: {error}; batches are held in memory until there is room",
                self.folder.display()
            );
        }
        self.is_failing = written.is_err();
        entry.unwritten = written.err().map(|_| bytes);
        self.entries.push_back(entry);

        while let Some(oldest) = self.entries.front().filter(|_| self.size().1 > self.most_bytes) {
            self.lose(oldest.id, "the spool was full");
        }
        let unwritten = |spool: &Self| -> usize {
            spool.entries.iter().flat_map(|entry| &entry.unwritten).map(Vec::len).sum()
        };
        while let Some(oldest) = self
            .entries
            .iter()
            .find(|entry| entry.unwritten.is_some())
            .filter(|_| unwritten(self) > MOST_UNWRITTEN_BYTES)
        {
            self.lose(oldest.id, "the disk was full");
        }
    }

    fn read(&self, entry: &Entry) -> io::Result<Vec<u8>> {
        entry.unwritten.clone().map_or_else(|| fs::read(self.folder.join(entry.file_name())), Ok)
    }

    /// The oldest batch that can still be read.
    pub fn oldest(&mut self) -> Option<(BatchId, Vec<u8>)> {
        loop {
            let entry = self.entries.front()?;
            match self.read(entry) {
                Ok(bytes) => return Some((entry.id, bytes)),
                Err(error) => self.lose(entry.id, &format!("its file could not be read: {error}")),
            }
        }
    }

    /// Forgets a batch that a server has stored.
    pub fn acknowledge(&mut self, id: BatchId) {
        if let Some(entry) = self
            .entries
            .iter()
            .position(|entry| entry.id == id)
            .and_then(|at| self.entries.remove(at))
        {
            // If it stays it is sent again after a restart, and still counts once.
            fs::remove_file(self.folder.join(entry.file_name())).ok();
        }
    }

    /// Drops a batch, and has the next one report that.
    pub fn lose(&mut self, id: BatchId, reason: &str) {
        let Some(entry) = self.entries.iter().find(|entry| entry.id == id) else { return };
        let unreadable = Batch { start_unix_nanos: entry.start_unix_nanos, ..Batch::default() };
        let batch = self.read(entry).ok().and_then(|bytes| Batch::decompress(&bytes).ok());
        self.acknowledge(id);
        self.report(id, batch.unwrap_or(unreadable), reason);
    }

    fn report(&mut self, id: BatchId, batch: Batch, reason: &str) {
        tracing::warn!("dropped a batch: {reason}");
        let Batch { start_unix_nanos, duration_nanos, .. } = batch;
        let mut lost = LostBatch {
            id: Some(id),
            start_unix_nanos,
            duration_nanos,
            reason: reason.to_owned(),
            ..LostBatch::default()
        };
        for (profile_type, samples) in batch.series.values().flat_map(|series| &series.samples) {
            *lost.totals.entry(profile_type.name().to_owned()).or_default() +=
                samples.weights.values().map(|weight| weight.value).sum::<u64>();
        }
        self.lost += 1;
        // The losses that it was to report must now be reported by another.
        self.losses
            .extend(batch.health.into_iter().flat_map(|health| health.lost_batches).chain([lost]));
        self.losses.drain(..self.losses.len().saturating_sub(MOST_LOSSES));
    }
}

#[cfg(test)]
mod tests {
    use warpwatch_profile::{Frame, Labels, ProfileType, Weight};

    use super::*;

    fn batch(start_unix_nanos: i64, value: u64) -> Batch {
        let mut batch = Batch { start_unix_nanos, ..Batch::default() };
        let node = batch.stacks.insert([&Frame::other("work")]);
        let samples = batch
            .series
            .entry(Labels::default())
            .or_default()
            .samples
            .entry(ProfileType::Cpu)
            .or_default();
        samples.weights.insert(node, Weight { value, observations: 1 });
        batch
    }

    fn drain(spool: &mut Spool) -> Vec<Batch> {
        let next = || {
            spool
                .oldest()
                .map(|(id, bytes)| (spool.acknowledge(id), Batch::decompress(&bytes).unwrap()).1)
        };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn batches_keep_their_order_and_identity_across_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let mut spool = Spool::open(folder.path()).unwrap();
        (1..=12).for_each(|start| spool.push(batch(start, 1)));
        assert!(matches!(Spool::open(folder.path()), Err(Error::DataDirInUse(_))));
        let first = spool.oldest().unwrap().0;
        drop(spool);

        let mut spool = Spool::open(folder.path()).unwrap();
        spool.push(batch(13, 1));
        let sent = drain(&mut spool);
        assert_eq!(
            sent.iter().map(|batch| batch.start_unix_nanos).collect::<Vec<_>>(),
            (1..=13).collect::<Vec<_>>()
        );
        assert_eq!((sent[0].id, sent[12].id.agent), (first, first.agent));
        assert_ne!(sent[12].id.epoch, first.epoch);
        assert_eq!(fs::read_dir(folder.path().join("spool")).unwrap().count(), 0);
    }

    #[test]
    fn a_full_spool_drops_its_oldest_and_reports_what_they_held() {
        let folder = tempfile::tempdir().unwrap();
        let mut spool = Spool { most_bytes: 1500, ..Spool::open(folder.path()).unwrap() };
        (1..=30).for_each(|start| spool.push(batch(start, 7)));
        spool.most_bytes = MOST_BYTES;
        spool.push(batch(31, 7));

        let sent = drain(&mut spool);
        let lost: Vec<_> =
            sent.iter().flat_map(|batch| &batch.health.as_ref().unwrap().lost_batches).collect();
        assert!(!lost.is_empty() && sent[0].start_unix_nanos > 1);
        assert_eq!(
            7 * sent.len() as u64 + lost.iter().map(|lost| lost.totals["cpu"]).sum::<u64>(),
            7 * 31
        );
    }

    #[test]
    fn a_batch_that_cannot_be_written_is_still_sent() {
        let folder = tempfile::tempdir().unwrap();
        let mut spool = Spool::open(folder.path()).unwrap();
        fs::remove_dir(folder.path().join("spool")).unwrap();
        spool.push(batch(5, 1));
        assert_eq!(drain(&mut spool)[0].start_unix_nanos, 5);
    }
}
