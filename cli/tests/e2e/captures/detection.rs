//! Detection over `gpu_time` that comes as scheduled bursts do: seconds of it, minutes apart.

#![allow(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "the figures are small and positive"
)]

use serde_json::Value;
use warpwatch_profile::ProfileType::{Cpu, GpuLaunches, GpuTime, GpuWait};
use warpwatch_profile::wire::Coverage;
use warpwatch_profile::{Batch, Frame, Weight};

use crate::agents::push;
use crate::diagnoses::fleet::{START, empty, process};
use crate::harness::Server;

const INTERVAL: i64 = 5;
/// Between two bursts.
const CHANGE: i64 = 59;
const ROLLBACK: i64 = 82;
const END: i64 = 110;
const STEP: &str = "main (/app/train.py:9);step (/app/train.py:30)";

/// Each kernel's caller, its launches in a step, and its time in a step of 100 ms.
const KERNELS: [(&str, &str, f64, f64); 5] = [
    ("forward (/app/model.py:10)", "gemm", 240.0, 30.0),
    ("forward (/app/model.py:11)", "attention", 120.0, 15.0),
    ("forward (/app/model.py:12)", "gelu", 120.0, 5.0),
    ("backward (/app/model.py:20)", "gemm_grad", 480.0, 35.0),
    ("update (/app/model.py:30)", "adam", 10.0, 10.0),
];

/// Each service, and what its step gains in `attention` and on the host, in milliseconds.
fn services(minute: i64) -> [(&'static str, f64, f64); 6] {
    let changed = |millis: f64| if minute >= CHANGE { millis } else { 0.0 };
    [
        ("slower-kernel", changed(12.0), 0.0),
        ("only-bursts", changed(12.0), 0.0),
        ("rolled-back", if minute < ROLLBACK { changed(12.0) } else { 0.0 }, 0.0),
        ("slower-host", 0.0, changed(20.0)),
        ("steady", 0.0, 0.0),
        ("steady-only-bursts", 0.0, 0.0),
    ]
}

fn always_on(minute: i64) -> Batch {
    let mut batch = empty(minute);
    for (service, device, host) in services(minute).into_iter().filter(|it| !it.0.contains("only"))
    {
        let step = 100.0 + device + host;
        let mut rank = process(&mut batch, &format!("service='{service}'"));
        for (caller, kernel, launches, millis) in KERNELS {
            rank.spends(
                GpuLaunches,
                &format!("{STEP};{caller};{kernel} (gpu)"),
                1e3 * launches / step,
            );
            rank.spends(Cpu, &format!("{STEP};{caller}"), 0.8 * millis / step);
        }
        let sync = format!("{STEP};report (/app/train.py:40);cuStreamSynchronize (libcuda.so.1)");
        rank.spends(Cpu, &sync, (24.0 + device) / step).spends(
            GpuWait,
            &sync,
            (24.0 + device) / step,
        );
        rank.spends(Cpu, &format!("{STEP};histogram (/app/stats.py:8)"), host / step);
    }
    batch
}

/// As a stored trace is written. A burst holds no whole number of steps, so its kernels vary by a few percent.
fn burst(minute: i64, random: &mut fastrand::Rng) -> Batch {
    let nanos = random.u64(1_000_000_000..3_000_000_000);
    let mut batch = Batch { duration_nanos: nanos, ..empty(minute) };
    batch.id.agent = 0;
    for (service, device, host) in services(minute) {
        // The recording slows the job, by more at some times than at others.
        let steps =
            f64::from(nanos as u32) / 1e6 / (100.0 + device + host) * (1.0 - 0.3 * random.f64());
        for (caller, kernel, launches, millis) in KERNELS {
            let millis = millis + if kernel == "attention" { device } else { 0.0 };
            let steps = steps * (0.97 + 0.06 * random.f64());
            let stack = format!("{STEP};{caller};{kernel} (gpu)");
            let node = batch.stacks.insert(&stack.split(';').map(Frame::parse).collect::<Vec<_>>());
            let series = batch.series.entry(format!("service='{service}'").parse().unwrap());
            let samples = series.or_default().samples.entry(GpuTime).or_default();
            let (value, observations) = ((1e6 * millis * steps) as u64, (launches * steps) as u64);
            samples.weights.insert(node, Weight { value, observations });
            let events = samples.coverage.events + observations;
            samples.coverage =
                Coverage { observed_nanos: nanos, elapsed_nanos: nanos, events, variance: 0.0 };
        }
    }
    batch
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kernel_that_gets_slower_is_named_and_sparse_bursts_raise_nothing_else() {
    let server = Server::start_with(&["--detect-schedule", "off"]);
    let mut random = fastrand::Rng::with_seed(1);
    for minute in 0..END {
        push(&server, &always_on(minute)).await.unwrap();
        if minute % INTERVAL == 0 {
            push(&server, &burst(minute, &mut random)).await.unwrap();
        }
    }
    let [from, to] = [START, START + 60 * END].map(|time| time.to_string());
    let reply =
        server.get("/api/v1/detect", &[("from", &from), ("to", &to), ("hold", "4m")]).json();
    let row = |one: &Value| {
        let end = if one["ended_at"].is_null() { "lasts" } else { "ended" };
        format!("{} {} {} {end}", one["service"], one["type"], one["causes"][0]["frame"])
            .replace('"', "")
    };
    let mut rows: Vec<_> = reply["regressions"].as_array().unwrap().iter().map(row).collect();
    rows.sort();
    // The longer wait shows within minutes, and the bursts then say which kernel it is for.
    assert_eq!(
        rows,
        [
            "only-bursts gpu_time attention (gpu) lasts",
            "rolled-back gpu_time attention (gpu) ended",
            "rolled-back gpu_wait report (/app/train.py:40) ended",
            "slower-host cpu histogram (/app/stats.py:8) lasts",
            "slower-kernel gpu_time attention (gpu) lasts",
            "slower-kernel gpu_wait report (/app/train.py:40) lasts",
        ]
    );
}
