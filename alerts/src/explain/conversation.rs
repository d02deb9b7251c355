//! The loop of requests and tool calls behind one explanation.

use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};
use warpwatch_profile::time::Time;
use warpwatch_store::Store;

use super::answer::{self, Answer};
use super::check::{Evidence, Part};
use super::endpoint::{Failure, Remedy};
use super::protocol::{Manner, Turn};
use super::{ExplainError, Explanation, Model, Reading, Toolbox, prompt};

const MAX_CALLS_IN_A_ROUND: usize = 4;
/// About what the longest replies of that many tools take.
const TOKENS_IN_A_ROUND: u64 = 8000;
const MAX_RETRIES: u32 = 3;

/// Who is asked, and for what.
#[derive(Clone, Copy)]
pub(super) struct Setting<'a> {
    pub model: &'a Model,
    pub tools: &'a Toolbox,
    /// Counts the day's calls.
    pub store: Option<&'a Store>,
    pub task: prompt::Task,
}

pub(super) struct Conversation<'a> {
    setting: Setting<'a>,
    deadline: Instant,
    manner: Manner,
    evidence: Evidence,
    readings: Vec<Reading>,
    messages: Vec<Value>,
    rounds: u32,
    retries: u32,
    requests: u32,
    has_had_second_chance: bool,
    /// As the endpoint counts them, or else as estimated.
    tokens: u64,
    tokens_are_counted: bool,
}

/// Identifiers and JSON take more tokens than prose, which has about four bytes to each.
fn estimate(text: &str) -> u64 {
    text.len().div_ceil(3) as u64
}

impl<'a> Conversation<'a> {
    pub fn new(setting: Setting<'a>, opening: Vec<Reading>, deadline: Instant) -> Self {
        let (model, mut evidence) = (setting.model, Evidence::default());
        for reading in &opening {
            evidence.add(&reading.arguments);
            evidence.add(&reading.reply);
        }
        Self {
            setting,
            deadline,
            manner: Manner {
                tools: model.bounds.tool_rounds.is_some(),
                must_call: true,
                schema: true,
                completion_tokens: model.url.host_str() == Some("api.openai.com"),
            },
            evidence,
            messages: vec![prompt::opening(&opening, None)],
            readings: opening,
            rounds: 0,
            retries: 0,
            requests: 0,
            has_had_second_chance: false,
            tokens: 0,
            tokens_are_counted: true,
        }
    }

    /// Each pass uses up a round, a retry, a part of the manner or the second chance, so it ends.
    pub async fn run(mut self) -> Result<Explanation, ExplainError> {
        loop {
            let (body, may_read) = self.next_request().await?;
            let sent = estimate(&body);
            let turn = match self.setting.model.post(body).await {
                Ok(reply) => self.read_turn(&reply, sent)?,
                Err(failure) => {
                    self.recover(failure).await?;
                    continue;
                }
            };
            let answer = match turn.calls.iter().find(|call| call.name == answer::TOOL) {
                Some(call) => Answer::from_json(&call.arguments),
                None if turn.calls.is_empty() => Answer::from_text(&turn.text),
                None if may_read => {
                    self.call_tools(turn).await;
                    continue;
                }
                None => Err("it called tools after the last round"),
            };
            match answer {
                Ok(answer) => return Ok(self.finish(&answer)),
                Err(_) if turn.cut_short => {
                    self.ask_again("it was too long", "raise --llm-max-tokens")
                }
                Err(fault) => self.ask_again(fault, "try another --llm-model"),
            }?;
        }
    }

    fn body(&self, may_read: bool) -> String {
        let readers = self.setting.tools.specs.iter().filter(|_| may_read).cloned();
        let tools: Vec<_> = readers.chain([answer::tool()]).collect();
        let system = prompt::system(self.setting.task, self.manner.tools);
        self.setting.model.request(self.manner, &system, &self.messages, &tools).to_string()
    }

    /// Takes one of the day's calls. The model may read on only if an answer would fit after that.
    async fn next_request(&mut self) -> Result<(String, bool), ExplainError> {
        let bounds = self.setting.model.bounds;
        let most = |body: &str| estimate(body) + u64::from(bounds.reply_tokens);
        let tokens_left = bounds.total_tokens.saturating_sub(self.tokens);
        let (last, further) = (self.body(false), self.body(true));
        if most(&last) > tokens_left {
            return Err(ExplainError::TokenCap(bounds.total_tokens));
        }
        let calls_left = match self.setting.store {
            Some(store) => store.take_model_call(bounds.calls_per_day).await?,
            None => Some(u64::MAX),
        };
        let calls_left = calls_left.ok_or(ExplainError::DailyCap(bounds.calls_per_day))?;
        self.requests += 1;
        let may_read = self.manner.tools
            && Some(self.rounds) < bounds.tool_rounds
            && calls_left > 0
            && 2 * most(&further) + TOKENS_IN_A_ROUND <= tokens_left
            && Instant::now() + bounds.time / 3 < self.deadline;
        Ok((if may_read { further } else { last }, may_read))
    }

    fn read_turn(&mut self, reply: &Value, sent: u64) -> Result<Turn, ExplainError> {
        let model = self.setting.model;
        let turn = model.protocol.turn(reply).ok_or_else(|| {
            let origin = model.origin();
            ExplainError::Model(format!(
                "the model at {origin} sent no message; check --llm-url and --llm-protocol"
            ))
        })?;
        let used = turn.tokens.unwrap_or_else(|| sent + estimate(&turn.message.to_string()));
        self.tokens = self.tokens.saturating_add(used);
        self.tokens_are_counted &= turn.tokens.is_some();
        Ok(turn)
    }

    async fn recover(&mut self, Failure { remedy, message }: Failure) -> Result<(), ExplainError> {
        tracing::debug!("{message}");
        let manner = &mut self.manner;
        match remedy {
            Remedy::Retry(asked) if self.retries < MAX_RETRIES => {
                let wait = asked.unwrap_or(Duration::from_millis(500 << self.retries));
                if wait >= self.deadline.saturating_duration_since(Instant::now()) {
                    return Err(ExplainError::Model(message));
                }
                self.retries += 1;
                sleep(wait).await;
            }
            Remedy::Rephrase
                if !manner.completion_tokens && message.contains("max_completion_tokens") =>
            {
                manner.completion_tokens = true;
            }
            Remedy::Rephrase if manner.tools && manner.must_call && message.contains("choice") => {
                manner.must_call = false;
            }
            Remedy::Rephrase if manner.tools => self.use_single_prompt(None),
            Remedy::Rephrase if manner.schema => manner.schema = false,
            _ => return Err(ExplainError::Model(message)),
        }
        Ok(())
    }

    async fn call_tools(&mut self, turn: Turn) {
        let mut results = Vec::new();
        for (position, call) in turn.calls.into_iter().enumerate() {
            let reading = if position < MAX_CALLS_IN_A_ROUND {
                self.setting.tools.read(&call.name, call.arguments).await
            } else {
                Err(format!("make at most {MAX_CALLS_IN_A_ROUND} calls at once"))
            };
            let shown = reading.map(|reading| {
                // Not its arguments, nor an error that quotes them: the model could plant a name there.
                self.evidence.add(&reading.reply);
                let text = prompt::as_data(&reading.reply);
                self.readings.push(reading);
                text
            });
            results.push((call.id, shown));
        }
        self.rounds += 1;
        self.messages.push(turn.message);
        self.messages.extend(self.setting.model.protocol.results(results));
    }

    /// Starts over with no tools, and with all that has been read in the one message.
    fn use_single_prompt(&mut self, fault: Option<&str>) {
        self.manner.tools = false;
        self.messages = vec![prompt::opening(&self.readings, fault)];
    }

    /// The single prompt also suits a server that accepts tools and never tells its model of them.
    fn ask_again(&mut self, fault: &str, fix: &str) -> Result<(), ExplainError> {
        if std::mem::replace(&mut self.has_had_second_chance, true) {
            let message = format!("the model's answer cannot be used: {fault}; {fix}");
            return Err(ExplainError::Model(message));
        }
        self.use_single_prompt(Some(fault));
        Ok(())
    }

    fn finish(self, answer: &Answer) -> Explanation {
        let mut dropped = Vec::new();
        let mut keep = |part, text| self.evidence.keep(part, text, &mut dropped);
        Explanation {
            model: self.setting.model.name.clone(),
            summary: keep(Part::Summary, &answer.summary),
            cause: keep(Part::Cause, &answer.cause),
            fix: keep(Part::Fix, &answer.fix),
            severity: answer.severity,
            dropped,
            tools: self.readings.into_iter().map(|reading| reading.tool).collect(),
            single_prompt: !self.manner.tools,
            requests: self.requests,
            tokens: self.tokens_are_counted.then_some(self.tokens),
            explained_at: Time::now(),
        }
    }
}
