//! The breakdown, copies, occupancy and layers.

use serde_json::{Value, json};

use super::{copy, cost, micros, parts, rows, texts, times, title};
use crate::made::Made;

#[test]
fn compute_hides_communication_and_both_hide_copies() {
    let mut made = Made::default();
    made.kernel("gemm", 7, 0, 100).kernel("ncclDevKernel_AllReduce_Sum_f32", 8, 75, 100);
    copy(&mut made, "Memcpy DtoH (Device -> Pinned)", 150, 65);
    made.kernel("gemm", 7, 300, 10).kernel("gemm", 7, 0, 50).with("device", 1);
    let report = made.report();
    assert_eq!(parts(&report["devices"][0]), [110, 75, 40, 85]);
    assert_eq!(report["devices"][0]["overlap_share"], 0.25);
    assert_eq!(parts(&report["devices"][1]), [50, 0, 0, 0]);
    assert!(report["devices"][1].get("overlap_share").is_none());
    assert_eq!(parts(&report["breakdown"]), [160, 75, 40, 85]);
    assert_eq!(cost(&report, "exposed_communication"), Some(75));
    assert!(title(&report, "exposed_communication").contains("AllReduce"));
    assert_eq!(cost(&report, "exposed_copy"), Some(40));
}

#[test]
fn copies_are_added_up_by_direction_and_memory() {
    let mut made = Made::default();
    made.kernel("gemm", 7, 0, 1000);
    copy(&mut made, "Memcpy HtoD (Pinned -> Device)", 0, 100).with("bytes", 2_000_000);
    copy(&mut made, "Memcpy HtoD (Pageable -> Device)", 900, 400).with("bytes", 1_500_000);
    copy(&mut made, "Memcpy HtoD (Pageable -> Device)", 1300, 100).with("bytes", 500_000);
    copy(&mut made, "Memcpy DtoH (Device -> Host)", 200, 50);
    let report = made.report();
    let copies = &report["copies"];
    assert_eq!(texts(copies, "direction"), ["host_to_device", "host_to_device", "device_to_host"]);
    assert_eq!(texts(copies, "memory"), ["pageable", "pinned", ""]);
    assert_eq!(times(copies, "exposed_us"), [400, 0, 0]);
    let sizes = |at: usize| json!([copies[at]["total_bytes"], copies[at]["bytes_per_second"]]);
    assert_eq!(sizes(0), json!([2_000_000, 4e9]));
    assert_eq!(sizes(2), json!([null, null]));
    assert_eq!([cost(&report, "pageable_copy"), cost(&report, "exposed_copy")], [Some(400), None]);
}

#[test]
fn an_occupancy_of_zero_is_unknown() {
    let mut made = Made::default();
    for (start, length, percent) in [(0, 100, 100), (100, 300, 50), (400, 400, 0)] {
        made.kernel("k", 7, start, length).with("est. achieved occupancy %", percent);
    }
    let occupancy = &made.report()["occupancy"];
    assert_eq!([&occupancy["mean_share"], &occupancy["recorded_share"]], [0.625, 0.5]);
    assert!(occupancy.get("underfilled_us").is_none());
    made.events.drain(..2);
    assert!(made.report().get("occupancy").is_none());
}

#[test]
fn a_kernel_with_few_blocks_wastes_the_device_only_while_it_runs_alone() {
    let mut made = Made::default();
    made.kernel("narrow", 7, 0, 1000).with("blocks per SM", 0.25);
    made.kernel("wide", 8, 600, 1000).with("blocks per SM", 8);
    let report = made.report();
    assert_eq!(micros(&report["occupancy"]["underfilled_us"]), 600);
    assert_eq!(cost(&report, "underfilled_gpu"), Some(450));
    assert!(title(&report, "underfilled_gpu").contains("narrow"));
}

/// The layers of a stream with a kernel for each letter. A capital is a slow run of its kernel.
fn layers(letters: &str) -> Value {
    let (mut made, mut now) = (Made::default(), 0);
    for letter in letters.chars().filter(|letter| *letter != ' ') {
        let length = if letter.is_uppercase() { 50 } else { 10 };
        made.kernel(&letter.to_lowercase().to_string(), 7, now, length);
        now += length + 1;
    }
    made.report()["layers"].take()
}

fn shapes(layers: &Value) -> Vec<(i64, i64)> {
    times(layers, "count").into_iter().zip(times(layers, "period")).collect()
}

#[test]
fn layers_are_found_past_a_slow_one_and_one_with_another_kernel() {
    let found = layers("e nanm nanm nAnm nanm naxnm nanm nanm nanm nh");
    assert_eq!(shapes(&found), [(8, 4)]);
    assert_eq!([&found[0]["kernel_time_p50_us"], &found[0]["span_p50_us"]].map(micros), [40, 43]);
    assert_eq!(times(&found[0]["odd"], "index"), [2, 4]);
    assert_eq!(times(&found[0]["odd"], "kernel_time_us"), [80, 50]);
}

#[test]
fn the_period_is_the_layer_and_not_a_part_of_it_or_a_loop_around_it() {
    assert_eq!(shapes(&layers(&"nanm".repeat(6))), [(6, 4)]);
    assert_eq!(shapes(&layers(&"nanm nbnm".repeat(5))), [(5, 8)]);
    assert_eq!(shapes(&layers(&"efgh abc abc abc abc abc".repeat(4))), [(20, 3)]);
    assert_eq!(shapes(&layers("abc abc abc abc l wxyz wxyz wxyz wxyz")), [(4, 3), (4, 4)]);
    assert!(rows(&layers("abcdefghijklmnop")).is_empty());
}

#[test]
fn a_last_layer_without_its_final_kernels_counts() {
    assert_eq!(shapes(&layers("x abcdefgh abcdefgh abcdefgh abcdefgh abcdef yz")), [(5, 8)]);
    assert_eq!(shapes(&layers("x abcdefgh abcdefgh abcdefgh abcdefgh abc yz")), [(4, 8)]);
}

#[test]
fn a_loop_in_a_small_part_of_a_step_is_not_its_layers() {
    assert!(rows(&layers("DEFGH abc abc abc abc")).is_empty());
}
