//! A stored regression with its state, which follows from its history.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use warpwatch_profile::time::Time;
use warpwatch_store::{RegressionEvent, RegressionFilter, Store, StoreError};

use crate::capture::Attachment;
use crate::{Known, Regression};

/// Where a regression stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = RegressionState)]
pub enum State {
    /// Nobody has acted on it.
    Open,
    /// Someone is on it. Its alert still fires.
    Acknowledged,
    /// Nothing more is sent about it.
    Muted,
    /// It has ended, or a user has closed it.
    Resolved,
}

impl State {
    /// As the API writes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Acknowledged => "acknowledged",
            Self::Muted => "muted",
            Self::Resolved => "resolved",
        }
    }
}

impl std::str::FromStr for State {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        ([Self::Open, Self::Acknowledged, Self::Muted, Self::Resolved].into_iter())
            .find(|state| state.name() == text)
            .ok_or("use open, acknowledged, muted or resolved")
    }
}

/// What a user can do to a regression that has not ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Makes it [`State::Acknowledged`].
    Acknowledge,
    /// Makes it [`State::Muted`].
    Mute,
    /// Makes it [`State::Resolved`]. Reviews still follow it, so it is not raised again while it lasts.
    Resolve,
    /// Makes it [`State::Open`].
    Reopen,
}

impl Action {
    const ALL: [Self; 4] = [Self::Acknowledge, Self::Mute, Self::Resolve, Self::Reopen];

    /// As routes and stored events write it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Acknowledge => "acknowledge",
            Self::Mute => "mute",
            Self::Resolve => "resolve",
            Self::Reopen => "reopen",
        }
    }

    /// The state that it leads to.
    pub fn state(self) -> State {
        match self {
            Self::Acknowledge => State::Acknowledged,
            Self::Mute => State::Muted,
            Self::Resolve => State::Resolved,
            Self::Reopen => State::Open,
        }
    }

    /// Stores the action. If a review ends the regression meanwhile, the end holds.
    pub async fn apply(self, store: &Store, id: &str) -> Result<(), StoreError> {
        let event =
            RegressionEvent { name: self.name().into(), time: Time::now(), reason: String::new() };
        store.add_regression_event(id, event).await
    }
}

/// A regression and where it stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = RegressionItem)]
pub struct Item {
    /// As it was found.
    #[serde(flatten)]
    pub regression: Regression,
    /// Where it stands.
    pub state: State,
    /// When a review found that it had ended. Null while it lasts, even if a user has resolved it.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ended_at: Option<Time>,
    /// Why it is resolved. Null in any other state.
    pub resolution: Option<String>,
    /// The dumps and bursts that servers took for it, the oldest first. Left out if there is none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub captures: Vec<Attachment>,
    /// Stays set when a muted regression is resolved.
    #[serde(skip)]
    pub(crate) muted: bool,
    /// When it became resolved, by a review or by hand.
    #[serde(skip)]
    pub(crate) resolved_at: Option<Time>,
}

impl Item {
    /// How long a regression stays in [`Self::list`] after its end.
    pub const LISTED_FOR: Duration = Duration::from_hours(30 * 24);

    /// The regression with this id, however old.
    pub async fn fetch(store: &Store, id: &str) -> Result<Option<Self>, StoreError> {
        // An empty id would pick every regression.
        if !(1..=64).contains(&id.len()) {
            return Ok(None);
        }
        let filter = RegressionFilter { id: Some(id), ..RegressionFilter::default() };
        Ok(Self::load(store, filter).await?.pop())
    }

    /// Those of one service or all that have not ended, or did so lately. The costliest is first.
    pub async fn list(store: &Store, service: Option<&str>) -> Result<Vec<Self>, StoreError> {
        let filter = RegressionFilter { id: None, service, ended_within: Some(Self::LISTED_FOR) };
        Self::load(store, filter).await
    }

    /// Those that a filter picks, the costliest first.
    pub async fn load(
        store: &Store,
        filter: RegressionFilter<'_>,
    ) -> Result<Vec<Self>, StoreError> {
        let mut items = Vec::new();
        for stored in store.regressions(filter).await? {
            match serde_json::from_str(&stored.record) {
                Ok(regression) => items.push(Self::new(regression, &stored.events)),
                Err(error) => {
                    tracing::warn!("regression {:?} is damaged, and left out: {error}", stored.id);
                }
            }
        }
        items.sort_by(|a, b| a.regression.by_cost(&b.regression));
        Ok(items)
    }

    pub(crate) fn new(regression: Regression, events: &[RegressionEvent]) -> Self {
        let mut item = Self {
            regression,
            state: State::Open,
            ended_at: None,
            resolution: None,
            captures: Vec::new(),
            muted: false,
            resolved_at: None,
        };
        // A capture can finish after its regression has ended, and be attached twice by a retry.
        for event in events.iter().filter(|event| event.name == Attachment::EVENT) {
            if let Ok(new) = serde_json::from_str::<Attachment>(&event.reason)
                && item.captures.iter().all(|old| old.id != new.id)
            {
                item.captures.push(new);
            }
        }
        for event in events {
            if event.name == RegressionEvent::END {
                item.resolve(event.time, &event.reason);
                item.ended_at = Some(event.time);
                break;
            }
            match Action::ALL.into_iter().find(|action| action.name() == event.name) {
                Some(Action::Resolve) => item.resolve(event.time, "closed by a user"),
                Some(action) => {
                    (item.state, item.muted) = (action.state(), action == Action::Mute);
                    (item.resolution, item.resolved_at) = (None, None);
                }
                None => {}
            }
        }
        item
    }

    fn resolve(&mut self, time: Time, reason: &str) {
        self.state = State::Resolved;
        self.resolution = Some(reason.to_owned());
        self.resolved_at.get_or_insert(time);
    }
}

impl From<Item> for Known {
    fn from(item: Item) -> Self {
        Self { regression: item.regression, ended_at: item.ended_at }
    }
}
