//! Latency token by token, for token traces and for the decode steps of a serving engine.

mod heat;
mod sections;
mod turns;

use std::cmp::Reverse;

pub use heat::{Heat, HeatRow};
use serde::Serialize;

use self::turns::{Turn, Turns};
use super::thin::keep_extremes;
use crate::study::Study;
use crate::{Evidence, Finding, Nanos};

/// A longer list of tokens is thinned to about this many.
const MOST_LISTED: usize = 4096;
const MOST_SLOWEST: usize = 10;

/// Latency token by token. In a serving trace a token stands for one decode step.
#[derive(Clone, Debug, Serialize)]
pub struct Tokens {
    /// How many tokens there are.
    pub count: usize,
    /// From a token's first operation to the end of its last.
    pub latency: Spread,
    /// The part of that in which none of its operations ran.
    pub idle: Spread,
    /// From the end of the token before to its own: the pace that a client sees.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<Spread>,
    /// The tokens in order. Of very many, those with the highest and lowest latency in each stretch.
    pub list: Vec<Token>,
    /// How many tokens `list` leaves out.
    pub omitted: usize,
    /// The tokens that took longest, of those above the median.
    pub slowest: Vec<Slow>,
    /// Time by operation and token.
    pub heat_map: Heat,
    /// Whether the tokens are a serving engine's decode steps.
    #[serde(skip)]
    are_steps: bool,
}

/// How a time varies. Percentiles are by nearest rank.
#[derive(Clone, Copy, Debug, Serialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Spread {
    #[serde(rename = "mean_us")]
    pub mean: Nanos,
    #[serde(rename = "p50_us")]
    pub p50: Nanos,
    #[serde(rename = "p90_us")]
    pub p90: Nanos,
    #[serde(rename = "p99_us")]
    pub p99: Nanos,
    #[serde(rename = "max_us")]
    pub max: Nanos,
}

impl Spread {
    fn of(times: impl Iterator<Item = Nanos>) -> Option<Self> {
        let mut times: Vec<_> = times.collect();
        times.sort_unstable();
        let at = |percent| Nanos::percentile(&times, percent);
        let mean = times.iter().copied().sum::<Nanos>().per(times.len());
        Some(Self { mean, p50: at(50)?, p90: at(90)?, p99: at(99)?, max: at(100)? })
    }
}

/// One token.
#[derive(Clone, Debug, Serialize)]
pub struct Token {
    /// Its position among the tokens, from 0.
    pub position: usize,
    /// Its id in a token trace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Its text in a token trace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// How many requests a decode step served.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests: Option<u64>,
    /// When its first operation began.
    #[serde(rename = "start_us")]
    pub start: Nanos,
    /// See [`Tokens::latency`].
    #[serde(rename = "latency_us")]
    pub latency: Nanos,
    /// The part of that in which none of its operations ran.
    #[serde(rename = "idle_us")]
    pub idle: Nanos,
    /// See [`Tokens::interval`].
    #[serde(rename = "interval_us", skip_serializing_if = "Option::is_none")]
    pub interval: Option<Nanos>,
}

/// A token that took longer than most, and why.
#[derive(Clone, Debug, Serialize)]
pub struct Slow {
    /// The token.
    #[serde(flatten)]
    pub token: Token,
    /// Its latency above the median.
    #[serde(rename = "excess_us")]
    pub excess: Nanos,
    /// The operation that is furthest above its own median. None if idle time is further.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<String>,
    /// How far that is.
    #[serde(rename = "cause_excess_us")]
    pub cause_excess: Nanos,
}

impl Slow {
    fn cause(&self) -> &str {
        self.operation.as_deref().unwrap_or("time between operations")
    }
}

impl Tokens {
    /// Works it out, and adds what it finds to `findings`.
    pub fn new(study: &Study, findings: &mut Vec<Finding>) -> Option<Self> {
        let turns = Turns::new(study);
        let tokens = || turns.list.iter().map(|turn| &turn.token);
        let latency = Spread::of(tokens().map(|token| token.latency))?;
        let idle = Spread::of(tokens().map(|token| token.idle))?;
        let kept = keep_extremes(&turns.list, MOST_LISTED, |turn| turn.token.latency);
        let result = Self {
            count: turns.list.len(),
            latency,
            idle,
            interval: Spread::of(tokens().filter_map(|token| token.interval)),
            omitted: turns.list.len() - kept.len(),
            list: kept.into_iter().map(|at| turns.list[at].token.clone()).collect(),
            slowest: slowest(&turns, latency.p50, idle.p50),
            heat_map: Heat::new(&turns),
            are_steps: study.timeline.tokens.is_none(),
        };
        // The slow steps of a serving engine are a finding of the time analysis.
        if !result.are_steps {
            findings.extend(result.finding(&turns.list));
        }
        Some(result)
    }

    /// Tokens above one and a half times the median, if they lose 1% of all the latency.
    fn finding(&self, turns: &[Turn]) -> Option<Finding> {
        let median = self.latency.p50;
        let is_slow = |latency: Nanos| latency > median + median.per(2);
        let latencies = || turns.iter().map(|turn| turn.token.latency);
        let slow = || latencies().filter(|latency| is_slow(*latency));
        let cost: Nanos = slow().map(|latency| latency - median).sum();
        let worst = self.slowest.first().filter(|worst| is_slow(worst.token.latency))?;
        if turns.len() < 4 || cost < latencies().sum::<Nanos>().per(100) {
            return None;
        }
        let evidence = self.slowest.iter().filter(|slow| is_slow(slow.token.latency)).map(|slow| {
            let (token, cause) = (slow.token.label(), slow.cause());
            Evidence {
                text: format!("token {token}: {cause} took {} more than usual", slow.cause_excess),
                start: Some(slow.token.start),
                duration: Some(slow.token.latency),
                ..Evidence::default()
            }
        });
        Some(Finding {
            kind: "slow_tokens",
            title: format!(
                "{} of {} tokens took far longer than the median of {median}; in the slowest, {} grew most",
                slow().count(),
                self.count,
                worst.cause()
            ),
            cost: Some(cost),
            cost_is_upper_bound: false,
            fix: "A slow first token is the prompt or a warm-up. For later ones, record the same \
                  request with torch.profiler to see the kernels and the host behind them."
                .to_owned(),
            evidence: evidence.take(Finding::MOST_EVIDENCE).collect(),
        })
    }
}

impl Token {
    fn label(&self) -> String {
        self.id.clone().unwrap_or_else(|| self.position.to_string())
    }
}

fn slowest(turns: &Turns, median: Nanos, median_idle: Nanos) -> Vec<Slow> {
    let mut slow: Vec<_> = turns.list.iter().filter(|turn| turn.token.latency > median).collect();
    slow.sort_by_key(|turn| Reverse(turn.token.latency));
    let usual = turns.medians();
    let explain = |turn: &Turn| {
        let idle = turn.token.idle - median_idle;
        let operations = turn.times.iter().map(|(kernel, time)| (*time - usual[*kernel], *kernel));
        let operation = operations.max().filter(|(excess, _)| *excess >= idle);
        Slow {
            token: turn.token.clone(),
            excess: turn.token.latency - median,
            operation: operation.map(|(_, kernel)| turns.kernels[kernel].short_name.clone()),
            cause_excess: operation.map_or(idle, |(excess, _)| excess),
        }
    };
    slow.into_iter().take(MOST_SLOWEST).map(explain).collect()
}
