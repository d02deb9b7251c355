//! The explanation that each new regression gets.

use nix::sys::signal::Signal;
use serde_json::json;

use super::scripted::{Scripted, Step, true_answer};
use super::{explain, host, outcome, progress, seed, with_model};
use crate::harness::{Server, eventually};

/// Stands in for the wait before the next attempt.
fn make_due(host: &Server) {
    host.sql(
        "INSERT INTO explanations (regression, attempts, due, error, body) \
         SELECT regression, attempts, 0, '', body FROM explanations FINAL WHERE body = ''",
    );
}

#[test]
fn servers_explain_a_regression_once_and_share_the_days_calls() {
    let (host, model) = (host(), Scripted::start(&[Step::answer()]));
    for id in ["muted", "first"] {
        seed(&host, id);
    }
    host.post("/api/v1/regressions/muted/mute", &[], "", b"").json();
    assert_eq!(
        progress(&host, "first"),
        json!({"state": "off", "error": null, "explanation": null})
    );
    host.get("/api/v1/regressions/none/explanation", &[]).assert_problem(404, "no such regression");

    let start = || Server::spawn(&mut with_model(&host, &model.url, &["--llm-calls-per-day", "2"]));
    let servers = [start(), start()];
    let done = outcome(&host, "first");
    assert_eq!(done["explanation"]["summary"], true_answer()["summary"]);
    assert_eq!(done["explanation"]["tools"], json!(["read_regression", "diff"]));
    assert!(model.requests()[0].body["messages"].to_string().contains("35.2 GPU-hours"));
    assert!(progress(&servers[0], "muted")["error"].as_str().unwrap().contains("was muted"));

    // The day's last call offers only the answer.
    explain(&servers[1]).json();
    assert_eq!(model.requests()[1].tools(), ["answer"]);
    let newcomer = start();
    explain(&newcomer).assert_problem(429, "its 2 calls for today");
    seed(&host, "second");
    let waiting = outcome(&newcomer, "second");
    assert_eq!(waiting["state"], "pending");
    assert!(waiting["error"].as_str().unwrap().contains("--llm-calls-per-day"));
    assert_eq!((model.requests().len(), progress(&newcomer, "first")), (2, done));

    host.sql("ALTER TABLE model_calls DELETE WHERE 1 SETTINGS mutations_sync = 1");
    host.sql("INSERT INTO model_calls SELECT now() - INTERVAL 1 DAY FROM numbers(2)");
    make_due(&host);
    assert_eq!(outcome(&newcomer, "second")["state"], "done");
}

#[test]
fn a_failing_model_gets_three_attempts_and_a_user_can_ask_again() {
    let (host, model) = (host(), Scripted::start(&[Step::Error(404, "no such model", None)]));
    seed(&host, "r");
    let server = Server::spawn(&mut with_model(&host, &model.url, &[]));
    for (attempts, state) in [(1, "pending"), (2, "pending"), (3, "failed")] {
        if attempts > 1 {
            make_due(&host);
        }
        let failed = outcome(&server, "r");
        assert_eq!((model.requests().len(), &failed["state"]), (attempts, &json!(state)));
        assert!(failed["error"].as_str().unwrap().contains("no such model"));
    }
    model.will(&[Step::answer()]);
    let again = server.post("/api/v1/regressions/r/explanation", &[], "", b"").json();
    assert_eq!(progress(&host, "r"), json!({"state": "done", "error": null, "explanation": again}));
}

#[test]
fn a_stalled_model_holds_up_neither_alerts_nor_the_servers_end() {
    let (host, model) = (host(), Scripted::start(&[Step::Stall]));
    let hook = Scripted::start(&[Step::Body("ok".into())]);
    let options = ["--llm-timeout", "1h", "--slack-webhook-url", &hook.url];
    let mut server = Server::spawn(&mut with_model(&host, &model.url, &options));
    seed(&host, "first");
    eventually("the model is asked", || model.requests().pop());
    seed(&host, "second");
    eventually("both alerts are sent", || (hook.requests().len() == 2).then_some(()));
    assert_eq!(progress(&server, "first")["state"], "pending");
    assert!(server.stop(Signal::SIGTERM).success());
}
