//! What a regression holds of a capture. It is one of the regression's events.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use warpwatch_profile::time::Time;
use warpwatch_profile::{Labels, Selector};
use warpwatch_store::{RegressionEvent, Store, StoreError};

use super::{Capture, Group, Headline, Kind, Outcome, Rank, Standing, Trigger};
use crate::Regression;

const MOST_GROUPS: usize = 6;
const MOST_STACKS: usize = 3;
const MOST_TRACES: usize = 8;

/// A dump or a burst that a server took for a regression. `/api/v1/captures/{id}` has all of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = CaptureAttachment)]
pub struct Attachment {
    /// The capture's.
    pub id: String,
    /// What was taken.
    pub kind: Kind,
    /// When.
    #[schema(value_type = String, format = DateTime)]
    pub time: Time,
    /// How it ended.
    pub state: Outcome,
    /// What came of it, in a sentence or two.
    pub message: String,
    /// A dump's first groups of ranks, the odd ones first, each with its working threads.
    pub groups: Vec<Group>,
    /// A burst's first traces.
    pub traces: Vec<AttachedTrace>,
}

/// One rank's burst.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct AttachedTrace {
    /// Its id under `/api/v1/traces`.
    pub id: String,
    /// Whose it is, in words.
    pub who: String,
    /// The title of its costliest finding.
    pub first_finding: Option<String>,
}

impl Attachment {
    /// The name of the event, whose reason is the attachment as JSON.
    pub(crate) const EVENT: &str = "capture";

    /// A line on the whole, and then one for each group or trace.
    pub fn lines(&self) -> Vec<String> {
        let group = |group: &Group| {
            let lead = if group.standing == Standing::Odd { "Odd one out: " } else { "" };
            format!("{lead}{}", group.line())
        };
        let trace = |trace: &AttachedTrace| {
            Some(format!("{}: {}", trace.who, trace.first_finding.as_ref()?))
        };
        let when = crate::diagnose::wording::time(self.time);
        [format!("A {} was taken at {when} ({}). {}", self.kind.name(), self.id, self.message)]
            .into_iter()
            .chain(self.groups.iter().map(group))
            .chain(self.traces.iter().filter_map(trace))
            .collect()
    }
}

impl Capture {
    /// Attaches it to a regression. Doing so again changes nothing.
    pub async fn attach(&self, store: &Store, regression: &str) -> Result<(), StoreError> {
        let Headline { id, kind, starts_at, state, message, .. } = self.headline.clone();
        let brief = |group: &Group| {
            let working = group.threads.iter().filter(|threads| threads.working);
            Group { threads: working.take(MOST_STACKS).cloned().collect(), ..group.clone() }
        };
        let trace = |rank: &Rank| {
            let (id, first_finding) = (rank.trace.clone()?, rank.first_finding.clone());
            Some(AttachedTrace { id, who: Rank::describe(&[rank]), first_finding })
        };
        let groups = self.details.groups.iter().filter(|group| group.standing != Standing::Helper);
        let attachment = Attachment {
            id,
            kind,
            time: starts_at,
            state,
            message,
            groups: groups.take(MOST_GROUPS).map(brief).collect(),
            traces: self.details.ranks.iter().filter_map(trace).take(MOST_TRACES).collect(),
        };
        let (name, reason) = (Attachment::EVENT.into(), serde_json::json!(attachment).to_string());
        store
            .add_regression_event(regression, RegressionEvent { name, time: starts_at, reason })
            .await
    }
}

/// Attaches to a stall the last dump that was taken when its job fell silent, and says if there is one.
///
/// A stall is dated to its first whole step with no launch, so the dump can be a step older.
pub(crate) async fn attach_stall_dump(
    store: &Store,
    stall: &Regression,
    step_millis: i64,
) -> Result<bool, StoreError> {
    let Ok(selector) = stall.after.query.parse::<Selector>() else { return Ok(false) };
    let is_stalled = |rank: &Rank| {
        rank.group.is_some()
            && Labels::from_pairs(&rank.labels).is_ok_and(|labels| selector.matches(&labels))
    };
    let service = Selector::default().with("service", &stall.service).to_string();
    for headline in Headline::since(store, stall.started_at.plus_millis(-step_millis)).await? {
        if headline.trigger == Trigger::Stall
            && headline.state != Outcome::Running
            && headline.query.starts_with(service.trim_end_matches('}'))
            && let Some(capture) = Capture::fetch(store, &headline.id).await?
            && capture.details.ranks.iter().any(is_stalled)
        {
            capture.attach(store, &stall.id).await?;
            return Ok(true);
        }
    }
    Ok(false)
}
