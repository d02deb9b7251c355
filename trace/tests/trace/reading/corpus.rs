//! Real traces, against answers that were worked out in decimal arithmetic.

use std::collections::BTreeMap;

use serde_json::Value;
use warpwatch_testbed::{Tool, require};
use warpwatch_trace::intervals::Intervals;
use warpwatch_trace::read::read;
use warpwatch_trace::study::Study;
use warpwatch_trace::timeline::HostKind::Python;
use warpwatch_trace::timeline::WorkKind;
use warpwatch_trace::{Nanos, Problem, Timeline, TraceReport};

fn micros(value: &Value) -> Nanos {
    Nanos::from_f64(value.as_f64().unwrap() * 1000.0)
}

/// In percent, counting as communication only the kernels with `nccl` in their names.
fn nccl_overlap(timeline: &Timeline) -> Option<f64> {
    let kernels = |nccl: bool| -> Intervals {
        (timeline.work.iter().filter(|work| work.kind == WorkKind::Kernel))
            .filter(|work| timeline.names[work.name].to_lowercase().contains("nccl") == nccl)
            .map(|work| work.span)
            .collect()
    };
    let hidden = kernels(true).intersection(&kernels(false));
    hidden.length().share_of(kernels(true).length()).map(|share| 100.0 * share)
}

fn check(file: &str, timeline: &Timeline, expected: &Value) {
    let report = serde_json::to_value(TraceReport::new(&Study::new(timeline, None))).unwrap();
    let summary = &report["summary"];
    assert_eq!(summary["kernel_count"], expected["kernel_count"], "{file}");
    for key in ["kernel_time_us", "busy_us", "span_us"] {
        assert_eq!(micros(&summary[key]), micros(&expected[key]), "{file}: {key}");
    }

    let mut totals = BTreeMap::<_, (Nanos, u64)>::new();
    for work in timeline.work.iter().filter(|work| work.kind == WorkKind::Kernel) {
        let total = totals.entry(work.name).or_default();
        *total = (total.0 + work.span.length(), total.1 + 1);
    }
    let (name, (time, count)) = totals.into_iter().max_by_key(|(_, total)| total.0).unwrap();
    let top = &expected["top_kernel"];
    assert_eq!(top["name"], timeline.names[name], "{file}");
    assert_eq!((time, Some(count)), (micros(&top["sum_us"]), top["count"].as_u64()), "{file}");

    let hundredths = |percent: f64| format!("{percent:.2}");
    let overlap = expected["nccl_overlap_pct"].as_f64();
    assert_eq!(nccl_overlap(timeline).map(hundredths), overlap.map(hundredths), "{file}");
    let source = &timeline.source;
    assert_eq!((source.repaired_events, source.skipped_events), (0, 0), "{file}");
}

#[test]
fn every_real_trace_gives_the_expected_figures_or_says_that_it_has_no_gpu_events() {
    let corpus = require!(Tool::Corpus);
    let answers: BTreeMap<String, Value> =
        serde_json::from_slice(&std::fs::read(corpus.join("expected.json")).unwrap()).unwrap();
    assert!(answers.len() >= 30);
    for (file, expected) in &answers {
        let has_work = micros(&expected["busy_us"]) > Nanos::ZERO;
        match read(&corpus.join(file), &|_| ()) {
            Ok(input) if has_work => check(file, &input.into_timelines()[0], expected),
            Err(error) if !has_work => {
                assert!(matches!(error.problem, Problem::NoGpuEvents(_)), "{error}");
            }
            outcome => panic!("{file}: {:?}", outcome.map(|_| "work where none is expected")),
        }
    }
}

#[test]
fn python_frames_get_the_callers_that_the_profiler_recorded() {
    let path = require!(Tool::Corpus).join("kineto/b200_eager_rank0of8.json.gz");
    let timeline = &read(&path, &|_| ()).unwrap().into_timelines()[0];
    let file = flate2::read::GzDecoder::new(std::fs::File::open(path).unwrap());
    let trace: Value = serde_json::from_reader(std::io::BufReader::new(file)).unwrap();
    let id = |place: u32, key| &trace["traceEvents"][place as usize]["args"][key];

    let (mut frames, mut wrong) = (0, 0);
    for frame in timeline.host.iter().filter(|event| event.kind == Python) {
        let mut callers = frame.parent.into_iter().flat_map(|parent| timeline.ancestry(parent));
        if let Some((_, caller)) = callers.find(|(_, event)| event.kind == Python) {
            frames += 1;
            wrong +=
                u32::from(id(caller.place, "Python id") != id(frame.place, "Python parent id"));
        }
    }
    assert_eq!((frames, wrong), (15_226, 0));
}
