//! Graphs, copies, allocations, collectives, waits and late names, on the simulated GPU.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use warpwatch_testbed::{
    Driven, Runtime, Tool, compile_cuda, require, simulated_libcuda,
    simulated_libcuda_with_name_at, simulated_libnccl, simulated_library_path, workload,
};

use super::recorder::{Recorder, read_recording, record_into, record_work};
use super::script;
use super::stacks::{Stacks, has};
use crate::harness::succeeds;

fn truth(printed: &str) -> Value {
    serde_json::from_str(printed.lines().last().unwrap()).unwrap()
}

fn sum(counts: &Value) -> u64 {
    counts
        .as_object()
        .map_or_else(|| counts.as_u64().unwrap_or(0), |counts| counts.values().map(sum).sum())
}

fn by_kernel(counts: &Value) -> BTreeMap<String, u64> {
    let counts = counts
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, count)| (format!("{name} (gpu)"), count.as_u64().unwrap()));
    counts.filter(|(_, count)| *count > 0).collect()
}

fn graph_serving(python: &Path, flags: &[&str]) -> Command {
    let mut command = script(python, "graph_serving.py");
    command.args(flags).arg("--libcuda").arg(simulated_libcuda());
    command
}

#[test]
fn captured_launches_count_only_as_the_contents_of_their_replays() {
    require!(root);
    let python = require!(Tool::Python("3.12"));
    for flags in [&[][..], &["--uprobe-links", "perf-event"]] {
        let (stacks, printed) =
            record_work(&mut graph_serving(&python, &[]), "gpu_launches", flags);
        let truth = truth(&printed);
        assert_eq!(truth["handle_reused"], true);
        assert_eq!(
            stacks.filter(|stack| !has(stack, &["[graph replay]"])).by_leaf(),
            by_kernel(&truth["launches"])
        );
        let mut replayed = stacks.with(&["cuGraphLaunch", "[graph replay]"]).by_leaf();
        assert_eq!(replayed.remove("[graph replay]"), truth["graph_replays"].as_u64());
        assert_eq!(replayed, by_kernel(&truth["replayed_launches"]));
        assert_eq!(
            stacks.with(&["serve_verify (", "[graph replay]", "verify_draft (gpu)"]).total(),
            500
        );
        assert_eq!(
            stacks.with(&["serve_prefill (", "[graph replay]", "rotary (gpu)"]).total(),
            150
        );
    }
    let (copies, printed) = record_work(&mut graph_serving(&python, &[]), "gpu_copy", &[]);
    let replayed = sum(&truth(&printed)["replayed_copy_bytes"]);
    assert_eq!(
        (
            copies.with(&["serve_prefill (", "[graph replay]", "[device to device]"]).total(),
            copies.total()
        ),
        (replayed, replayed)
    );
}

#[test]
fn a_graph_from_before_the_agent_counts_its_replays_and_invents_no_contents() {
    require!(root);
    let (stacks, _) = record_work(
        &mut graph_serving(&require!(Tool::Python("3.12")), &["--warm"]),
        "gpu_launches",
        &[],
    );
    assert_eq!(
        stacks.with(&["serve_decode ("]).by_leaf(),
        [("[graph replay]".to_owned(), 200)].into()
    );
}

fn transfers(python: &Path, flags: &[&str]) -> Command {
    let mut command = script(python, "transfers.py");
    command
        .args(flags)
        .arg("--libcuda")
        .arg(simulated_libcuda())
        .arg("--libnccl")
        .arg(simulated_libnccl());
    command
}

#[test]
fn bytes_copied_allocated_and_in_collectives_are_exact_for_each_function() {
    require!(root);
    let python = require!(Tool::Python("3.12"));
    let types = [
        ("gpu_copy", "copy_bytes", ["Copies.download_async (", "[device to host]"]),
        ("gpu_alloc", "allocated_bytes", ["Allocations.allocate_managed (", "[managed memory]"]),
        ("collectives", "collective_bytes", ["Collectives.reduce_scatter (", "[reduce-scatter]"]),
    ];
    for (profile_type, key, [function, leaf]) in types {
        let (stacks, printed) = record_work(&mut transfers(&python, &[]), profile_type, &[]);
        let by_function = truth(&printed)["by_function"].as_object().unwrap().clone();
        for (function, added) in &by_function {
            assert_eq!(
                stacks.with(&[&format!("{function} (")]).total(),
                sum(&added[key]),
                "{function}: {stacks:?}"
            );
        }
        assert_eq!(stacks.total(), by_function.values().map(|added| sum(&added[key])).sum::<u64>());
        stacks.with(&[function]).assert_share(&[leaf], 100.0);
    }
}

#[test]
fn waits_for_the_device_count_whether_they_spin_or_sleep() {
    require!(root);
    let mut command =
        transfers(&require!(Tool::Python("3.12")), &["--times", "1", "--seconds", "1"]);
    let (stacks, _) = record_work(&mut command, "gpu_wait", &[]);
    for (function, call) in [
        ("spin_on_stream", "cuStreamSynchronize ("),
        ("spin_on_context", "cuCtxSynchronize_v2 ("),
        ("spin_on_event", "cuEventSynchronize ("),
        ("spin_in_copy", "cuMemcpyDtoH_v2 ("),
        ("sleep_on_stream", "cuStreamSynchronize ("),
    ] {
        let waited = stacks
            .with(&[function])
            .filter(|stack| stack[stack.len() - 1].starts_with(call))
            .total();
        assert!((700_000_000..1_200_000_000).contains(&waited), "{function}: {stacks:?}");
    }
    assert_eq!(stacks.with(&["burn_cpu"]).total(), 0);
}

#[test]
fn a_runtime_launch_counts_once_and_has_its_name_in_a_job_that_had_warmed_up() {
    require!(root);
    let program = compile_cuda(&require!(Tool::Nvcc), &workload("saxpy.cu"), Runtime::Shared);
    let mut command = Command::new(program);
    let (stacks, _) = record_work(
        command.args(["500", "warm"]).env("LD_LIBRARY_PATH", simulated_library_path()),
        "gpu_launches",
        &[],
    );
    stacks.assert_share(&["cudaLaunchKernel (", "cuLaunchKernel ("], 100.0);
    assert_eq!(
        stacks.by_leaf(),
        [("blas::scale (gpu)".to_owned(), 1500), ("saxpy<float> (gpu)".to_owned(), 500)].into()
    );
}

#[test]
fn kernels_from_before_the_agent_are_named_only_once_the_drivers_layout_is_confirmed() {
    require!(root);
    let python = require!(Tool::Python("3.12"));
    for driver in [simulated_libcuda(), simulated_libcuda_with_name_at(24)] {
        for (new_kernels, name, share) in
            [("0", "[unnamed kernel]", "0.0%"), ("3", "early<float> (gpu)", "100.0%")]
        {
            let mut job =
                Driven::start(script(&python, "warmed_up.py").arg(&driver).arg(new_kernels));
            let recorder = Recorder::start(job.pid(), "gpu_launches", &[]);
            job.run();
            let (stacks, log) = recorder.stop();
            assert_eq!(stacks.with(&["launch_early ("]).by_leaf(), [(name.to_owned(), 100)].into());
            assert!(
                log.contains(&format!("\n{share} of the launches have a kernel's name")),
                "{log}"
            );
        }
    }
}

#[test]
fn several_drivers_in_several_containers_are_counted_at_once() {
    require!(root);
    let folder = tempfile::tempdir().unwrap();
    // Each has its own driver at the same path, and launches its own number of times. So few
    // launches all carry a stack however late the agent reads, which makes their split exact too.
    let script = r#"python=$1 workload=$2 folder=$3; shift 3; count=0
        for driver; do count=$((count + 10))
            echo | unshare --mount --pid --fork sh -c 'mount -t tmpfs none "$3" && cp "$4" "$3/libcuda.so.1" &&
                exec "$1" "$2" "$3/libcuda.so.1" "$5" --late' sh "$python" "$workload" "$folder" "$driver" "$count" &
        done; wait"#;
    let inside = tempfile::tempdir().unwrap();
    let mut command = record_into(folder.path(), "gpu_launches");
    command
        .args(["--", "sh", "-c", script, "sh"])
        .arg(require!(Tool::Python("3.12")))
        .arg(workload("two_launchers.py"))
        .arg(inside.path());
    succeeds(command.args([
        require!(Tool::Libcuda(575)),
        require!(Tool::Libcuda(595)),
        require!(Tool::Libcuda(595)),
    ]));
    let stacks: Stacks = read_recording(folder.path());
    assert_eq!((stacks.with(&["launch_few ("]).total(), stacks.total()), (60, 240), "{stacks:?}");
}
