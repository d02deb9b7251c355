//! Real profiles, against the totals that the vendor's tools wrote beside them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use warpwatch_testbed::{Tool, require};

use super::{assert_near, row, trace_at};
use crate::made::json_of;

fn output(corpus: &Path, rank: usize) -> PathBuf {
    corpus.join(format!("ascend/two_ranks/rank{rank}_ascend_pt/ASCEND_PROFILER_OUTPUT"))
}

fn rows_of(path: &Path) -> Vec<BTreeMap<String, String>> {
    csv::Reader::from_path(path).unwrap().deserialize().map(Result::unwrap).collect()
}

#[test]
fn both_ranks_match_the_vendors_step_times_from_the_folder_the_table_or_the_view() {
    let corpus = require!(Tool::Corpus);
    let report = json_of(&corpus.join("ascend/two_ranks"));
    for rank in 0..2 {
        let output = output(&corpus, rank);
        let vendor = rows_of(&output.join("step_trace_time.csv")).remove(0);
        let vendor = |heading: &str| vendor[heading].parse::<f64>().unwrap();
        let whole = &report["traces"][rank];
        assert_eq!(whole["source"]["rank"], rank);
        assert_near(&whole["breakdown"]["compute_us"], vendor("Computing"), 0.1);
        let exposed = vendor("Communication(Not Overlapped)");
        assert_near(&whole["breakdown"]["exposed_communication_us"], exposed, 0.1);
        // The vendor takes this one as the difference of two floats.
        assert_near(&whole["ascend"]["steps"][0]["preparing_us"], vendor("Preparing"), 0.25);
        let [table, view] =
            ["kernel_details.csv", "trace_view.json"].map(|file| trace_at(&output.join(file)));
        for trace in [whole, &table, &view] {
            assert_eq!(trace["ascend"]["steps"][0]["step"], 50);
            for (key, heading) in [
                ("computing_us", "Computing"),
                ("communication_us", "Communication"),
                ("overlapped_us", "Overlapped"),
                ("communication_not_overlapped_us", "Communication(Not Overlapped)"),
                ("free_us", "Free"),
            ] {
                assert_near(&trace["ascend"]["steps"][0][key], vendor(heading), 0.1);
            }
        }
    }
}

#[test]
fn operators_match_the_vendors_statistics() {
    let output = output(&require!(Tool::Corpus), 0);
    let operators = trace_at(&output.join("kernel_details.csv"))["ascend"]["operators"].take();
    let vendor = rows_of(&output.join("op_statistic.csv"));
    assert_eq!(operators.as_array().unwrap().len(), vendor.len());
    for theirs in vendor {
        let ours = row(&operators, "operator", &theirs["OP Type"]);
        assert_eq!(ours["launches"].to_string(), theirs["Count"]);
        assert_near(&ours["time_us"], theirs["Total Time(us)"].parse().unwrap(), 0.01);
        assert_near(&ours["share"], theirs["Ratio(%)"].parse::<f64>().unwrap() / 100.0, 1e-5);
    }
}

#[test]
fn hccl_matches_the_vendors_totals_and_the_kernel_behind_it_is_only_waiting() {
    let ascend = trace_at(&output(&require!(Tool::Corpus), 0))["ascend"].take();
    // From `Total Op Info`. AlexNet has 61,100,840 parameters of four bytes.
    let all_reduce = &ascend["hccl"]["operations"][0];
    assert_near(&all_reduce["transit_us"], 4041.88, 0.01);
    assert_eq!(all_reduce["size_bytes"], 61_100_840 * 4);
    assert_eq!(row(&ascend["hccl"]["links"], "link", "HCCS")["size_bytes"], 427_596_096);
    assert_eq!(ascend["waiting"][0]["operator"], "TensorMove");
    assert!(ascend["waiting"][0]["behind_communication_us"].as_f64() > Some(72_882.0));
}

#[test]
fn every_age_of_single_file_is_read_whole() {
    let ascend = require!(Tool::Corpus).join("ascend");
    for (file, kernels) in [
        ("kernel_details_2023.csv", 591),
        ("kernel_details_2025.csv", 29),
        ("trace_view.json.gz", 274),
    ] {
        assert_eq!(trace_at(&ascend.join(file))["summary"]["kernel_count"], kernels, "{file}");
    }
    let steps = trace_at(&ascend.join("cluster_step_trace_time.csv"))["ascend"]["steps"].take();
    assert_eq!(steps.as_array().unwrap().len(), 8);
    let hccl = trace_at(&ascend.join("cluster_communication.json"))["ascend"]["hccl"].take();
    assert_near(&hccl["operations"][0]["time_us"], 121_736.944 + 27_107.999, 0.01);
    assert_eq!([&hccl["operations"][0]["rank"], &hccl["operations"][1]["rank"]], [0, 1]);
}
