//! Reads GPU timelines and memory snapshots, and says what is in them. It needs no server.
//!
//! - [`read`] recognises files and folders by content, and turns traces into a [`Timeline`].
//! - [`study`] works out what every analysis needs: each kernel's class, step and line of Python.
//! - [`analysis`] holds one module for each question, and [`Report`] gathers their answers, led by
//!   ranked [`Finding`]s.
//! - A [`document::Document`] is a report as text, tables and charts, which [`render`] writes out.
//! - [`sweep`] compares many runs.

pub mod analysis;
pub mod document;
mod error;
mod finding;
pub mod intervals;
pub mod limits;
mod nanos;
pub mod read;
pub mod render;
mod report;
mod run;
pub mod study;
pub mod sweep;
pub mod timeline;

pub use error::{Error, Problem};
pub use finding::{Evidence, Finding};
pub use nanos::Nanos;
pub use report::{Damaged, Report, TraceReport};
pub use run::{Progress, Request, analyze};
pub use timeline::Timeline;
