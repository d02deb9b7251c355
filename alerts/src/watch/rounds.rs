//! Reviews each service when the schedule says so, apart from the others.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore};
use tokio::task::{Id, JoinSet, spawn_blocking};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use warpwatch_profile::Selector;
use warpwatch_profile::time::Time;
use warpwatch_store::{RegressionEvent, RegressionFilter, Store, StoreError};

use super::Item;
use crate::capture::attach_stall_dump;
use crate::{Kind, Known, Review, Reviewer, Tuning};

/// A batch is 10 s long, is stored under its start, and takes a moment to arrive.
const LAG_MILLIS: i64 = 15_000;
/// A service is followed for at least this long after its last batch.
const RECENT_MILLIS: i64 = 3_600_000;
/// How long a [`Reviewer`] needs to be told of a regression after its end.
const REMEMBERED: Duration = Duration::from_hours(3 * 24);
/// How many reviews start at once.
const TURNS: usize = 4;
/// A review that takes longer gives up its turn and carries on, so slow ones cannot fill every turn.
const TURN_LIMIT: Duration = Duration::from_secs(30);
const REVIEW_LIMIT: Duration = Duration::from_mins(10);

/// The services that the lease's holder follows.
pub(super) struct Rounds<'a> {
    store: &'a Store,
    tuning: &'a Tuning,
    /// Each service that is not under review.
    idle: HashMap<String, Reviewer>,
    /// Each that is, by its task.
    busy: HashMap<Id, String>,
    reviews: JoinSet<Result<Reviewer, String>>,
    turns: Arc<Semaphore>,
    last: Option<Time>,
}

impl<'a> Rounds<'a> {
    pub fn new(store: &'a Store, tuning: &'a Tuning) -> Self {
        Self {
            store,
            tuning,
            idle: HashMap::new(),
            busy: HashMap::new(),
            reviews: JoinSet::new(),
            turns: Arc::new(Semaphore::new(TURNS)),
            last: None,
        }
    }

    /// Never returns. Dropping it stops its reviews.
    pub async fn run(mut self, due: &Notify) {
        loop {
            tokio::select! {
                biased;
                Some(done) = self.reviews.join_next_with_id() => {
                    let (task, outcome) =
                        done.unwrap_or_else(|error| (error.id(), Err(error.to_string())));
                    self.finish(task, outcome);
                }
                () = due.notified() => {
                    if let Err(error) = self.start().await {
                        tracing::warn!("cannot look for regressions this time: {error}");
                    }
                }
            }
        }
    }

    /// A reviewer that has failed is dropped, since it may have been left half-way.
    fn finish(&mut self, task: Id, outcome: Result<Reviewer, String>) {
        let service = self.busy.remove(&task).unwrap_or_default();
        match outcome {
            Ok(reviewer) => drop(self.idle.insert(service, reviewer)),
            Err(error) => tracing::warn!("cannot review the service {service:?}: {error}"),
        }
    }

    /// Starts a review of each service that is not still under the last one.
    async fn start(&mut self) -> Result<(), StoreError> {
        // The clock can be set back, and a reviewer's time cannot.
        let now = Time::now().plus_millis(-LAG_MILLIS);
        let now = self.last.map_or(now, |last| last.max(now));
        let hold = i64::try_from(self.tuning.hold).unwrap_or(0) * self.tuning.step_millis();
        let since = self.last.unwrap_or(now).plus_millis(-RECENT_MILLIS.max(2 * hold));
        let filter = RegressionFilter { ended_within: Some(REMEMBERED), ..Default::default() };
        let (recent, items) =
            tokio::try_join!(self.store.services_since(since), Item::load(self.store, filter))?;
        self.last = Some(now);

        let lasting = items.iter().filter(|item| item.ended_at.is_none());
        let mut services: BTreeMap<_, Vec<Known>> = (recent.into_iter())
            .chain(lasting.map(|item| item.regression.service.clone()))
            .map(|service| (service, Vec::new()))
            .collect();
        for item in items {
            if let Some(known) = services.get_mut(&item.regression.service) {
                known.push(item.into());
            }
        }
        self.idle.retain(|service, _| services.contains_key(service));
        for service in self.busy.values() {
            services.remove(service);
        }
        for (service, known) in services {
            let mut reviewer = self.idle.remove(&service).unwrap_or_else(|| {
                Reviewer::new(&service, &Selector::default().with("service", &service), self.tuning)
            });
            let (store, step_millis) = (self.store.clone(), self.tuning.step_millis());
            let review = async move {
                let review = reviewer.review(&store, now, &known).await?;
                record(&store, review, now, step_millis, &known).await?;
                Ok(reviewer)
            };
            let task = self.reviews.spawn(in_turn(self.turns.clone(), review));
            self.busy.insert(task.id(), service);
        }
        Ok(())
    }
}

/// Runs a review on a thread of its own, since its arithmetic would hold up requests and the lease.
async fn in_turn<T: Send + 'static>(
    turns: Arc<Semaphore>,
    review: impl Future<Output = Result<T, StoreError>> + Send + 'static,
) -> Result<T, String> {
    let turn = turns.acquire().await;
    let abandoned = CancellationToken::new();
    let _on_drop = abandoned.clone().drop_guard();
    let mut thread = spawn_blocking(move || {
        Handle::current().block_on(abandoned.run_until_cancelled(timeout(REVIEW_LIMIT, review)))
    });
    let in_time = timeout(TURN_LIMIT, &mut thread).await;
    drop(turn);
    let joined = match in_time {
        Ok(joined) => joined,
        Err(_) => thread.await,
    };
    match joined {
        Ok(Some(Ok(outcome))) => outcome.map_err(|error| error.to_string()),
        Ok(_) => Err(format!("it took more than {} minutes", REVIEW_LIMIT.as_secs() / 60)),
        Err(panic) => Err(format!("{panic}; please report this")),
    }
}

async fn record(
    store: &Store,
    mut review: Review,
    now: Time,
    step_millis: i64,
    known: &[Known],
) -> Result<(), StoreError> {
    review.began.retain(|new| known.iter().all(|old| old.regression.id != new.id));
    review.began.sort_by(crate::Regression::by_cost);
    for mut regression in review.began {
        // JSON has no NaN, and a record that cannot be read back would be raised at every review.
        regression.causes.retain(|cause| cause.after.is_finite() && cause.explains.is_finite());
        // First, since the alert goes out as soon as the regression is stored. It must go out anyway.
        if regression.kind == Kind::Stall
            && let Err(error) = attach_stall_dump(store, &regression, step_millis).await
        {
            tracing::warn!("cannot attach a dump to regression {}: {error}", regression.id);
        }
        let record = serde_json::json!(regression).to_string();
        store.add_regression(&regression.id, &regression.service, record).await?;
        tracing::info!("regression {} has begun: {:?}", regression.id, regression.summary);
    }
    for ending in review.ended {
        let name = RegressionEvent::END.into();
        let event = RegressionEvent { name, time: now, reason: ending.reason.clone() };
        store.add_regression_event(&ending.id, event).await?;
        tracing::info!("regression {} has ended: {:?}", ending.id, ending.reason);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_review_that_panics_or_blocks_leaves_the_others_their_turns() {
        let turns = Arc::new(Semaphore::new(2));
        let (release, blocked) = std::sync::mpsc::channel();
        let slow = tokio::spawn(in_turn(turns.clone(), async move { Ok(blocked.recv().unwrap()) }));
        tokio::task::yield_now().await;

        let panicked = in_turn::<()>(turns.clone(), async { panic!("out of bounds") }).await;
        assert!(panicked.unwrap_err().contains("out of bounds"));
        assert_eq!(in_turn(turns, async { Ok(1) }).await, Ok(1));
        release.send(2).unwrap();
        assert_eq!(slow.await.unwrap(), Ok(2));
    }
}
