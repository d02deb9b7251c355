//! Bursts and dumps across the fleet: their record, their caps, and those that servers begin.
//!
//! [`start`] is the only way in, so every capture is capped and audited. It stores the record and
//! a command for the agents. The API's collector then fills the record in from their reports.

mod attachment;
mod automatic;
mod caps;
mod groups;
mod start;
mod threads;

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;
use warpwatch_profile::time::Time;
use warpwatch_store::{CaptureRow, Store, StoreError};

pub use self::attachment::Attachment;
pub(crate) use self::attachment::attach_stall_dump;
pub use self::automatic::{Automatic, run};
pub use self::caps::SHORTEST_INTERVAL;
pub use self::groups::{Group, Standing};
pub use self::start::{Order, Refusal, check_duration, start};
pub use self::threads::{Dump, Threads};
use crate::diagnose::wording::{distinct, named};

/// What is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = CaptureKind)]
pub enum Kind {
    /// Every kernel for a short time.
    Burst,
    /// Every thread's stack.
    Dump,
}

impl Kind {
    /// As the API writes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Burst => "burst",
            Self::Dump => "dump",
        }
    }
}

/// Why it is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = CaptureTrigger)]
pub enum Trigger {
    /// Someone asked.
    Request,
    /// A job stopped launching kernels.
    Stall,
    /// A regression opened.
    Regression,
    /// It was due.
    Schedule,
}

/// Where a capture stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = CaptureState)]
pub enum Outcome {
    /// Some rank or agent has yet to finish.
    Running,
    /// Every rank succeeded.
    Done,
    /// Some ranks succeeded, and others failed or are missing.
    Partial,
    /// None succeeded, or nothing matched.
    Failed,
}

/// Where one rank or one agent stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = CaptureStep)]
pub enum Step {
    /// The agent has not answered yet.
    Waiting,
    /// The agent has taken the command, or is dumping the process.
    Running,
    /// The process is being made ready for a burst.
    Attaching,
    /// The burst is on.
    Recording,
    /// The result is on its way.
    Sending,
    /// The result is with a server.
    Analysing,
    /// It succeeded.
    Done,
    /// It was tried, and failed.
    Failed,
    /// The agent would not or could not try.
    Refused,
    /// The agent never answered, or went silent.
    Lost,
}

impl Step {
    /// Whether it will change no more.
    pub fn is_final(self) -> bool {
        self >= Self::Done
    }

    /// As the API writes it.
    pub fn name(self) -> String {
        json!(self).as_str().unwrap_or_default().to_owned()
    }
}

/// What a list shows of a capture.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = CaptureHeadline)]
pub struct Headline {
    /// Hexadecimal digits.
    pub id: String,
    /// What is taken.
    pub kind: Kind,
    /// The selector of its processes.
    pub query: String,
    /// Why it is taken.
    pub trigger: Trigger,
    /// The id of the regression that it was begun for.
    pub regression: Option<String>,
    /// When it was asked for.
    #[schema(value_type = String, format = DateTime)]
    pub requested_at: Time,
    /// When all ranks start a burst. A dump is taken as soon as each agent hears of it.
    #[schema(value_type = String, format = DateTime)]
    pub starts_at: Time,
    /// A burst's length. Null for a dump.
    pub duration_ms: Option<u32>,
    /// Agents that have not finished by this time are lost.
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Time,
    /// Where it stands.
    pub state: Outcome,
    /// What came of it, in a sentence or two. Empty while it runs.
    pub message: String,
}

/// What an agent counted in one rank's burst.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
#[schema(as = BurstSummary)]
pub struct Summary {
    /// Kernels that ran.
    pub kernels: Option<u64>,
    /// Calls that launched them.
    pub launches: Option<u64>,
    /// Those of the calls whose stack is known.
    pub launches_with_stack: Option<u64>,
    /// Records for which there was no room.
    pub dropped_records: Option<u64>,
    /// Whether CUPTI was still attached when the agent reported. It leaves at the job's next CUDA call.
    pub still_attached: Option<bool>,
    /// What a reader of the trace should know.
    pub notes: Vec<String>,
}

/// One process that matched.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = CaptureRank)]
pub struct Rank {
    /// Its agent's id.
    pub agent: String,
    /// Its id on its host.
    pub pid: Option<u32>,
    /// The labels of its profiles.
    pub labels: BTreeMap<String, String>,
    /// Where it stands.
    pub state: Step,
    /// Why it did not succeed, or empty.
    pub message: String,
    /// Null for a dump, and until a burst has arrived.
    pub summary: Option<Summary>,
    /// The id of its burst under `/api/v1/traces`.
    pub trace: Option<String>,
    /// The title of that trace's costliest finding.
    pub first_finding: Option<String>,
    /// The id of its dump's group.
    pub group: Option<String>,
}

impl Rank {
    /// Empty where it has none.
    pub fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }

    /// Such as `rank 3 on host a`, `ranks 3 and 4 on host a`, or `process 77 on host a`.
    pub fn describe(ranks: &[&Self]) -> String {
        let list = |name| named(name, &distinct(ranks.iter().map(|rank| rank.label(name))));
        let numbers = distinct(ranks.iter().map(|rank| rank.label("rank")));
        let who = match (list("rank").filter(|_| numbers.len() == ranks.len()), ranks) {
            (Some(who), _) => who,
            (None, [Self { pid: Some(pid), .. }]) => format!("process {pid}"),
            (None, [_]) => "a process".into(),
            (None, _) => format!("{} processes", ranks.len()),
        };
        list("host").map_or_else(|| who.clone(), |hosts| format!("{who} on {hosts}"))
    }
}

/// One agent that was asked, or should have been.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = CaptureAgent)]
pub struct Asked {
    /// As in `/api/v1/agents`.
    pub id: String,
    /// Its node.
    pub host: String,
    /// Whether its node is known to run a matching process, so that its failure is the capture's.
    pub has_matches: bool,
    /// Where it stands.
    pub state: Step,
    /// Why it did not succeed, or empty.
    pub message: String,
}

/// What a list leaves out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = CaptureDetails)]
pub struct Details {
    /// The processes that matched, in the order of their ranks.
    pub ranks: Vec<Rank>,
    /// Once it has ended, those that finished with no matching process are left out.
    pub agents: Vec<Asked>,
    /// A dump's processes by where they are, the odd ones first.
    pub groups: Vec<Group>,
}

/// A burst or a dump of all the processes that a selector matches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Capture {
    /// What a list shows.
    #[serde(flatten)]
    pub headline: Headline,
    /// The rest.
    #[serde(flatten)]
    pub details: Details,
}

fn read<T: DeserializeOwned>(json: &str) -> Result<T, StoreError> {
    serde_json::from_str(json)
        .map_err(|error| StoreError::Database(format!("a capture's record is damaged: {error}")))
}

impl Headline {
    /// A page of those from `since` on, the latest first.
    pub async fn list(
        store: &Store,
        since: Time,
        offset: usize,
        limit: usize,
    ) -> Result<Vec<Self>, StoreError> {
        let stored = store.capture_headlines(since, offset, limit).await?;
        let readable = |json: &String| read(json).map_err(|error| tracing::warn!("{error}")).ok();
        Ok(stored.iter().filter_map(readable).collect())
    }

    /// All from a recent time on, which the caps keep few.
    async fn since(store: &Store, since: Time) -> Result<Vec<Self>, StoreError> {
        Self::list(store, since, 0, 10_000).await
    }

    /// When its burst is over.
    pub fn ends_at(&self) -> Time {
        self.starts_at.plus_millis(self.duration_ms.unwrap_or(0).into())
    }
}

impl Capture {
    /// The one with this id.
    pub async fn fetch(store: &Store, id: &str) -> Result<Option<Self>, StoreError> {
        let Some(row) = store.capture(id).await? else { return Ok(None) };
        Ok(Some(Self { headline: read(&row.headline)?, details: read(&row.details)? }))
    }

    /// Stores it as it stands.
    pub async fn save(&self, store: &Store) -> Result<(), StoreError> {
        let row = CaptureRow {
            id: self.headline.id.clone(),
            requested: self.headline.requested_at.unix_millis(),
            finished: self.headline.state != Outcome::Running,
            headline: json!(self.headline).to_string(),
            details: json!(self.details).to_string(),
        };
        store.put_capture(row).await
    }
}
