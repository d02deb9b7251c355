//! Profiles from Ascend NPUs: one rank's folder, or any one of its files.
//!
//! The kernel table says what ran and holds the counters. The trace view says who launched it.
//! [`profile`] joins the two, and the other files become [`Extras`].

mod clock;
mod folder;
mod hccl;
mod host;
mod kernels;
mod memory;
mod number;
mod profile;
mod serving;
mod sheet;
mod task;
mod totals;
mod view;

use std::io::Read;

pub use folder::is_profile;
pub(super) use folder::read as read_folder;
pub use hccl::Transfer;
use memchr::memmem;
pub use memory::Peak;
use profile::Profile;
pub use serving::{LogLine, Logged, Reading, Serving};
use sheet::{Layout, Sheet};
pub use task::{Core, Facts, Pipelines};
pub use totals::{Statistic, StepTime};

use crate::{Problem, Timeline};

/// What an Ascend profile holds besides a timeline.
#[derive(Debug, Default)]
pub struct Extras {
    /// Whether the input does not say when anything ran. Any work then lies end to end in the
    /// file's order, and only its durations are facts.
    pub untimed: bool,
    /// For each position in [`Timeline::work`].
    pub facts: Vec<Facts>,
    /// The profiler's own totals for each step.
    pub steps: Vec<StepTime>,
    /// Its own totals for each type of operator.
    pub statistics: Vec<Statistic>,
    /// HCCL's record of each collective.
    pub transfers: Vec<Transfer>,
    /// The peak of each of CANN's modules.
    pub modules: Vec<Peak>,
    /// The peak of each allocator, and as `APP` that of the whole process.
    pub allocators: Vec<Peak>,
    /// A server's log and captures.
    pub serving: Serving,
}

impl Extras {
    fn is_empty(&self) -> bool {
        self.steps.is_empty()
            && self.statistics.is_empty()
            && self.transfers.is_empty()
            && self.modules.is_empty()
            && self.allocators.is_empty()
            && self.serving.readings.is_empty()
    }
}

/// The kinds of file that stand on their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum File {
    Table,
    View,
    Communication,
}

impl File {
    /// The kind of the file that begins with `head`, if that shows it to be Ascend's.
    pub fn recognise(head: &[u8]) -> Option<Self> {
        let has = |text: &str| memmem::find(head, text.as_bytes()).is_some();
        // torch_npu begins with operators, whose times it alone writes as strings.
        let is_torch_npu = || {
            has("\"cpu_op\"") && (has("\"ts\": \"") || has("\"ts\":\"")) && !has("\"External id\"")
        };
        match head.trim_ascii_start().first() {
            Some(b'{') if has(hccl::TIMES) => Some(Self::Communication),
            Some(b'{' | b'[') if has("\"Ascend Hardware\"") => Some(Self::View),
            Some(b'[') if is_torch_npu() && has("\"Fwd thread id\"") => Some(Self::View),
            Some(b'{' | b'[') if has("\":") => None,
            _ => Layout::of(head).map(|_| Self::Table),
        }
    }

    pub fn read(self, bytes: &mut dyn Read) -> Result<Timeline, Problem> {
        let mut profile = Profile::default();
        match self {
            Self::Table => {
                if let Some(mut sheet) = Sheet::open(bytes)? {
                    profile.add_sheet(&mut sheet)?;
                }
            }
            Self::View => profile.add_view(bytes)?,
            Self::Communication => profile.extras.transfers = hccl::read(bytes)?,
        }
        profile.finish()
    }
}
