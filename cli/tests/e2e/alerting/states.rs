//! The routes and the command that list regressions and set their states.

use serde_json::{Value, json};

use super::{Fleet, record};
use crate::harness::{fails, succeeds, warpwatch};

#[test]
fn users_list_regressions_and_set_their_states() {
    let fleet = Fleet::start();
    let hostile = "a'b\\ \x1b[2J\n";
    let dear = record("dear", "train", 96.0);
    fleet.seed(&[record("cheap", hostile, 1.0), dear.clone(), record("old", "train", 500.0)]);
    fleet.seed(&[record("dear", "train", 0.0), json!({"id": "damaged", "service": "train"})]);
    fleet.end("old", 31);
    let ids = |parameters: &[(&str, &str)]| -> Value {
        let list = fleet.host.get("/api/v1/regressions", parameters).json();
        list["regressions"].as_array().unwrap().iter().map(|item| item["id"].clone()).collect()
    };
    let standing =
        |item: Value| json!([item["state"], item["resolution"], item["ended_at"].is_string()]);

    assert_eq!(ids(&[]), json!(["dear", "cheap"]));
    assert_eq!(ids(&[("service", hostile)]), json!(["cheap"]));
    let mut expected = dear;
    for (field, value) in
        [("state", json!("open")), ("ended_at", Value::Null), ("resolution", Value::Null)]
    {
        expected[field] = value;
    }
    assert_eq!(fleet.host.get("/api/v1/regressions/dear", &[]).json(), expected);
    assert_eq!(
        standing(fleet.host.get("/api/v1/regressions/old", &[]).json()),
        json!(["resolved", "the cost has returned", true])
    );

    for (action, after) in [
        ("resolve", json!(["resolved", "closed by a user", false])),
        ("reopen", json!(["open", null, false])),
        ("acknowledge", json!(["acknowledged", null, false])),
        ("mute", json!(["muted", null, false])),
    ] {
        assert_eq!(standing(fleet.act("dear", action).json()), after);
    }
    assert_eq!(ids(&[("state", "open")]), json!(["cheap"]));
    assert_eq!(ids(&[("state", "muted,resolved")]), json!(["dear"]));

    fleet.act("old", "reopen").assert_problem(409, "ended at");
    fleet.act("old", "resolve").json();
    fleet.act("absent", "mute").assert_problem(404, "no such regression");
    fleet.host.get("/api/v1/regressions/%ff'", &[]).assert_problem(404, "no such regression");
    fleet.host.get("/api/v1/regressions", &[("state", "shut")]).assert_problem(400, "use open");

    let command =
        |more: &[&str]| warpwatch(&[&["regressions", "--server", &fleet.host.url], more].concat());
    let printed = |more: &[&str]| String::from_utf8(succeeds(&mut command(more))).unwrap();
    let table = printed(&[]);
    let rows: Vec<_> = table.lines().collect();
    assert!(rows.len() == 3 && !table.contains('\x1b'), "{table}");
    assert!(rows[1].contains(" muted ") && rows[1].ends_with("96.0  train has been 18% slower."));
    assert_eq!(printed(&["acknowledge", "cheap"]), "cheap is acknowledged.\n");
    let list = printed(&["--state", "acknowledged", "--format", "json"]);
    assert_eq!(serde_json::from_str::<Value>(&list).unwrap()["regressions"][0]["service"], hostile);
    let shown = printed(&["show", "dear"]);
    for words in ["80.0%     0.0%    20.0%  log_metrics", "version 41, was 40", "once a step"] {
        assert!(shown.contains(words), "{shown}");
    }
    fails(&mut command(&["mute"]), 2, &["give a regression's id"]);
    fails(&mut command(&["mute", "../recording"]), 2, &["give a regression's id"]);
    fails(&mut command(&["mute", "old"]), 1, &["ended at"]);
    fails(&mut command(&["--state", "shut"]), 2, &["use open"]);
}
