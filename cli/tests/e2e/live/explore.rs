//! The whole path: a process that was already running, the agent, ClickHouse, the API and Chromium.

use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::Value;
use warpwatch_testbed::{Driven, Tool, require};

use super::stacks::Stacks;
use super::{frame_at, script, up};
use crate::harness::{Server, eventually, private_folder, server_in, succeeds};

/// What a user sees at a URL: the table's rows, once the flame graph is drawn.
pub fn read_page(url: &str) -> Value {
    let reader = Path::new(env!("CARGO_MANIFEST_DIR")).join("../web/tests/read-page.mjs");
    let page: Value =
        serde_json::from_slice(&succeeds(Command::new("node").arg(reader).arg(url))).unwrap();
    assert_eq!(page["errors"], serde_json::json!([]));
    page
}

/// A frame's share of the whole on a page, in percent.
pub fn total_on(page: &Value, frame: &str) -> f64 {
    let row = page["rows"].as_array().unwrap().iter().find(|row| row["frame"] == frame);
    row.unwrap_or_else(|| panic!("no row for {frame} in {page}"))["total"].as_f64().unwrap()
}

fn check_split(python: &Path) {
    let mut job = Driven::start(script(python, "split.py").args(["--wait", "--seconds", "14"]));
    let folder = private_folder();
    let mut server = up(job.pid(), folder.path(), &["--label", "team=vision"]);
    job.run();
    let selector = r#"{service="split", team="vision"}"#;
    // At the default 19 Hz, and with batches arriving on their own.
    let arrived = |server: &Server| {
        Some(Stacks::parse(&server.folded("cpu", selector)))
            .filter(|stacks| stacks.total() > 13_000_000_000)
    };
    eventually("the work has been shipped", || arrived(&server));

    assert!(server.stop(Signal::SIGTERM).success());
    job.finish();
    let server = Server::spawn(&mut server_in(folder.path()));
    let stacks = arrived(&server).expect("the data is there after a restart");
    let page = read_page(&format!(
        "{}/explore?type=cpu&query={selector}&token={}",
        server.url, server.token
    ));
    for (function, expected) in [("heavy", 70.0), ("light", 30.0)] {
        let (caller, frame) = (
            frame_at("main", "split.py", &format!("call {function}")),
            frame_at(function, "split.py", function),
        );
        let over_http =
            stacks.percent(&stacks.with(&["_start (", &caller, &frame, "sum_of_squares ("]));
        let in_browser = total_on(&page, &frame);
        println!("{function}: {over_http:.1}% over HTTP, {in_browser}% in Chromium");
        assert!(
            (over_http - expected).abs() <= 5.0 && (in_browser - expected).abs() <= 5.0,
            "{stacks:?}"
        );
    }
    assert_eq!(stacks.with(&["_PyEval_"]).total(), 0);
}

#[test]
fn a_70_30_split_shows_with_its_lines_over_http_and_in_chromium_after_a_restart() {
    require!(root);
    require!(Tool::Chromium);
    check_split(&require!(Tool::Python("3.12")));
}

#[test]
fn so_it_does_on_debians_stripped_python() {
    require!(root);
    require!(Tool::Chromium);
    check_split(&require!(Tool::DebianPython));
}
