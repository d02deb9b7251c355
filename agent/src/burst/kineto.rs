//! Writes a burst as torch.profiler would, so that Perfetto and every tool for its traces opens it.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::io::{self, BufWriter, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use rustc_hash::FxHashMap;
use serde_json::json;
use warpwatch_burst::cupti::CB_DOMAIN_DRIVER_API;
use warpwatch_burst::event::{Call, Work, tag};
use warpwatch_profile::{Frame, Labels};

use super::BurstSummary;
use super::join::{Span, Timeline};
use super::recording::{Named, Recording};
use crate::clock::SECOND;

/// By `CUpti_ActivityMemcpyKind`, from 1.
const DIRECTIONS: [&str; 10] =
    ["HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH", "PtoP"];
/// By `CUpti_ActivityMemoryKind`, from 1.
const MEMORIES: [&str; 7] =
    ["Pageable", "Pinned", "Device", "Array", "Managed", "Device Static", "Managed Static"];
/// Of the gzipped trace, which is held in memory. Each kernel repeats its name, of any length.
const MOST_BYTES: usize = 256 << 20;
/// How the host's spans came about, for whoever reads a report on them.
const METHOD: &str = "This is a Warpwatch burst. Times of kernels, copies and CUDA calls are CUPTI's. \
    Python frames and operators are pieced together from stacks, so their lengths and counts are \
    estimates. Recording slows each launch, so gaps between kernels are wider than usual.";

pub struct Header<'a> {
    pub pid: u32,
    pub labels: &'a Labels,
    pub summary: &'a BurstSummary,
}

/// Nanoseconds as microseconds, with no float to lose digits.
struct Micros(u64);

impl Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

fn word(words: &[&'static str], number: u32) -> &'static str {
    words.get((number as usize).wrapping_sub(1)).copied().unwrap_or("Unknown")
}

/// Where work is drawn. Perfetto drops a slice that begins inside another and ends outside it, as a
/// kernel with a programmatic dependent launch does, so those get further lanes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Track {
    device: u32,
    stream: u32,
    lane: u32,
}

impl Track {
    const MOST_LANES: usize = 64;

    /// One for each piece of work, which must be in order of its start.
    fn assign(work: &[Named]) -> Vec<Self> {
        let mut ends: FxHashMap<(u32, u32), Vec<u64>> = FxHashMap::default();
        let track = |&Named { work: Work { device, stream, start, end, .. }, .. }| {
            let lanes = ends.entry((device, stream)).or_default();
            let free = lanes.iter().position(|last| *last <= start).unwrap_or(lanes.len());
            let lane = free.min(Self::MOST_LANES);
            lanes.resize(lanes.len().max(lane + 1), 0);
            lanes[lane] = end;
            Self { device, stream, lane: lane.try_into().unwrap_or(0) }
        };
        work.iter().map(track).collect()
    }

    fn id(self) -> u32 {
        self.stream.wrapping_add(self.lane * 10_000_000)
    }
}

struct Writer<'a> {
    tracks: &'a [Track],
    out: BufWriter<GzEncoder<Vec<u8>>>,
    recording: &'a Recording,
    pid: u32,
    base: u64,
}

/// The gzipped trace.
pub fn write(
    header: &Header<'_>,
    recording: &Recording,
    timeline: &Timeline,
) -> io::Result<Vec<u8>> {
    let out = BufWriter::with_capacity(256 << 10, GzEncoder::new(Vec::new(), Compression::new(2)));
    let base = (recording.window.start / SECOND).saturating_sub(1) * SECOND;
    let tracks = &Track::assign(&recording.work);
    let mut writer = Writer { tracks, out, recording, pid: header.pid, base };
    writer.header(header)?;
    for Span { thread, start, end, shown } in &timeline.spans {
        writer.span(shown.category, &shown.name, (header.pid, *thread), (*start, *end))?;
        writer.out.write_all(b"}")?;
    }
    let mut calls = FxHashMap::default();
    for (call, key) in &recording.calls {
        writer.call(call, *key)?;
        calls.insert(call.correlation, call);
    }
    for (number, (named, track)) in recording.work.iter().zip(tracks).enumerate() {
        writer.work(named, *track)?;
        if let Some(call) = calls.get(&named.work.correlation) {
            writer.arrow(number + 1, call, *track, named.work.start)?;
        }
    }
    writer.out.write_all(b"\n]}\n")?;
    writer.out.into_inner()?.finish()
}

impl Writer<'_> {
    fn time(&self, time: u64) -> Micros {
        Micros(time.saturating_sub(self.base))
    }

    fn header(&mut self, &Header { pid, labels, summary }: &Header<'_>) -> io::Result<()> {
        let notes: Vec<_> =
            [METHOD].into_iter().chain(summary.notes.iter().map(String::as_str)).collect();
        let about = json!({
            "version": env!("CARGO_PKG_VERSION"),
            "labels": labels.iter().collect::<std::collections::BTreeMap<_, _>>(),
            "cupti_version": self.recording.cupti_version,
            "start_unix_nanos": self.recording.window.start,
            "end_unix_nanos": self.recording.window.end,
            "dropped_records": summary.dropped_records,
            "notes": notes,
        });
        write!(
            self.out,
            r#"{{"schemaVersion":1,"baseTimeNanoseconds":{},"warpwatch":{about},"#,
            self.base
        )?;
        if let Some(rank) = labels.get("rank").and_then(|rank| rank.parse::<u32>().ok()) {
            write!(self.out, r#""distributedInfo":{{"rank":{rank}}},"#)?;
        }
        let title = |what, pid, tid, name: String| json!({"ph": "M", "name": what, "ts": 0, "pid": pid, "tid": tid, "args": {"name": name}});
        let service = labels.get("service").unwrap_or("process").to_owned();
        write!(self.out, "\"traceEvents\":[\n{}", title("process_name", pid, 0, service))?;
        let tracks: BTreeSet<_> = self.tracks.iter().copied().collect();
        let tracks: Vec<_> = tracks.into_iter().collect();
        for tracks in tracks.chunk_by(|one, other| one.device == other.device) {
            let device = tracks[0].device;
            write!(self.out, ",\n{}", title("process_name", device, 0, format!("GPU {device}")))?;
            for track in tracks {
                let more = if track.lane == 0 { "" } else { ", overlapping" };
                let name = format!("stream {}{more}", track.stream);
                write!(self.out, ",\n{}", title("thread_name", device, track.id(), name))?;
            }
        }
        Ok(())
    }

    /// Begins an event, and leaves it open for its arguments.
    fn span(
        &mut self,
        category: &str,
        name: &str,
        (pid, tid): (u32, u32),
        (start, end): (u64, u64),
    ) -> io::Result<()> {
        if self.out.get_ref().get_ref().len() > MOST_BYTES {
            return Err(io::Error::other("it is over 256 MiB; take a shorter burst"));
        }
        write!(self.out, ",\n{{\"ph\":\"X\",\"cat\":\"{category}\",\"name\":")?;
        serde_json::to_writer(&mut self.out, name)?;
        let (time, length) = (self.time(start), Micros(end.saturating_sub(start)));
        write!(self.out, r#","pid":{pid},"tid":{tid},"ts":{time},"dur":{length}"#)
    }

    fn call(&mut self, call: &Call, key: u64) -> io::Result<()> {
        let &Call { start, end, correlation, thread, domain, function } = call;
        let category = if domain == CB_DOMAIN_DRIVER_API { "cuda_driver" } else { "cuda_runtime" };
        let name = self.recording.name(key).unwrap_or("[unnamed call]");
        self.span(category, name, (self.pid, thread), (start, end))?;
        write!(self.out, r#","args":{{"cbid":{function},"correlation":{correlation}}}}}"#)
    }

    fn work(&mut self, &Named { tag, key, work }: &Named, track: Track) -> io::Result<()> {
        let Work { device, context, stream, correlation, bytes, grid, block, registers, .. } = work;
        let (track, times) = ((device, track.id()), (work.start, work.end));
        let [source, target] = work.memory.map(|memory| word(&MEMORIES, memory));
        match tag {
            tag::KERNEL => {
                let name = self.recording.name(key).unwrap_or(Frame::UNNAMED_KERNEL);
                self.span("kernel", name, track, times)?;
            }
            tag::COPY => {
                let direction = word(&DIRECTIONS, work.direction.into());
                let name = format!("Memcpy {direction} ({source} -> {target})");
                self.span("gpu_memcpy", &name, track, times)?;
            }
            _ => self.span("gpu_memset", &format!("Memset ({target})"), track, times)?,
        }
        write!(self.out, r#","args":{{"device":{device},"context":{context},"stream":{stream},"#)?;
        if tag == tag::KERNEL {
            write!(self.out, r#""registers per thread":{registers},"shared memory":{bytes},"#)?;
            write!(self.out, r#""grid":{grid:?},"block":{block:?},"#)?;
        } else {
            write!(self.out, r#""bytes":{bytes},"#)?;
        }
        if work.graph != 0 {
            write!(self.out, r#""graph id":{},"graph node id":{},"#, work.graph, work.graph_node)?;
        }
        write!(self.out, r#""correlation":{correlation}}}}}"#)
    }

    /// Each has an id of its own, as one replay begins many kernels.
    fn arrow(&mut self, id: usize, call: &Call, track: Track, start: u64) -> io::Result<()> {
        let from = ("s", self.pid, call.thread, call.start);
        for (phase, pid, tid, time) in [from, ("f", track.device, track.id(), start)] {
            let time = self.time(time);
            write!(self.out, ",\n{{\"ph\":\"{phase}\",\"cat\":\"ac2g\",\"name\":\"ac2g\",")?;
            write!(self.out, r#""id":{id},"pid":{pid},"tid":{tid},"ts":{time},"bp":"e"}}"#)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use warpwatch_testbed::{Tool, perfetto_summary, require};

    use super::*;

    #[test]
    fn perfetto_keeps_kernels_that_overlap_on_one_stream() {
        let perfetto = require!(Tool::Perfetto);
        let mut recording = Recording::default();
        recording.calls.push((Call { start: 1000, end: 2000, thread: 9, ..Call::default() }, 0));
        for (start, end) in [(3000, 5000), (4000, 7000), (4500, 8000), (7000, 9000)] {
            let work = Work { start, end, stream: 7, graph: 1, ..Work::default() };
            recording.work.push(Named { tag: tag::KERNEL, key: 0, work });
        }
        let timeline = Timeline::default();
        let summary = &BurstSummary::of(&recording, &timeline, true).unwrap();
        let trace =
            write(&Header { pid: 9, labels: &Labels::default(), summary }, &recording, &timeline);
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, trace.unwrap()).unwrap();
        let loaded: serde_json::Value =
            serde_json::from_str(&perfetto_summary(&perfetto, file.path())).unwrap();
        assert_eq!(loaded["slices"]["kernel"], json!({"count": 4, "duration_nanos": 10_500}));
        assert_eq!((&loaded["flows"], &loaded["problems"]), (&json!(4), &json!({})));
    }
}
