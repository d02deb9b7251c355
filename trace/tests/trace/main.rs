//! Reads real traces and made ones, and checks the reports.

mod ascend;
mod baseline;
mod made;
mod memory;
mod properties;
mod ranks;
mod reading;
mod rendering;
mod sweep;
mod tables;
mod time;
mod tokens;
