//! Time alone and time hidden, on made streams.

use serde_json::json;

use super::{columns, findings};
use crate::made::Made;

#[test]
fn the_verdict_turns_at_45_percent_alone_and_65_percent_hidden() {
    for (hidden, verdict) in [
        (0, "headroom"),
        (55, "headroom"),
        (56, "partly_hidden"),
        (64, "partly_hidden"),
        (65, "hidden"),
        (100, "hidden"),
    ] {
        let report = Made::default()
            .kernel("gemm", 7, 0, 1000)
            .kernel("side", 8, 1000 - i64::from(hidden), 100)
            .report();
        assert_eq!(
            columns(&report, "overlap", &["name", "alone_us", "hidden_us", "verdict"])[1],
            json!(["side", f64::from(100 - hidden), f64::from(hidden), verdict])
        );
    }
}

#[test]
fn only_another_stream_of_the_same_device_hides_a_kernel() {
    let mut made = Made::default();
    made.kernel("first", 7, 0, 100).kernel("early", 7, 90, 50);
    made.kernel("elsewhere", 8, 0, 40).with("device", 1);
    assert_eq!(columns(&made.report(), "overlap", &["hidden_us"]), json!([[0.0], [0.0], [0.0]]));
}

#[test]
fn time_under_two_streams_counts_once() {
    let report = Made::default()
        .kernel("a", 1, 0, 100)
        .kernel("b", 2, 10, 40)
        .kernel("c", 3, 30, 30)
        .report();
    assert_eq!(columns(&report, "overlap", &["alone_us", "hidden_us"])[0], json!([50.0, 50.0]));
}

#[test]
fn a_collective_is_at_risk_when_compute_resumes_as_it_ends() {
    for (resumes, risk) in [(305, "high"), (900, "low")] {
        let mut made = Made::default();
        made.kernel("gemm", 7, 0, 50).kernel("ncclKernel_AllReduce", 8, 100, 200);
        let report = made.kernel("softmax", 7, resumes, 50).report();
        assert_eq!(report["overlap"][0]["dependency_risk"], risk);
    }
}

#[test]
fn neighbours_from_one_function_are_a_higher_risk_than_those_from_two() {
    let mut made = Made::default();
    made.host("python_function", "net.py(1): mlp", 0, 10).host(
        "python_function",
        "net.py(9): head",
        20,
        10,
    );
    made.kernel("a", 7, 100, 40).launched_at(2).kernel("b", 7, 140, 30).launched_at(5);
    made.kernel("c", 7, 170, 20).launched_at(22).kernel("d", 7, 190, 10);
    assert_eq!(
        columns(&made.report(), "overlap", &["dependency_risk", "before", "after"]),
        json!([["high", null, "b"], ["high", "a", "c"], ["medium", "b", "d"], [null, "c", null]])
    );
}

#[test]
fn a_side_stream_that_runs_alone_is_a_finding_and_a_single_stream_is_not() {
    let made = |stream| {
        let mut made = Made::default();
        made.kernel("gemm", 7, 0, 100)
            .kernel("softmax", 7, 100, 50)
            .kernel("prefetch", stream, 140, 400)
            .report()
    };
    let report = made(8);
    let found = findings(&report, "overlap_headroom");
    // Only the 140 µs that the other stream runs alone could hide any of it.
    assert_eq!(
        (found.len(), &found[0]["cost_us"], &found[0]["cost_is_upper_bound"]),
        (1, &json!(140.0), &json!(true))
    );
    assert!(findings(&made(7), "overlap_headroom").is_empty());
}
