//! Figures over time, for a model.

use serde_json::{Value, json};
use warpwatch_profile::time::{Range, Time};

use super::units::{amount, in_unit, unit_of};
use super::{Call, cut, items};

const POINTS: u64 = 20;

/// Picks a step of whole batches, or of whole minutes. The route reports a bad range.
pub(super) fn prepare(call: &mut Call) {
    let given = |name, default| call.parameters.get(name).map_or(default, String::as_str);
    if let Ok(range) = Range::parse(given("from", "now-1h"), given("to", "now"), Time::now()) {
        let seconds = range.duration().as_secs().div_ceil(POINTS).max(1);
        let step = seconds.next_multiple_of(if seconds > 60 { 60 } else { 10 });
        call.parameters.insert("step", format!("{step}s"));
    }
}

fn numbers(line: &Value) -> impl Iterator<Item = f64> {
    items(&line["values"]).iter().filter_map(Value::as_f64)
}

fn values(line: &Value, unit: &str) -> Value {
    items(&line["values"]).iter().map(|value| amount(value, unit)).collect()
}

fn chart(body: &Value, series: Vec<Value>) -> Value {
    let time = |millis: &Value| json!(millis.as_i64().map(Time::saturating));
    let times = !series.is_empty();
    json!({
        "step": body["step_ms"].as_f64().map(|millis| in_unit(millis / 1000.0, "seconds")),
        "times": times.then(|| items(&body["times"]).iter().map(time).collect::<Value>()),
        "cut": cut(series.len(), items(&body["series"]).len(), "series"),
        "series": Value::Array(series),
    })
}

pub(super) fn series(body: &Value, call: &Call) -> Value {
    let (unit, sum) = (unit_of(body), |line| numbers(line).sum::<f64>());
    let mut lines: Vec<_> = items(&body["series"]).iter().collect();
    lines.sort_by(|a, b| sum(b).total_cmp(&sum(a)));
    let row = |line| {
        let (sum, values) = (in_unit(sum(line), unit), values(line, unit));
        json!({"labels": line["labels"], "sum": sum, "values": values})
    };
    let mut reply = chart(body, lines.into_iter().take(call.rows).map(row).collect());
    reply["type"] = body["type"].clone();
    reply
}

/// Named metrics give a row for each series. Otherwise each metric has one, over all its series.
pub(super) fn metrics(body: &Value, call: &Call) -> Value {
    let lines = items(&body["series"]);
    let unit = |line: &Value| {
        line["name"].as_str().and_then(|name| name.rsplit('_').next()).unwrap_or("").to_owned()
    };
    if call.parameters.contains_key("metrics") {
        let row = |line: &Value| json!({"name": line["name"], "labels": line["labels"], "values": values(line, &unit(line))});
        return chart(body, lines.iter().take(call.rows).map(row).collect());
    }
    let row = |same: &[Value]| {
        let (all, unit) = (|| same.iter().flat_map(numbers), unit(&same[0]));
        let (count, sum) = all().fold((0.0, 0.0), |(count, sum), one| (count + 1.0, sum + one));
        let show = |number: Option<f64>| number.map(|number| in_unit(number, &unit));
        let (name, series) = (&same[0]["name"], same.len());
        if same[0]["kind"] == "delta" {
            return json!({"name": name, "series": series, "sum": show(Some(sum))});
        }
        json!({
            "name": name,
            "series": series,
            "min": show(all().reduce(f64::min)),
            "mean": show((count > 0.0).then_some(sum / count)),
            "max": show(all().reduce(f64::max)),
        })
    };
    json!({"metrics": lines.chunk_by(|a, b| a["name"] == b["name"]).map(row).collect::<Value>()})
}
