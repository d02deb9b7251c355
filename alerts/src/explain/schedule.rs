//! Explains each new regression, on one server at a time.

use std::collections::HashMap;
use std::time::Duration;

use serde::Serialize;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use utoipa::ToSchema;
use warpwatch_profile::time::Time;
use warpwatch_store::{ExplanationRow, RegressionFilter, Store, StoreError};

use super::{ExplainError, Explainer, Explanation};
use crate::Regression;
use crate::watch::{Item, State, while_holding};

const POLL: Duration = Duration::from_secs(2);
/// How long after each failed attempt the next is due. The one after the last wait is the last.
const WAITS_MILLIS: [i64; 2] = [60_000, 600_000];
/// A higher cap, given by a restart, takes effect within this long.
const CAPPED_WAIT_MILLIS: i64 = 600_000;

/// How far the explanation of a regression has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ExplanationState)]
pub enum Stage {
    /// There is none, and this server has no model.
    Off,
    /// A model will be asked, or is being asked.
    Pending,
    /// There is one.
    Done,
    /// There is none, and no model will be asked unless a user says so.
    Failed,
}

/// A regression's explanation, or why it has none.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[schema(as = ExplanationProgress)]
pub struct Progress {
    /// How far it has come.
    pub state: Stage,
    /// Why the last attempt failed, or why none was made.
    pub error: Option<String>,
    /// Null unless it is done.
    pub explanation: Option<Explanation>,
}

/// Calls are not spent on trouble that is over, or that a user has put aside.
fn is_wanted(item: &Item) -> bool {
    matches!(item.state, State::Open | State::Acknowledged)
}

fn has_attempts_left(row: &ExplanationRow) -> bool {
    row.attempts as usize <= WAITS_MILLIS.len()
}

/// Where a regression's explanation stands, as a server with or without a model sees it.
pub async fn progress(store: &Store, item: &Item, has_model: bool) -> Result<Progress, StoreError> {
    let row = store.explanations(&[&item.regression.id]).await?.pop().unwrap_or_default();
    let error = Some(row.error.clone()).filter(|error| !error.is_empty());
    // The last attempt is still running until it records its failure, or its time is up.
    let goes_on = has_attempts_left(&row) || Time::now().unix_millis() < row.due;
    let explanation = serde_json::from_str(&row.body).ok();
    let (state, error) = match &explanation {
        Some(_) => (Stage::Done, None),
        None if !row.body.is_empty() => (Stage::Failed, Some("the stored one is damaged".into())),
        None if !goes_on => (Stage::Failed, error.or(Some("the last attempt was cut off".into()))),
        None if !has_model => (Stage::Off, error),
        None if is_wanted(item) => (Stage::Pending, error),
        None => {
            let why = format!("it was {} before the model had explained it", item.state.name());
            (Stage::Failed, error.or(Some(why)))
        }
    };
    Ok(Progress { state, error, explanation })
}

/// Explains regressions, the costliest first, until `shutdown`.
pub async fn explain_new(explainer: &Explainer, shutdown: &CancellationToken) {
    let until_shutdown = || async {
        shutdown.run_until_cancelled(explainer.keep_explaining()).await;
    };
    while_holding(&explainer.store, "explain", shutdown, until_shutdown).await;
}

impl Explainer {
    /// Explains a regression now, and stores that in place of any earlier explanation.
    pub async fn explain_again(&self, found: &Regression) -> Result<Explanation, ExplainError> {
        let explanation = self.explain_regression(found).await?;
        let body = serde_json::json!(explanation).to_string();
        let row = ExplanationRow { regression: found.id.clone(), body, ..Default::default() };
        self.store.put_explanation(row).await?;
        Ok(explanation)
    }

    async fn keep_explaining(&self) {
        let mut was_failing = false;
        loop {
            let outcome = self.explain_next().await;
            match &outcome {
                Ok(true) => continue,
                Err(error) if !was_failing => tracing::warn!("cannot explain regressions: {error}"),
                Ok(false) | Err(_) => {}
            }
            was_failing = outcome.is_err();
            sleep(POLL).await;
        }
    }

    /// Makes one attempt, if any is due.
    async fn explain_next(&self) -> Result<bool, StoreError> {
        let lasting = RegressionFilter { ended_within: Some(Duration::ZERO), ..Default::default() };
        let mut items = Item::load(&self.store, lasting).await?;
        items.retain(is_wanted);
        let ids: Vec<_> = items.iter().map(|item| item.regression.id.as_str()).collect();
        let rows = self.store.explanations(&ids).await?;
        let rows: HashMap<_, _> = rows.iter().map(|row| (&row.regression, row)).collect();
        let now = Time::now().unix_millis();
        for Item { regression, .. } in &items {
            let attempts = match rows.get(&regression.id) {
                None => 0,
                Some(row) if row.body.is_empty() && has_attempts_left(row) && row.due <= now => {
                    row.attempts
                }
                Some(_) => continue,
            };
            return self.attempt(regression, attempts).await.map(|()| true);
        }
        Ok(false)
    }

    async fn attempt(&self, found: &Regression, earlier: u32) -> Result<(), StoreError> {
        let note = |attempts, wait_millis, error| {
            let (regression, body) = (found.id.clone(), String::new());
            let due = Time::now().plus_millis(wait_millis).unix_millis();
            self.store.put_explanation(ExplanationRow { regression, attempts, due, error, body })
        };
        // It is counted before it begins, so that a server which keeps dying does not keep paying.
        let longest = self.model.bounds.time.as_millis().try_into().unwrap_or(i64::MAX);
        note(earlier + 1, longest, String::new()).await?;
        match self.explain_again(found).await {
            Ok(explanation) => {
                let dropped = explanation.dropped.len();
                tracing::info!("explained regression {}; claims dropped: {dropped}", found.id);
                Ok(())
            }
            Err(error @ ExplainError::DailyCap(_)) => {
                note(earlier, CAPPED_WAIT_MILLIS, error.to_string()).await
            }
            Err(error) => {
                tracing::warn!("cannot explain regression {}: {error}", found.id);
                let wait = WAITS_MILLIS.get(earlier as usize).copied().unwrap_or(0);
                note(earlier + 1, wait, error.to_string()).await
            }
        }
    }
}
