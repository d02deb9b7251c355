//! Labels and regressions, for a model.

use serde_json::{Value, json};

use super::fit::{frame, shorten};
use super::units::{digits, percent};
use super::{Call, DEFAULT_ROWS, cut, items};

pub(super) fn labels(body: &Value, call: &Call) -> Value {
    let mut labels: Vec<_> = body["labels"].as_object().into_iter().flatten().collect();
    // Rows are dropped from the end.
    labels.sort_by_key(|(name, _)| *name != "service");
    let row = |(name, values): (&String, &Value)| {
        let short = |value: &Value| shorten(value.as_str().unwrap_or_default(), 128);
        let shown: Vec<_> = items(values).iter().take(call.rows).map(short).collect();
        json!({"name": name, "cut": cut(shown.len(), items(values).len(), "values"), "values": shown})
    };
    json!({"labels": labels.into_iter().map(row).collect::<Value>(), "types": body["types"]})
}

fn headline(item: &Value) -> Value {
    let same = ["id", "service", "type", "kind", "state", "started_at", "ended_at", "summary"];
    let mut row: Value = same.into_iter().map(|name| (name, item[name].clone())).collect();
    let hours = item["gpu_hours_per_day"].as_f64();
    row["wasted_per_day"] = json!(hours.map(|hours| format!("{} GPU-hours", digits(hours))));
    row
}

pub(super) fn regressions(body: &Value, call: &Call) -> Value {
    let all = items(&body["regressions"]);
    json!({
        "regressions": all.iter().take(call.rows).map(headline).collect::<Value>(),
        "cut": cut(call.rows, all.len(), "regressions"),
    })
}

pub(super) fn regression(item: &Value, _: &Call) -> Value {
    let mut reply = headline(item);
    for name in ["resolution", "separators", "evidence", "before", "after"] {
        reply[name] = item[name].clone();
    }
    reply["step_slowdown"] = percent(&item["slowdown"]);
    reply["added_cost"] = percent(&item["cost"]);
    let cause = |cause: &Value| {
        json!({
            "frame": frame(&cause["frame"]),
            "cost_before": percent(&cause["before"]),
            "cost_after": percent(&cause["after"]),
            "share_of_change": percent(&cause["explains"]),
        })
    };
    let causes = items(&item["causes"]);
    reply["causes"] = causes.iter().take(DEFAULT_ROWS).map(cause).collect();
    reply["cut"] = cut(DEFAULT_ROWS, causes.len(), "causes");
    reply
}
