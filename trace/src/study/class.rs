//! What a kernel does, by its name.

use serde::{Deserialize, Serialize};

use crate::Timeline;

/// A kind of kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    /// Talks to other devices.
    Communication,
    /// None of the others.
    Other,
}

impl Class {
    /// Its name in a report.
    pub fn label(self) -> &'static str {
        match self {
            Self::Communication => "communication",
            Self::Other => "other",
        }
    }
}

/// The class of each piece of work.
#[derive(Debug)]
pub struct Classes(Vec<Class>);

impl Classes {
    pub(super) fn new(timeline: &Timeline) -> Self {
        let classes = timeline.work.iter().map(|work| {
            let name = &timeline.names[work.name];
            let said = timeline.detail(work).is_some_and(|detail| detail.collective.is_some());
            if said || name.contains("nccl") || name.contains("rccl") {
                Class::Communication
            } else {
                Class::Other
            }
        });
        Self(classes.collect())
    }

    /// The class of the work at a position.
    pub fn of(&self, work: usize) -> Class {
        self.0[work]
    }
}
