//! What a report leads with: something that costs time, and what to do about it.

use std::fmt;

use serde::Serialize;

use crate::Nanos;
use crate::timeline::{HostId, Timeline, Work};

/// A cause of lost time.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// A name that scripts can match, as `data_loader`.
    pub kind: &'static str,
    /// One sentence that says what happens, and where.
    pub title: String,
    /// The time that it costs in the trace. None where the input has no time for it.
    #[serde(rename = "cost_us", skip_serializing_if = "Option::is_none")]
    pub cost: Option<Nanos>,
    /// Whether `cost` is the most that a fix could save, and not a measured loss.
    pub cost_is_upper_bound: bool,
    /// What to try.
    pub fix: String,
    /// The events or rows that show it, most telling first. At most [`Self::MOST_EVIDENCE`].
    pub evidence: Vec<Evidence>,
}

impl Finding {
    /// How many events or rows a finding cites.
    pub const MOST_EVIDENCE: usize = 5;

    /// Sorts the costliest first. Running out of memory has no cost in time, but outweighs any.
    /// Of the others without a cost, a hole in the trace comes first.
    pub(crate) fn order(&self) -> (bool, std::cmp::Reverse<Option<Nanos>>, bool) {
        (self.kind != "out_of_memory", std::cmp::Reverse(self.cost), self.kind != "unrecorded_work")
    }
}

/// An event or row of the input.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Evidence {
    /// Its name, or what it shows.
    pub text: String,
    /// Its rank, in a finding that spans several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    /// Where the file has it: the event's position from 0, or the line of a CSV file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub place: Option<u32>,
    /// When it began, from the trace's first event.
    #[serde(rename = "start_us", skip_serializing_if = "Option::is_none")]
    pub start: Option<Nanos>,
    /// How long it lasted.
    #[serde(rename = "duration_us", skip_serializing_if = "Option::is_none")]
    pub duration: Option<Nanos>,
}

impl Evidence {
    /// Cites work on a device.
    pub fn work(timeline: &Timeline, work: &Work) -> Self {
        Self {
            text: crate::study::short_name(&timeline.names[work.name]),
            rank: None,
            place: Some(work.place),
            start: Some(work.span.start),
            duration: Some(work.span.length()),
        }
    }

    /// Cites an event on the host.
    pub fn host(timeline: &Timeline, id: HostId) -> Self {
        let event = timeline.event(id);
        Self {
            text: timeline.names[event.name].to_owned(),
            rank: None,
            place: Some(event.place),
            start: Some(event.span.start),
            duration: Some(event.span.length()),
        }
    }
}

/// One line, as `gemm (1.20 ms, at 35.0 ms, rank 3, entry 812 of the file)`.
impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let facts = [
            self.duration.map(|duration| duration.to_string()),
            self.start.map(|start| format!("at {start}")),
            self.rank.map(|rank| format!("rank {rank}")),
            self.place.map(|place| format!("entry {place} of the file")),
        ];
        let facts: Vec<_> = facts.into_iter().flatten().collect();
        f.write_str(&self.text)?;
        if facts.is_empty() { Ok(()) } else { write!(f, " ({})", facts.join(", ")) }
    }
}
