//! Finds regressions, names their cause, and tells people.
//!
//! - A [`Reviewer`] looks at one service's history and says which [`Regression`]s have begun or
//!   ended. It asks [`detect`] for changes in cost, and [`diagnose`] for faults that need no baseline.
//! - [`watch`] does that on a schedule for every service, and keeps each regression's state.
//! - [`notify`] delivers the news, and [`explain`] has a language model comment on it.
//! - [`capture`] begins bursts and dumps across the fleet, on request and when trouble is seen.

pub mod capture;
pub mod detect;
pub mod diagnose;
pub mod explain;
pub mod http;
pub mod notify;
mod regression;
mod review;
mod roles;
pub mod watch;

pub use regression::{Cause, Kind, Known, Regression, Separator, Side};
pub use review::{Ending, Review, Reviewer, Tuning, replay};
