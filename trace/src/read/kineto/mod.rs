//! Chrome traces from torch.profiler, of every age, and from other tools that use CUPTI.

mod args;
mod category;

mod rank;
mod recording;

use std::io::BufRead;

use indexmap::IndexMap;
use recording::Recording;
use rustc_hash::FxBuildHasher;

use super::chrome::{self, Field, Scanned};
use crate::timeline::Device;
use crate::{Nanos, Problem, Timeline};

/// More labels than this do not stand for ranks.
const MERGED_RANKS: usize = 4096;

/// Whether a file begins as a Chrome trace can.
pub(super) fn recognises(head: &[u8]) -> bool {
    let mut marks = head.iter().filter(|byte| !byte.is_ascii_whitespace());
    matches!(
        (marks.next(), marks.next()),
        (None, _)
            | (Some(b'{'), None | Some(b'"' | b'}'))
            | (Some(b'['), None | Some(b'{' | b'[' | b']'))
    )
}

/// Reads a trace as one timeline, or as one for each rank that was merged into it.
pub(super) fn read(name: &str, bytes: &mut dyn BufRead) -> Result<Vec<Timeline>, Problem> {
    let mut whole = Recording::default();
    let mut ranks: IndexMap<String, Recording, FxBuildHasher> = IndexMap::default();
    let scanned = chrome::scan(bytes, |event| match rank::label(event.pid.plain()) {
        Some(label) if ranks.contains_key(label) => ranks[label].take(event),
        Some(label) if ranks.len() < MERGED_RANKS => {
            ranks.entry(label.to_owned()).or_default().take(event);
        }
        _ => whole.take(event),
    })?;

    ranks.sort_by(|one, _, other, _| super::folder::natural_order(one, other));
    let [rank, world_size] = scanned.header("distributedInfo").pick(["rank", "world_size"]);
    let mut recordings: Vec<_> = (ranks.into_iter())
        .map(|(label, recording)| (format!("{name} {label}"), rank::in_text(&label), recording))
        .collect();
    recordings.push((name.to_owned(), rank.integer().or_else(|| rank::in_file_name(name)), whole));

    let (with_work, without): (Vec<_>, Vec<_>) =
        recordings.into_iter().partition(|(.., recording)| recording.has_work());
    if with_work.is_empty() {
        let holdings: Vec<_> = without.iter().map(|(.., own)| &own.holdings).collect();
        return Err(Problem::NoGpuEvents(category::explain_absence(&holdings, &scanned)));
    }
    let devices = devices(&scanned);
    let base = scanned.header("baseTimeNanoseconds").integer().map(Nanos);
    let mut timelines = Vec::new();
    for (name, rank, recording) in with_work {
        let mut timeline = recording.finish();
        timeline.devices.clone_from(&devices);
        let source = &mut timeline.source;
        (source.name, source.rank, source.world_size) = (name, rank, world_size.integer());
        source.unix_origin = unix_time(source.origin, base);
        timelines.push(timeline);
    }
    // Damage belongs to the file, so it is counted once.
    let source = &mut timelines[0].source;
    scanned.record_in(source);
    let [notes] = scanned.header("warpwatch").pick(["notes"]);
    source.notes.extend(notes.items().take(16).map(|note| note.text().into_owned()));
    for (name, ..) in without.iter().filter(|(own, ..)| own != name).take(8) {
        source.notes.push(format!("{name} has no GPU events, and is left out."));
    }
    Ok(timelines)
}

fn devices(scanned: &Scanned) -> Vec<Device> {
    let device = |(position, properties): (u32, Field<'_>)| {
        let [id, name, multiprocessors, memory] =
            properties.pick(["id", "name", "numSms", "totalGlobalMem"]);
        name.is_present().then(|| Device {
            id: id.integer().unwrap_or(position),
            name: name.text().into_owned(),
            multiprocessors: multiprocessors.integer(),
            memory_bytes: memory.integer(),
        })
    };
    let mut devices: Vec<_> =
        (0..1024).zip(scanned.header("deviceProperties").items()).filter_map(device).collect();
    // A merged trace lists them once for each rank.
    devices.sort_by_key(|device| device.id);
    devices.dedup_by_key(|device| device.id);
    devices
}

/// Old traces count from the Unix epoch, and new ones from a base that their header gives.
fn unix_time(time: Nanos, base: Option<Nanos>) -> Option<Nanos> {
    const YEAR_2010: Nanos = Nanos::from_micros(1_262_304_000_000_000);
    [time, time + base.unwrap_or_default()].into_iter().find(|time| *time >= YEAR_2010)
}
