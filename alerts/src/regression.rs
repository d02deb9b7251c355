//! What was found: the record that is stored, sent, shown and explained.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;
use warpwatch_profile::ProfileType;
use warpwatch_profile::time::{Range, Time};

/// What sort of trouble it is.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A function or kernel costs more for the same work.
    CostlierFunction,
    /// The host waits for the device where it did not.
    NewSync,
    /// Graph replays have given way to eager launches.
    GraphFallback,
    /// One kernel runs in place of another.
    KernelReplaced,
    /// The GPU's process waits for its data loader.
    StarvedGpu,
    /// Threads wait for the GIL.
    GilContention,
    /// Python's cycle collector pauses the job.
    GarbageCollection,
    /// The other ranks wait for one.
    Straggler,
    /// Heat or power holds a GPU's clocks down.
    GpuThrottling,
    /// A cgroup's CPU quota holds the job back.
    CpuThrottling,
    /// Device memory keeps growing.
    MemoryGrowth,
    /// The job is there, but has stopped launching kernels.
    Stall,
    /// Its threads queue for too few cores.
    PinnedWorkers,
    /// A user's threshold rule holds.
    Rule,
}

/// A selection of stored data, as the API's parameters give it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Side {
    /// A selector.
    pub query: String,
    /// The start, which is included.
    #[schema(value_type = String, format = DateTime)]
    pub from: Time,
    /// The end, which is excluded.
    #[schema(value_type = String, format = DateTime)]
    pub to: Time,
}

impl Side {
    /// What a selector picks in a range.
    pub fn new(query: &impl ToString, range: Range) -> Self {
        Self { query: query.to_string(), from: range.from(), to: range.to() }
    }
}

/// A function or kernel that accounts for some of a regression.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Cause {
    /// In its folded form. A Python function has the line that grew most.
    pub frame: String,
    /// Its cost before, as a share of the type's whole cost then. Null where there is no baseline.
    pub before: Option<f64>,
    /// Its cost after, for the same work and on the same scale.
    pub after: f64,
    /// The share of the change that it accounts for, from 0 to 1.
    pub explains: f64,
}

/// A label or a fact of the run that tells the slow side from the fast one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Separator {
    /// Such as `version`, `host` or `torch`.
    pub name: String,
    /// Its value before. Null where it had none, or where `after` singles out one of several.
    pub before: Option<String>,
    /// Its value on the slow side.
    pub after: String,
}

/// One piece of trouble in one service, as it was found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Regression {
    /// The same wherever and however often the same data is reviewed.
    pub id: String,
    /// The `service` label.
    pub service: String,
    /// The profile type in which it shows best.
    pub r#type: ProfileType,
    /// What sort of trouble it is.
    pub kind: Kind,
    /// What tells it from others of its kind in the service: a function, a rank, a GPU or a rule.
    pub subject: String,
    /// When it began, as nearly as the data says.
    #[schema(value_type = String, format = DateTime)]
    pub started_at: Time,
    /// When it was found.
    #[schema(value_type = String, format = DateTime)]
    pub detected_at: Time,
    /// The message for the engineer on call, as plain text.
    pub summary: String,
    /// How much longer a step takes: 0.18 is 18%. Null unless the job repeats a step.
    pub slowdown: Option<f64>,
    /// What it adds to the type's cost for the same work, or with no baseline the share of the job's
    /// time that it takes. Null where neither is known.
    pub cost: Option<f64>,
    /// An estimate of the GPU time that it wastes. Null for a service with no GPU, or an unknown cost.
    pub gpu_hours_per_day: Option<f64>,
    /// The likeliest first.
    pub causes: Vec<Cause>,
    /// What tells the slow side from the fast one.
    pub separators: Vec<Separator>,
    /// What was measured, a sentence for each finding.
    pub evidence: Vec<String>,
    /// The fast side of the diff. Null where there is no baseline.
    pub before: Option<Side>,
    /// The slow side.
    pub after: Side,
}

impl Regression {
    /// One with no figures yet, found at the end of `after`.
    pub fn new(
        service: &str,
        (r#type, kind, subject): (ProfileType, Kind, String),
        started_at: Time,
        after: Side,
    ) -> Self {
        let identity = serde_json::json!([service, kind, subject, started_at]).to_string();
        Self {
            id: hex::encode(&Sha256::digest(identity)[..8]),
            service: service.to_owned(),
            r#type,
            kind,
            subject,
            started_at,
            detected_at: after.to,
            summary: String::new(),
            slowdown: None,
            cost: None,
            gpu_hours_per_day: None,
            causes: Vec::new(),
            separators: Vec::new(),
            evidence: Vec::new(),
            before: None,
            after,
        }
    }

    /// Whether its two sides are different series at one time, and not one at two times.
    pub(crate) fn is_side_by_side(&self) -> bool {
        self.before.as_ref().is_some_and(|before| before.query != self.after.query)
    }

    /// Orders the costliest first: by GPU-hours, and then by share of cost.
    pub fn by_cost(&self, other: &Self) -> std::cmp::Ordering {
        let order = |a: Option<f64>, b: Option<f64>| b.unwrap_or(0.0).total_cmp(&a.unwrap_or(0.0));
        order(self.gpu_hours_per_day, other.gpu_hours_per_day)
            .then(order(self.cost, other.cost))
            .then(other.started_at.cmp(&self.started_at))
    }
}

/// A regression that an earlier review found.
#[derive(Clone, Debug, PartialEq)]
pub struct Known {
    /// As it was found.
    pub regression: Regression,
    /// When a review found that it had ended.
    pub ended_at: Option<Time>,
}
