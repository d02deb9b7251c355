//! A run against a baseline: what counts as a change, and what gets the credit.

use std::path::Path;

use serde_json::{Value, json};
use warpwatch_testbed::{Tool, require};
use warpwatch_trace::{Error, Report, Request, analyze};

use crate::made::Made;
use crate::ranks::{column, write};

fn run(after: &Path, before: &Path) -> Result<Report, Error> {
    let request =
        Request { paths: vec![after.into()], baseline: Some(before.into()), mapping: None };
    analyze(&request, &|_| ())
}

fn baseline(after: &Path, before: &Path) -> Value {
    serde_json::to_value(run(after, before).unwrap().baseline).unwrap()
}

fn try_made(after: &Made, before: &Made) -> Result<Report, Error> {
    let folder = tempfile::tempdir().unwrap();
    let [new, old] = ["after.json", "before.json"].map(|name| folder.path().join(name));
    after.write(&new);
    before.write(&old);
    run(&new, &old)
}

fn compare(after: &Made, before: &Made) -> Value {
    serde_json::to_value(try_made(after, before).unwrap().baseline).unwrap()
}

/// A step's annotation, how long it loads data, and its kernels.
type Step = (String, i64, Vec<(&'static str, i64)>);

/// Steps in which the device waits for the data loader and one microsecond for a launch.
fn trace(steps: impl IntoIterator<Item = Step>) -> Made {
    let (mut made, mut now) = (Made::default(), 0);
    for (name, load, kernels) in steps {
        let length = load + 1 + kernels.iter().map(|(_, length)| length).sum::<i64>();
        made.host("user_annotation", &name, now, length);
        made.host("user_annotation", "enumerate(DataLoader)#_Iter.__next__", now, load);
        let launch = now + load;
        now = launch + 1;
        for ((kernel, length), at) in kernels.into_iter().zip(launch..) {
            made.kernel(kernel, 7, now, length).launched_at(at);
            now += length;
        }
    }
    made
}

pub fn training(count: i64, mut step: impl FnMut(i64) -> (i64, Vec<(&'static str, i64)>)) -> Made {
    trace((0..count).map(|at| {
        let (load, kernels) = step(at);
        (format!("ProfilerStep#{at}"), load, kernels)
    }))
}

#[test]
fn changes_are_per_step_largest_first_and_say_what_happened() {
    let before =
        training(5, |_| (500, vec![("gemm", 1000), ("old", 300), ("add", 200), ("same", 90)]));
    let kernels = vec![("gemm", 1600), ("fresh", 100), ("add", 200), ("add", 200), ("same", 90)];
    let report = try_made(&training(40, |_| (450, kernels.clone())), &before).unwrap();
    assert_eq!(report.document().sections[1].title, "Against the baseline");
    let comparison = serde_json::to_value(&report.baseline.unwrap().comparisons[0]).unwrap();
    let changes = &comparison["changes"];
    assert_eq!(column(changes, "name"), json!(["gemm", "old", "add", "fresh", "the data loader"]));
    assert_eq!(column(changes, "change_us"), json!([600.0, -300.0, 200.0, 100.0, -50.0]));
    assert_eq!(
        column(changes, "verdict"),
        json!(["slower", "gone", "more_launches", "new", "faster"])
    );
    assert_eq!(comparison["step_time"]["change_us"], 550.0);
    assert_eq!(column(&comparison["breakdown"], "change_us"), json!([600.0, 0.0, 0.0, -50.0]));
}

#[test]
fn a_difference_is_a_change_only_where_the_steps_vary_less() {
    let of = |mean: i64, swing: i64| {
        training(9, move |at| (10, vec![("gemm", mean + swing * (at % 2 * 2 - 1))]))
    };
    let verdict = |swing| {
        let comparison = &compare(&of(1100, swing), &of(1000, swing))["comparisons"][0];
        (comparison["step_time"]["verdict"].clone(), comparison["kernel_work_changed"].clone())
    };
    assert_eq!(verdict(300), (json!("within_noise"), json!(false)));
    assert_eq!(verdict(20), (json!("slower"), json!(true)));
    assert_eq!(compare(&of(1005, 0), &of(1000, 0))["comparisons"][0]["changes"], json!([]));
}

#[test]
fn a_warm_up_step_and_a_cut_off_step_are_no_change() {
    let usual = || vec![("gemm", 1000), ("add", 500)];
    let ragged = training(6, |at| match at {
        0 => (100, vec![("autotune", 90_000), ("gemm", 1000), ("add", 500)]),
        5 => (100, vec![("gemm", 1000)]),
        _ => (100, usual()),
    });
    let comparison = &compare(&ragged, &training(6, |_| (100, usual())))["comparisons"][0];
    assert_eq!(comparison["step_time"]["change_us"], 0.0);
    assert_eq!([&comparison["steps_before"], &comparison["steps_after"]], [5.0, 4.0]);
}

#[test]
fn a_kernel_that_only_changed_its_name_does_not_get_the_credit() {
    let before = training(5, |_| (900, vec![("gemm_v1", 5000)]));
    let after = training(5, |_| (100, vec![("gemm_v2", 5000)]));
    let summary = compare(&after, &before)["comparisons"][0]["summary"].to_string();
    assert!(summary.contains("gain is idle time caused by the data loader (-800 µs)"), "{summary}");
}

fn serving(prefills: usize, decodes: usize, batch: u32, attention: i64) -> Made {
    let prefill = ("step[EXTEND bs=1 toks=512]".to_owned(), 10, vec![("attention", 9000)]);
    let decode = (format!("step[DECODE bs={batch}]"), 10, vec![("attention", attention)]);
    trace(std::iter::repeat_n(prefill, prefills).chain(std::iter::repeat_n(decode, decodes)))
}

#[test]
fn stages_are_compared_apart_so_that_their_mix_is_no_change() {
    let result = compare(&serving(3, 30, 16, 700), &serving(8, 4, 8, 500));
    assert_eq!(column(&result["comparisons"], "stage"), json!(["prefill", "decode"]));
    assert_eq!(result["comparisons"][0]["changes"], json!([]));
    assert_eq!(result["comparisons"][1]["changes"][0]["change_us"], 200.0);
    assert!(result["notes"][0].as_str().unwrap().contains("decode steps differ in size: 16"));

    let error = try_made(&serving(0, 4, 8, 500), &serving(4, 0, 8, 500)).unwrap_err().to_string();
    assert!(error.contains("has prefill steps, and the run has decode steps"), "{error}");
}

#[test]
fn traces_without_steps_are_compared_whole_and_claim_no_noise() {
    let of =
        |gemm, add| Made::default().kernel("gemm", 7, 0, gemm).kernel("add", 7, gemm, add).clone();
    let result = compare(&of(1500, 1040), &of(1000, 1000));
    assert!(result["notes"][0].as_str().unwrap().contains("whole traces"));
    let changes = &result["comparisons"][0]["changes"];
    assert_eq!(column(changes, "name"), json!(["gemm"]));
    assert_eq!(changes[0].get("noise_us"), None);
}

#[test]
fn folders_are_compared_by_their_mean_rank_and_unrelated_traces_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let ranks = |lengths: &[i64]| -> Vec<_> {
        let of = |(rank, length): (u32, &i64)| Made {
            rank: Some(rank),
            ..training(5, |_| (10, vec![("gemm", *length)]))
        };
        (0..).zip(lengths).map(of).collect()
    };
    write(folder.path(), "old/rank#.json", &ranks(&[1000, 1200]));
    write(folder.path(), "new/rank#.json", &ranks(&[500, 600, 700, 600]));
    let result = baseline(&folder.path().join("new"), &folder.path().join("old"));
    assert_eq!(result["comparisons"][0]["kernel_time"]["change_us"], 600.0 - 1100.0);

    let error = run(&folder.path().join("new"), folder.path()).unwrap_err().to_string();
    assert!(error.contains("are not of one run"), "{error}");
}

#[test]
fn the_real_gain_goes_to_the_data_loader_and_a_second_recording_has_the_same_kernel_work() {
    let folder = require!(Tool::Corpus).join("kineto/resnet50_workers");
    let against = |name| baseline(&folder.join(name), &folder.join("before_workers0.json.gz"));
    let gain = &against("after_workers4.json.gz")["comparisons"][0];
    assert_eq!(gain["step_time"]["verdict"], "faster");
    assert_eq!(gain["changes"][0]["cause"], "data_loader");
    assert!(
        gain["summary"].as_str().unwrap().contains("gain is idle time caused by the data loader")
    );

    let again = &against("before_workers0_span2.json.gz")["comparisons"][0];
    assert_eq!(again["kernel_work_changed"], false);
    assert!(
        again["classes"].as_array().unwrap().iter().all(|class| class["verdict"] == "no_change")
    );
}

#[test]
fn a_memory_snapshot_is_refused_on_either_side() {
    let corpus = require!(Tool::Corpus);
    let [snapshot, trace] = ["memory/mini_snapshot.pickle", "kineto/a100_alexnet.json.gz"]
        .map(|name| corpus.join(name));
    for error in [run(&trace, &snapshot), run(&snapshot, &trace)] {
        let error = error.unwrap_err().to_string();
        assert!(error.contains("mini_snapshot.pickle: a memory snapshot has no times"), "{error}");
    }
}
