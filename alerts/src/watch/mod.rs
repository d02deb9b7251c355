//! Reviews every service on a schedule, and keeps each regression's state.

mod item;

pub use item::{Action, Item, State};
