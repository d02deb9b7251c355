//! What each destination is sent, through failures, restarts and several servers.

use std::fs::{self, File};
use std::net::TcpListener;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use warpwatch_testbed::{Tool, require};

use super::receiver::{Receiver, SECRET_PATH};
use super::{Alertmanager, Fleet, record};
use crate::harness::{Server, TOKEN, eventually, private_folder};

fn signed(receiver: &Receiver) -> [&str; 4] {
    ["--webhook-url", &receiver.url, "--webhook-secret", "sesame"]
}

/// A record whose names would mention everyone, forge a link, and overrun every limit.
fn hostile(id: &str, gpu_hours: f64) -> Value {
    let name = format!("<!channel> <http://x.example|*y*>\n\"{}", "<&é".repeat(200));
    let mut record = record(id, &name, gpu_hours);
    record["causes"][0]["frame"] = json!(format!("{} (gpu)", name.repeat(20)));
    record["evidence"] = json!(vec![name; 50]);
    record
}

#[test]
fn alertmanager_fires_until_a_regression_ends_or_is_muted_and_is_told_again_after_a_restart() {
    let program = require!(Tool::Alertmanager);
    let (fleet, first) = (Fleet::start(), Alertmanager::start(&program));
    let url = first.url.clone();
    let start = || Server::spawn(&mut fleet.server(&["--alertmanager-url", &url]));
    let mut server = start();
    fleet.seed(&[record("sync", "train", 96.0), hostile("odd", 1.0)]);

    let alerts = first.wait_for(2);
    let alert = alerts.iter().find(|alert| alert["labels"]["regression"] == "sync").unwrap();
    assert_eq!(
        alert["labels"],
        json!({"alertname": "WarpwatchRegression", "severity": "warning", "service": "train",
               "kind": "new_sync", "type": "gpu_wait", "regression": "sync"})
    );
    assert_eq!(alert["generatorURL"], format!("{}/regressions/sync", server.url));
    assert_eq!(alert["annotations"]["summary"], "train has been 18% slower.");
    assert_eq!(
        alert["annotations"]["description"],
        "It costs an estimated 96 GPU-hours a day.\n\n\
         Causes:\n\
         1. log_metrics (trainer.py:212): from 0% to 20% of the earlier cost, which is 80% of the change\n\
         2. <module> (trainer.py:9): from 10% to 15% of the earlier cost, which is 20% of the change\n\n\
         Evidence:\n• It waits in cuStreamSynchronize once a step."
    );

    fleet.act("sync", "acknowledge").json();
    fleet.act("odd", "mute").json();
    assert_eq!(first.wait_for(1)[0]["labels"]["regression"], "sync");

    // A new Alertmanager knows nothing, so what it shows has been repeated.
    assert!(server.stop(Signal::SIGTERM).success());
    drop(first);
    let second = Alertmanager::start_at(&program, url.trim_start_matches("http://"));
    let _server = start();
    assert_eq!(second.wait_for(1)[0]["labels"]["regression"], "sync");
    fleet.act("odd", "reopen").json();
    second.wait_for(2);
    fleet.end("sync", 0);
    assert_eq!(second.wait_for(1)[0]["labels"]["regression"], "odd");
}

#[test]
fn slack_and_webhooks_hear_the_costliest_first_with_names_as_text_while_another_hangs() {
    let (fleet, slack, webhook) = (Fleet::start(), Receiver::accepting(), Receiver::accepting());
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent_url = format!("http://{}/", silent.local_addr().unwrap());
    let records =
        [hostile("odd", 1.0), record("dear", "train", 96.0), record("past", "old", 200.0)];
    fleet.seed(&records);
    fleet.end("past", 1);
    let mut command = fleet.server(&signed(&webhook));
    command.args(["--external-url", "https://ui.example/warp/"]);
    command.env("WARPWATCH_SLACK_WEBHOOK_URL", format!("{silent_url} {}", slack.url));
    let _server = Server::spawn(&mut command);

    let (posts, calls) = (slack.wait_for(2), webhook.wait_for(2));
    // The hung request has not yet timed out, so nothing waited for it.
    assert_eq!(fleet.host.sql("SELECT count() FROM deliveries WHERE failures > 0"), "0\n");
    assert_eq!(posts[0].json["text"], "train has been 18% slower.");
    for words in [
        "1. log_metrics (trainer.py:212)",
        "2. &lt;module&gt;",
        "96 GPU-hours",
        "once a step",
        "<https://ui.example/warp/regressions/dear|",
    ] {
        assert!(posts[0].text.contains(words), "{words}: {}", posts[0].text);
    }
    // The link's brackets are the only ones left.
    assert_eq!(posts[1].text.matches(['<', '>']).count(), 2, "{}", posts[1].text);
    for block in posts[1].json["blocks"].as_array().unwrap() {
        let text = block["text"]["text"].as_str().unwrap();
        let most = if block["type"] == "header" { 150 } else { 3000 };
        assert!((1..=most).contains(&text.chars().count()), "{block}");
        assert!(block["text"]["type"] == "plain_text" || !text.contains("channel"), "{block}");
    }

    assert!(calls.iter().all(|call| call.is_signed_with(b"sesame")));
    assert_eq!(calls[1].json["type"], "regression.firing");
    assert_eq!(calls[1].json["data"]["causes"], records[0]["causes"]);
    assert_eq!(calls[1].json["data"]["link"], "https://ui.example/warp/regressions/odd");

    // The muted one's end comes first, so a message about it would too.
    fleet.act("dear", "mute").json();
    fleet.end("dear", 0);
    fleet.end("odd", 0);
    assert_eq!(webhook.ids(3), ["dear-1", "odd-1", "odd-2"]);
    let resolved = &webhook.wait_for(3)[2].json;
    assert_eq!(resolved["type"], "regression.resolved");
    assert_eq!(resolved["data"]["resolution"], "the cost has returned");
    assert!(
        slack.wait_for(3)[2].json["text"].as_str().unwrap().starts_with("Resolved: &lt;!channel")
    );
}

#[test]
fn a_pending_message_and_its_retry_after_outlast_a_restart_and_no_secret_is_kept() {
    let (fleet, folder) = (Fleet::start(), private_folder());
    let webhook = Receiver::answering(|earlier, body| match earlier {
        0 => (429, Some(4)),
        _ if body.contains("unwanted") => (400, None),
        _ => (200, None),
    });
    let log = folder.path().join("log");
    let start = || {
        let log = File::options().create(true).append(true).open(&log).unwrap();
        Server::spawn(fleet.server(&signed(&webhook)).args(["--log", "trace"]).stderr(log))
    };
    let mut first = start();
    fleet.seed(&[
        record("dear", "a", 9.0),
        record("bad", "unwanted", 5.0),
        record("cheap", "c", 1.0),
    ]);
    webhook.wait_for(1);
    assert!(first.stop(Signal::SIGTERM).success());
    fleet.end("dear", 0);

    let _second = start();
    let requests = webhook.wait_for(4);
    assert_eq!(webhook.ids(4)[..4], ["dear-1", "dear-1", "dear-2", "bad-1"]);
    assert_eq!(requests[1].status, 200);
    assert!(requests[1].at - requests[0].at >= Duration::from_secs(4));
    eventually("the refused message is tried again, and has held up no other", || {
        let later = webhook.ids(4).split_off(4);
        ["bad-1", "cheap-1"].iter().all(|id| later.iter().any(|one| one == id)).then_some(())
    });

    let log = fs::read_to_string(log).unwrap();
    let tables = ["deliveries", "leases", "claims"]
        .map(|table| fleet.host.sql(&format!("SELECT * FROM {table}")));
    let kept = log + &tables.concat() + &requests[1].text;
    assert!(kept.contains("--webhook-url failed: it answered 429"), "{kept}");
    assert!(![SECRET_PATH, "sesame", TOKEN].iter().any(|secret| kept.contains(secret)), "{kept}");
}

#[test]
fn servers_that_share_a_database_send_each_message_once_and_take_over_from_each_other() {
    let (fleet, webhook) = (Fleet::start(), Receiver::accepting());
    // A server that stops cleanly leaves none of these.
    let live_leases = || {
        fleet.host.sql(
            "SELECT count() FROM (SELECT name FROM leases GROUP BY name \
             HAVING argMax(lifetime_ms, term) > 0)",
        )
    };
    let mut servers = std::thread::scope(|threads| {
        [(); 3]
            .map(|()| threads.spawn(|| Server::spawn(&mut fleet.server(&signed(&webhook)))))
            .map(|start| start.join().unwrap())
    });
    let mut expected = Vec::new();
    for (round, server) in servers.iter_mut().enumerate() {
        fleet.seed(&[record(&format!("r{round}"), "train", 1.0)]);
        expected.push(format!("r{round}-1"));
        assert_eq!(webhook.ids(expected.len()), expected);
        assert_eq!(live_leases(), "1\n");
        assert!(server.stop(Signal::SIGTERM).success());
    }
    assert_eq!((webhook.ids(3), live_leases()), (expected, "0\n".into()));

    // One that is killed cannot say so, and is replaced when its lease runs out.
    let mut killed = Server::spawn(&mut fleet.server(&signed(&webhook)));
    eventually("it has the lease", || (live_leases() == "1\n").then_some(()));
    killed.stop(Signal::SIGKILL);
    let _next = Server::spawn(&mut fleet.server(&signed(&webhook)));
    fleet.end("r0", 0);
    fleet.host.sql("ALTER TABLE leases UPDATE lifetime_ms = 1 WHERE 1 SETTINGS mutations_sync = 1");
    assert_eq!(webhook.ids(4)[3..], ["r0-2"]);
}
