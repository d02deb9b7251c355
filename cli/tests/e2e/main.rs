//! Tests through the real binary and real ClickHouse. They share one program, since linking is slow.

mod agents;
mod alerting;
mod analyze;
mod api;
mod captures;
mod commands;
mod database;
mod detection;
mod diagnoses;
mod diff;
mod engines;
mod explanations;
mod figures;
mod harness;
mod lifecycle;
mod live;
mod recording;
mod traces;
