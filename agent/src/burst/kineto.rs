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

struct Writer<'a> {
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
    let mut writer = Writer { out, recording, pid: header.pid, base };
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
    for (number, named) in recording.work.iter().enumerate() {
        writer.work(named)?;
        if let Some(call) = calls.get(&named.work.correlation) {
            writer.arrow(number + 1, call, &named.work)?;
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
        let streams =
            self.recording.work.iter().map(|named| (named.work.device, named.work.stream));
        let streams: Vec<_> = streams.collect::<BTreeSet<_>>().into_iter().collect();
        for streams in streams.chunk_by(|one, other| one.0 == other.0) {
            let device = streams[0].0;
            write!(self.out, ",\n{}", title("process_name", device, 0, format!("GPU {device}")))?;
            for (_, stream) in streams {
                let name = format!("stream {stream}");
                write!(self.out, ",\n{}", title("thread_name", device, *stream, name))?;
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

    fn work(&mut self, &Named { tag, key, work }: &Named) -> io::Result<()> {
        let Work { device, context, stream, correlation, bytes, grid, block, registers, .. } = work;
        let (track, times) = ((device, stream), (work.start, work.end));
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
    fn arrow(&mut self, id: usize, call: &Call, work: &Work) -> io::Result<()> {
        let from = ("s", self.pid, call.thread, call.start);
        for (phase, pid, tid, time) in [from, ("f", work.device, work.stream, work.start)] {
            let time = self.time(time);
            write!(self.out, ",\n{{\"ph\":\"{phase}\",\"cat\":\"ac2g\",\"name\":\"ac2g\",")?;
            write!(self.out, r#""id":{id},"pid":{pid},"tid":{tid},"ts":{time},"bp":"e"}}"#)?;
        }
        Ok(())
    }
}
