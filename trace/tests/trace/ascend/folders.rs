//! Whole profiles, in which one file tells what another cannot.

use std::path::Path;

use serde_json::{Value, json};
use warpwatch_trace::read::{Input, read};
use warpwatch_trace::study::Study;
use warpwatch_trace::{Request, Timeline, analyze};

use super::{KERNELS, row, trace_at, trace_of, write};

const TABLE: &str = "ASCEND_PROFILER_OUTPUT/kernel_details.csv";
const VIEW: &str = "ASCEND_PROFILER_OUTPUT/trace_view.json";
const MIB: u64 = 1 << 20;

/// The trace view of [`KERNELS`]. `Cast` is queued at 6000 and issued at 9800.
fn view(with_python: bool) -> String {
    let (python, cann, device, hccl, bars) =
        (10, 5_000_000_001_u64, 5_000_000_002_u64, 5_000_000_003_u64, 4);
    let at = |micros: i64| format!("{}.125", 1_736_412_474_730_000 + micros);
    let span = |pid: u64, tid: u32, category: &str, name: &str, start, length: f64, args: Value| json!({"ph": "X", "pid": pid, "tid": tid, "cat": category, "name": name, "ts": at(start), "dur": length, "args": args});
    let flow = |category: &str, id: u32, ends: [(&str, u64, u32, i64); 2]| {
        ends.map(|(phase, pid, tid, time)| {
            json!({"ph": phase, "cat": category, "id": id, "pid": pid, "tid": tid, "ts": at(time)})
        })
    };
    let task = |name, kind: &str, start, length| {
        span(device, 2, "", name, start, length, json!({"Task Type": kind}))
    };
    let stack = json!({"Fwd thread id": 0, "Call stack": "torch/_tensor.py(9): to;\r\nnet.py(31): forward;\r\nmain.py(5): run"});
    let mut events = vec![
        span(python, 10, "cpu_op", "ProfilerStep#7", -400, 9000.0, json!({"Fwd thread id": 0})),
        span(python, 10, "cpu_op", "aten::to", 5990, 30.0, stack),
        span(python, 10, "cpu_op", "aclnnCast", 6000, 10.0, json!({})),
        span(cann, 11, "", "Node@launch", 9800, 5.0, json!({})),
        task("aclnnMm_MatMulCommon_MatMulV2", "KERNEL_AICORE", 0, 1500.25),
        task("EVENT_WAIT", "EVENT_WAIT_SQE", 1501, 4000.0),
        task("aclnnIndex_IndexAiCpu_Index", "AI_CPU", 5800, 1000.0),
        task("aclnnAdd_AddAiCore_Add", "Other", 6800, 12.125),
        task("aclnnCast_CastAiCore_Cast", "AI_CORE", 9990, 10.0),
        span(device, 9, "", "AivKernel", 1000, 5000.0, json!({"Task Type": "KERNEL_AIVEC"})),
        span(
            device,
            3,
            "",
            "MEMCPY_ASYNC",
            20,
            4.0,
            json!({"memcpy direction": "host to device", "data size(Byte)": 64}),
        ),
        span(
            hccl,
            0,
            "",
            "hcom_allReduce__271_0_1",
            1000,
            5000.0,
            json!({"count": 1024, "data_type": "BFP16"}),
        ),
        span(hccl, 1, "", "Memcpy", 1200, 9.0, json!({"task type": "Memcpy"})),
        span(bars, 0, "", "Computing", 0, 1500.25, json!({})),
    ];
    events.extend(with_python.then(|| {
        span(python, 10, "python_function", "net.py(28): forward", 5900, 200.0, json!({}))
    }));
    events.extend(flow("async_npu", 1, [("s", python, 10, 6000), ("f", device, 2, 9990)]));
    events.extend(flow("HostToDevice", 1, [("s", cann, 11, 9800), ("f", device, 2, 9990)]));
    let names = [
        (python, "Python"),
        (cann, "CANN"),
        (device, "Ascend Hardware"),
        (hccl, "HCCL"),
        (bars, "Overlap Analysis"),
    ];
    events.extend(names.map(|(pid, name)| json!({"ph": "M", "name": "process_name", "pid": pid, "tid": 0, "args": {"name": name}})));
    Value::from(events).to_string()
}

fn folder_of(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        write(folder.path(), name, content);
    }
    folder
}

fn timeline_at(path: &Path) -> Box<Timeline> {
    let Input::Timeline(timeline) = read(path, &|_| ()).unwrap() else { panic!("not a timeline") };
    timeline
}

#[test]
fn a_kernel_gets_its_operator_and_line_from_frames_or_else_from_the_operators_stack() {
    for (with_python, line) in [(true, 28), (false, 31)] {
        let folder = folder_of(&[(TABLE, KERNELS), (VIEW, &view(with_python))]);
        let timeline = timeline_at(folder.path());
        let (study, cast) = (Study::new(&timeline, None), timeline.work.len() - 1);
        let frame = study.locations.line(cast).unwrap();
        assert_eq!((&*frame.file, frame.line), ("net.py", line));
        assert_eq!(study.locations.operator(cast), Some("aten::to"));
    }
}

#[test]
fn the_view_adds_sizes_and_the_hosts_times_to_the_table() {
    let folder = folder_of(&[
        (TABLE, KERNELS),
        (VIEW, &view(true)),
        ("profiler_info_3.json", r#"{"rank_id": 11}"#),
    ]);
    for path in [folder.path(), &folder.path().join("ASCEND_PROFILER_OUTPUT")] {
        let trace = trace_at(path);
        assert_eq!(trace["source"]["rank"], 11);
        assert_eq!(trace["ascend"]["steps"][0]["preparing_us"], 400.0);
        assert_eq!(trace["ascend"]["hccl"]["operations"][0]["size_bytes"], 2048);
        // From the end of `Add` to the launch.
        assert_eq!(trace["ascend"]["dispatch_idle_us"], 9800.0 - 6812.125);
        let title = row(&trace["findings"], "kind", "dispatch_queue")["title"].as_str().unwrap();
        assert!(title.contains("aclnnCast at forward (net.py:28)"), "{title}");
    }
}

#[test]
fn a_view_alone_has_the_same_kernels_and_none_of_its_other_bars() {
    let summary = trace_of(view(true))["summary"].take();
    assert_eq!(summary["kernel_count"], 5);
    assert_eq!([&summary["kernel_time_us"], &summary["busy_us"]], [7522.375, 6822.125]);
}

#[test]
fn the_view_restores_start_times_that_a_spreadsheet_cut() {
    let [whole, cut] = [KERNELS, &KERNELS.replace(".125\t", "")]
        .map(|table| trace_at(folder_of(&[(TABLE, table), (VIEW, &view(true))]).path()));
    assert_eq!([&cut["summary"], &cut["ascend"]], [&whole["summary"], &whole["ascend"]]);
    assert!(cut["source"]["notes"][0].as_str().unwrap().contains("the trace view's are used"));
}

#[test]
fn a_table_with_cut_start_times_is_not_compared_with_a_baseline() {
    let folder = folder_of(&[("whole", KERNELS), ("cut", &KERNELS.replace(".125\t", ""))]);
    for names in [["whole", "cut"], ["cut", "whole"]] {
        let [path, baseline] = names.map(|name| folder.path().join(name));
        let request = Request { paths: vec![path], baseline: Some(baseline), ..Request::default() };
        let error = analyze(&request, &|_| ()).unwrap_err().to_string();
        assert!(error.contains("cut: it has no usable start times"), "{error}");
    }
}

#[test]
fn a_damaged_file_beside_the_table_costs_only_a_note() {
    let folder = folder_of(&[
        (TABLE, KERNELS),
        ("ASCEND_PROFILER_OUTPUT/communication.json", "{\"step7\": {"),
    ]);
    let trace = trace_at(folder.path());
    assert_eq!(trace["summary"]["kernel_count"], 5);
    assert!(
        trace["source"]["notes"][0].as_str().unwrap().starts_with("communication.json is left out")
    );
}

#[test]
fn of_msprofs_exports_only_the_last_is_read_with_all_its_slices() {
    let lines: Vec<_> = KERNELS.lines().collect();
    let slice = |rows: &[&str]| [&lines[..1], rows].concat().join("\n");
    let folder = folder_of(&[
        ("PROF_1/mindstudio_profiler_output/op_summary_20250101000000.csv", KERNELS),
        (
            "PROF_1/mindstudio_profiler_output/op_summary_slice_0_20250102000000.csv",
            &slice(&lines[1..4]),
        ),
        (
            "PROF_1/mindstudio_profiler_output/op_summary_slice_1_20250102000005.csv",
            &slice(&lines[4..6]),
        ),
    ]);
    assert_eq!(trace_at(folder.path())["summary"]["kernel_count"], 4);
}

#[test]
fn the_memory_curve_is_pytorchs_allocator_and_the_rest_is_the_process_without_its_modules() {
    let record = "Component,Timestamp(us),Total Allocated(MB),Total Reserved(MB),Device Type\n\
        APP,1736412474730000.125\t,,1000,NPU:1\nPTA,1736412474730001.125\t,100.5,600,NPU:1\n\
        PTA+GE,1736412474730001.125\t,110.5,620,NPU:1\nPTA,1736412474730002.125\t,50,600,NPU:1\n";
    let modules = "Component,Timestamp(us),Total Reserved(MB),Device\nAPP,1,600,NPU:1\nHCCL,1,200,NPU:1\nHCCL,2,300,NPU:1\n";
    let folder = folder_of(&[
        ("kernel_details.csv", KERNELS),
        ("memory_record.csv", record),
        ("npu_module_mem.csv", modules),
    ]);
    let timeline = timeline_at(folder.path());
    let curve: Vec<_> =
        timeline.memory.iter().map(|sample| (sample.time.0, sample.allocated)).collect();
    assert_eq!(curve, [(1000, Some(201 * MIB / 2)), (2000, Some(50 * MIB))]);
    assert_eq!(timeline.work[0].device, 1);
    assert_eq!(trace_at(folder.path())["ascend"]["hbm"]["unattributed_bytes"], 100 * MIB);
}

/// `npu-smi info` for two cards, of which the first stays idle.
fn capture(used: u32) -> String {
    format!(
        "| NPU   Name   | Health       | Power(W)  Temp(C)           Hugepages-Usage(page)|\n\
         | Chip         | Bus-Id       | AICore(%) Memory-Usage(MB)  HBM-Usage(MB)        |\n\
         | 0     910B3  | OK           | 91.0      40                0    / 0             |\n\
         | 0            | 0000:C1:00.0 | 0         0    / 0          3100 / 65536         |\n\
         | 1     910B3  | OK           | 95.2      41                0    / 0             |\n\
         | 0            | 0000:C2:00.0 | 0         0    / 0          {used}/ 65536        |\n\
         | NPU     Chip | Process id   | Process name    | Process memory(MB)             |\n\
         | 1       0    | 4242         | python3         | 1234                           |\n"
    )
}

const LOG: &str = "\
(Worker_TP1 pid=8) INFO 03-11 06:17:40 [model_runner_v1.py:9] Loading model weights took 14.2500 GB
(Worker_TP0 pid=7) INFO 03-11 06:17:40 [model_runner_v1.py:9] Loading model weights took 15.0000 GB
INFO 03-11 06:17:41 [loader.py:3] Loading model weights took 9.10 seconds
INFO 03-11 06:17:50 [worker.py:5] Available KV cache memory: 30.50 GiB
INFO 03-11 06:17:59 [model_runner_v1.py:7] Graph capturing finished in 9 secs, took 0.25 GiB
";

#[test]
fn a_servers_memory_is_split_by_its_log_and_captures_whatever_their_names() {
    let modules = "Component,Timestamp(us),Total Reserved(MB),Device\nAPP,1,46000,NPU:0\nHCCL,1,400,NPU:0\nRUNTIME,1,90,NPU:0\nGE,1,10,NPU:0\n";
    let folder = folder_of(&[
        (&format!("w_ascend_pt/{TABLE}"), KERNELS),
        ("w_ascend_pt/ASCEND_PROFILER_OUTPUT/npu_module_mem.csv", modules),
        ("w_ascend_pt/profiler_info_1.json", "{}"),
        ("a.txt", &capture(51_500)),
        ("b.txt", &capture(3000)),
        ("c.txt", &capture(50_000)),
        ("nohup.out", LOG),
    ]);
    let expected = json!({
        "files": ["a.txt", "b.txt", "c.txt", "nohup.out"], "device": 1,
        "capacity_bytes": 65_536 * MIB, "used_bytes": 51_500 * MIB, "idle_bytes": 3000 * MIB,
        "weights_bytes": 14_592 * MIB, "kv_cache_bytes": 31_232 * MIB, "graphs_bytes": 256 * MIB,
        "hccl_bytes": 400 * MIB, "runtime_bytes": 100 * MIB, "activations_bytes": 1500 * MIB,
        "unattributed_bytes": 420 * MIB,
    });
    assert_eq!(trace_at(folder.path())["ascend"]["hbm"]["serving"], expected);
}

#[test]
fn a_part_of_a_servers_memory_that_no_file_gives_is_left_out() {
    let folder = folder_of(&[("smi", &capture(50_000)), ("server.log", LOG)]);
    let serving = trace_at(folder.path())["ascend"]["hbm"]["serving"].take();
    assert_eq!(serving["unattributed_bytes"], (50_000 - 15_360 - 31_232 - 256) * MIB);
    for key in ["idle_bytes", "activations_bytes", "hccl_bytes", "runtime_bytes"] {
        assert_eq!(serving.get(key), None, "{key}");
    }
}
