//! Tells a damaged trace from the logs and settings that lie beside traces.

use std::collections::BTreeSet;

use serde::de::IgnoredAny;

use super::batch::Unit;
use super::naming;
use crate::{Error, Problem};

const TRACE_ENDINGS: [&str; 4] = [".json", ".json.gz", ".pickle", "_ascend_pt"];
/// No file of settings or results is larger.
const MOST_SETTINGS_BYTES: u64 = 16 << 20;
/// How many skipped files get a note each.
const MOST_NOTES: usize = 10;

/// The names of the traces that were read.
pub(crate) struct Siblings(BTreeSet<String>);

impl Siblings {
    pub fn new<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        Self(names.into_iter().map(naming::pattern).collect())
    }

    /// Whether a file in a folder that gave no timeline was meant to.
    pub fn is_damaged(&self, unit: &Unit, problem: &Problem) -> bool {
        let name = unit.name();
        let has_ending = TRACE_ENDINGS.iter().any(|ending| name.ends_with(ending));
        self.0.contains(&naming::pattern(&name))
            || match problem {
                Problem::Malformed(_) | Problem::TooLarge(_) => true,
                Problem::NoGpuEvents(_) => false,
                Problem::Io(_) | Problem::Empty => has_ending,
                Problem::NotATrace(_) => has_ending && !is_other_data(unit),
            }
    }
}

/// Whether a file is sound, and only holds something else.
fn is_other_data(unit: &Unit) -> bool {
    let is_json = || {
        let bytes = crate::read::open(&unit.path, &|_| ());
        bytes.is_ok_and(|bytes| serde_json::from_reader::<_, IgnoredAny>(bytes).is_ok())
    };
    unit.path.extension().is_some_and(|ending| ending == "pickle")
        || (unit.bytes <= MOST_SETTINGS_BYTES && is_json())
}

/// Notes on the files that were no traces.
pub(crate) fn notes(skipped: &[Error]) -> Vec<String> {
    let mut notes: Vec<_> =
        skipped.iter().take(MOST_NOTES).map(|error| format!("Skipped {error}")).collect();
    if skipped.len() > MOST_NOTES {
        notes.push(format!("Skipped {} more such files.", skipped.len() - MOST_NOTES));
    }
    notes
}
