//! Keeps a parser's panic on a corrupt file from ending the agent.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs a lookup in a target's file. A panic in it counts as finding nothing.
///
/// The parsers only read, and a cache is filled only after they return, so nothing is left half done.
pub fn contained<T>(lookup: impl FnOnce() -> Option<T>) -> Option<T> {
    catch_unwind(AssertUnwindSafe(lookup)).ok().flatten()
}
