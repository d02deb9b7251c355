//! Tables of functions, for a model.

use serde_json::{Value, json};

use super::fit::frame;
use super::units::{amount, digits, percent, unit_of};
use super::{Call, cut, items};

pub(super) fn prepare_top(call: &mut Call) {
    call.parameters.insert("limit", call.rows.to_string());
}

pub(super) fn prepare_diff(call: &mut Call) {
    // One more row tells whether any were left out.
    call.parameters.insert("limit", (call.rows + 1).to_string());
    call.parameters.insert("max_nodes", "1".into());
}

/// What a selector picked in a range, and how well that is known.
pub(super) fn selection(side: &Value, unit: &str) -> Value {
    let coverage = &side["coverage"]["ratio"];
    let is_partial = coverage.as_f64().is_some_and(|ratio| ratio < 0.995);
    json!({
        "from": side["from"],
        "to": side["to"],
        "total": if side["total"].is_null() { json!("no data") } else { amount(&side["total"], unit) },
        "samples": side["observations"].as_u64().filter(|count| *count > 0),
        "estimated_from_coverage": is_partial.then(|| percent(coverage)),
    })
}

pub(super) fn top(body: &Value, _: &Call) -> Value {
    let (unit, rows) = (unit_of(body), items(&body["functions"]));
    let row = |row: &Value| {
        json!({
            "frame": frame(&row["frame"]),
            "self": amount(&row["self"]["value"], unit),
            "self_share": percent(&row["self"]["share"]),
            "total": amount(&row["total"]["value"], unit),
            "total_share": percent(&row["total"]["share"]),
        })
    };
    let all = body["count"].as_u64().and_then(|count| count.try_into().ok()).unwrap_or(0);
    let mut reply = selection(body, unit);
    reply["type"] = body["type"].clone();
    reply["functions"] = rows.iter().map(row).collect();
    reply["cut"] = cut(rows.len(), all, "functions");
    reply
}

pub(super) fn diff(body: &Value, call: &Call) -> Value {
    let (unit, meaning) = match body["normalize"].as_str() {
        Some("total") => ("ratio", "shares of each side's total"),
        Some("second") => (unit_of(body), "per second of a process"),
        _ => (unit_of(body), "sums"),
    };
    let change = |change: &Value| {
        let [before, after] = ["baseline", "current"].map(|side| change[side].as_f64());
        let ratio = before.filter(|before| *before > 0.0).zip(after);
        json!({
            "before": amount(&change["baseline"], unit),
            "after": amount(&change["current"], unit),
            "change": amount(&change["change"], unit),
            "ratio": ratio.map(|(before, after)| format!("{}x", digits(after / before))),
            "may_be_noise": (change["significant"] == false).then_some(true),
        })
    };
    let row = |row: &Value| {
        let mut shown = change(&row["total"]);
        shown["frame"] = json!(frame(&row["frame"]));
        shown["change_without_callees"] = amount(&row["self"]["change"], unit);
        shown
    };
    // What grew matters more.
    let lists = [("grew", call.rows), ("shrank", call.rows.div_ceil(2))];
    let is_cut = lists.iter().any(|(name, most)| items(&body[name]).len() > *most);
    let mut reply = json!({
        "type": body["type"],
        "note": body["note"],
        "figures_are": meaning,
        "baseline": selection(&body["baseline"], unit_of(body)),
        "current": selection(&body["current"], unit_of(body)),
        "whole": (unit != "ratio").then(|| change(&body["whole"])),
        "cut": is_cut.then_some("only the largest changes are shown"),
    });
    for (name, most) in lists {
        reply[name] = items(&body[name]).iter().take(most).map(row).collect();
    }
    reply
}
