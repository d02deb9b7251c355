//! Detection over stored history, from batches whose contents are known.

use serde_json::{Value, json};
use warpwatch_alerts::Tuning;
use warpwatch_alerts::detect::Detector;
use warpwatch_profile::ProfileType::{self, Cpu, GpuCopy, GpuLaunches, GpuWait, OffCpu};
use warpwatch_profile::time::{Range, Time};
use warpwatch_profile::{Batch, Selector};
use warpwatch_store::{Scope, Store};

use crate::agents::push;
use crate::diagnoses::fleet::{START, empty, process};
use crate::harness::{Server, fails, succeeds, warpwatch};

const CHANGE: i64 = 30;
const END: i64 = 60;
const STEP: &str = "main (/app/train.py:9);step (/app/train.py:30)";
const SYNC: &str = "cuStreamSynchronize (libcuda.so.1)";
const LOADER: &str = "Loader.__next__ (/env/site-packages/torch/utils/data/dataloader.py:7)";

/// One rank's step: what it spends on each stack below `STEP`, in milliseconds, calls or bytes.
#[derive(Clone)]
struct Step(Vec<(ProfileType, String, f64)>);

impl Step {
    /// It takes 100 ms.
    fn usual() -> Self {
        let spent = [
            (Cpu, "forward (/app/model.py:10)", 25.0),
            (Cpu, "backward (/app/model.py:20)", 30.0),
            (Cpu, "update (/app/model.py:30)", 10.0),
            (Cpu, "augment (/app/data.py:5)", 10.0),
            (Cpu, "log_metrics (/app/trainer.py:210)", 5.0),
            (Cpu, &format!("update (/app/model.py:31);{SYNC}"), 20.0),
            (GpuLaunches, "update (/app/model.py:30);adam (gpu)", 1.0),
            (GpuLaunches, "forward (/app/model.py:10);gemm (gpu)", 24.0),
            (GpuLaunches, "forward (/app/model.py:10);flash_attention (gpu)", 12.0),
            (GpuLaunches, "forward (/app/model.py:10);gelu (gpu)", 12.0),
            (GpuLaunches, "forward (/app/model.py:10);add (gpu)", 36.0),
            (GpuLaunches, "backward (/app/model.py:20);[graph replay]", 1.0),
            (GpuLaunches, "backward (/app/model.py:20);[graph replay];gemm_grad (gpu)", 48.0),
            (GpuCopy, "augment (/app/data.py:5);[host to device]", 1e6),
        ];
        Self(spent.map(|(of, stack, cost)| (of, stack.to_owned(), cost)).into())
    }

    fn plus(mut self, of: ProfileType, stack: &str, cost: f64) -> Self {
        self.0.push((of, stack.to_owned(), cost));
        self
    }

    fn replace(mut self, old: &str, new: &str) -> Self {
        self.0.iter_mut().for_each(|(_, stack, _)| *stack = stack.replace(old, new));
        self
    }

    fn scale(mut self, of: ProfileType, part: &str, factor: f64) -> Self {
        let picked = self.0.iter_mut().filter(|spent| spent.0 == of && spent.1.contains(part));
        picked.for_each(|(.., cost)| *cost *= factor);
        self
    }

    /// Runs it for a share of a minute.
    fn run(&self, batch: &mut Batch, labels: &str, busy: f64) {
        let is_time = |of: ProfileType| matches!(of, Cpu | OffCpu);
        let millis: f64 = self.0.iter().filter(|spent| is_time(spent.0)).map(|spent| spent.2).sum();
        let mut rank = process(batch, labels);
        rank.spends(
            OffCpu,
            "main (/app/train.py:9);select (/usr/lib/python3.12/selectors.py:4)",
            1.0 - busy,
        );
        for (of, stack, cost) in &self.0 {
            let (stack, rate) = (format!("{STEP};{stack}"), busy * cost / millis);
            rank.spends(*of, &stack, if is_time(*of) { rate } else { 1e3 * rate });
            if stack.contains(SYNC) {
                rank.spends(GpuWait, &stack, rate);
            }
        }
    }
}

/// Each service, with its step from minute `CHANGE` on.
fn changes() -> Vec<(&'static str, Step)> {
    let usual = Step::usual;
    let histogram =
        || usual().plus(Cpu, "log_metrics (/app/trainer.py:211);histogram (/app/stats.py:8)", 18.0);
    vec![
        ("slower", histogram()),
        ("rolled-back", histogram()),
        ("one-host", histogram()),
        ("canary", histogram()),
        (
            "syncs",
            usual().plus(Cpu, &format!("log_metrics (/app/trainer.py:212);{SYNC}"), 38.0).scale(
                Cpu,
                "model.py:31",
                0.0,
            ),
        ),
        (
            "eager",
            usual()
                .scale(GpuLaunches, "replay]", 0.0)
                .plus(GpuLaunches, "backward (/app/model.py:22);gemm_grad (gpu)", 48.0)
                .scale(Cpu, "backward", 1.8),
        ),
        ("replaced", usual().replace("flash_attention", "naive_attention").scale(Cpu, SYNC, 2.5)),
        ("starved", usual().plus(OffCpu, &format!("{LOADER};[waiting for I/O readiness]"), 40.0)),
        (
            "always-starved",
            usual().plus(OffCpu, &format!("{LOADER};[waiting for I/O readiness]"), 100.0),
        ),
        (
            "contended",
            usual().plus(OffCpu, "forward (/app/model.py:10);[waiting for the GIL]", 25.0),
        ),
        ("collects", usual().plus(Cpu, "augment (/app/data.py:6);[garbage collection]", 15.0)),
        ("copies", usual().scale(GpuCopy, "augment", 4.0)),
        (
            "renamed",
            usual()
                .replace("forward (", "traced (/app/trace.py:3);run_model (")
                .replace(".py:", ".py:1"),
        ),
        ("improved", usual().scale(Cpu, "backward", 0.4)),
        (
            "fused",
            usual()
                .scale(GpuLaunches, "add (gpu)", 0.0)
                .replace("gelu", "add_gelu")
                .scale(Cpu, "forward", 0.8),
        ),
        ("spiked", histogram()),
        (
            "evaluates",
            usual().plus(Cpu, "evaluate (/app/eval.py:4);forward (/app/model.py:10)", 300.0),
        ),
        ("quieter", usual()),
        ("helped", usual()),
        ("scaled", usual()),
        ("unheard", usual()),
    ]
}

fn batch(minute: i64) -> Batch {
    let mut batch = empty(minute);
    for (service, changed) in changes() {
        let has_changed = minute >= CHANGE;
        let ranks = match service {
            "scaled" if has_changed => 12,
            "unheard" if (CHANGE..CHANGE + 10).contains(&minute) => 0,
            _ => 8,
        };
        // Processes with no GPU are no ranks, and more of them are no slower step.
        let helpers =
            usize::from(service == "syncs") + 4 * usize::from(service == "helped" && has_changed);
        for helper in 0..helpers {
            process(&mut batch, &format!("service='{service}',helper='{helper}'"))
                .spends(Cpu, "launch (/app/run.py:1)", 0.0)
                .spends(GpuLaunches, "launch (/app/run.py:1)", 0.0);
        }
        for rank in 0..ranks {
            let is_changed = match service {
                "always-starved" => true,
                "rolled-back" | "evaluates" => (CHANGE..CHANGE + 15).contains(&minute),
                "spiked" => (CHANGE..CHANGE + 4).contains(&minute),
                "one-host" => has_changed && rank / 2 == 3,
                // Its ranks are new, so that only the comparison with the others shows much.
                "canary" => minute >= 2 && rank >= 6,
                _ => has_changed,
            };
            let version =
                40 + u8::from(is_changed && matches!(service, "slower" | "canary" | "renamed"));
            let labels = format!(
                "service='{service}',version='{version}',rank='{rank}',host='n{}',gpu='{}'",
                rank / 2,
                rank % 2
            );
            let busy = if service == "quieter" && has_changed { 0.4 } else { 1.0 };
            if is_changed { changed.clone() } else { Step::usual() }.run(&mut batch, &labels, busy);
        }
    }
    batch
}

fn detect(server: &Server, arguments: &[&str]) -> String {
    let [from, to] = [START, START + 60 * END].map(|time| time.to_string());
    let mut command = warpwatch(&["detect", "--server", &server.url, "--from", &from, "--to", &to]);
    String::from_utf8(succeeds(command.args(["--detect-hold", "6m"]).args(arguments))).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn each_change_is_found_once_with_its_cause_and_no_nuisance_is() {
    let server = Server::start_with(&["--detect-schedule", "off"]);
    for minute in 0..END {
        push(&server, &batch(minute)).await.unwrap();
    }
    let reply: Value = serde_json::from_str(&detect(&server, &["--format", "json"])).unwrap();
    let all = reply["regressions"].as_array().unwrap();
    let row = |one: &Value| {
        format!("{} {} {}", one["service"], one["kind"], one["causes"][0]["frame"]).replace('"', "")
    };
    let mut rows: Vec<_> = all.iter().map(row).collect();
    rows.sort();
    println!("{}", detect(&server, &[]));
    assert_eq!(
        rows,
        [
            "always-starved starved_gpu step (/app/train.py:30)",
            "canary costlier_function histogram (/app/stats.py:8)",
            "collects garbage_collection augment (/app/data.py:6)",
            "contended gil_contention forward (/app/model.py:10)",
            "copies costlier_function augment (/app/data.py:5)",
            "eager graph_fallback backward (/app/model.py:20)",
            "one-host costlier_function histogram (/app/stats.py:8)",
            "replaced kernel_replaced naive_attention (gpu)",
            "rolled-back costlier_function histogram (/app/stats.py:8)",
            "slower costlier_function histogram (/app/stats.py:8)",
            "starved starved_gpu step (/app/train.py:30)",
            "syncs new_sync log_metrics (/app/trainer.py:212)",
        ]
    );
    let of = |service: &str| all.iter().find(|one| one["service"] == service).unwrap();
    assert_eq!(
        of("syncs")["summary"],
        "syncs has been 18% slower since 22:30 UTC. Cause: `log_metrics` (trainer.py:212) now waits on the GPU every step."
    );
    assert_eq!(
        of("slower")["separators"],
        json!([{"name": "version", "before": "40", "after": "41"}])
    );
    assert_eq!(
        of("one-host")["separators"],
        json!([{"name": "host", "before": null, "after": "n3"}])
    );
    assert!(
        of("canary")["summary"]
            .as_str()
            .unwrap()
            .starts_with("Version 41 of canary has been 18% slower beside version 40")
    );
    assert!(
        of("syncs")["evidence"].to_string().contains("A step took 100.0 ms before and 118.0 ms")
    );
    let ended: Vec<_> =
        all.iter().filter(|one| !one["ended_at"].is_null()).map(|one| &one["service"]).collect();
    assert_eq!(ended, ["rolled-back"]);

    // Eight GPUs that lose 18 of every 118 ms.
    let hours = |one: &Value| one["gpu_hours_per_day"].as_f64().unwrap_or(0.0);
    assert!((hours(of("slower")) - 8.0 * 24.0 * 18.0 / 118.0).abs() < 0.5, "{}", of("slower"));
    assert!(all.is_sorted_by(|a, b| hours(a) >= hours(b)) && all[0]["service"] == "always-starved");
    // A narrower selector is read from the raw samples, and must agree with the sums by minute.
    let narrower = detect(&server, &[r#"{service="slower", rank!=""}"#]);
    assert_eq!(narrower, detect(&server, &[r#"{service="slower"}"#]));
    assert!(narrower.contains("100%  histogram (/app/stats.py:8)"), "{narrower}");
    assert_eq!(server.get("/api/v1/regressions", &[]).json()["regressions"], json!([]));
}

#[tokio::test(flavor = "multi_thread")]
async fn sums_by_the_minute_follow_late_batches_and_count_a_retry_once() {
    let server = Server::start_with(&["--detect-schedule", "off"]);
    let store = Store::connect(server.clickhouse_url().parse().unwrap()).await.unwrap();
    let range = Range::parse(&START.to_string(), &(START + 120).to_string(), Time::now());
    let scope = Scope { selector: Selector::default().with("service", "a"), range: range.unwrap() };
    server.sql("SYSTEM STOP MERGES");
    for (agent, seconds) in [(1, 30.0), (1, 30.0), (2, 60.0)] {
        let mut batch = empty(1);
        batch.id.agent = agent;
        process(&mut batch, &format!("service='a',host='{agent}'")).spends(Cpu, STEP, 0.5);
        push(&server, &batch).await.unwrap();
        let sums = store.stack_sums(&scope.selector, &[scope.range]).await.unwrap();
        assert_eq!(sums.iter().map(|sum| sum.value / 1e9).collect::<Vec<_>>(), [seconds]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_regression_is_found_in_late_data_under_any_name_and_again_after_a_pause() {
    let server = Server::start_with(&["--detect-schedule", "off"]);
    let store = Store::connect(server.clickhouse_url().parse().unwrap()).await.unwrap();
    let (selector, tuning) =
        (Selector::default().with("service", "a"), Tuning::parse("1m", "3m", []).unwrap());
    let (mut detector, mut known) = (Detector::new("a", &selector, &tuning), Vec::new());
    // All that this service does is evaluate.
    let evaluates = |step: Step| {
        Step(
            step.0
                .into_iter()
                .map(|(of, stack, cost)| (of, format!("evaluate (/app/eval.py:4);{stack}"), cost))
                .collect(),
        )
    };
    let steps = [Step::usual(), changes().remove(0).1].map(evaluates);
    for minute in 0..66 {
        if !(35..60).contains(&minute) {
            let mut batch = empty(minute);
            for rank in 0..8 {
                steps[usize::from(minute >= CHANGE)].run(
                    &mut batch,
                    &format!("service='a',rank='{rank}'"),
                    1.0,
                );
            }
            push(&server, &batch).await.unwrap();
        }
        // Each minute's data comes after the review that should have had it.
        let now = Time::saturating((START + 60 * (minute + 2)) * 1000);
        detector.review(&store, [now; 2], &known).await.unwrap().apply(&mut known, now);
    }
    let found: Vec<_> = known
        .iter()
        .map(|one| (one.regression.causes[0].frame.as_str(), one.ended_at.is_some()))
        .collect();
    assert_eq!(found, [true, false].map(|has_ended| ("histogram (/app/stats.py:8)", has_ended)));
    assert_ne!(known[0].regression.id, known[1].regression.id);
}

#[test]
fn bad_tuning_gets_one_line() {
    for (flags, words) in [
        (["--detect-step", "15s"], "multiple of 10s"),
        (["--detect-hold", "1m"], "3 to 120 steps"),
        (["--detect-hold", "soon"], "the hold"),
        (["--from", "now+1d"], "reversed"),
    ] {
        fails(warpwatch(&["detect"]).args(flags), 2, &[words]);
    }
}
