//! The captures that servers begin by themselves.
//!
//! Every server looks, so that a stall never waits for a dead one's lease to run out. What is due
//! follows from the stored captures, and is checked again in the turn in which one is begun.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use warpwatch_profile::Selector;
use warpwatch_profile::time::{Range, Time};
use warpwatch_store::{Actor, RegressionFilter, Scope, Store, StoreError};

use super::start::start_once;
use super::{Headline, Kind, Order, Outcome, Refusal, Trigger, attach_stall_dump};
use crate::Regression;
use crate::diagnose::{Halt, halts, place};
use crate::watch::{Item, State};

const POLL: Duration = Duration::from_secs(5);
/// A server that often falls idle looks stalled each time, so a job gets this many dumps at most.
const DUMPS_OF_A_JOB: usize = 3;
const COOLDOWN_MILLIS: i64 = 1_800_000;
/// A regression that was found longer ago than this has not just opened.
const NEW_MILLIS: i64 = 900_000;
/// How long an order that was refused is left, unless its cap says.
const RETRY_MILLIS: i64 = 300_000;
const SOONEST_RETRY_MILLIS: i64 = 20_000;

/// Which captures servers begin.
#[derive(Clone, Debug)]
pub struct Automatic {
    /// Whether a job that stops launching kernels is dumped.
    pub dumps_stalls: bool,
    /// Whether a regression that opens gets a burst.
    pub bursts_on_regression: bool,
    /// What gets a burst in every interval.
    pub scheduled: Vec<Selector>,
    /// That interval. It is counted from 1970.
    pub interval: Duration,
    /// The length of these bursts.
    pub duration: Duration,
    /// The step of detection, by which stalls are dated.
    pub step_millis: i64,
}

/// Begins them until `shutdown`.
pub async fn run(store: Store, settings: Automatic, shutdown: CancellationToken) {
    if !settings.dumps_stalls && !settings.bursts_on_regression && settings.scheduled.is_empty() {
        return;
    }
    let (began, put_off) = (Instant::now(), HashMap::new());
    let mut rounds =
        Rounds { store: &store, settings: &settings, began, put_off, regressions: None };
    shutdown.run_until_cancelled(rounds.run()).await;
}

struct Rounds<'a> {
    store: &'a Store,
    settings: &'a Automatic,
    began: Instant,
    /// Until when each order that was refused is left, so that it does not fill the audit record.
    put_off: HashMap<String, Time>,
    /// The store's revision when every new regression had been seen to.
    regressions: Option<u64>,
}

impl Rounds<'_> {
    async fn run(&mut self) {
        let mut was_failing = false;
        loop {
            let round = self.round().await;
            if let (Err(error), false) = (&round, was_failing) {
                tracing::warn!("automatic captures are held up: {error}");
            }
            was_failing = round.is_err();
            sleep(POLL).await;
        }
    }

    async fn round(&mut self) -> Result<(), StoreError> {
        let now = Time::now();
        self.put_off.retain(|_, until| *until > now);
        // One that fails must not hold up the others.
        let stalls = self.dump_stalls(now).await;
        let scheduled = self.take_scheduled(now).await;
        stalls.and(scheduled).and(self.follow_regressions(now).await)
    }

    /// Says whether it has begun, here or on another server from `since` on.
    async fn begin(&mut self, order: Order, since: Time) -> Result<bool, StoreError> {
        let key = format!("{:?} {:?} {}", order.trigger, order.regression, order.selector);
        if self.put_off.contains_key(&key) {
            return Ok(false);
        }
        let (kind, selector) = (order.kind.name(), order.selector.to_string());
        let wait = match start_once(self.store, &Actor::server(), &order, Some(since)).await {
            Ok(capture) => {
                tracing::info!("{kind} {} of {selector:?} has begun", capture.headline.id);
                return Ok(true);
            }
            Err(Refusal::Store(error)) => return Err(error),
            Err(refusal) => {
                tracing::info!("there is no {kind} of {selector:?} for now: {refusal}");
                match refusal {
                    Refusal::TooOften { wait, .. } => millis(wait),
                    _ if order.trigger == Trigger::Stall && order.regression.is_none() => {
                        SOONEST_RETRY_MILLIS
                    }
                    // Agents take a moment to come back to a server that has just started.
                    _ => millis(self.began.elapsed()).clamp(SOONEST_RETRY_MILLIS, RETRY_MILLIS),
                }
            }
        };
        self.put_off.insert(key, Time::now().plus_millis(wait));
        Ok(false)
    }

    fn order(&self, trigger: Trigger, selector: Selector, regression: Option<String>) -> Order {
        let (kind, duration) = match trigger {
            Trigger::Stall => (Kind::Dump, None),
            _ => (Kind::Burst, Some(self.settings.duration)),
        };
        Order { kind, selector, duration, trigger, regression }
    }

    async fn dump_stalls(&mut self, now: Time) -> Result<(), StoreError> {
        let halts =
            if self.settings.dumps_stalls { halts(self.store, now).await? } else { Vec::new() };
        if halts.is_empty() {
            return Ok(());
        }
        let recent = Headline::since(self.store, now.plus_millis(-COOLDOWN_MILLIS)).await?;
        for halt in halts.into_iter().filter(|halt| is_owed_a_dump(halt, &recent)) {
            self.begin(self.order(Trigger::Stall, halt.selector, None), halt.since).await?;
        }
        Ok(())
    }

    async fn take_scheduled(&mut self, now: Time) -> Result<(), StoreError> {
        if self.settings.scheduled.is_empty() {
            return Ok(());
        }
        let since = now.plus_millis(-(now.unix_millis() % millis(self.settings.interval)));
        let taken = Headline::since(self.store, since).await?;
        for selector in &self.settings.scheduled {
            let order = self.order(Trigger::Schedule, selector.clone(), None);
            if !taken.iter().any(|one| order.began(one)) {
                self.begin(order, since).await?;
            }
        }
        Ok(())
    }

    /// Gives a new stall a dump if it has none, and any other new regression of a GPU job a burst.
    async fn follow_regressions(&mut self, now: Time) -> Result<(), StoreError> {
        let (store, settings) = (self.store, self.settings);
        let revision = store.regressions_revision().await?;
        if self.regressions == Some(revision) {
            return Ok(());
        }
        let since = now.plus_millis(-NEW_MILLIS);
        let filter = RegressionFilter { ended_within: Some(Duration::ZERO), ..Default::default() };
        let (items, taken) =
            tokio::try_join!(Item::load(store, filter), Headline::since(store, since))?;
        let mut is_settled = true;
        for Item { regression, state, captures, .. } in items {
            let is_stall = regression.kind == crate::Kind::Stall;
            let is_wanted =
                if is_stall { settings.dumps_stalls } else { settings.bursts_on_regression };
            if !is_wanted
                || regression.detected_at < since
                || matches!(state, State::Muted | State::Resolved)
                || !captures.is_empty()
                || taken.iter().any(|one| one.regression.as_ref() == Some(&regression.id))
            {
                continue;
            }
            let Ok(selector) = regression.after.query.parse::<Selector>() else { continue };
            let id = Some(regression.id.clone());
            is_settled &= if !is_stall {
                !self.uses_gpu(&selector, &regression).await?
                    || self.begin(self.order(Trigger::Regression, selector, id), since).await?
            } else if taken.iter().any(is_stall_dump_under_way) {
                false
            } else {
                // Its side may be only the ranks that are waited for, and a dump needs the others too.
                attach_stall_dump(store, &regression, settings.step_millis).await?
                    || self
                        .begin(self.order(Trigger::Stall, all_ranks(&selector), id), since)
                        .await?
            };
        }
        self.regressions = is_settled.then_some(revision);
        Ok(())
    }

    async fn uses_gpu(
        &self,
        selector: &Selector,
        regression: &Regression,
    ) -> Result<bool, StoreError> {
        let range = Range::between(regression.after.from, regression.after.to);
        let scope = Scope { selector: selector.clone(), range };
        Ok(regression.gpu_hours_per_day.is_some()
            || self.store.runs(&scope).await?.iter().any(|run| run.uses_gpu))
    }
}

fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX).max(1)
}

fn is_stall_dump_under_way(one: &Headline) -> bool {
    one.trigger == Trigger::Stall && one.regression.is_none() && one.state == Outcome::Running
}

fn all_ranks(selector: &Selector) -> Selector {
    let conditions = place::conditions(selector).into_iter();
    let kept: Vec<_> = conditions.filter(|text| !text.starts_with("rank=")).collect();
    kept.join(", ").parse().unwrap_or_else(|_| selector.clone())
}

/// Whether this silence has had no dump, and its job has had few of late.
fn is_owed_a_dump(halt: &Halt, recent: &[Headline]) -> bool {
    let query = halt.selector.to_string();
    let own = recent.iter().filter(|one| one.trigger == Trigger::Stall && one.query == query);
    own.clone().count() < DUMPS_OF_A_JOB && own.into_iter().all(|one| one.requested_at < halt.since)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silence_gets_one_dump_and_a_job_that_keeps_falling_idle_only_three() {
        let selector: Selector = "service='a'".parse().unwrap();
        let is_owed = |dumps: &[(&str, i64)]| {
            let dump = |(query, minute): &(&str, i64)| {
                let (kind, trigger, selector) =
                    (Kind::Dump, Trigger::Stall, query.parse().unwrap());
                Order { kind, selector, duration: None, trigger, regression: None }
                    .headline(Time::saturating(60_000 * minute))
            };
            let halt = Halt { selector: selector.clone(), since: Time::saturating(20 * 60_000) };
            is_owed_a_dump(&halt, &dumps.iter().map(dump).collect::<Vec<_>>())
        };
        let (own, other) = ("service='a'", "service='b'");
        assert!(is_owed(&[(other, 21), (own, 15), (own, 10)]));
        assert!(!is_owed(&[(own, 21)]));
        assert!(!is_owed(&[(own, 15), (own, 10), (own, 5)]));
    }
}
