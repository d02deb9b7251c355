//! Steps, their stages and their outliers.

use serde_json::json;

use super::{cost, micros, rows, set, texts, times, title};
use crate::made::{Made, json_of};

#[test]
fn each_engines_annotation_gives_its_stage_and_size() {
    let cases = [
        ("step[EXTEND bs=2 toks=900]", json!(["prefill", 2, 900])),
        ("step[DECODE bs=32]", json!(["decode", 32, null])),
        ("step[MIXED bs=5 toks=70]", json!(["mixed", 5, 70])),
        ("step[DRAFT_EXTEND bs=4]", json!(["decode", 4, null])),
        ("step[TARGET_VERIFY bs=4]", json!(["decode", 4, null])),
        ("step[IDLE bs=0]", json!([null, 0, null])),
        ("execute_context_1(888)_generation_0(0)", json!(["prefill", 1, 888])),
        ("execute_context_0(0)_generation_7(7)", json!(["decode", 7, 7])),
        ("execute_50_context_2(sq47sk47)_generation_3(sq3sk90)", json!(["mixed", 5, 50])),
        ("ProfilerStep#12", json!([null, null, null])),
    ];
    for (name, expected) in cases {
        let mut made = Made::default();
        made.host("user_annotation", name, 0, 100).kernel("k", 7, 20, 10).launched_at(10);
        let step = &made.report()["steps"]["rows"][0];
        assert_eq!(step["name"], name);
        assert_eq!(json!([step["stage"], step["requests"], step["tokens"]]), expected, "{name}");
    }
}

#[test]
fn names_that_only_resemble_a_steps_mark_none() {
    for name in ["execute_diffusion_1_256x256", "step[3]", "ProfilerStep#", "Optimizer.step#SGD"] {
        let mut made = Made::default();
        made.host("user_annotation", name, 0, 100).kernel("k", 7, 20, 10).launched_at(10);
        assert!(made.report().get("steps").is_none(), "{name}");
    }
}

#[test]
fn nested_annotations_are_one_step_which_keeps_the_sampling_after_it() {
    let mut made = Made::default();
    made.host("user_annotation", "ProfilerStep#1", 0, 1000)
        .host("user_annotation", "execute_context_1(8)_generation_2(2)", 0, 100)
        .host("user_annotation", "step[EXTEND bs=3 toks=10]", 10, 80)
        .host("user_annotation", "step[DECODE bs=3]", 200, 100);
    made.kernel("forward", 7, 30, 10).launched_at(20);
    made.kernel("sample", 7, 250, 10).launched_at(150);
    made.kernel("forward", 7, 260, 10).launched_at(210);
    let steps = &made.report()["steps"];
    assert_eq!(texts(steps, "stage"), ["mixed", "decode"]);
    assert_eq!(times(steps, "kernel_count"), [2, 1]);
}

#[test]
fn work_belongs_to_the_step_in_which_any_thread_launched_it() {
    let mut made = Made::default();
    made.host("Operator", "ProfilerStep#1", 0, 100).host("Operator", "ProfilerStep#2", 100, 100);
    made.host("Operator", "ProfilerStep#3", 200, 5);
    made.kernel("from_before_the_trace", 7, 0, 15);
    made.kernel("forward", 7, 20, 100).launched_at(10);
    made.kernel("launch_was_lost", 7, 120, 10);
    set(made.kernel("backward", 7, 130, 100).launched_at(90), "tid", 101);
    made.kernel("forward", 7, 240, 60).launched_at(110);
    made.kernel("after_the_last_step", 7, 400, 10).launched_at(390);
    let steps = &made.report()["steps"];
    assert_eq!(times(steps, "kernel_count"), [3, 1]);
    assert_eq!(times(steps, "duration_us"), [210, 70]);
    assert_eq!(times(steps, "idle_us"), [0, 10]);
}

#[test]
fn marks_on_the_device_give_steps_to_work_without_launches() {
    let mut made = Made::default();
    for (name, stream, start) in [("#1", 7, 0), ("#1", 8, 50), ("#2", 7, 100)] {
        made.kernel("k", stream, start, 40);
        let mark = made.kernel(&format!("ProfilerStep{name}"), stream, start, 40);
        set(mark, "cat", "gpu_user_annotation");
    }
    let steps = &made.report()["steps"];
    assert_eq!(times(steps, "kernel_count"), [2, 1]);
    assert!(steps["rows"][0].get("host_us").is_none());
}

#[test]
fn the_ranks_of_a_merged_trace_share_their_steps() {
    let mut made = Made::default();
    for (pid, lag) in [(100, 0), (200, 30)] {
        for start in [lag, lag + 100] {
            set(made.host("user_annotation", "step[DECODE bs=1]", start, 100), "pid", pid);
            set(made.kernel("k", 7, start + 95, 5).launched_at(start + 90), "pid", pid);
        }
    }
    assert_eq!(times(&made.report()["steps"], "kernel_count"), [2, 2]);
}

#[test]
fn a_files_name_gives_the_stage_that_its_steps_do_not() {
    let folder = tempfile::tempdir().unwrap();
    let mut made = Made::default();
    made.host("user_annotation", "ProfilerStep#1", 0, 100).kernel("k", 7, 20, 10).launched_at(10);
    for (file, stage) in [
        ("17.5-TP-0-EXTEND.trace.json", "prefill"),
        ("17.5-TP0-DECODE.trace.json", "decode"),
        ("17.5-TP-0-EXTENDED.trace.json", ""),
    ] {
        let path = folder.path().join(file);
        made.write(&path);
        assert_eq!(texts(&json_of(&path)["traces"][0]["steps"], "stage"), [stage]);
    }
}

/// Eight steps of 1,000 µs, of which the sixth has a longer kernel and a pause before its launch.
fn steps_with(longer: i64, pause: i64) -> Made {
    let (mut made, mut now) = (Made::default(), 0);
    for step in 0..8 {
        let (longer, pause) = if step == 5 { (longer, pause) } else { (0, 0) };
        let length = 1000 + longer + pause;
        made.host("user_annotation", &format!("ProfilerStep#{step}"), now, length);
        if pause > 0 {
            made.host("python_function", "train.py(40): save", now, pause);
        }
        made.kernel("steady", 7, now + pause + 4, 496).launched_at(now + pause + 1);
        made.kernel("varies", 7, now + pause + 500, 500 + longer).launched_at(now + pause + 9);
        now += length;
    }
    made
}

#[test]
fn a_slow_step_names_the_kernel_that_grew() {
    let report = steps_with(700, 0).report();
    let [outlier] = rows(&report["steps"]["outliers"]) else { panic!("not one outlier") };
    assert_eq!((&outlier["index"], &outlier["part"]), (&json!(5), &json!("compute")));
    assert_eq!((micros(&outlier["usual_us"]), &outlier["culprit"]), (1000, &json!("varies")));
    assert_eq!(cost(&report, "slow_step"), Some(700));
}

#[test]
fn a_pause_in_one_step_is_charged_once_and_names_its_line() {
    let report = steps_with(0, 3000).report();
    assert_eq!(cost(&report, "slow_step"), Some(3000));
    assert!(title(&report, "slow_step").contains("save (train.py:40)"));
    assert_eq!(cost(&report, "host_bound"), None);
}

#[test]
fn a_small_difference_or_a_longer_prompt_makes_no_outlier() {
    assert!(rows(&steps_with(150, 0).report()["steps"]["outliers"]).is_empty());

    let mut made = Made::default();
    for (step, tokens) in (0..).zip([100, 100, 100, 100, 900]) {
        let (name, start) = (format!("step[EXTEND bs=1 toks={tokens}]"), step * step * 5000);
        made.host("user_annotation", &name, start, 50);
        made.kernel("k", 7, start + 5, tokens).launched_at(start + 1);
    }
    let steps = &made.report()["steps"];
    // The wait for a request is no part of a prefill.
    assert_eq!(times(steps, "duration_us"), [100, 105, 105, 105, 905]);
    assert!(rows(&steps["outliers"]).is_empty());
}
