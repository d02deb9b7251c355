//! Reads real traces and made ones, and checks the reports.

mod ascend;
mod baseline;
mod exercise;
mod made;
mod memory;
mod pickled;
mod properties;
mod ranks;
mod reading;
mod rendering;
mod sweep;
mod tables;
mod time;
mod tokens;
