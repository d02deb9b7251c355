//! The line behind a kernel, its own or a mapped one, and the stacks of `gpu_time`.

use serde_json::{Value, json};
use warpwatch_profile::{Profile, Stacks};
use warpwatch_testbed::{Tool, require};
use warpwatch_trace::{Report, Request, analyze};

use super::{columns, findings};
use crate::made::Made;

/// A kernel under these Python frames and operators, outermost first.
fn called(made: &mut Made, start: i64, stack: &[&str], kernel: &str, length: i64) {
    for (name, depth) in stack.iter().zip(0..) {
        let category = if name.contains("::") { "cpu_op" } else { "python_function" };
        made.host(category, name, start + depth, 40 - 2 * depth);
    }
    made.kernel(kernel, 7, start + 25, length).launched_at(start + 20);
}

fn replay(made: &mut Made, start: i64, kernels: &[(&str, i64)]) {
    made.host("python_function", "runner.py(5): replay", start, 10);
    made.host("cuda_runtime", "cudaGraphLaunch", start + 1, 5).with("correlation", start + 9000);
    for ((name, length), at) in kernels.iter().zip(1..) {
        made.kernel(name, 7, start + at * 50, *length).with("correlation", start + 9000);
    }
}

fn run(made: &Made, eager: Option<&Made>) -> Report {
    let folder = tempfile::tempdir().unwrap();
    let write = |made: &Made, name| {
        made.write(&folder.path().join(name));
        folder.path().join(name)
    };
    let mapping = eager.map(|eager| write(eager, "eager.json"));
    let request = Request { paths: vec![write(made, "trace.json")], mapping, ..Request::default() };
    analyze(&request, &|_| ()).unwrap()
}

fn mapped(graph: &Made, eager: &Made) -> Value {
    serde_json::to_value(&run(graph, Some(eager)).traces[0]).unwrap()
}

fn folded(profile: &Profile) -> Vec<String> {
    let line = |(node, weight): (&_, &warpwatch_profile::Weight)| {
        let frames: Vec<_> = profile.stacks.path(*node).iter().map(ToString::to_string).collect();
        format!("{} {}", frames.join(";"), weight.value)
    };
    profile.weights.iter().map(line).collect()
}

#[test]
fn the_location_is_the_innermost_frame_of_model_code() {
    let cases: [(&[&str], Value); 7] = [
        (
            &["train.py(1): main", "net.py(7): forward", "torch/nn/modules/linear.py(9): forward"],
            json!("forward (net.py:7)"),
        ),
        (
            &[
                "net.py(7): forward",
                "/env/lib/python3.12/site-packages/triton/jit.py(2): run",
                "timing.py(3): wrapper",
            ],
            json!("forward (net.py:7)"),
        ),
        (
            &["vllm/models/llama.py(4): forward", "vllm/layers/linear.py(8): forward"],
            json!("forward (vllm/models/llama.py:4)"),
        ),
        (
            &["serve.py(1): main", "vllm/sample/sampler.py(6): forward"],
            json!("forward (vllm/sample/sampler.py:6)"),
        ),
        (&["net.py(7): forward", "<eval_with_key>.3(4): forward"], json!("forward (net.py:7)")),
        (&["/home/me/torch/train.py(2): step"], json!("step (/home/me/torch/train.py:2)")),
        (
            &["torch/optim/adam.py(2): step", "<built-in method add of Tensor object at 0x7f>"],
            Value::Null,
        ),
    ];
    for (stack, location) in cases {
        let mut made = Made::default();
        called(&mut made, 0, stack, "gemm", 5);
        assert_eq!(made.report()["kernels"][0]["location"], location, "{stack:?}");
    }
}

#[test]
fn a_kernel_of_two_lines_names_the_costlier_with_its_share() {
    let mut made = Made::default();
    called(&mut made, 0, &["net.py(1): attend", "aten::bmm"], "gemm", 10);
    called(
        &mut made,
        100,
        &["net.py(2): mlp", "nn.Module: Linear_3", "aten::linear", "aten::addmm"],
        "gemm",
        30,
    );
    assert_eq!(
        columns(
            &made.report(),
            "kernels",
            &["location", "location_share", "module", "operator", "other_locations"]
        )[0],
        json!(["mlp (net.py:2)", 0.75, "Linear", "aten::addmm", [{"location": "attend (net.py:1)", "location_share": 0.25}]])
    );
}

#[test]
fn the_backward_pass_belongs_to_the_line_that_waits_for_it() {
    let mut made = Made::default();
    for start in [100, 900] {
        called(&mut made, start, &["autograd::engine::evaluate_function: MmBackward0"], "gemm", 5);
    }
    for event in made.events.iter_mut().filter(|event| event["cat"] != "kernel") {
        event["tid"] = 101.into();
    }
    made.host("python_function", "train.py(3): step", 0, 500);
    made.host("python_function", "torch/autograd/__init__.py(1): backward", 50, 400);
    assert_eq!(
        columns(&made.report(), "kernels", &["location", "location_share"]),
        json!([["step (train.py:3)", 0.5]])
    );
}

/// One layer in each stage, whose two functions run the same kernel.
fn eager() -> Made {
    let mut eager = Made::default();
    eager.host("user_annotation", "step[EXTEND bs=1 toks=9]", 0, 200);
    called(&mut eager, 10, &["net.py(9): prompt", "aten::mm"], "gemm", 1);
    eager.host("user_annotation", "step[DECODE bs=1]", 300, 300);
    called(&mut eager, 310, &["net.py(1): attend", "aten::bmm"], "gemm", 1);
    called(&mut eager, 410, &["net.py(2): mlp", "aten::addmm"], "gemm", 1);
    eager
}

fn graph(kernels: &[(&str, i64)]) -> Made {
    let mut graph = Made::default();
    graph.host("user_annotation", "step[DECODE bs=1]", 0, 1000);
    replay(&mut graph, 10, kernels);
    graph
}

#[test]
fn a_replayed_kernel_has_no_line_and_the_report_asks_for_a_mapping() {
    let report = graph(&[("gemm", 10)]).report();
    assert_eq!(columns(&report, "kernels", &["location", "mapped"]), json!([[null, false]]));
    let hint = findings(&report, "needs_mapping")[0];
    assert!(hint["fix"].as_str().unwrap().contains("--mapping") && hint.get("cost_us").is_none());
}

#[test]
fn a_mapping_gives_lines_by_stage_and_order_and_keeps_the_graph_s_times() {
    let graph = graph(&[("gemm", 10), ("gemm", 30), ("gemm", 10), ("gemm", 30), ("unseen", 20)]);
    let report = mapped(&graph, &eager());
    assert_eq!(
        columns(
            &report,
            "kernels",
            &["time_us", "location", "location_share", "operator", "mapped"]
        ),
        json!([
            [80.0, "mlp (net.py:2)", 0.75, "aten::addmm", true],
            [20.0, null, null, null, false]
        ])
    );
    assert_eq!(report["locations"]["mapped_share"], 0.8);
}

#[test]
fn a_trace_of_the_capture_maps_the_launches_that_it_captured_and_no_others() {
    let mut capture = Made::default();
    capture.kernel("warm_up", 7, 1, 1).host("cuda_runtime", "hipStreamBeginCapture", 10, 1);
    capture.host("cuda_runtime", "hipStreamEndCapture", 50, 1);
    for (start, frame) in [(20, "net.py(1): qkv"), (30, "net.py(2): mlp"), (60, "net.py(3): late")]
    {
        capture.host("python_function", frame, start, 5);
        capture.host("cuda_runtime", "hipLaunchKernel", start + 1, 1).with("kernel", "gemm");
    }
    let report = mapped(&graph(&[("gemm", 10), ("gemm", 30)]), &capture);
    assert_eq!(
        columns(&report, "kernels", &["location", "location_share"]),
        json!([["mlp (net.py:2)", 0.75]])
    );
}

#[test]
fn sglang_s_capture_gives_lines_to_nearly_all_of_its_decode() {
    let folder = require!(Tool::Corpus).join("kineto");
    let request = Request {
        paths: vec![folder.join("sglang_qwen3_decode.json.gz")],
        mapping: Some(folder.join("sglang_qwen3_graph_capture.json.gz")),
        baseline: None,
    };
    let report = analyze(&request, &|_| ()).unwrap();
    let report = serde_json::to_value(&report.traces[0]).unwrap();
    // Kernels that the capture's calls name take 98.9% of the decode trace's kernel time.
    assert!((0.98..0.99).contains(&report["locations"]["mapped_share"].as_f64().unwrap()));
    let attention = &report["kernels"][1];
    assert_eq!(attention["class"], "attention");
    assert!(
        attention["location"].as_str().unwrap().ends_with("/models/qwen3.py:263)"),
        "{attention}"
    );
}

#[test]
fn launches_that_cannot_be_paired_with_the_eager_ones_get_no_line() {
    let report = mapped(&graph(&[("gemm", 10); 3]), &eager());
    assert_eq!(columns(&report, "kernels", &["location"]), json!([[null]]));
    assert_eq!(report["locations"]["mapped_share"], 0.0);
}

#[test]
fn gpu_time_has_python_frames_operators_and_the_agent_s_kernel_names() {
    let mut made = Made::default();
    for (start, module) in [(0, "nn.Module: Linear_0"), (100, "nn.Module: Linear_1")] {
        made.host("user_annotation", &format!("ProfilerStep#{start}"), start, 90);
        let stack = ["net.py(7): forward", module, "<built-in method mm at 0x7f>", "aten::mm"];
        called(&mut made, start + 1, &stack, "void blas::gemm<float>(float*)", 5);
    }
    made.kernel("_Z5saxpyIfEviT_PKS0_PS0_", 7, 300, 2);
    assert_eq!(
        folded(&run(&made, None).traces[0].gpu_time),
        [
            "forward (net.py:7);nn.Module: Linear;aten::mm;blas::gemm<float> (gpu) 10000",
            "saxpy<float> (gpu) 2000"
        ]
    );
    assert_eq!(
        folded(&run(&graph(&[("gemm", 1), ("gemm", 2)]), Some(&eager())).traces[0].gpu_time),
        [
            "replay (runner.py:5);[graph replay];[mapped];attend (net.py:1);aten::bmm;gemm (gpu) 1000",
            "replay (runner.py:5);[graph replay];[mapped];mlp (net.py:2);aten::addmm;gemm (gpu) 2000",
        ]
    );
}

#[test]
fn a_stack_that_is_too_deep_to_store_is_cut_and_keeps_its_kernel() {
    let mut made = Made::default();
    // One thread's stack is within the limit, but the backward pass joins two.
    let recurse = |made: &mut Made, start: i64, length: i64| {
        for depth in 0..2045 {
            made.host("python_function", "net.py(1): recurse", start + depth, length - 2 * depth);
        }
    };
    made.host("cpu_op", "autograd::engine::evaluate_function: MmBackward0", 5000, 9000);
    recurse(&mut made, 5001, 8000);
    made.kernel("gemm", 7, 9000, 3).launched_at(8000);
    for event in made.events.iter_mut().filter(|event| event["cat"] != "kernel") {
        event["tid"] = 101.into();
    }
    recurse(&mut made, 0, 20_000);
    made.host("python_function", "torch/autograd/__init__.py(1): backward", 4000, 11_000);
    let stacks = folded(&run(&made, None).traces[0].gpu_time);
    assert!(stacks[0].ends_with("recurse (net.py:1);[gap];gemm (gpu) 3000"));
    assert!(stacks[0].split(';').count() <= Stacks::MAX_DEPTH);
}
