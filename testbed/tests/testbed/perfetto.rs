//! Perfetto's trace processor judges the traces that Warpwatch writes, so it must see a bad one.

use serde_json::{Value, json};
use warpwatch_testbed::{Tool, perfetto_summary, require};

#[test]
fn it_counts_slices_and_flows_and_reports_a_slice_that_it_drops() {
    let perfetto = require!(Tool::Perfetto);
    let slice = |category, tid, ts, dur| json!({"ph": "X", "cat": category, "name": "a", "pid": 1, "tid": tid, "ts": ts, "dur": dur});
    let arrow = |end, tid, ts| json!({"ph": end, "cat": "ac2g", "name": "a", "id": 1, "pid": 1, "tid": tid, "ts": ts, "bp": "e"});
    let events = [
        slice("cuda_runtime", 1, 10, 5.0),
        arrow("s", 1, 10),
        slice("kernel", 7, 20, 10.125),
        arrow("f", 7, 20),
        // It begins inside the kernel before it, and ends outside.
        slice("kernel", 7, 25, 10.0),
        slice("kernel", 7, 50, 2.0),
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    serde_json::to_writer(&file, &json!({"traceEvents": events})).unwrap();
    let summary: Value = serde_json::from_str(&perfetto_summary(&perfetto, file.path())).unwrap();
    let expected = json!({
        "slices": {
            "cuda_runtime": {"count": 1, "duration_nanos": 5_000},
            "kernel": {"count": 2, "duration_nanos": 12_125},
        },
        "flows": 1,
        "problems": {"slice_drop_overlapping_complete_event": 1},
    });
    assert_eq!(summary, expected);
}
