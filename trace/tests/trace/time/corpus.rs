//! Real traces. The expected figures were counted from the files in Python.

use serde_json::{Value, json};
use warpwatch_testbed::{Tool, require};

use super::{cost, micros, rows, times};
use crate::made::json_of;

fn report(corpus: &std::path::Path, name: &str) -> Value {
    json_of(&corpus.join(format!("kineto/{name}.json.gz")))["traces"][0].take()
}

#[test]
fn real_serving_traces_get_their_stages_and_layers() {
    let corpus = require!(Tool::Corpus);
    // Qwen3-8B has 36 layers, and gpt-oss-20b has 24, which can take turns in pairs.
    for (name, expected, layers) in [
        ("sglang_qwen3_decode", json!(["decode", 32, 555]), Some(36)),
        ("sglang_qwen3_prefilldecode", json!(["prefill", 15, 527]), Some(36)),
        ("vllm_decode_full_graph", json!(["decode", 32, 425]), Some(12)),
        ("vllm_prefilldecode_piecewise", json!(["mixed", 46, 413]), Some(24)),
        ("b200_eager_rank0of8", json!(["prefill", 1, 768]), None),
    ] {
        let report = report(&corpus, name);
        let [step] = rows(&report["steps"]) else { panic!("{name} has not one step") };
        assert_eq!(
            json!([step["stage"], step["requests"], step["kernel_count"]]),
            expected,
            "{name}"
        );
        if let Some(layers) = layers {
            assert_eq!(times(&report["layers"], "count"), [layers], "{name}");
        }
    }
}

#[test]
fn a_loader_without_workers_is_the_first_finding_and_one_with_them_is_none() {
    let corpus = require!(Tool::Corpus);
    let before = report(&corpus, "resnet50_workers/before_workers0");
    assert_eq!(before["findings"][0]["kind"], "data_loader");
    assert_eq!(cost(&before, "data_loader"), Some(283_707));
    assert_eq!(micros(&before["idle"]["host_us"]), 382_676);
    assert_eq!(times(&before["steps"], "kernel_count"), [8772 / 6; 6]);
    assert_eq!(cost(&report(&corpus, "resnet50_workers/after_workers4"), "data_loader"), None);
}

#[test]
fn work_that_was_queued_before_the_trace_began_is_in_no_step() {
    let report = report(&require!(Tool::Corpus), "a100_graphs_triton_nccl_rank0of16");
    assert_eq!(times(&report["steps"], "kernel_count"), [1075; 5]);
    assert!(rows(&report["steps"]["outliers"]).is_empty());
    assert_eq!(report["findings"][0]["kind"], "exposed_communication");
}
