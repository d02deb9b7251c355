//! Alerts for Alertmanager's API v2.

use std::time::Duration;

use serde_json::{Value, json};
use warpwatch_profile::time::Time;

use super::message::{Message, Status, figure};

/// Alertmanager forgets its alerts when it restarts, so firing ones are sent again this often.
pub(super) const REPEAT: Duration = Duration::from_mins(1);
/// It resolves one that has not been repeated for this long, which outlasts a server's upgrade.
const LIFETIME_MILLIS: i64 = 3_600_000;
/// Longer than the usual `group_wait`, within which an alert that ends is never passed on.
const TEST_MILLIS: i64 = 300_000;

/// Its labels are its identity, so they are the same when it fires and when it is resolved.
pub(super) fn alert(message: &Message, now: Time) -> Value {
    let regression = message.item.map(|item| &item.regression);
    let labels = match regression {
        Some(regression) => json!({
            "alertname": "WarpwatchRegression",
            "severity": "warning",
            "service": message.service(),
            "kind": regression.kind,
            "type": regression.r#type,
            "regression": regression.id,
        }),
        None => json!({"alertname": "WarpwatchTest", "severity": "warning", "test": message.id}),
    };
    let hours = regression.and_then(|regression| regression.gpu_hours_per_day);
    let annotations = [
        ("summary", message.summary.clone()),
        ("description", message.details().join("\n\n")),
        ("causes", message.causes.join("\n")),
        ("evidence", message.evidence.join("\n")),
        ("captures", message.captures.join("\n")),
        ("gpu_hours_per_day", hours.map(figure).unwrap_or_default()),
        ("resolution", message.resolution.clone().unwrap_or_default()),
        ("link", message.link.clone()),
    ];
    let annotations = annotations.into_iter().filter(|(_, text)| !text.is_empty());
    let ends = now.plus_millis(match message.status {
        Status::Firing => LIFETIME_MILLIS,
        Status::Resolved => 0,
        Status::Test => TEST_MILLIS,
    });
    json!({
        "labels": labels,
        "annotations": annotations.collect::<Value>(),
        // An alert that ends before it starts is refused, and an agent's clock can be ahead.
        "startsAt": regression.map_or(now, |regression| regression.started_at.min(now)),
        "endsAt": ends,
        "generatorURL": message.link,
    })
}
