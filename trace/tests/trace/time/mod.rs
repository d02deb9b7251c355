//! Tests of where the time went. Times are in microseconds.

mod corpus;
mod idle;
mod properties;
mod steps;
mod work;

use serde_json::Value;

use crate::made::Made;

/// A time in a report, as whole microseconds.
#[allow(clippy::cast_possible_truncation, reason = "the times are small")]
fn micros(time: &Value) -> i64 {
    time.as_f64().unwrap_or_else(|| panic!("{time} is no time")).round() as i64
}

fn rows(list: &Value) -> &[Value] {
    list.as_array().or(list["rows"].as_array()).unwrap()
}

fn times(list: &Value, key: &str) -> Vec<i64> {
    rows(list).iter().map(|row| micros(&row[key])).collect()
}

fn texts<'a>(list: &'a Value, key: &str) -> Vec<&'a str> {
    rows(list).iter().map(|row| row[key].as_str().unwrap_or("")).collect()
}

fn parts(breakdown: &Value) -> [i64; 4] {
    ["compute_us", "exposed_communication_us", "exposed_copy_us", "idle_us"]
        .map(|key| micros(&breakdown[key]))
}

fn finding<'a>(report: &'a Value, kind: &str) -> Option<&'a Value> {
    rows(&report["findings"]).iter().find(|finding| finding["kind"] == kind)
}

fn cost(report: &Value, kind: &str) -> Option<i64> {
    finding(report, kind).map(|finding| micros(&finding["cost_us"]))
}

fn title<'a>(report: &'a Value, kind: &str) -> &'a str {
    finding(report, kind).and_then(|finding| finding["title"].as_str()).unwrap_or("")
}

/// Sets a field of the last event, such as its category or thread.
fn set<'a>(made: &'a mut Made, key: &str, value: impl Into<Value>) -> &'a mut Made {
    made.events.last_mut().unwrap()[key] = value.into();
    made
}

fn copy<'a>(made: &'a mut Made, name: &str, start: i64, length: i64) -> &'a mut Made {
    set(made.kernel(name, 9, start, length), "cat", "gpu_memcpy")
}
