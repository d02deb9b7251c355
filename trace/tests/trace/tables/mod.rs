//! The kernel, overlap and fusion tables, the lines behind kernels, and kernel time by stack.

mod classes;
mod corpus;
mod fusion;
mod lines;
mod overlap;

use serde_json::{Value, json};

use crate::made::Made;

/// These keys of each row of a table.
fn columns(report: &Value, table: &str, keys: &[&str]) -> Value {
    let rows = report[table].as_array().unwrap().iter();
    rows.map(|row| keys.iter().map(|key| row[key].clone()).collect::<Value>()).collect()
}

fn findings<'a>(report: &'a Value, kind: &str) -> Vec<&'a Value> {
    let all = report["findings"].as_array().unwrap().iter();
    all.filter(|finding| finding["kind"] == kind).collect()
}

#[test]
fn a_kernel_row_has_its_time_share_and_percentiles() {
    let mut made = Made::default();
    for length in 1..=100 {
        made.kernel("void ns::gemm<float>(float*)", 7, length * 200, length);
    }
    let report = made.kernel("softmax", 7, 30_000, 15_150).report();
    let keys = ["stage", "short_name", "class", "time_us", "share", "launches", "p50_us", "p99_us"];
    assert_eq!(
        columns(&report, "kernels", &keys),
        json!([
            ["all", "softmax", "softmax", 15_150.0, 0.75, 1, 15_150.0, 15_150.0],
            ["all", "gemm<float>", "gemm", 5050.0, 0.25, 100, 50.0, 99.0],
        ])
    );
    assert_eq!(report["kernels"][1]["name"], "void ns::gemm<float>(float*)");
    assert_eq!(report["kernels"][1].get("location"), None);
    assert_eq!(
        columns(&report, "classes", &["class", "share"]),
        json!([["softmax", 0.75], ["gemm", 0.25]])
    );
}

#[test]
fn each_stage_has_its_own_rows_and_shares() {
    let mut made = Made::default();
    let steps = [
        "execute_context_0(0)_generation_4(4)",
        "execute_context_1(9)_generation_4(4)",
        "execute_context_1(9)_generation_0(0)",
    ];
    for (step, at) in steps.into_iter().zip(1..) {
        made.host("user_annotation", step, at * 1000, 500);
        made.kernel("gemm", 7, at * 1000 + 20, at * 30).launched_at(at * 1000 + 10);
        made.kernel("attention", 7, at * 1000 + 200, at * 10).launched_at(at * 1000 + 15);
    }
    let report = made.kernel("load", 7, 10, 5).launched_at(0).report();
    assert_eq!(
        columns(&report, "kernels", &["stage", "name", "time_us", "share"]),
        json!([
            ["prefill", "gemm", 90.0, 0.75],
            ["prefill", "attention", 30.0, 0.25],
            ["decode", "gemm", 30.0, 0.75],
            ["decode", "attention", 10.0, 0.25],
            ["mixed", "gemm", 60.0, 0.75],
            ["mixed", "attention", 20.0, 0.25],
            ["other", "load", 5.0, 1.0],
        ])
    );
    let keys = ["stage", "name"];
    assert_eq!(columns(&report, "overlap", &keys), columns(&report, "kernels", &keys));
}

#[test]
fn kernels_that_shorten_to_one_name_stay_apart() {
    let report =
        (Made::default().kernel("void a::run(int)", 7, 0, 2).kernel("void b::run(int)", 7, 5, 1))
            .report();
    assert_eq!(columns(&report, "kernels", &["short_name"]), json!([["run"], ["run #2"]]));
}

#[test]
fn a_table_of_too_many_kernels_says_what_it_leaves_out() {
    let mut made = Made::default();
    for length in 1..=1003 {
        made.kernel(&format!("k{length}"), 7, length * 2000, length);
    }
    let report = made.report();
    assert_eq!(report["kernels"].as_array().unwrap().len(), 1000);
    assert_eq!(
        report["rows_left_out"],
        json!([{"table": "kernels", "stage": "all", "rows": 3, "time_us": 6.0}])
    );
    assert_eq!(report["classes"][0]["launches"], 1003);
}
