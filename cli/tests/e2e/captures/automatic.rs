//! The captures that servers begin by themselves.

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use warpwatch_profile::Batch;
use warpwatch_profile::ProfileType::{Cpu, GpuLaunches, GpuWait, OffCpu};
use warpwatch_profile::time::Time;
use warpwatch_profile::wire::BatchId;
use warpwatch_profile::wire::command::Action;

use super::dumps::{READ, SYNC};
use super::{Agent, CAPTURES, each, ended, gzip};
use crate::agents::push;
use crate::alerting::receiver::Receiver;
use crate::alerting::record;
use crate::analyze::trace;
use crate::diagnoses::fleet::process;
use crate::harness::{Server, eventually, warpwatch};

fn another(host: &Server, arguments: &[&str]) -> Server {
    let mut command = warpwatch(&["server", "--listen", "127.0.0.1:0", "--clickhouse-url"]);
    Server::spawn(command.arg(host.clickhouse_url()).args(arguments))
}

fn labels(service: &str, rank: u32) -> String {
    format!("service='{service}',job='7',rank='{rank}',host='node-1'")
}

/// Batches from 90 s ago until 150 s from now. Half a minute ago one job hung, and
/// another ended.
fn hang(server: &Server, agent: &Agent) {
    // `spends` takes rates for a batch of a minute.
    const BUSY: f64 = 1.0 / 6.0;
    let now = Time::now().unix_millis() / 10_000;
    for step in -9..15 {
        let mut batch = Batch {
            id: BatchId { agent: 1, epoch: 1, sequence: (now + step).cast_unsigned() },
            start_unix_nanos: (now + step) * 10_000_000_000,
            duration_nanos: 10_000_000_000,
            ..Batch::default()
        };
        for (service, rank) in
            ["hangs", "ends", "works"].map(|it| [0, 1, 2].map(|rank| (it, rank))).concat()
        {
            let mut one = process(&mut batch, &labels(service, rank));
            let launches = "main (/app/train.py:9);gemm (gpu)";
            match (service, rank) {
                _ if step < -3 || service == "works" => one
                    .spends(GpuLaunches, launches, 100.0)
                    .spends(Cpu, "main (/app/train.py:9)", BUSY),
                ("ends", _) => continue,
                (_, 1) => one
                    .spends(GpuLaunches, launches, 0.0)
                    .spends(GpuWait, SYNC, 0.0)
                    .spends(OffCpu, READ, BUSY),
                _ => one
                    .spends(GpuLaunches, launches, 0.0)
                    .spends(GpuWait, SYNC, BUSY)
                    .spends(Cpu, SYNC, BUSY),
            };
        }
        agent.runtime.block_on(push(server, &batch)).unwrap();
    }
}

#[test]
fn a_job_that_stops_launching_is_dumped_once_and_its_alert_names_the_odd_rank() {
    let host = Server::start_with(&["--detect-schedule", "off", "--no-stall-dumps"]);
    let mut agent = Agent::attach(&host, 1);
    hang(&host, &agent);
    let mut first = another(&host, &["--detect-schedule", "off"]);
    let command = agent.take();
    assert!(matches!(command.action, Some(Action::Dump(_))));
    assert_eq!(command.selector, r#"{service="hangs", job="7"}"#);
    for (rank, stack) in (0..).zip([SYNC, READ, SYNC]) {
        agent.dump(&labels("hangs", rank), 100 + rank, "running", stack);
    }
    agent.finish();
    assert_eq!(ended(&host, &command.id)["trigger"], "stall");
    assert!(first.stop(Signal::SIGTERM).success());

    // This one sees the same silence, and its scheduled burst shows that it has had a round.
    let (webhook, slack) = (Receiver::accepting(), Receiver::accepting());
    let mut options = vec!["--detect-schedule", "* * * * * *", "--scheduled-burst", "job='none'"];
    options.extend(["--detect-step", "10s", "--detect-hold", "30s", "--webhook-secret", "sesame"]);
    options.extend(["--webhook-url", &webhook.url, "--slack-webhook-url", &slack.url]);
    let _second = another(&host, &options);
    assert!(matches!(agent.take().action, Some(Action::Capture(_))));
    let alert = webhook.wait_for(1)[0].json["data"].clone();
    assert_eq!(json!([alert["service"], alert["kind"]]), json!(["hangs", "stall"]));
    assert_eq!(each(&alert["captures"], "/id"), json!([command.id]));
    let odd = &alert["captures"][0]["groups"][0];
    assert_eq!(odd["threads"][0]["frames"], json!(READ.split(';').collect::<Vec<_>>()));
    let said = &slack.wait_for(1)[0].text;
    assert!(
        said.contains("Odd one out: rank 1 on host node-1: `read_shard` (data.py:17)"),
        "{said}"
    );
    let audited = host.sql("SELECT actor, target FROM audit WHERE action = 'dump'");
    assert_eq!(audited, format!("server\t{}\n", command.selector));
}

#[test]
fn a_new_regression_gets_one_capture_and_a_schedule_one_burst_from_two_servers() {
    let host = Server::start_with(&["--detect-schedule", "off", "--no-stall-dumps"]);
    let mut agent = Agent::attach(&host, 1);
    for (id, kind, query) in
        [("a1", "new_sync", "{service='slow'}"), ("b2", "stall", "{service='stuck', rank='1'}")]
    {
        let mut record = record(id, "train", 5.0);
        (record["kind"], record["after"]["query"]) = (json!(kind), json!(query));
        let row = json!({"id": id, "service": "train", "record": record.to_string()});
        host.sql(&format!(
            "INSERT INTO regressions (id, service, record) FORMAT JSONEachRow {row}"
        ));
    }
    let mut options =
        vec!["--detect-schedule", "off", "--burst-on-regression", "--burst-duration", "1s"];
    options.extend(["--scheduled-burst", "service='watched'", "--burst-interval", "24h"]);
    let _servers = [(); 2].map(|()| another(&host, &options));
    let mut unseen = vec![r#"{service="slow"}"#, r#"{service="stuck"}"#, r#"{service="watched"}"#];
    while !unseen.is_empty() {
        let command = agent.take();
        unseen.retain(|selector| *selector != command.selector);
        if let Some(Action::Capture(burst)) = command.action {
            assert_eq!(burst.duration_nanos, 1_000_000_000);
            agent.deliver(&format!("{},pid='5'", labels("slow", 0)), &gzip(&trace(300)));
        } else {
            agent.dump(&labels("stuck", 0), 5, "running", SYNC);
        }
        agent.finish();
    }
    let [burst, dump] = ["a1", "b2"].map(|id| {
        eventually("the regression has its capture", || {
            let item = host.get(&format!("/api/v1/regressions/{id}"), &[]).json();
            item["captures"].get(0).cloned()
        })
    });
    assert_eq!(each(&dump["groups"], "/who"), json!(["rank 0 on host node-1"]));
    let trace = format!("/api/v1/traces/{}", burst["traces"][0]["id"].as_str().unwrap());
    assert_eq!(host.get(&trace, &[]).json()["summary"]["kernel_count"], 8);

    // A day that ends meanwhile brings another scheduled burst.
    let listed = host.get(CAPTURES, &[]).json()["captures"].take();
    let key = |one: &Value| format!("{} {:.11}", one["trigger"], one["requested_at"].to_string());
    let keys: Vec<_> = listed.as_array().unwrap().iter().map(key).collect();
    assert_eq!(keys.iter().collect::<std::collections::HashSet<_>>().len(), keys.len(), "{listed}");
}
