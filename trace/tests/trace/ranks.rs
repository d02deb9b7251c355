//! Folders of ranks: which traces are compared, and what the comparison finds.

use std::fs;
use std::path::Path;
use std::sync::Mutex;

use serde_json::{Value, json};
use warpwatch_testbed::{Tool, require};
use warpwatch_trace::document::Block;
use warpwatch_trace::{Progress, Request, analyze};

use crate::made::{Made, json_of, report_on};

const ALL_REDUCE: &str =
    "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)";

/// Ranks that each wait on the host, compute, and then reduce 1 MB in `transfer` once all are
/// there. `plan` gives a rank's delay and compute in a round. Each rank has a clock of its own.
pub fn job(
    size: u32,
    rounds: i64,
    transfer: impl Fn(i64) -> i64,
    mut plan: impl FnMut(u32, i64) -> (i64, i64),
) -> Vec<Made> {
    let mut ranks: Vec<_> =
        (0..size).map(|rank| Made { rank: Some(rank), events: vec![] }).collect();
    let mut now = 0;
    for round in 0..rounds {
        let plans: Vec<_> = (0..size).map(|rank| plan(rank, round)).collect();
        let end =
            plans.iter().map(|(delay, work)| now + delay + work).max().unwrap() + transfer(round);
        for ((made, (delay, work)), rank) in ranks.iter_mut().zip(plans).zip(0..) {
            let (clock, arrival) = (rank * 7_000_000_000, now + delay + work);
            made.kernel("gemm", 7, clock + now + delay, work);
            made.kernel(ALL_REDUCE, 20, clock + arrival, end - arrival)
                .with("Collective name", "allreduce")
                .with("Process Group Name", "0")
                .with("Group size", size)
                .with("In msg nelems", 250_000)
                .with("Out msg nelems", 250_000)
                .with("dtype", "Float");
        }
        now = end;
    }
    ranks
}

/// Four ranks, of which one starts each of 12 rounds 300 µs late.
pub fn with_late(late: u32) -> Vec<Made> {
    job(4, 12, |_| 100, |rank, _| (if rank == late { 300 } else { 0 }, 1000))
}

/// Writes each rank under a name in which `#` stands for the rank.
pub fn write(folder: &Path, name: &str, ranks: &[Made]) {
    for made in ranks {
        let path = folder.join(name.replace('#', &made.rank.unwrap().to_string()));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        made.write(&path);
    }
}

fn report(ranks: &[Made]) -> Value {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), "rank#.json", ranks);
    json_of(folder.path())
}

pub fn column(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

fn findings<'a>(report: &'a Value, kind: &str) -> Vec<&'a Value> {
    report["findings"].as_array().unwrap().iter().filter(|one| one["kind"] == kind).collect()
}

fn stragglers(report: &Value) -> Value {
    let recordings = report["ranks"].as_array().unwrap().iter();
    recordings.map(|ranks| column(&ranks["stragglers"], "rank")).collect()
}

#[test]
fn a_late_rank_is_found_without_a_common_clock_and_costs_the_wait() {
    let report = report(&with_late(2));
    let [finding] = findings(&report, "straggler")[..] else { panic!("{}", report["findings"]) };
    assert!(finding["title"].as_str().unwrap().starts_with("Rank 2 "));
    assert_eq!(finding["cost_us"], 12.0 * 300.0);
    assert_eq!(finding["evidence"][0]["rank"], 2);
    // The wait is not claimed a second time, as communication that no compute hides.
    assert_eq!(findings(&report["traces"][0], "exposed_communication")[0]["cost_us"], 12.0 * 400.0);
    assert_eq!(findings(&report, "exposed_communication")[0]["cost_us"], 12.0 * 100.0);
    let asks = |report| {
        findings(report, "exposed_communication")[0]["fix"].to_string().contains("together")
    };
    assert_eq!([asks(&report["traces"][0]), asks(&report)], [true, false]);
    let ranks = &report["ranks"][0];
    assert_eq!(column(&ranks["per_rank"], "waited_us"), json!([3600.0, 3600.0, 0.0, 3600.0]));
    assert_eq!(ranks["unequal_work"], json!([]));
    // 1 MB in 100 µs, and 2 (n - 1) / n of that on each link.
    let row = &ranks["collectives"][0];
    assert_eq!([&row["transfer_us"], &row["wait_us"]], [1200.0, 3600.0]);
    assert_eq!([&row["bytes_per_second"], &row["bus_bytes_per_second"]], [1e10, 1.5e10]);
}

#[test]
fn jitter_one_stall_and_a_trivial_skew_make_no_straggler() {
    for (seed, size) in [(1, 2), (2, 2), (3, 4), (4, 4), (5, 8), (6, 8)] {
        let mut random = fastrand::Rng::with_seed(seed);
        let jitter = job(size, 40, |_| 100, |_, _| (random.i64(0..400), 1000));
        assert_eq!(stragglers(&report(&jitter)), json!([[]]), "seed {seed}");
    }
    let stall =
        job(4, 12, |_| 100, |rank, round| (i64::from((rank, round) == (1, 5)) * 9000, 1000));
    assert_eq!(stragglers(&report(&stall)), json!([[]]));
    let trivial = job(4, 12, |_| 100, |rank, _| (i64::from(rank == 1) * 5, 1000));
    assert_eq!(stragglers(&report(&trivial)), json!([[]]));
}

#[test]
fn a_rank_that_is_late_only_once_a_step_is_found_among_jitter() {
    let mut random = fastrand::Rng::with_seed(7);
    let plan =
        |rank, round| (if (rank, round % 30) == (3, 0) { 5000 } else { random.i64(0..40) }, 500);
    assert_eq!(stragglers(&report(&job(4, 150, |_| 100, plan))), json!([[3]]));
}

#[test]
fn extra_work_is_named_as_the_stragglers_cause_and_not_counted_again() {
    let report = report(&job(4, 12, |_| 100, |rank, _| (0, if rank == 1 { 1500 } else { 1000 })));
    let title = findings(&report, "straggler")[0]["title"].as_str().unwrap();
    assert!(title.contains("50% longer") && title.contains("gemm"), "{title}");
    assert_eq!(findings(&report, "unequal_work").len(), 0);
    assert_eq!(report["ranks"][0]["unequal_work"][0]["excess_us"], 12.0 * 500.0);
}

#[test]
fn a_collective_that_is_slow_on_every_rank_is_slow_and_blames_no_rank() {
    let report = report(&job(4, 12, |round| if round == 4 { 2100 } else { 100 }, |_, _| (0, 1000)));
    assert_eq!(findings(&report, "slow_collective")[0]["cost_us"], 2000.0);
    assert_eq!(findings(&report, "exposed_communication")[0]["cost_us"], 12.0 * 100.0);
    assert_eq!(stragglers(&report), json!([[]]));
}

#[test]
fn ranks_whose_recordings_start_or_end_apart_are_aligned() {
    let plan = |rank, round: i64| (i64::from(rank == 2) * 300, 1000 + round * round * 10);
    let mut ranks = job(4, 12, |round| 100 + 50 * round, plan);
    ranks[1].events.drain(..4);
    ranks[3].events.truncate(22);
    let report = report(&ranks);
    let straggler = &report["ranks"][0]["stragglers"][0];
    assert_eq!(
        straggler,
        &json!({"rank": 2, "last_count": 9, "skewed_count": 9, "wait_us": 2700.0})
    );
    assert!(report["ranks"][0]["notes"].to_string().contains("9 of the ranks' 45"));
}

#[test]
fn collectives_are_matched_only_within_their_group() {
    // Ranks 2 and 3 reduce less, so theirs are shorter, and nobody waits.
    let mut ranks = job(2, 12, |_| 900, |_, _| (0, 1000));
    for mut made in job(2, 12, |_| 100, |_, _| (0, 1000)) {
        made.rank = made.rank.map(|rank| rank + 2);
        made.events.iter_mut().for_each(|event| event["args"]["Process Group Name"] = "1".into());
        ranks.push(made);
    }
    let report = report(&ranks);
    assert_eq!(column(&report["ranks"][0]["collectives"], "wait_us"), json!([0.0, 0.0]));
}

#[test]
fn unnamed_collectives_are_matched_by_order_and_sends_are_not() {
    let bare = |kernel: &str| {
        let mut ranks = with_late(1);
        for event in ranks.iter_mut().flat_map(|made| &mut made.events) {
            event["args"] = json!({"device": 0, "stream": event["tid"]});
            if event["name"] == ALL_REDUCE {
                event["name"] = kernel.into();
            }
        }
        stragglers(&report(&ranks))
    };
    assert_eq!(bare(ALL_REDUCE), json!([[1]]));
    assert_eq!(bare("ncclDevKernel_SendRecv(ncclDevComm*)"), json!([[]]));
}

#[test]
fn stages_repeats_and_other_runs_in_one_folder_are_compared_apart() {
    for names in [
        ["17-TP-#-DECODE.trace.json", "17-TP-#-EXTEND.trace.json"],
        ["node1/rank#.json", "node2/rank#.json"],
        ["run0_rank#.json", "run1_rank#.json"],
        ["a/rank#/trace.json", "b/rank#/trace.json"],
        ["host_10#.1700#.pt.trace.json", "host_10#.1800#.pt.trace.json"],
    ] {
        let folder = tempfile::tempdir().unwrap();
        write(folder.path(), names[0], &with_late(1));
        let mut later = with_late(3);
        for event in later.iter_mut().flat_map(|made| &mut made.events) {
            event["ts"] = (event["ts"].as_i64().unwrap() + 1_000_000).into();
        }
        write(folder.path(), names[1], &later);
        assert_eq!(stragglers(&json_of(folder.path())), json!([[1], [3]]), "{names:?}");
    }
}

#[test]
fn unrelated_traces_are_not_ranks_even_if_their_ranks_differ() {
    let folder = tempfile::tempdir().unwrap();
    for (rank, name) in [(0, "bert"), (1, "resnet")] {
        let mut made = Made { rank: Some(rank), events: Vec::new() };
        made.kernel(name, 7, 0, 100).write(&folder.path().join(format!("{name}.json")));
    }
    let report = json_of(folder.path());
    assert_eq!((report["traces"].as_array().unwrap().len(), &report["ranks"]), (2, &json!([])));
}

#[test]
fn traces_come_in_rank_order_and_progress_adds_up_to_their_size() {
    let folder = tempfile::tempdir().unwrap();
    for (made, name) in with_late(0).iter().zip(["d.json", "b.json", "c.json", "a.json"]) {
        made.write(&folder.path().join(name));
    }
    let size =
        folder.path().read_dir().unwrap().map(|file| file.unwrap().metadata().unwrap().len());
    let size: u64 = size.sum();
    let request = Request {
        paths: vec![folder.path().into(), folder.path().join("a.json")],
        ..Request::default()
    };
    let told = Mutex::new((0, 0));
    let progress = |progress| match progress {
        Progress::Found(bytes) => told.lock().unwrap().0 += bytes,
        Progress::Read(bytes) => told.lock().unwrap().1 += bytes,
    };
    let report = analyze(&request, &progress).unwrap();
    let ranks: Vec<_> = report.traces.iter().map(|trace| trace.source.rank.unwrap()).collect();
    assert_eq!(ranks, [0, 1, 2, 3]);
    assert_eq!(*told.lock().unwrap(), (size, size));
}

#[test]
fn a_damaged_rank_leads_the_report_a_log_is_a_note_and_a_named_bad_file_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    write(folder.path(), "rank#.json", &with_late(2));
    fs::write(path("rank3.json"), "").unwrap();
    fs::write(path("train.log"), "loss 0.3\n").unwrap();
    fs::write(path("config.json"), r#"{"layers": 3}"#).unwrap();
    let report = report_on(&[folder.path()]);
    assert_eq!((report.traces.len(), report.damaged.len(), report.notes.len()), (3, 1, 2));
    assert_eq!(report.ranks[0].stragglers[0].rank, 2);
    let document = report.document();
    let Block::Text(first) = &document.sections[0].blocks[0] else { panic!("no warning") };
    assert!(first.contains("rank3.json") && first.contains("empty"), "{first}");

    let request =
        Request { paths: vec![path("rank0.json"), path("train.log")], ..Request::default() };
    assert!(analyze(&request, &|_| ()).unwrap_err().to_string().contains("train.log: not a trace"));
}

#[test]
fn a_finding_that_every_rank_has_is_listed_once_at_its_worst() {
    let ranks = (0..4).map(|rank| {
        let (mut made, load) =
            (Made { rank: Some(rank), events: vec![] }, 1000 + i64::from(rank) * 100);
        for start in (0..5).map(|step| step * 2000) {
            made.host("user_annotation", "enumerate(DataLoader)#_Iter.__next__", start, load);
            made.kernel("gemm", 7, start + load + 1, 1999 - load).launched_at(start + load);
        }
        made
    });
    let report = report(&ranks.collect::<Vec<_>>());
    let [finding] = findings(&report, "data_loader")[..] else { panic!("{}", report["findings"]) };
    assert!(finding["title"].as_str().unwrap().contains("all 4 ranks; worst on rank 3"));
    assert_eq!(finding["cost_us"], findings(&report["traces"][3], "data_loader")[0]["cost_us"]);
}

#[test]
fn the_real_dlrm_job_waits_for_rank_7_and_the_ascend_job_for_no_rank() {
    let corpus = require!(Tool::Corpus);
    let report = json_of(&corpus.join("kineto/dlrm_8rank"));
    // Counted in Python: the shortest of each of the eight NCCL kernels, and whose it is.
    assert_eq!(stragglers(&report), json!([[7]]));
    let ranks = &report["ranks"][0];
    assert_eq!(column(&ranks["per_rank"], "last_count"), json!([0, 0, 0, 0, 1, 2, 0, 5]));
    assert_eq!(column(&ranks["collectives"], "operation"), json!(["all_to_all", "all_reduce"]));
    assert_eq!(column(&ranks["collectives"], "transfer_us"), json!([42.0, 175.0]));

    let report = json_of(&corpus.join("ascend/two_ranks"));
    assert_eq!(stragglers(&report), json!([[]]));
    assert_eq!(column(&report["ranks"][0]["per_rank"], "matched_count"), json!([4, 4]));
}
