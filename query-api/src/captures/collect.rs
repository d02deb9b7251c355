//! Follows each unfinished capture to its end, on whichever server holds its lease.
//!
//! All that it knows is in the capture's record and the agents' reports, so another server, or this
//! one after a restart, carries on from there.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use tokio::task::{Id, JoinSet};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use warpwatch_alerts::capture::{Capture, Kind, Outcome, Step, Summary};
use warpwatch_alerts::watch::while_holding;
use warpwatch_profile::time::Time;
use warpwatch_store::{Progress, Store, StoreError};

use super::progress::{Moment, advance, conclude, position};
use super::result::{self, Failure, Kept};
use crate::Api;

/// How often a server looks for captures that others have begun or left.
const POLL: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_millis(250);
const AFTER_FAILURE: Duration = Duration::from_secs(1);
/// How often a result is tried that fails for a reason that may pass.
const MOST_TRIES: u32 = 60;

/// Collects the results of captures until `shutdown`.
pub async fn collect_captures(store: Store, shutdown: CancellationToken) {
    // It has turns of its own, so that a job of many ranks cannot hold up uploads.
    let api = Api::new(store.clone());
    let (mut tasks, mut followed) = (JoinSet::new(), HashMap::<Id, String>::new());
    while !shutdown.is_cancelled() {
        while let Some(ended) = tasks.try_join_next_with_id() {
            followed.remove(&ended.map_or_else(|error| error.id(), |(task, ())| task));
        }
        match shutdown.run_until_cancelled(store.unfinished_captures()).await {
            Some(Ok(unfinished)) => {
                for id in unfinished {
                    if !followed.values().any(|known| *known == id) {
                        let task =
                            tasks.spawn(follow(api.clone(), id.clone(), shutdown.child_token()));
                        followed.insert(task.id(), id);
                    }
                }
            }
            Some(Err(error)) => tracing::debug!("cannot poll for captures: {error}"),
            None => {}
        }
        shutdown.run_until_cancelled(tokio::time::timeout(POLL, store.capture_begun())).await;
    }
    while tasks.join_next().await.is_some() {}
}

async fn follow(api: Api, id: String, over: CancellationToken) {
    while_holding(&api.store, &format!("capture/{id}"), &over, || async {
        let to_its_end = async {
            while let Err(error) = Collector::run(&api, &id).await {
                tracing::warn!("capture {id} is held up: {error}");
                sleep(POLL).await;
            }
        };
        over.run_until_cancelled(to_its_end).await;
        over.cancel();
    })
    .await;
}

type Worked = (Option<Summary>, Result<Kept, Failure>);

struct Collector<'a> {
    api: &'a Api,
    capture: Capture,
    work: JoinSet<Worked>,
    /// The last report of each process whose result is being worked on.
    busy: HashMap<Id, Progress>,
    /// By agent and process.
    tries: HashMap<(u64, u64), u32>,
}

impl<'a> Collector<'a> {
    async fn run(api: &'a Api, id: &str) -> Result<(), StoreError> {
        let store = &api.store;
        let Some(mut saved) = Capture::fetch(store, id).await? else { return Ok(()) };
        let (work, busy, tries) = Default::default();
        let mut this = Self { api, capture: saved.clone(), work, busy, tries };
        let (began, mut disconnected, mut listed) =
            (Instant::now(), HashSet::new(), Instant::now());
        while saved.headline.state == Outcome::Running {
            if listed.elapsed() >= POLL {
                let agents = store.agents().await?.into_iter();
                let gone = agents.filter(|agent| !agent.is_connected(Time::now()));
                disconnected = gone.map(|agent| agent.hello.agent).collect();
                listed = Instant::now();
            }
            let (now, followed) = (Time::now(), began.elapsed());
            let reports = store.progress(id).await?;
            let moment = Moment { now, followed, reports: &reports, disconnected: &disconnected };
            let mut due = advance(&mut this.capture, &moment);
            this.work_for_a_tick(&mut due).await;
            conclude(&mut this.capture);
            if this.capture != saved {
                this.save().await?;
                saved.clone_from(&this.capture);
            }
        }
        Ok(())
    }

    async fn save(&self) -> Result<(), StoreError> {
        let (store, headline) = (&self.api.store, &self.capture.headline);
        if headline.state != Outcome::Running {
            tracing::info!("capture {} has ended: {:?}", headline.id, headline.message);
            // Before the end is stored, since nobody comes back to a capture after that.
            if let Some(regression) = &headline.regression {
                self.capture.attach(store, regression).await?;
            }
        }
        self.capture.save(store).await
    }

    /// Works on the results that are due, a few at a time, until the reports should be read again.
    async fn work_for_a_tick(&mut self, due: &mut Vec<&Progress>) {
        let subject = |report: &Progress| (report.agent, report.subject);
        due.retain(|report| self.busy.values().all(|busy| subject(busy) != subject(report)));
        let at_once = if self.capture.headline.kind == Kind::Dump { 8 } else { 2 };
        let mut tick = std::pin::pin!(sleep(TICK));
        loop {
            while self.busy.len() < at_once
                && let Some(done) = due.pop()
            {
                self.begin(done);
            }
            let (task, worked) = tokio::select! {
                () = &mut tick => return,
                Some(joined) = self.work.join_next_with_id() => joined.unwrap_or_else(|error| {
                    (error.id(), (None, Err(Failure::Lasting(format!("{error}; please report this")))))
                }),
            };
            if let Some(done) = self.busy.remove(&task) {
                self.finish(&done, worked);
            }
        }
    }

    fn begin(&mut self, done: &Progress) {
        let tries = self.tries.entry((done.agent, done.subject)).or_default();
        let pause = if *tries == 0 { Duration::ZERO } else { AFTER_FAILURE };
        *tries += 1;
        let (api, headline, report) =
            (self.api.clone(), self.capture.headline.clone(), done.clone());
        let task = self.work.spawn(async move {
            sleep(pause).await;
            let summary = match headline.kind {
                Kind::Burst => result::summary(&api.store, &headline.id, &report).await,
                Kind::Dump => Ok(None),
            };
            match summary {
                Ok(summary) => (summary, result::keep(&api, &headline, &report).await),
                Err(failure) => (None, Err(failure)),
            }
        });
        self.busy.insert(task.id(), done.clone());
    }

    fn finish(&mut self, done: &Progress, (summary, kept): Worked) {
        let details = &mut self.capture.details;
        let Some(at) = position(&details.ranks, done) else { return };
        let may_retry = self.tries.get(&(done.agent, done.subject)) < Some(&MOST_TRIES);
        let failure = match kept {
            Ok(Kept::Trace { id, first_finding }) => {
                (details.ranks[at].trace, details.ranks[at].first_finding) =
                    (Some(id), first_finding);
                None
            }
            Ok(Kept::Dump(dump)) => {
                (!details.add_dump(at, &dump)).then(|| "the dump has no thread".to_owned())
            }
            Err(Failure::Passing(_)) if may_retry => return,
            Err(Failure::Passing(cause) | Failure::Lasting(cause)) => Some(cause),
        };
        let rank = &mut details.ranks[at];
        rank.summary = summary;
        rank.state = if failure.is_some() { Step::Failed } else { Step::Done };
        rank.message = failure.unwrap_or_default();
    }
}
