//! One module for each question that a report answers.

pub mod ascend;
pub mod baseline;
pub mod memory;
pub mod ranks;
mod summary;
pub mod tables;
mod thin;
pub mod time;
pub mod tokens;

pub use summary::Summary;
