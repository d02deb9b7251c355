//! GPU metrics and intervals in the API, from batches whose contents are known.

use serde_json::{Value, json};
use warpwatch_profile::wire::metric::Kind;
use warpwatch_profile::wire::{BatchId, Coverage, Metric};
use warpwatch_profile::{Batch, Frame, ProfileType, Samples, Weight};

use crate::agents::push;
use crate::harness::Server;

const START: i64 = 1_700_000_000;
const RANGE: [(&str, &str); 2] = [("from", "1700000000"), ("to", "1700000040")];

/// A batch that starts some seconds into the range.
fn batch(offset: u8, seconds: u64, metrics: &[(&str, &str, f64)]) -> Batch {
    let mut batch = Batch {
        id: BatchId { agent: 1, epoch: 1, sequence: offset.into() },
        start_unix_nanos: (START + i64::from(offset)) * 1_000_000_000,
        duration_nanos: seconds * 1_000_000_000,
        ..Batch::default()
    };
    for &(labels, name, value) in metrics {
        let is_amount = name.ends_with("_errors") || name.ends_with("_seconds");
        let kind = if is_amount { Kind::Delta } else { Kind::Gauge }.into();
        let series = batch.series.entry(labels.parse().unwrap()).or_default();
        series.metrics.push(Metric { name: name.into(), kind, value });
    }
    batch
}

#[tokio::test(flavor = "multi_thread")]
async fn metrics_are_averaged_or_summed_once_and_joined_to_the_service_that_used_the_gpu() {
    let server = Server::start();
    let (used, unused, elsewhere) = ("host='a',gpu='0'", "host='a',gpu='1'", "host='b',gpu='0'");
    let first = batch(
        0,
        10,
        &[
            (used, "gpu_power_watts", 100.0),
            (used, "gpu_xid_errors", 1.0),
            (unused, "gpu_power_watts", 50.0),
            (elsewhere, "gpu_power_watts", 70.0),
            ("host='a',gpu='0',service='train'", "gpu_process_count", 1.0),
            ("host='a',gpu='0',service='other'", "gpu_process_count", 2.0),
            ("host='a',gpu='0',service='other'", "run_queue_seconds", 9.0),
            ("host='a',gpu='1',service='train'", "run_queue_seconds", 0.5),
        ],
    );
    let second = batch(10, 5, &[(used, "gpu_power_watts", 400.0), (used, "gpu_xid_errors", 2.0)]);
    let last = batch(30, 10, &[(used, "gpu_xid_errors", 0.0), (used, "gpu_power_watts", f64::NAN)]);
    server.sql("SYSTEM STOP MERGES");
    for batch in [&first, &first, &second, &last] {
        push(&server, batch).await.unwrap();
    }
    let get = |more: &[(&str, &str)]| server.get("/api/v1/gpu-metrics", &[&RANGE, more].concat());
    let columns = |more: &[(&str, &str)], first: &str| -> Value {
        let reply = get(more).json();
        let lines = reply["series"].as_array().unwrap().iter();
        lines.map(|line| json!([line[first], line["values"]])).collect()
    };

    assert_eq!(
        columns(&[("query", "service='train'")], "name"),
        json!([
            ["gpu_power_watts", [100.0, 400.0, null, null]],
            ["gpu_process_count", [1.0, null, null, null]],
            ["gpu_xid_errors", [1.0, 2.0, null, 0.0]],
            ["run_queue_seconds", [0.5, null, null, null]],
        ])
    );
    let named = ("metrics", "gpu_xid_errors, gpu_power_watts");
    assert_eq!(
        columns(&[("query", used), named, ("step", "20s")], "kind"),
        json!([["gauge", [200.0, null]], ["delta", [3.0, 0.0]]])
    );
    assert_eq!(
        columns(&[("metrics", "gpu_power_watts"), ("group_by", "host")], "labels"),
        json!([[{"host": "a"}, [75.0, 400.0, null, null]], [{"host": "b"}, [70.0, null, null, null]]])
    );
    assert_eq!(columns(&[("query", "service='absent'")], "name"), json!([]));
    get(&[("metrics", "a,,b")]).assert_problem(400, "metrics");
    get(&[("type", "cpu")]).assert_problem(400, "unknown parameter");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_total_its_nodes_and_its_buckets_have_intervals() {
    let server = Server::start();
    for (offset, observed_nanos, variance) in [(0, 10, 0.0), (10, 1, 900.0), (20, 1, 1600.0)] {
        let mut batch = batch(offset, 10, &[]);
        let weights = ["a", "b"].map(|kernel| {
            let node = batch.stacks.insert([&Frame::other("main"), &Frame::gpu(kernel)]);
            (node, Weight { value: 500, observations: 50 })
        });
        let coverage = Coverage { observed_nanos, elapsed_nanos: 10, events: 1000, variance };
        let series = batch.series.entry("service='train'".parse().unwrap()).or_default();
        series
            .samples
            .insert(ProfileType::GpuLaunches, Samples { weights: weights.into(), coverage });
        push(&server, &batch).await.unwrap();
    }
    let get = |path, to| server.get(path, &[RANGE[0], ("to", to), ("type", "gpu_launches")]).json();
    let ends = |of: &Value| json!([of["low"], of["high"]]);

    let exact = get("/api/v1/profile", "1700000010");
    assert_eq!(ends(&exact), json!([1000, 1000]));
    assert_eq!(ends(&exact["nodes"]), json!([[1000, 403, 403], [1000, 597, 597]]));
    // The variances add up to 50 squared, and 1.96 times 50 is 98.
    assert_eq!(ends(&get("/api/v1/profile", "1700000040")), json!([2902, 3098]));
    assert_eq!(
        ends(&get("/api/v1/series", "1700000040")["series"][0]),
        json!([[1000, 941, 921, null], [1000, 1059, 1079, null]])
    );

    server.ingest("", "main 7");
    let imported = server.get("/api/v1/profile", &[]).json();
    assert_eq!(
        json!([ends(&imported), ends(&imported["nodes"])]),
        json!([[null, null], [[null], [null]]])
    );
}
