//! Has a language model comment on a regression, a diff or a report, and keeps only what the
//! evidence bears out.
//!
//! An [`Explainer`] holds a bounded conversation with a [`Model`], which reads through a [`Toolbox`].
//! [`explain_new`] does that for each new regression. It shares nothing with detection and delivery
//! but the database, so no model can hold up an alert. [`summarize`] does it for a report on
//! traces, with no database.

mod answer;
mod check;
mod conversation;
mod endpoint;
mod model;
mod prompt;
mod protocol;
mod schedule;

use std::pin::Pin;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};
use utoipa::ToSchema;
use warpwatch_profile::time::Time;
use warpwatch_store::{Store, StoreError};

pub use self::answer::Severity;
pub use self::check::Dropped;
use self::conversation::{Conversation, Setting};
pub use self::model::{Bounds, Model, Protocol};
pub use self::schedule::{Progress, Stage, explain_new, progress};
use crate::Regression;

/// A tool, as a model is told of it.
#[derive(Clone, Debug)]
pub struct ToolSpec {
    /// What the model calls it by.
    pub name: &'static str,
    /// What it gives.
    pub description: &'static str,
    /// The JSON Schema of its arguments.
    pub schema: Value,
}

/// A tool's reply, or why there is none.
pub type ToolReply = Pin<Box<dyn Future<Output = Result<Value, String>> + Send>>;

/// The query tools. They belong to the API, which depends on this crate.
pub struct Toolbox {
    /// What there is to call.
    pub specs: Vec<ToolSpec>,
    /// Calls the tool of a name with arguments.
    #[expect(clippy::type_complexity, reason = "an alias would only hide the signature")]
    pub call: Box<dyn Fn(&str, &Value) -> ToolReply + Send + Sync>,
}

impl Toolbox {
    /// Calls a tool, and keeps what it was asked beside what it gave.
    pub async fn read(&self, tool: &str, arguments: Value) -> Result<Reading, String> {
        let reply = (self.call)(tool, &arguments).await?;
        Ok(Reading { tool: tool.to_owned(), arguments, reply })
    }
}

/// What one tool gave.
#[derive(Clone, Debug)]
pub struct Reading {
    /// The tool's name.
    pub tool: String,
    /// What it was asked.
    pub arguments: Value,
    /// What it answered.
    pub reply: Value,
}

/// A model's comment, less the claims that the evidence does not bear out. All of it is plain text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Explanation {
    /// The model that was asked for.
    pub model: String,
    /// What changed. Null if no claim of it was kept.
    pub summary: Option<String>,
    /// Why, in the model's view. Null if no claim of it was kept.
    pub cause: Option<String>,
    /// What the model suggests. Null if no claim of it was kept.
    pub fix: Option<String>,
    /// The model's own opinion, which nothing checks.
    pub severity: Severity,
    /// The sentences that were taken out.
    pub dropped: Vec<Dropped>,
    /// The tools whose replies the model saw, in order.
    pub tools: Vec<String>,
    /// Whether it answered in one prompt, with no tools to call.
    pub single_prompt: bool,
    /// The requests that it took, retries included.
    pub requests: u32,
    /// The tokens read and written. Null unless the endpoint gave a count for each reply.
    pub tokens: Option<u64>,
    /// When it was written.
    #[schema(value_type = String, format = DateTime)]
    pub explained_at: Time,
}

/// Why there is no explanation.
#[derive(Debug, thiserror::Error)]
pub enum ExplainError {
    /// The endpoint could not be reached, or refused, or the model gave nothing of use.
    #[error("{0}")]
    Model(String),
    /// The time for one explanation ran out.
    #[error("the model did not finish in {0:?}; raise --llm-timeout, or use a faster model")]
    TimedOut(Duration),
    /// The day's requests have all been made.
    #[error(
        "the model has had its {0} calls for today; wait until 00:00 UTC, or raise --llm-calls-per-day"
    )]
    DailyCap(u32),
    /// The next request could take more tokens than are left.
    #[error("the explanation could take more than {0} tokens; raise --llm-total-tokens")]
    TokenCap(u64),
    /// The data to explain could not be read.
    #[error("cannot read the evidence: {0}")]
    Evidence(String),
    /// The database failed.
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// A model, with what it may read.
pub struct Explainer {
    model: Model,
    store: Store,
    tools: Toolbox,
    turns: Semaphore,
}

impl Explainer {
    /// One for the schedule, and one for a person who asks.
    const AT_ONCE: usize = 2;

    /// `store` counts the day's calls, and keeps the explanations of regressions.
    pub fn new(model: Model, store: Store, tools: Toolbox) -> Self {
        Self { model, store, tools, turns: Semaphore::new(Self::AT_ONCE) }
    }

    /// Explains what some tools gave, such as a diff.
    pub async fn explain(&self, opening: Vec<Reading>) -> Result<Explanation, ExplainError> {
        self.in_time(async { Ok(opening) }).await
    }

    async fn explain_regression(&self, found: &Regression) -> Result<Explanation, ExplainError> {
        self.in_time(async {
            let record = self.tools.read("read_regression", json!({"id": found.id})).await;
            let mut opening = vec![record.map_err(ExplainError::Evidence)?];
            let mut arguments = json!(found.after);
            arguments["type"] = json!(found.r#type);
            if let Some(before) = &found.before {
                arguments["baseline_query"] = json!(before.query);
                arguments["baseline_from"] = json!(before.from);
                arguments["baseline_to"] = json!(before.to);
            }
            let tool = if found.before.is_some() { "diff" } else { "top_functions" };
            // The record alone is worth explaining, if its profile is too large to query.
            opening.extend(self.tools.read(tool, arguments).await);
            Ok(opening)
        })
        .await
    }

    async fn in_time(
        &self,
        opening: impl Future<Output = Result<Vec<Reading>, ExplainError>>,
    ) -> Result<Explanation, ExplainError> {
        let limit = self.model.bounds.time;
        let deadline = Instant::now() + limit;
        let work = async {
            let _turn = self.turns.acquire().await;
            let Self { model, tools, store, .. } = self;
            let setting = Setting { model, tools, store: Some(store), task: prompt::CHANGE };
            Conversation::new(setting, opening.await?, deadline).run().await
        };
        timeout_at(deadline, work).await.unwrap_or(Err(ExplainError::TimedOut(limit)))
    }
}

/// Sums up what some tools gave of a report on traces. No daily cap applies.
pub async fn summarize(
    model: &Model,
    tools: &Toolbox,
    opening: Vec<Reading>,
) -> Result<Explanation, ExplainError> {
    let limit = model.bounds.time;
    let deadline = Instant::now() + limit;
    let setting = Setting { model, tools, store: None, task: prompt::REPORT };
    let work = Conversation::new(setting, opening, deadline).run();
    timeout_at(deadline, work).await.unwrap_or(Err(ExplainError::TimedOut(limit)))
}

/// The start of outside text, on one line.
fn excerpt(text: &str, most: usize) -> String {
    let line = text.split(char::is_control).flat_map(str::split_whitespace).collect::<Vec<_>>();
    let line = line.join(" ");
    match line.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}
