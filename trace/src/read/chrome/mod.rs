//! Streams the events of a Chrome trace, holding only a window of the file at a time.
//!
//! `serde_json` reads each event that is valid JSON. Profilers write their JSON by hand, so some
//! events are not: those are rewritten until they are, or else skipped, and counted either way.

mod field;
mod repair;
mod scanner;
mod window;

use std::io::Read;
use std::sync::mpsc::sync_channel;

pub use field::{Event, Field};
use indexmap::IndexMap;
use serde_json::value::RawValue;

use crate::Problem;
use crate::timeline::Source;

/// What a trace holds besides its events, and how well those could be read.
#[derive(Debug, Default)]
pub struct Scanned {
    header: IndexMap<String, Box<RawValue>>,
    /// The events in the file, those that were skipped included.
    pub events: u32,
    /// The events that could not be read.
    pub skipped: u64,
    /// Whether the file stops before the trace's end.
    pub cut_off: bool,
    repaired: u64,
    notes: Vec<String>,
}

impl Scanned {
    /// The value of a key beside `traceEvents`, whether it came before them or after.
    pub fn header(&self, key: &str) -> Field<'_> {
        self.header.get(key).map(|value| Field::new(value)).unwrap_or_default()
    }

    /// Adds what was repaired and lost to a timeline's record of it.
    pub fn record_in(&self, source: &mut Source) {
        source.repaired_events += self.repaired;
        source.skipped_events += self.skipped;
        source.cut_off |= self.cut_off;
        source.notes.extend_from_slice(&self.notes);
    }
}

/// Gives `each` the events of an object with `traceEvents`, or of a bare array, in file order.
///
/// It runs on a second thread, while this one reads and decompresses.
pub fn scan(
    bytes: &mut dyn Read,
    mut each: impl FnMut(&Event<'_>) + Send,
) -> Result<Scanned, Problem> {
    let (sender, chunks) = sync_channel(window::CHUNKS_AHEAD);
    std::thread::scope(|scope| {
        let parser = std::thread::Builder::new()
            .name("trace-events".into())
            .spawn_scoped(scope, move || scanner::scan(window::Window::new(chunks), &mut each))?;
        window::feed(bytes, sender);
        parser.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
