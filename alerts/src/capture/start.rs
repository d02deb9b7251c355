//! Begins a capture: the caps, the audit record, and one command for all agents.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use warpwatch_profile::Selector;
use warpwatch_profile::time::{Range, Time};
use warpwatch_profile::wire::command::Action;
use warpwatch_profile::wire::{self, LONGEST_BURST};
use warpwatch_store::{Actor, Agent, Scope, Store, StoreError};

use super::{Asked, Capture, Details, Headline, Kind, Outcome, Step, Trigger, caps};

const USUAL_BURST: Duration = Duration::from_secs(2);
const SHORTEST_BURST: Duration = Duration::from_millis(10);
/// Another server finds the command within a second, and an agent needs three to get ready.
const LEAD_MILLIS: i64 = 5000;
/// How long agents have to finish. Until then one that reconnects sends its reports again.
const BURST_LIFETIME_MILLIS: i64 = 600_000;
const DUMP_LIFETIME_MILLIS: i64 = 120_000;
/// A node runs a job if it has sent a batch of it this lately.
const RECENT_MILLIS: i64 = 120_000;

/// Whoever counts captures and adds one holds this lease, so that servers cannot race past a cap.
const TURN: &str = "captures/start";
const TURN_LIFETIME: Duration = Duration::from_secs(20);

/// What to capture.
#[derive(Clone, Debug)]
pub struct Order {
    /// What to take.
    pub kind: Kind,
    /// Of which processes.
    pub selector: Selector,
    /// A burst's length, unless it is the usual 2 s.
    pub duration: Option<Duration>,
    /// Why.
    pub trigger: Trigger,
    /// The id of the regression to attach it to.
    pub regression: Option<String>,
}

/// Why a capture was not begun.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// The order can never be carried out as it is.
    #[error("{0}")]
    Invalid(String),
    /// The fleet cannot carry it out now.
    #[error("{0}")]
    Impossible(&'static str),
    /// A cap has been reached.
    #[error("{cause}")]
    TooOften {
        /// Which cap.
        cause: String,
        /// How long until there is room.
        wait: Duration,
    },
    /// The database failed.
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Checks that a burst may be so long.
pub fn check_duration(duration: Duration) -> Result<Duration, String> {
    let fits = (SHORTEST_BURST..=LONGEST_BURST).contains(&duration);
    fits.then_some(duration).ok_or_else(|| {
        format!("a burst lasts from {SHORTEST_BURST:?} to {LONGEST_BURST:?}; choose one in between")
    })
}

impl Order {
    pub(super) fn headline(&self, now: Time) -> Headline {
        let millis = self.duration.unwrap_or(USUAL_BURST).as_millis().try_into().ok();
        let (lead, duration_ms, lifetime) = match self.kind {
            Kind::Burst => (LEAD_MILLIS, millis, BURST_LIFETIME_MILLIS),
            Kind::Dump => (0, None, DUMP_LIFETIME_MILLIS),
        };
        Headline {
            id: format!("{:016x}", fastrand::u64(..)),
            kind: self.kind,
            query: self.selector.to_string(),
            trigger: self.trigger,
            regression: self.regression.clone(),
            requested_at: now,
            starts_at: now.plus_millis(lead),
            duration_ms,
            expires_at: now.plus_millis(lifetime),
            state: Outcome::Running,
            message: String::new(),
        }
    }

    /// Whether a capture came of an order like this one.
    pub(super) fn began(&self, capture: &Headline) -> bool {
        (capture.trigger, &capture.regression) == (self.trigger, &self.regression)
            && capture.query == self.selector.to_string()
    }

    fn purpose(&self) -> String {
        match (&self.regression, self.trigger) {
            (Some(id), _) => format!(", for regression {id}"),
            (None, Trigger::Stall) => ", since the job stopped launching kernels".into(),
            (None, Trigger::Schedule) => ", on schedule".into(),
            (None, _) => String::new(),
        }
    }
}

/// Begins a capture, or refuses it, and leaves an audit record either way.
pub async fn start(store: &Store, actor: &Actor, order: &Order) -> Result<Capture, Refusal> {
    start_once(store, actor, order, None).await
}

/// The same, but if a server has begun this order from `since` on, it gives that capture.
pub(super) async fn start_once(
    store: &Store,
    actor: &Actor,
    order: &Order,
    since: Option<Time>,
) -> Result<Capture, Refusal> {
    let started = try_start(store, actor, order, since).await;
    match &started {
        Ok(_) => store.announce_capture(),
        Err(Refusal::Store(_)) => {}
        Err(refusal) => {
            let (target, cause) = (order.selector.to_string(), refusal.to_string());
            store.audit(actor, order.kind.name(), &target, Err(&cause)).await?;
        }
    }
    started
}

async fn try_start(
    store: &Store,
    actor: &Actor,
    order: &Order,
    since: Option<Time>,
) -> Result<Capture, Refusal> {
    if let Some(duration) = order.duration {
        if order.kind == Kind::Dump {
            return Err(Refusal::Invalid("duration: a dump has none; leave it out".into()));
        }
        check_duration(duration).map_err(|cause| Refusal::Invalid(format!("duration: {cause}")))?;
    }
    if order.kind == Kind::Burst && !store.recording().await?.enabled {
        return Err(Refusal::Impossible(
            "recording is off across the fleet; turn it on with `warpwatch recording on`",
        ));
    }
    let agents = agents_to_ask(store, &order.selector).await?;
    if agents.iter().all(|(_, asked)| asked.state.is_final()) {
        return Err(Refusal::Impossible(
            "no agent is connected; start `warpwatch agent` on the job's nodes, or use --pid there",
        ));
    }

    let (holder, asked_at) = (format!("{:032x}", fastrand::u128(..)), Instant::now());
    while !store.hold_lease(TURN, &holder, TURN_LIFETIME).await? {
        if asked_at.elapsed() > 2 * TURN_LIFETIME {
            let cause = "too many captures are being begun at once; try again".into();
            return Err(Refusal::TooOften { cause, wait: TURN_LIFETIME });
        }
        sleep(Duration::from_millis(fastrand::u64(50..150))).await;
    }
    let begun = begin(store, actor, order, since, agents).await;
    if let Err(error) = store.release_lease(TURN, &holder).await {
        tracing::debug!("the lease {TURN} is left to expire: {error}");
    }
    begun
}

async fn begin(
    store: &Store,
    actor: &Actor,
    order: &Order,
    since: Option<Time>,
    agents: Vec<(u64, Asked)>,
) -> Result<Capture, Refusal> {
    if let Some(since) = since
        && let Some(same) = Headline::since(store, since).await?.iter().find(|it| order.began(it))
        && let Some(capture) = Capture::fetch(store, &same.id).await?
    {
        return Ok(capture);
    }
    let recent = Headline::since(store, Time::now().plus_millis(-caps::WINDOW_MILLIS)).await?;
    if let Some((cause, wait)) = caps::check(order, &recent, Time::now()) {
        return Err(Refusal::TooOften { cause, wait });
    }
    let headline = order.headline(Time::now());
    let length = headline.duration_ms.map(|millis| format!(" of {millis} ms")).unwrap_or_default();
    let detail = format!("capture {}{length}{}", headline.id, order.purpose());
    store.audit(actor, order.kind.name(), &headline.query, Ok(&detail)).await?;

    let command = wire::Command {
        id: headline.id.clone(),
        expires_unix_nanos: headline.expires_at.unix_nanos(),
        selector: headline.query.clone(),
        action: Some(match headline.duration_ms {
            Some(millis) => Action::Capture(wire::Capture {
                start_unix_nanos: headline.starts_at.unix_nanos(),
                duration_nanos: u64::from(millis) * 1_000_000,
            }),
            None => Action::Dump(wire::Dump {}),
        }),
    };
    let reachable = agents.iter().filter(|(_, asked)| !asked.state.is_final());
    let reachable: Vec<_> = reachable.map(|(id, _)| *id).collect();
    let agents = agents.into_iter().map(|(_, asked)| asked).collect();
    // The record comes first, so that no job is disturbed for a result that nobody collects.
    let capture = Capture { headline, details: Details { agents, ..Details::default() } };
    capture.save(store).await?;
    store.issue(&reachable, &command).await?;
    Ok(capture)
}

fn host(agent: &Agent) -> &str {
    agent.hello.labels.get("host").unwrap_or(&agent.hello.host)
}

/// Every connected agent, since only an agent knows its processes of the last few seconds. And as
/// lost, the last agent of each node that ran a match lately and now has none.
async fn agents_to_ask(
    store: &Store,
    selector: &Selector,
) -> Result<Vec<(u64, Asked)>, StoreError> {
    let now = Time::now();
    let range = Range::between(now.plus_millis(-RECENT_MILLIS), now);
    let runs = match store.runs(&Scope { selector: selector.clone(), range }).await {
        // Agents read some expressions that ClickHouse does not.
        Err(StoreError::Invalid(_) | StoreError::TooBroad(_)) => Vec::new(),
        runs => runs?,
    };
    let busy: HashSet<_> = runs.iter().filter_map(|run| run.labels.get("host")).collect();
    let mut agents = store.agents().await?;
    agents.sort_by_key(|agent| std::cmp::Reverse((agent.is_connected(now), agent.last_seen)));
    let (mut hosts, mut asked) = (HashSet::new(), Vec::new());
    for agent in &agents {
        let host = host(agent).to_owned();
        let has_matches = busy.contains(&host);
        let (state, message) = match (agent.is_connected(now), hosts.insert(host.clone())) {
            (true, _) => (Step::Waiting, ""),
            (false, true) if has_matches => (Step::Lost, "the agent is not connected"),
            (false, _) => continue,
        };
        let (id, message) = (format!("{:016x}", agent.hello.agent), message.to_owned());
        asked.push((agent.hello.agent, Asked { id, host, has_matches, state, message }));
    }
    asked.sort_by(|(_, a), (_, b)| (&a.host, &a.id).cmp(&(&b.host, &b.id)));
    Ok(asked)
}
