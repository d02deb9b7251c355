//! Diagnoses and users' rules, from batches whose contents are known.

pub mod fleet;

use serde_json::{Value, json};
use warpwatch_alerts::diagnose::KINDS;
use warpwatch_alerts::{Known, Reviewer, Tuning};
use warpwatch_profile::time::Time;
use warpwatch_profile::{ProfileType, Selector};
use warpwatch_store::Store;

use self::fleet::{START, process};
use crate::agents::push;
use crate::harness::Server;

/// Reviews a service as a running server does, and keeps what has been found.
struct Watcher {
    store: Store,
    reviewer: Reviewer,
    known: Vec<Known>,
}

impl Watcher {
    async fn new(server: &Server, service: &str, rules: &[&str]) -> Self {
        let tuning = Tuning::parse("1m", "6m", rules.iter().copied()).unwrap();
        Self {
            store: Store::connect(server.clickhouse_url().parse().unwrap()).await.unwrap(),
            reviewer: Reviewer::new(
                service,
                &Selector::default().with("service", service),
                &tuning,
            ),
            known: Vec::new(),
        }
    }

    /// The summaries of what has begun, and then the reasons for what has ended.
    async fn review(&mut self, minute: i64) -> Vec<String> {
        let now = Time::saturating((START + 60 * minute) * 1000);
        let review = self.reviewer.review(&self.store, now, &self.known).await.unwrap();
        let mut news = Vec::new();
        for regression in review.began.into_iter().filter(|one| KINDS.contains(&one.kind)) {
            news.push(regression.summary.clone());
            self.known.push(Known { regression, ended_at: None });
        }
        for ending in review.ended {
            let known = self.known.iter_mut().find(|known| known.regression.id == ending.id);
            known.unwrap().ended_at = Some(now);
            news.push(ending.reason);
        }
        news
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_fault_is_found_once_with_its_cause_and_no_look_alike_is() {
    let server = Server::start();
    for minute in 0..50 {
        push(&server, &fleet::batch(minute)).await.unwrap();
    }
    let (from, to) = (START.to_string(), (START + 50 * 60).to_string());
    let reply = server
        .get("/api/v1/detect", &[("from", &from), ("to", &to), ("step", "1m"), ("hold", "6m")])
        .json();
    let is_ours = |one: &&Value| KINDS.iter().any(|kind| json!(kind) == one["kind"]);
    let found: Vec<_> = reply["regressions"].as_array().unwrap().iter().filter(is_ours).collect();

    // The minutes at which each began, was found and ended; its GPU-hours a day; its first cause.
    let outline = |one: &&Value| {
        let minutes = ["started_at", "detected_at", "ended_at"]
            .map(|name| one[name].as_str().map(|time| &time[14..16]));
        let hours = one["gpu_hours_per_day"].as_f64().map(f64::round);
        json!([one["service"], one["kind"], minutes, hours, one["causes"][0]["frame"]])
    };
    let mut outlines: Vec<_> = found.iter().map(outline).collect();
    outlines.sort_by_key(Value::to_string);
    assert_eq!(
        json!(outlines),
        json!([
            ["hot", "gpu_throttling", ["20", "26", "46"], 12.0, null],
            ["leaks", "memory_growth", ["00", "24", null], null, "keep_loss (/app/train.py:77)"],
            ["pinned", "pinned_workers", ["00", "06", "43"], null, "step (/app/train.py:30)"],
            ["quota", "cpu_throttling", ["20", "26", "46"], null, "step (/app/train.py:35)"],
            ["stalls", "stall", ["20", "22", "42"], 96.0, "read_shard (/app/data.py:17)"],
            [
                "straggles",
                "straggler",
                ["20", "26", "46"],
                29.0,
                "Dataset.decode (/app/data.py:51)"
            ],
        ])
    );

    let of = |service: &str| *found.iter().find(|one| one["service"] == service).unwrap();
    for (service, words) in [
        ("hot", "heat has been throttling GPUs 0 and 1 on host hot-1 since 22:20 UTC"),
        ("hot", "25% below"),
        // About 50 GiB are free.
        ("leaks", "6.0 GiB an hour since 22:00 UTC. At this rate the GPU is full in about 8 hours"),
        ("pinned", "(ranks 0 and 1 on host pinned-0) is pinned to core 0, shared by 2 processes"),
        ("quota", "its quota of 4 CPUs since 22:20 UTC, for up to 0.4 s in each second"),
        ("stalls", "wait for rank 1 on host stalls-0, stuck in `read_shard` (data.py:17)"),
        ("straggles", "(job 7) has been waiting for rank 2 on host straggles-1 since 22:20 UTC"),
    ] {
        let summary = of(service)["summary"].as_str().unwrap();
        assert!(summary.contains(words), "{summary}");
    }
    // Only the straggler decodes, so its sides must pick it and the rest of its own job.
    let decodes = |side: &str| {
        let [query, from, to] = ["query", "from", "to"]
            .map(|name| (name, of("straggles")[side][name].as_str().unwrap()));
        let folded = server.get("/api/v1/profile", &[query, from, to, ("format", "folded")]).text();
        (folded.contains("Dataset.decode"), folded.contains("step"))
    };
    assert_eq!([decodes("before"), decodes("after")], [(false, true), (true, true)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn rules_begin_and_end_on_devices_rates_and_shares_and_see_late_batches() {
    let server = Server::start();
    let batch = |minute| {
        let (mut batch, high) = (fleet::empty(minute), f64::from((2..6).contains(&minute)));
        process(&mut batch, "service='a',host='h',gpu='0'")
            .spends(
                ProfileType::Cpu,
                "main (/a.py:1);Text.to'kenize (/a.py:7);re (libre.so)",
                0.3 * high,
            )
            .spends(ProfileType::Cpu, "main (/a.py:2);deto'kenize (/a.py:9)", 1.0 - 0.3 * high)
            .metric("gpu_process_count", 1.0)
            .metric("probe_seconds", 0.02 * high);
        process(&mut batch, "host='h',gpu='0'")
            .metric("gpu_temperature_celsius", 60.0 + 30.0 * high);
        process(&mut batch, "host='h',gpu='1'").metric("gpu_temperature_celsius", 99.0);
        batch
    };
    let rules = [
        "gpu_temperature_celsius{service='a'} > 85 for 3m",
        "probe_seconds > 1% for 3m",
        r#"share(cpu, "to'kenize") > 20% for 3m"#,
        r#"share(cpu, "deto'kenize"){host=~"h|i"} < 80% for 3m"#,
        "probe_seconds > 0.5",
        "probe_seconds{service='b'} > 0",
        // Rust reads this expression and ClickHouse does not, which must not stop the other rules.
        r"probe_seconds{host=~'(?x) h'} > 0",
    ];
    let mut watcher = Watcher::new(&server, "a", &rules).await;
    server.sql("SYSTEM STOP MERGES");
    for minute in [0, 1, 3, 3, 4] {
        push(&server, &batch(minute)).await.unwrap();
    }
    assert_eq!(watcher.review(5).await, [""; 0]);

    push(&server, &batch(2)).await.unwrap();
    let expected = [
        "a (GPU 0 on host h): gpu_temperature_celsius has been above 85 since 22:02 UTC, with a mean of 90",
        "a (GPU 0 on host h): probe_seconds has been above 0.01 since 22:02 UTC, with a mean of 0.02",
        "a: the share of cpu in `to'kenize` has been above 20% since 22:02 UTC, with a mean of 30%",
        "a: the share of cpu in `deto'kenize` has been below 80% since 22:02 UTC, with a mean of 70%",
    ];
    let expected: Vec<_> =
        expected.iter().zip(rules).map(|(text, rule)| format!("{text}. Rule: {rule}")).collect();
    assert_eq!(watcher.review(5).await, expected);
    assert_eq!(watcher.known[2].regression.causes[0].frame, "Text.to'kenize (/a.py:7)");

    // A server that is restarted without the first rule.
    let mut watcher =
        Watcher { known: watcher.known, ..Watcher::new(&server, "a", &rules[1..]).await };
    for minute in 5..9 {
        push(&server, &batch(minute)).await.unwrap();
    }
    assert_eq!(watcher.review(8).await, ["the rule has been changed or removed"]);
    assert_eq!(watcher.review(9).await, ["the rule is no longer met"; 3]);
}
