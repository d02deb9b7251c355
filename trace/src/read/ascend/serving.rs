//! What a vLLM log and captures of `npu-smi info` say about a device's memory.

use super::number::{Decimal, Mark};

/// What a figure in vLLM's log measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Logged {
    /// The model's weights.
    Weights,
    /// The memory given to the KV cache.
    KvCache,
    /// Captured graphs.
    Graphs,
}

/// Each figure, by a phrase of its line and the word that it follows there.
const PHRASES: [(&str, &str, Logged); 5] = [
    ("Loading model weights took", "took", Logged::Weights),
    ("Model loading took", "took", Logged::Weights),
    ("Available KV cache memory", "memory:", Logged::KvCache),
    ("Available memory:", "memory:", Logged::KvCache),
    ("Graph capturing finished", "took", Logged::Graphs),
];

/// vLLM divides by 2³⁰, also where it writes `GB`. A figure before `total` is in bytes.
const UNITS: [(&str, i64); 5] =
    [("GiB", 1 << 30), ("GB", 1 << 30), ("MiB", 1 << 20), ("MB", 1 << 20), ("total", 1)];

/// A figure from vLLM's log.
#[derive(Clone, Copy, Debug)]
pub struct LogLine {
    /// What it measures.
    pub what: Logged,
    /// The worker that wrote it, where the line's prefix tells.
    pub rank: Option<u32>,
    /// The figure.
    pub bytes: u64,
}

/// One chip in one run of `npu-smi info`.
#[derive(Clone, Debug)]
pub struct Reading {
    /// The file that holds it.
    pub file: String,
    /// The chip's device number.
    pub device: u32,
    /// The memory in use, by all processes and the driver.
    pub used: u64,
    /// All the chip's memory.
    pub capacity: u64,
}

/// The logs and captures that lie with a profile.
#[derive(Clone, Debug, Default)]
pub struct Serving {
    /// The files that held any figure.
    pub files: Vec<String>,
    /// The log's figures, in order.
    pub log: Vec<LogLine>,
    /// The captures' figures.
    pub readings: Vec<Reading>,
}

impl Serving {
    /// Takes what a text holds.
    pub(super) fn read(&mut self, file: &str, text: &str) {
        let before = (self.log.len(), self.readings.len());
        let mut card = None;
        for line in text.lines() {
            self.log.extend(log_line(line));
            let cells: Vec<_> = line.split('|').map(str::trim).collect();
            let [_, first, middle, last, ..] = cells[..] else { continue };
            let mut numbers = first.split_whitespace().map(|word| word.parse::<u32>().ok());
            let (leading, second) = (numbers.next().flatten(), numbers.next().flatten());
            // A chip takes two rows: the card's number and health, then the bus address and memory.
            if middle.matches(':').count() != 2 {
                card = leading;
            } else if let (Some(device), Some((used, capacity))) = (second.or(card), usage(last)) {
                self.readings.push(Reading { file: file.to_owned(), device, used, capacity });
            }
        }
        let found = before != (self.log.len(), self.readings.len());
        self.files.extend(found.then(|| file.to_owned()));
    }
}

/// The last `used / capacity` of a cell, which is HBM on a chip that has it. Both are in MiB.
fn usage(cell: &str) -> Option<(u64, u64)> {
    let (before, capacity) = cell.rsplit_once('/')?;
    let bytes = |text: &str| text.trim().parse::<u32>().ok().map(|mib| u64::from(mib) << 20);
    Some((bytes(before.split_whitespace().next_back()?)?, bytes(capacity).filter(|n| *n > 0)?))
}

fn log_line(line: &str) -> Option<LogLine> {
    let (at, word, what) =
        PHRASES.iter().find_map(|(phrase, word, what)| Some((line.find(phrase)?, word, *what)))?;
    let (prefix, message) = line.split_at(at);
    let rest = message.split_once(word)?.1.trim_start();
    let (number, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.')?);
    let rest = rest.trim_start_matches([',', ' ']);
    let (_, unit) = UNITS.iter().find(|(unit, _)| rest.starts_with(unit))?;
    let bytes = Decimal::parse(number, Mark::Point)?.times(*unit)?.try_into().ok()?;
    let rank = ["rank=", "Worker_TP", "VllmWorker TP"].iter().find_map(|label| {
        prefix.split_once(label)?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    });
    Some(LogLine { what, rank, bytes })
}
