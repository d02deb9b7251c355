//! The tables of real traces.

use serde_json::{Value, json};
use warpwatch_testbed::{Tool, require};
use warpwatch_trace::study::Class;
use warpwatch_trace::{Nanos, Request, analyze};

use super::columns;
use crate::made::{json_of, report_on};

fn rows<'a>(report: &'a Value, table: &str) -> impl Iterator<Item = &'a Value> {
    report[table].as_array().unwrap().iter()
}

fn kernel<'a>(report: &'a Value, part: &str) -> &'a Value {
    rows(report, "kernels").find(|row| row["name"].as_str().unwrap().contains(part)).unwrap()
}

#[test]
fn serving_traces_get_their_stage_and_attention_is_not_gemm() {
    let corpus = require!(Tool::Corpus);
    for (file, stage, attention, gemm) in [
        ("sglang_qwen3_decode", "decode", "paged_attention_ll4mi_QKV", "Cijk_"),
        ("sglang_qwen3_prefilldecode", "prefill", "FmhaBatchPrefill", "Cijk_"),
        ("vllm_decode_full_graph", "decode", "unified_attention", "_matmul_ogs"),
        ("vllm_prefilldecode_piecewise", "mixed", "unified_attention", "_matmul_ogs"),
        ("b200_eager_rank0of8", "prefill", "fmhaSm100a", "bmm_"),
    ] {
        let report = json_of(&corpus.join(format!("kineto/{file}.json.gz")))["traces"][0].take();
        for (part, class) in [(attention, "attention"), (gemm, "gemm")] {
            let row = kernel(&report, part);
            assert_eq!((&row["stage"], &row["class"]), (&json!(stage), &json!(class)), "{file}");
        }
    }
}

#[test]
fn the_tables_and_the_profile_account_for_all_kernel_time_and_little_is_unclassed() {
    let corpus = require!(Tool::Corpus);
    for file in [
        "kineto/a100_alexnet.json.gz",
        "kineto/a100_graphs_triton_nccl_rank0of16.json.gz",
        "kineto/b200_eager_rank0of8.json.gz",
        "kineto/dlrm_8rank/rank0.json.gz",
        "kineto/h100_bert_small.json.gz",
        "kineto/mi210_gpu_only.json.gz",
        "kineto/mi300_qwen05b.json.gz",
        "kineto/sglang_qwen3_decode.json.gz",
        "kineto/v100_train_ns.json.gz",
        "kineto/vllm_decode_full_graph.json.gz",
        "ascend/kernel_details_2023.csv",
        "ascend/two_ranks/rank0_ascend_pt",
    ] {
        let report = report_on(&[&corpus.join(file)]);
        let trace = &report.traces[0];
        let (tables, total) = (&trace.tables, trace.summary.kernel_time);
        assert_eq!(tables.kernels.iter().map(|row| row.time).sum::<Nanos>(), total, "{file}");
        assert_eq!(tables.overlap.iter().map(|row| row.alone + row.hidden).sum::<Nanos>(), total);
        assert_eq!(i64::try_from(trace.gpu_time.total().value), Ok(total.0), "{file}");
        let other = tables.classes.iter().filter(|row| row.class == Class::Other);
        let share = other.map(|row| row.time).sum::<Nanos>().share_of(total).unwrap();
        assert!(share < 0.03, "{file}: {share}");
    }
}

#[test]
fn an_eager_trace_names_the_model_s_lines_and_its_unfused_sequences() {
    let corpus = require!(Tool::Corpus);
    let report = json_of(&corpus.join("kineto/b200_eager_rank0of8.json.gz"))["traces"][0].take();
    assert_eq!(
        kernel(&report, "bmm_")["location"],
        "forward (vllm/model_executor/models/gpt_oss.py:179)"
    );
    assert_eq!(kernel(&report, "multimem_all_reduce")["class"], "communication");
    let counts = columns(&report, "fusions", &["family", "occurrences"]);
    // The model has 36 layers, each with two all-reduces. The embedding's has a norm after it too.
    for count in [
        json!(["moe_sum_all_reduce", 36]),
        json!(["all_reduce_add_norm", 73]),
        json!(["add_rms_norm", 0]),
    ] {
        assert!(counts.as_array().unwrap().contains(&count), "{count} in {counts}");
    }
}

#[test]
fn a_real_graph_replay_takes_its_lines_from_an_eager_step() {
    let corpus = require!(Tool::Corpus);
    let request = Request {
        paths: vec![corpus.join("kineto/sglang_qwen3_decode.json.gz")],
        mapping: Some(corpus.join("kineto/sglang_qwen3_prefilldecode.json.gz")),
        ..Request::default()
    };
    let report = serde_json::to_value(&analyze(&request, &|_| ()).unwrap().traces[0]).unwrap();
    let rope = kernel(&report, "rotary_embedding_kernel");
    assert!(rope["location"].as_str().unwrap().ends_with("models/qwen3.py:167)"), "{rope}");
    assert_eq!((&rope["mapped"], &rope["launches"]), (&json!(true), &json!(36)));
    // Prefill runs another attention kernel.
    assert_eq!(kernel(&report, "paged_attention").get("location"), None);
}
