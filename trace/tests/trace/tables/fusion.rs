//! Each family, and what is not one.

use serde_json::{Value, json};

use super::{columns, findings};
use crate::made::Made;

/// Kernels of 10 µs, 1 µs apart. `@` marks a functor of PyTorch.
fn in_a_row(made: &mut Made, start: i64, kernels: &str) {
    for (name, at) in kernels.split(' ').zip(0..) {
        let name = match name.strip_prefix('@') {
            Some(functor) => format!(
                "void at::native::vectorized_elementwise_kernel<4, at::native::{functor}<float> >(int)"
            ),
            None => name.to_owned(),
        };
        made.kernel(&name, 7, start + at * 11, 10);
    }
}

fn report(kernels: &str) -> Value {
    let mut made = Made::default();
    in_a_row(&mut made, 0, kernels);
    made.report()
}

fn row(report: &Value, family: &str, keys: &[&str]) -> Option<Value> {
    let rows = report["fusions"].as_array().unwrap();
    let at = rows.iter().position(|row| row["family"] == family)?;
    Some(columns(report, "fusions", keys)[at].take())
}

/// The family, a sequence, the saving in microseconds, and the fused form.
const FAMILIES: [(&str, &str, f64, &str); 15] = [
    ("add_rms_norm", "@CUDAFunctor_add rms_norm_kernel", 10.0, "fused_add_rms_norm_kernel"),
    ("add_layer_norm", "Add LayerNormV3", 10.0, "AddLayerNorm"),
    (
        "all_reduce_add_norm",
        "ncclDevKernel_AllReduce @CUDAFunctor_add rms_norm_kernel",
        20.0,
        "allreduce_fusion_kernel_oneshot_lamport",
    ),
    ("activation_multiply", "@silu_kernel @MulFunctor", 10.0, "act_and_mul_kernel"),
    (
        "qk_norm_rope",
        "RMSNormKernel RMSNormKernel rotary_embedding_kernel",
        20.0,
        "fusedQKNormRopeKernel",
    ),
    (
        "rope_kv_write",
        "rotary_embedding_kernel reshape_and_cache_flash_kernel",
        10.0,
        "_fused_qk_rope_reshape_and_cache_kernel",
    ),
    (
        "mla_projection_norm_rope",
        "gemm RMSNormKernel gemm rotary_embedding_kernel flash_fwd_mla_kernel",
        20.0,
        "MlaProlog",
    ),
    (
        "norm_quantization",
        "rms_norm_kernel scaled_fp8_quant_kernel",
        10.0,
        "rms_norm_static_fp8_quant_kernel",
    ),
    (
        "activation_quantization",
        "act_and_mul_kernel per_token_group_quant_8bit",
        10.0,
        "act_and_mul_quant_kernel",
    ),
    (
        "attention_quantization",
        "flash_fwd_kernel scaled_fp8_quant_kernel",
        10.0,
        "attention_quant_kernel",
    ),
    (
        "moe_routing_top_k",
        "softmax_warp_forward gatherTopK moe_align_block_size_kernel",
        20.0,
        "topkGatingSoftmax",
    ),
    (
        "moe_sum_all_reduce",
        "moe_sum_kernel cross_device_reduce_1stage",
        10.0,
        "moefinalize_allreduce_fusion_kernel",
    ),
    ("temperature_softmax", "@DivFunctor cunn_SoftMaxForward", 10.0, "OnlineSoftmaxFusedKernel"),
    (
        "top_k_top_p",
        "TopKRenormProbKernel TopPSamplingFromProbKernel",
        10.0,
        "TopKTopPSamplingFromProbKernel",
    ),
    ("norm_linear", "rms_norm_kernel nvjet_tst_64x8", 10.0, "rmsnorm_gemm_kernel"),
];

#[test]
fn each_family_is_found_and_told_from_its_fused_form() {
    let keys = ["occurrences", "saving_at_most_us", "fused_form_runs"];
    for (family, sequence, saving, fused) in FAMILIES {
        for (kernels, expected) in [
            (format!("{sequence} x {sequence}"), json!([2, 2.0 * saving, false])),
            (format!("{sequence} x {fused}"), json!([1, saving, true])),
            (fused.to_owned(), json!([0, null, true])),
        ] {
            assert_eq!(row(&report(&kernels), family, &keys), Some(expected), "{kernels}");
        }
        assert_eq!(row(&report(&sequence.replace(' ', " x ")), family, &keys), None, "{sequence}");
    }
}

#[test]
fn kernels_are_not_adjacent_across_streams_devices_copies_or_steps() {
    let pair = |change: &dyn Fn(&mut Made)| {
        let mut made = Made::default();
        made.kernel("Add", 7, 100, 10).launched_at(1).kernel("RmsNorm", 7, 120, 10);
        change(&mut made);
        made.report()["fusions"].as_array().unwrap().len()
    };
    assert_eq!(pair(&|made| _ = made.kernel("between", 8, 112, 2)), 1);
    assert_eq!(pair(&|made| _ = made.with("stream", 8)), 0);
    assert_eq!(pair(&|made| _ = made.with("device", 1)), 0);
    let copy = |made: &mut Made| {
        made.kernel("Memcpy DtoD", 7, 112, 2).events.last_mut().unwrap()["cat"] =
            "gpu_memcpy".into();
    };
    assert_eq!(pair(&copy), 0);
    let steps = |made: &mut Made| {
        made.launched_at(51).host("user_annotation", "ProfilerStep#1", 0, 50);
        made.host("user_annotation", "ProfilerStep#2", 50, 50);
    };
    assert_eq!(pair(&steps), 0);
}

#[test]
fn the_saving_spares_the_longest_kernel_and_leaves_gaps_out() {
    let report = Made::default().kernel("Add", 7, 0, 30).kernel("RmsNorm", 7, 37, 12).report();
    let keys = ["short_name", "time_us", "saving_at_most_us", "gaps_us"];
    assert_eq!(columns(&report, "fusions", &keys), json!([["Add → RmsNorm", 42.0, 12.0, 7.0]]));
    let found = findings(&report, "fusion");
    assert_eq!(
        (&found[0]["cost_us"], &found[0]["cost_is_upper_bound"]),
        (&json!(12.0), &json!(true))
    );
}

#[test]
fn a_saving_under_one_percent_of_the_span_is_no_finding() {
    let mut made = Made::default();
    in_a_row(&mut made, 0, "Add RmsNorm");
    let report = made.kernel("x", 7, 30, 980).report();
    assert_eq!(columns(&report, "fusions", &["saving_at_most_us"]), json!([[10.0]]));
    assert!(findings(&report, "fusion").is_empty());
}

#[test]
fn a_kernel_in_two_families_is_counted_by_one_finding() {
    let mut made = Made::default();
    made.kernel("RmsNorm", 7, 0, 30).kernel("rope", 7, 30, 10).kernel("store_kvcache", 7, 40, 30);
    let report = made.report();
    assert_eq!(columns(&report, "fusions", &["saving_at_most_us"]), json!([[10.0], [10.0]]));
    assert_eq!(findings(&report, "fusion").len(), 1);
}

#[test]
fn an_ordinary_attention_block_is_not_mla() {
    let report = report("gemm RMSNormKernel gemm rotary_embedding_kernel flash_fwd_kernel");
    assert_eq!(columns(&report, "fusions", &["family"]), json!([["norm_linear"]]));
}

#[test]
fn an_rms_norm_written_out_in_operators_is_recognised() {
    let report = report("Cast Square ReduceMean Add Rsqrt Mul Cast Mul");
    assert_eq!(
        columns(&report, "fusions", &["family", "saving_at_most_us"]),
        json!([["rms_norm_in_pieces", 70.0]])
    );
}

#[test]
fn a_chain_of_small_kernels_is_reported_once_it_repeats() {
    let chains = |kernels: String| {
        columns(&report(kernels.trim()), "fusions", &["family", "occurrences", "saving_at_most_us"])
    };
    assert_eq!(chains("@neg @exp @sqrt gemm ".repeat(2)), json!([]));
    assert_eq!(chains("@neg @exp @sqrt gemm ".repeat(3)), json!([["elementwise_chain", 3, 60.0]]));
    assert_eq!(chains("@neg @exp @sqrt ".repeat(20)), json!([["elementwise_chain", 20, 400.0]]));

    let mut large = Made::default();
    for (name, at) in ["Neg", "Exp", "gemm"].repeat(5).into_iter().zip(0..) {
        large.kernel(name, 7, at * 100, 100);
    }
    assert_eq!(large.report()["fusions"], json!([]));
}
