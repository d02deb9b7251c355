//! Reviews on a schedule, and the lease that gives them to one server.

use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use warpwatch_alerts::watch::while_holding;
use warpwatch_profile::time::Time;
use warpwatch_profile::wire::metric::Kind;
use warpwatch_profile::wire::{BatchId, Metric};
use warpwatch_profile::{Batch, Labels};
use warpwatch_store::Store;

use super::Fleet;
use super::receiver::Receiver;
use crate::agents::push;
use crate::harness::{Server, eventually, private_folder};

/// Stores a temperature for each of some services, from a minute ago until a minute from now.
fn report_heat(server: &Server, agent: u64, services: &[(&str, f64)]) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let first = Time::now().plus_millis(-70_000);
    for step in 0..13_u8 {
        let mut batch = Batch {
            id: BatchId { agent, epoch: 1, sequence: step.into() },
            start_unix_nanos: first.plus_millis(10_000 * i64::from(step)).unix_nanos(),
            duration_nanos: 10_000_000_000,
            ..Batch::default()
        };
        for &(service, value) in services {
            let labels = Labels::from_pairs([("service", service), ("host", "h")]).unwrap();
            let metric = Metric { name: "heat".into(), kind: Kind::Gauge.into(), value };
            batch.series.entry(labels).or_default().metrics.push(metric);
        }
        runtime.block_on(push(server, &batch)).unwrap();
    }
}

#[test]
fn a_rule_in_the_config_file_is_raised_once_by_two_servers_and_ended_after_a_restart() {
    const HOSTILE: &str = "a'\"\\{b}\n";
    let (fleet, webhook, folder) = (Fleet::start(), Receiver::accepting(), private_folder());
    let path = folder.path().join("warpwatch.toml");
    let start = |rules: &str| {
        let config = format!(
            "detect-schedule = '* * * * * *'\ndetect-step = '10s'\ndetect-hold = '30s'\n\
             [server]\nrule = [{rules}]\nwebhook-url = '{}'\nwebhook-secret = 'sesame'",
            webhook.url
        );
        std::fs::write(&path, config).unwrap();
        Server::spawn(
            fleet.server(&["--config"]).arg(&path).env_remove("WARPWATCH_DETECT_SCHEDULE"),
        )
    };
    let heard = |count| -> Vec<_> {
        let gist = |json: &Value| json!([json["type"], json["data"]["service"]]);
        webhook.wait_for(count).iter().map(|request| gist(&request.json)).collect()
    };
    let servers = [(); 2].map(|()| start("'heat > 85 for 30s', 'heat > 200'"));

    report_heat(&fleet.host, 1, &[(HOSTILE, 90.0), ("cool", 60.0), ("", 90.0)]);
    assert_eq!(heard(1), [json!(["regression.firing", HOSTILE])]);
    let id = webhook.wait_for(1)[0].json["data"]["id"].as_str().unwrap().to_owned();
    fleet.act(&id, "resolve").json();
    assert_eq!(heard(2)[1..], [json!(["regression.resolved", HOSTILE])]);
    // The round that finds this one also sees that the first is still hot.
    report_heat(&fleet.host, 2, &[("later", 90.0)]);
    assert_eq!(heard(3)[2..], [json!(["regression.firing", "later"])]);

    for mut server in servers {
        assert!(server.stop(Signal::SIGTERM).success());
    }
    let _server = start("");
    assert_eq!(heard(4)[3..], [json!(["regression.resolved", "later"])]);
    eventually("the one that was resolved by hand has ended", || {
        let item = fleet.host.get(&format!("/api/v1/regressions/{id}"), &[]).json();
        item["ended_at"].is_string().then_some(())
    });
    assert_eq!(fleet.host.sql("SELECT count() FROM regressions"), "2\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lease_is_renewed_during_long_work_which_stops_if_the_lease_is_lost() {
    let (fleet, shutdown) = (Fleet::start(), CancellationToken::new());
    let store = Store::connect(fleet.host.clickhouse_url().parse().unwrap()).await.unwrap();
    // Each gives a channel when its work starts, which closes when the work is dropped.
    let [mut kept, mut lost] = ["kept", "lost"].map(|name| {
        let (store, shutdown, (starts, started)) =
            (store.clone(), shutdown.clone(), mpsc::channel(1));
        tokio::spawn(async move {
            let work = || async {
                let (_alive, watcher) = mpsc::channel::<()>(1);
                starts.send(watcher).await.unwrap();
                shutdown.cancelled().await;
            };
            while_holding(&store, name, &shutdown, work).await;
        });
        started
    });
    let (kept, lost) = (kept.recv().await.unwrap(), lost.recv().await.unwrap());
    fleet.host.sql("INSERT INTO leases VALUES ('lost', 50, 'other', 600000, now64(6))");

    eventually("one is renewed and the other's work has stopped", || {
        let is_renewed = fleet.host.sql("SELECT max(term) > 1 FROM leases WHERE name = 'kept'");
        (is_renewed == "1\n" && lost.is_closed()).then_some(())
    });
    assert!(!kept.is_closed());
}

#[tokio::test(flavor = "multi_thread")]
async fn of_holders_that_race_for_a_lease_exactly_one_gets_it() {
    const LONG: Duration = Duration::from_mins(10);
    let fleet = Fleet::start();
    let store = Store::connect(fleet.host.clickhouse_url().parse().unwrap()).await.unwrap();
    for round in 0..9 {
        let mut race = JoinSet::new();
        for holder in (0..6).map(|number| format!("{round}/{number}")) {
            let store = store.clone();
            race.spawn(async move {
                store.hold_lease("job", &holder, LONG).await.unwrap().then_some(holder)
            });
        }
        let winners: Vec<_> = race.join_all().await.into_iter().flatten().collect();
        let [winner] = &winners[..] else { panic!("round {round} was won by {winners:?}") };
        store.release_lease("job", "other").await.unwrap();
        assert!(!store.hold_lease("job", "other", LONG).await.unwrap());
        assert!(store.hold_lease("job", winner, LONG).await.unwrap());
        // It is released, or expires, or is so old that its rows are forgotten.
        match round % 3 {
            0 => store.release_lease("job", winner).await.unwrap(),
            1 => assert!(store.hold_lease("job", winner, Duration::ZERO).await.unwrap()),
            _ => drop(fleet.host.sql("TRUNCATE TABLE leases")),
        }
    }
}
