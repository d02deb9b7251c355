//! The reasons for which a device is idle, under names that stay the same from run to run.

use std::cmp::Reverse;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::timeline::HostId;
use crate::{Finding, Nanos};

/// The kinds of reason for which a device is idle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CauseKind {
    /// The host fetched a batch, with any iterator.
    DataLoader,
    /// The host ran an operator.
    Operator,
    /// The host ran Python.
    Python,
    /// The host was in a slow call to the runtime.
    Call,
    /// The host was in a range that the program named, and in nothing more exact.
    Annotation,
    /// The host ran code that the trace does not record.
    Untraced,
    /// The host launched late, and the work then took this long to start.
    LaunchLatency,
    /// The work's launch had begun before the device fell idle.
    DeviceWait,
    /// The trace does not have the work's launch.
    Unknown,
}

/// A reason for idle time. Its kind and name are the same in every run of a program.
#[derive(Clone, Debug, Serialize)]
pub struct Cause {
    /// Its kind.
    pub kind: CauseKind,
    /// The operator, function, call or annotation, or fixed words for the other kinds.
    pub name: String,
    /// The line of model code that ran, as `function (file:line)`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<String>,
    /// The idle time that it caused.
    #[serde(rename = "time_us")]
    pub time: Nanos,
    /// The events that caused the most of it.
    #[serde(skip)]
    pub(super) events: Vec<(Nanos, HostId)>,
}

impl Cause {
    pub(super) fn keep_longest_events(&mut self) {
        self.events.sort_by_key(|(time, event)| (Reverse(*time), *event));
        self.events.truncate(Finding::MOST_EVIDENCE);
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.line {
            Some(line) if self.kind == CauseKind::Python => f.write_str(line),
            Some(line) => write!(f, "{} at {line}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

/// A cause's name, without the addresses that differ from run to run.
pub(super) fn words(kind: CauseKind, event: Option<&str>) -> String {
    match (kind, event) {
        (CauseKind::DeviceWait, Some(call)) => format!("a wait inside {call}"),
        (_, Some(name)) => match name.split_once(" at 0x") {
            Some((object, _)) if name.ends_with('>') => format!("{object}>"),
            _ => name.to_owned(),
        },
        (CauseKind::DataLoader, _) => "the data loader".into(),
        (CauseKind::LaunchLatency, _) => "the wait from launch to start".into(),
        (CauseKind::DeviceWait, _) => "a wait on the device".into(),
        (CauseKind::Unknown, _) => "an unknown cause".into(),
        _ => "untraced code".into(),
    }
}
