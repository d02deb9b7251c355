//! Idle time, its causes and its findings.

use super::{cost, finding, micros, rows, set, texts, times, title};
use crate::made::Made;

#[test]
fn a_gap_is_the_hosts_only_if_the_launch_began_after_it() {
    let mut made = Made::default();
    made.kernel("a", 7, 10, 90).launched_at(0);
    made.kernel("late", 7, 130, 70).launched_at(125);
    made.kernel("queued", 7, 700, 100).launched_at(150);
    made.kernel("unlinked", 7, 807, 10);
    let report = made.report();
    let sides = ["host_us", "device_wait_us", "unknown_us"].map(|key| micros(&report["idle"][key]));
    assert_eq!(sides, [30, 500, 7]);
    assert_eq!(cost(&report, "device_wait"), Some(500));
    assert!(title(&report, "device_wait").contains("queued"));
    // The delays are 9, 4 and 549.
    let delays = ["delay_p50_us", "delay_max_us"].map(|key| micros(&report["launches"][key]));
    assert_eq!(delays, [9, 549]);
}

#[test]
fn a_long_gap_is_shared_among_what_ran_in_it() {
    let mut made = Made::default();
    made.kernel("a", 7, 10, 90).launched_at(0);
    made.host("python_function", "train.py(7): prepare", 50, 8050)
        .host("cpu_op", "aten::sort", 1100, 5000)
        .host("cpu_op", "aten::empty", 1200, 700)
        .host("cuda_runtime", "cudaMalloc", 1300, 500);
    made.kernel("b", 7, 8404, 10).launched_at(8400);
    let report = made.report();
    let causes = &report["idle"]["causes"];
    assert_eq!(
        texts(causes, "name")[..4],
        ["aten::sort", "prepare", "cudaMalloc", "untraced code"]
    );
    assert_eq!(times(causes, "time_us"), [4500, 3000, 500, 300, 3, 1]);
    assert_eq!(cost(&report, "host_bound"), Some(4500));
    assert!(title(&report, "host_bound").ends_with("aten::sort at prepare (train.py:7)"));
}

#[test]
fn the_data_loader_is_one_cause_whatever_its_iterator_and_its_operators() {
    let mut made = Made::default();
    let loaders = [
        ("user_annotation", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"),
        ("Operator", "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"),
        ("python_function", "torch/utils/data/dataloader.py(628): __next__"),
    ];
    made.kernel("k", 7, 0, 1000);
    for (turn, (category, name)) in (1..).zip(loaders) {
        let start = turn * 3000;
        // The device is still busy for the first 500 µs of each.
        made.host(category, name, start - 2500, 2490).host(
            "cpu_op",
            "aten::stack",
            start - 900,
            800,
        );
        made.kernel("k", 7, start, 1000).launched_at(start - 5);
    }
    let report = made.report();
    assert_eq!(report["findings"][0]["kind"], "data_loader");
    assert_eq!(cost(&report, "data_loader"), Some(3 * 1990));
    assert!(!texts(&report["idle"]["causes"], "name").contains(&"aten::stack"));
}

#[test]
fn a_sleeping_backward_thread_leaves_the_blame_to_the_thread_that_ran() {
    let mut made = Made::default();
    made.kernel("forward", 7, 10, 90).launched_at(0).host("cpu_op", "aten::loss", 100, 2000);
    set(made.host("cpu_op", "MulBackward0", 2100, 50), "tid", 101);
    set(made.kernel("backward", 7, 2141, 10).launched_at(2140), "tid", 101);
    let causes = &made.report()["idle"]["causes"];
    assert_eq!(texts(causes, "name"), ["aten::loss", "MulBackward0"]);
    assert_eq!(times(causes, "time_us"), [2000, 41]);
}

#[test]
fn short_kernels_are_launch_bound_unless_the_host_is_ahead() {
    let (mut slow, mut ahead) = (Made::default(), Made::default());
    for turn in 0..21 {
        slow.host("cpu_op", "aten::add", turn * 20, 19);
        slow.kernel("add", 7, turn * 20 + 18, 5).launched_at(turn * 20 + 15);
        ahead.kernel("add", 7, 100 + turn * 6, 5).launched_at(turn * 2);
    }
    let report = slow.report();
    assert_eq!(cost(&report, "launch_bound"), Some(20 * 15));
    assert!(title(&report, "launch_bound").contains("aten::add"));
    assert_eq!(times(&report["launches"]["stretches"], "late_launches"), [20]);
    assert_eq!(cost(&report, "host_bound"), None);
    let report = ahead.report();
    assert!(rows(&report["launches"]["stretches"]).is_empty());
    assert_eq!(cost(&report, "launch_bound"), None);
}

#[test]
fn a_synchronisation_costs_no_more_than_the_host_waited() {
    let mut made = Made::default();
    made.kernel("a", 7, 10, 990).launched_at(0);
    made.host("python_function", "train.py(9): log", 690, 320)
        .host("cpu_op", "aten::item", 695, 310)
        .host("cpu_op", "aten::_local_scalar_dense", 696, 308)
        .host("cuda_runtime", "cudaStreamSynchronize", 700, 302)
        .host("cpu_op", "aten::sort", 1010, 2000);
    made.kernel("b", 7, 3012, 10).launched_at(3010);
    let report = made.report();
    let row = &report["synchronizations"]["rows"][0];
    assert_eq!([&row["operator"], &row["line"]], ["aten::item", "log (train.py:9)"]);
    assert_eq!([micros(&row["blocked_us"]), micros(&row["idle_after_us"])], [302, 300]);
    assert_eq!(cost(&report, "synchronization"), Some(300));
    assert_eq!(finding(&report, "synchronization").unwrap()["cost_is_upper_bound"], true);
    assert_eq!(cost(&report, "host_bound"), Some(3010 - 1300));
}

#[test]
fn a_trace_without_host_events_has_no_figure_that_needs_them() {
    let mut made = Made::default();
    made.kernel("a", 7, 0, 10).kernel("b", 7, 5000, 10);
    let report = made.report();
    assert_eq!(micros(&report["idle"]["unknown_us"]), 4990);
    for missing in ["/idle/host_us", "/idle/device_wait_us", "/launches", "/synchronizations"] {
        assert!(report.pointer(missing).is_none(), "{missing}");
    }
    assert_eq!([cost(&report, "device_wait"), cost(&report, "host_bound")], [None; 2]);
}

#[test]
fn a_wait_for_work_queued_before_the_trace_is_no_cost_and_in_no_step() {
    let mut made = Made::default();
    made.host("user_annotation", "step[DECODE bs=1]", 0, 100);
    made.kernel("prepare", 2, 10, 5).launched_at(1);
    made.kernel("forward", 3, 50_000, 1000).launched_at(40);
    let report = made.report();
    assert!(title(&report, "unrecorded_work").contains("50.0 ms at its start"));
    assert!(rows(&report["findings"]).iter().all(|finding| finding.get("cost_us").is_none()));
    assert_eq!(times(&report["steps"], "duration_us"), [1000]);
    assert_eq!(micros(&report["tokens"]["latency"]["max_us"]), 1000);
}

#[test]
fn a_pause_inside_a_graphs_replay_is_missing_work_and_one_only_before_it_is_a_wait() {
    let report = |second| {
        let mut made = Made::default();
        made.kernel("a", 7, 10, 90).launched_at(0);
        made.host("cuda_runtime", "cudaGraphLaunch", 20, 5).with("correlation", 99);
        made.kernel("b", 7, 400, 100).with("correlation", 99);
        made.kernel("c", 7, second, 100).with("correlation", 99);
        made.report()
    };
    let (paused, whole) = (report(1000), report(500));
    assert!(title(&paused, "unrecorded_work").contains("800 µs inside graph replays"));
    assert_eq!([cost(&paused, "device_wait"), cost(&whole, "device_wait")], [None, Some(300)]);
    assert!(finding(&whole, "unrecorded_work").is_none());
}

#[test]
fn a_slow_call_gets_its_own_fix_beside_a_far_larger_cause() {
    let mut made = Made::default();
    made.kernel("a", 7, 10, 90).launched_at(0);
    made.host("cpu_op", "aten::sort", 100, 9000).host("cuda_runtime", "cudaMalloc", 9100, 500);
    made.kernel("b", 7, 9602, 10).launched_at(9600);
    let second = &made.report()["findings"][1];
    assert_eq!(micros(&second["cost_us"]), 500);
    assert!(second["fix"].as_str().unwrap().starts_with("Allocate once"));
}
