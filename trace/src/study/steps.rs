//! The steps of a trace, and for a serving engine the stage of each.

use serde::{Deserialize, Serialize};

use crate::Timeline;
use crate::intervals::Span;

/// What a serving engine's step does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// Reads prompts.
    Prefill,
    /// Makes the next token of each request.
    Decode,
    /// Does both in one batch.
    Mixed,
}

impl Stage {
    /// Its name in a report.
    pub fn label(self) -> &'static str {
        match self {
            Self::Prefill => "prefill",
            Self::Decode => "decode",
            Self::Mixed => "mixed",
        }
    }
}

/// One turn of a training or serving loop.
#[derive(Clone, Debug)]
pub struct Step {
    /// Its annotation.
    pub name: String,
    /// Its stage, if it is a serving engine's.
    pub stage: Option<Stage>,
    /// How many requests it served.
    pub requests: Option<u64>,
    /// How many tokens it took in.
    pub tokens: Option<u64>,
    /// When the host ran it.
    pub host: Option<Span>,
    /// From its first work on a device to its last.
    pub device: Option<Span>,
}

/// A trace's steps.
#[derive(Debug)]
pub struct Steps {
    /// The steps, in order.
    pub list: Vec<Step>,
    of_work: Vec<Option<u32>>,
}

impl Steps {
    pub(super) fn new(timeline: &Timeline) -> Self {
        Self { list: Vec::new(), of_work: vec![None; timeline.work.len()] }
    }

    /// The position in `list` of the step that launched the work at a position.
    pub fn of(&self, work: usize) -> Option<usize> {
        self.of_work[work].map(|step| step as usize)
    }

    /// The stage of the work at a position.
    pub fn stage_of(&self, work: usize) -> Option<Stage> {
        self.list[self.of(work)?].stage
    }
}
