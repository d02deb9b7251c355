//! Reads Kineto traces of every age and in every state of repair, and refuses what is no trace.

mod corpus;
mod damage;
mod folders;
mod forms;
mod refusals;
mod seeded;

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use warpwatch_trace::read::read_from;
use warpwatch_trace::{Problem, Timeline};

fn try_read(bytes: &[u8]) -> Result<Vec<Timeline>, Problem> {
    let input = read_from("trace.json", bytes, &|_| ()).map_err(|error| error.problem)?;
    Ok(input.into_timelines())
}

fn timeline(bytes: impl AsRef<[u8]>) -> Timeline {
    let [timeline] = try_read(bytes.as_ref()).unwrap().try_into().unwrap();
    timeline
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// An event on thread 1 of process 1. Nothing is escaped, as in Kineto's own writer.
fn span(category: &str, name: &str, start: i64, length: i64, args: &str) -> String {
    format!(
        r#"{{"ph": "X", "cat": "{category}", "name": "{name}", "pid": 1, "tid": 1,
  "ts": {start}, "dur": {length}, "args": {{{args}}}}}"#
    )
}

fn kernel(name: &str, start: i64) -> String {
    span("kernel", name, start, 5, "")
}

fn trace(events: &[String]) -> String {
    format!("{{\"traceEvents\": [\n{}\n]}}", events.join(",\n"))
}

fn names(timeline: &Timeline) -> Vec<&str> {
    timeline.work.iter().map(|work| &timeline.names[work.name]).collect()
}

/// The names from a piece of work's launch outwards.
fn stack(timeline: &Timeline, work: usize) -> Vec<&str> {
    let frames = timeline.work[work].launch.into_iter().flat_map(|id| timeline.ancestry(id));
    frames.map(|(_, event)| &timeline.names[event.name]).collect()
}
