//! Memory snapshots, and the memory samples of timelines.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use warpwatch_testbed::{Tool, require};
use warpwatch_trace::document::Block;
use warpwatch_trace::{Request, analyze};

use crate::made::{Made, json_of, report_on};
use crate::pickled::pickled;

const MIB: u64 = 1 << 20;

fn file_of(bytes: &[u8]) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), bytes).unwrap();
    file
}

fn report(snapshot: &Value) -> Value {
    json_of(file_of(&pickled(snapshot)).path())["snapshots"][0].take()
}

fn refusal(bytes: &[u8]) -> String {
    let file = file_of(bytes);
    let request = Request { paths: vec![file.path().into()], ..Request::default() };
    analyze(&request, &|_| ()).unwrap_err().to_string()
}

/// A call of `nn.Linear` from a line of the model, innermost frame first.
fn frames(line: u32) -> Value {
    json!([
        {"filename": "??", "line": 0, "name": "at::_ops::addmm::call(at::Tensor const&)"},
        {"filename": "??", "line": 0, "name": "at::_ops::linear::call(at::Tensor const&)"},
        {"filename": "/env/site-packages/torch/nn/modules/linear.py", "line": 125, "name": "forward"},
        {"filename": "/app/model.py", "line": line, "name": "forward"},
        {"filename": "/app/train.py", "line": 3, "name": "<module>"},
    ])
}

/// Addresses and sizes are in MiB.
fn segment(address: u64, blocks: &[(u64, &str, u32)]) -> Value {
    let mut next = address;
    let blocks: Vec<_> = (blocks.iter())
        .map(|&(size, state, line)| {
            next += size;
            json!({
                "address": (next - size) * MIB, "size": size * MIB, "requested_size": size * MIB,
                "state": state, "frames": if line == 0 { json!([]) } else { frames(line) },
            })
        })
        .collect();
    json!({"device": 0, "address": address * MIB, "total_size": (next - address) * MIB, "blocks": blocks})
}

/// Events are 10 µs apart.
fn history(events: &[(&str, u64, u64, u32)]) -> Value {
    let events = (0..).zip(events).map(|(at, &(action, address, size, line))| {
        json!({
            "action": action, "addr": address * MIB, "size": size * MIB, "frames": frames(line),
            "time_us": 1_700_000_000_000_000_u64 + at * 10,
        })
    });
    json!([events.collect::<Vec<_>>()])
}

/// Before the history, line 7 took 10 MiB for good, and someone took 5 MiB that it then frees.
fn bounded_history() -> Value {
    json!({
        "segments": [
            segment(0, &[(10, "active_allocated", 7), (10, "inactive", 0)]),
            segment(100, &[(30, "inactive", 0), (8, "active_pending_free", 9), (2, "inactive", 0)]),
        ],
        "device_traces": history(&[
            ("segment_alloc", 100, 40, 8),
            ("alloc", 100, 30, 8),
            ("alloc", 130, 8, 9),
            ("free_requested", 100, 30, 0),
            ("free_completed", 10, 5, 0),
            ("free_completed", 100, 30, 0),
        ]),
    })
}

fn column(rows: &Value, key: &str) -> Vec<Value> {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

#[test]
fn a_bounded_history_is_completed_from_the_last_segments() {
    let report = report(&bounded_history());
    let memory = &report["memory"]["devices"][0];
    assert_eq!(
        column(&memory["curve"], "allocated_bytes"),
        [15, 15, 45, 53, 48, 18].map(|n| n * MIB)
    );
    assert_eq!(
        column(&memory["curve"], "reserved_bytes"),
        [20, 60, 60, 60, 60, 60].map(|n| n * MIB)
    );
    assert_eq!(memory["peak"]["time_us"], 20.0);
    assert_eq!(memory["notes"], json!([]));

    let live = &memory["live_at_peak"];
    let lines = [8, 7, 9].map(|line| format!("forward (/app/model.py:{line})"));
    assert_eq!(column(&live["holders"], "location"), lines);
    assert_eq!(column(&live["holders"], "size_bytes"), [30, 10, 8].map(|n| n * MIB));
    assert_eq!(live["holders"][0]["operator"], "aten::linear");
    assert_eq!(live["holders"][0]["stack"][0], "<module> (/app/train.py:3)");
    assert_eq!([&live["before_history_bytes"], &live["unattributed_bytes"]], [15 * MIB, 5 * MIB]);
    assert_eq!(
        report["findings"][0]["title"],
        "aten::linear in forward (/app/model.py:8) holds 30.0 MiB of the 53.0 MiB allocated on device 0 at the peak"
    );
}

#[test]
fn free_blocks_are_splits_only_beside_a_block_in_use() {
    let mut expandable = segment(9000, &[(20, "active_awaiting_free", 1), (50, "inactive", 0)]);
    expandable["is_expandable"] = true.into();
    let report = report(&json!({"segments": [
        segment(0, &[(300, "inactive", 0), (10, "active_allocated", 1), (200, "inactive", 0)]),
        segment(1000, &[(400, "inactive", 0)]),
        expandable,
    ]}));
    let memory = &report["memory"]["devices"][0];
    let keys = ["reserved", "allocated", "pending", "free", "largest_free_block", "inactive_split"];
    let sizes = keys.map(|key| memory["fragmentation"][format!("{key}_bytes")].clone());
    assert_eq!(sizes, [980, 10, 20, 950, 400, 500].map(|n| n * MIB));
    assert_eq!(report["findings"][0]["kind"], "memory_fragmentation");
    assert!(memory.get("peak").is_none(), "with no history, the peak is not known");
    assert_eq!(memory["live_at_end"]["total_bytes"], 30 * MIB);
}

#[test]
fn the_first_failed_request_is_told_with_the_state_at_that_moment() {
    for (asked, advice) in
        [(35, "another stream"), (50, "expandable_segments"), (500, "batch size")]
    {
        // At the failure, 10 MiB in the middle of the only segment leave 30 and 40 free.
        let mut snapshot = json!({
            "segments": [segment(200, &[(100, "inactive", 0)])],
            "device_traces": history(&[
                ("alloc", 30, 10, 4),
                ("oom", 0, asked, 5),
                ("free_completed", 30, 10, 0),
                ("segment_free", 0, 80, 0),
                ("segment_alloc", 200, 100, 0),
                ("oom", 0, 999, 6),
            ]),
        });
        snapshot["device_traces"][0][1]["device_free"] = (3 * MIB).into();
        let report = report(&snapshot);
        let failure = &report["memory"]["devices"][0]["out_of_memory"];
        let keys = ["requested", "device_free", "allocated", "reserved", "largest_free_block"];
        let sizes = keys.map(|key| failure[format!("{key}_bytes")].clone());
        assert_eq!(sizes, [asked, 3, 10, 80, 40].map(|n| n * MIB));
        assert_eq!([&failure["place"], &failure["failures"]], [1, 2]);
        let finding = &report["findings"][0];
        assert!(finding["title"].as_str().unwrap().contains("model.py:5"), "{finding}");
        assert!(finding["fix"].as_str().unwrap().contains(advice), "{finding}");
    }
}

#[test]
fn a_block_from_after_the_recording_does_not_raise_the_peak() {
    let report = report(&json!({
        "segments": [segment(0, &[(5, "inactive", 0), (15, "active_allocated", 0)])],
        "device_traces": history(&[("alloc", 0, 12, 1), ("free_completed", 0, 12, 0)]),
    }));
    let memory = &report["memory"]["devices"][0];
    assert_eq!(memory["peak"]["allocated_bytes"], 12 * MIB);
    assert!(memory["notes"][0].as_str().unwrap().starts_with("Recording stopped"));
}

#[test]
fn a_long_curve_is_thinned_and_keeps_a_peak_of_one_event() {
    let mut events = Vec::new();
    for turn in 0..3000 {
        let size = if turn == 1234 { 77 } else { 1 + turn % 5 };
        for action in ["alloc", "free"] {
            events.push(json!({"action": action, "addr": 0, "size": size * MIB}));
        }
    }
    let segments = [segment(0, &[(80, "inactive", 0)])];
    let report = report(&json!({"segments": segments, "device_traces": [events]}));
    let curve = &report["memory"]["devices"][0]["curve"];
    assert!(curve.as_array().unwrap().len() < 1010);
    assert!(column(curve, "allocated_bytes").contains(&(77 * MIB).into()));
    assert!(curve[0].get("time_us").is_none(), "these events have no times");
}

#[test]
fn every_protocol_that_python_writes_gives_the_same_report() {
    let python = require!(Tool::DebianPython);
    // Equal lists become one object, which the memo then shares; and the root holds itself.
    let script = "
import json, pickle, sys
seen = {}
share = lambda d: {k: seen.setdefault(repr(v), v) for k, v in d.items()}
snapshot = json.loads(sys.argv[1], object_hook=share)
snapshot['extra'] = [snapshot, (1, 2.5, None, True), -2**200, 'é' * 300]
sys.stdout.buffer.write(pickle.dumps(snapshot, int(sys.argv[2])))";
    let expected = report(&bounded_history());
    for protocol in ["2", "3", "4", "5"] {
        let arguments = ["-c", script, &bounded_history().to_string(), protocol];
        let file = file_of(&Command::new(&python).args(arguments).output().unwrap().stdout);
        assert_eq!(json_of(file.path())["snapshots"][0]["memory"], expected["memory"]);
    }
}

#[test]
fn a_bad_pickle_is_refused_with_its_cause() {
    let whole = pickled(&bounded_history());
    let mut negative = bounded_history();
    negative["segments"][1]["blocks"][2]["size"] = (-1).into();
    for (bytes, cause) in [
        (&b"\x80\x02cos\nsystem\nX\x02\0\0\0id\x85R."[..], "needs Python code (os.system)"),
        (b"\x80\x04\x8c\x05posix\x8c\x06system\x93.", "needs Python code (posix.system)"),
        (&whole[..whole.len() / 2], "cut off"),
        (b"\x80\x04\x8d\xff\xff\xff\xff\xff\xff\xff\x7f", "cut off"),
        (b"\x80\x02]r\xff\xff\xff\xff.", "memo entry is out of order"),
        (b"\x80\x02h\x07.", "memo entry that is not set"),
        (&pickled(&json!({"weights": [1]})), "not a PyTorch memory snapshot"),
        (&pickled(&json!({"segments": [], "device_traces": [[]]})), "no segments and no history"),
        (&pickled(&negative), "segments[1]: blocks[2]: `size`"),
    ] {
        let message = refusal(bytes);
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn neither_deep_nesting_nor_shared_references_can_exhaust_the_reader() {
    let deep = [&b"\x80\x02]"[..], &[0x85].repeat(200_000), b"."].concat();
    assert!(refusal(&deep).contains("not a PyTorch memory snapshot"));

    // 20,000 devices share one list of 20,000 references to one event.
    let event = pickled(&json!({"action": "alloc", "addr": 0, "size": 1}));
    let bomb = [
        &b"\x80\x04}(\x8c\x08segments]\x8c\x0ddevice_traces](]("[..],
        &event[2..event.len() - 1],
        &b"2".repeat(20_000),
        b"e",
        &b"2".repeat(20_000),
        b"eu.",
    ];
    assert!(refusal(&bomb.concat()).contains("shared references unfold"));
}

/// The figures are those of Python's `pickle`, with the history undone event by event.
#[test]
fn real_snapshots_agree_with_python() {
    let folder = require!(Tool::Corpus).join("memory");
    let device = |name| json_of(&folder.join(name))["snapshots"][0]["memory"]["devices"][0].take();

    let training = device("transformer_training.pickle");
    assert_eq!(training["peak"]["allocated_bytes"], 7_013_335_044_u64);
    assert_eq!(training["peak"]["time_us"], 105_068.0);
    assert_eq!(training["live_at_peak"]["before_history_bytes"], 5_095_321_600_u64);
    let keys = ["reserved", "allocated", "requested", "largest_free_block", "inactive_split"];
    assert_eq!(
        keys.map(|key| training["fragmentation"][format!("{key}_bytes")].clone()),
        [7_235_174_400_u64, 6_816_891_392, 6_808_535_044, 41_943_040, 74_350_080]
    );
    let holders = training["live_at_peak"]["holders"].as_array().unwrap().iter();
    let at_line =
        holders.filter(|holder| holder["location"].to_string().contains("optimizer.py:80"));
    assert_eq!(
        at_line.map(|holder| holder["size_bytes"].as_u64().unwrap()).sum::<u64>(),
        122_880_000
    );

    // Its tensors were all freed after its recording had stopped.
    let mini = device("mini_snapshot.pickle");
    assert_eq!(mini["peak"]["allocated_bytes"], 402_752_512);
    assert_eq!(mini["fragmentation"]["free_bytes"], 421_527_552);
    assert!(
        mini["live_at_peak"]["holders"][0]["location"].to_string().contains("attention.py:358")
    );
}

fn sample(trace: &mut Made, name: &str, time: i64, mut args: Value) {
    args["Device Type"] = 1.into();
    args["Device Id"] = 0.into();
    trace.events.push(json!({
        "ph": "i", "cat": "cpu_instant_event", "name": name, "pid": 100, "tid": 100, "ts": time, "args": args,
    }));
}

#[test]
fn a_timeline_names_the_line_behind_its_peak_and_its_failed_request() {
    let mut trace = Made::default();
    trace.kernel("gemm", 7, 0, 100).host("python_function", "/app/model.py(12): forward", 0, 100);
    trace.host("cpu_op", "aten::linear", 10, 10).host("cpu_op", "aten::empty", 11, 3);
    trace.host("cpu_op", "aten::relu", 30, 10).host("cpu_op", "aten::cat", 50, 10);
    for (name, time, address, bytes, total) in [
        ("[memory]", 12, 1, 300, 1300),
        ("[memory]", 31, 2, 200, 1500),
        ("[memory]", 35, 1, -300, 1200),
        ("[OutOfMemory]", 55, 0, 9000, 1200),
    ] {
        let args = json!({"Addr": address, "Bytes": bytes, "Total Allocated": total, "Total Reserved": 2048});
        sample(&mut trace, name, time, args);
    }
    let report = trace.report();
    let memory = &report["memory"]["devices"][0];
    assert_eq!(column(&memory["curve"], "allocated_bytes"), [1000, 1300, 1500, 1200, 1200]);
    let live = &memory["live_at_peak"];
    assert_eq!(column(&live["holders"], "operator"), ["aten::linear", "aten::relu"]);
    assert_eq!(live["holders"][0]["location"], "forward (/app/model.py:12)");
    assert_eq!(live["before_history_bytes"], 1000);
    assert_eq!(
        report["findings"][0]["title"],
        "Device 0 ran out of memory when aten::cat in forward (/app/model.py:12) asked for 8.79 KiB"
    );
}

#[test]
fn samples_without_totals_give_growth_and_no_level() {
    let mut trace = Made::default();
    trace.kernel("gemm", 7, 0, 100);
    for (time, bytes) in [(1, -50), (2, 400), (3, 100), (4, -400)] {
        sample(&mut trace, "[memory]", time, json!({"Bytes": bytes}));
    }
    let memory = &trace.report()["memory"]["devices"][0];
    assert_eq!(memory["peak"], json!({"event": 3, "time_us": 3.0, "growth_bytes": 450}));
    assert!(memory.get("live_at_peak").is_none());
}

/// The figures are the largest total, or running sum, of the file's events.
#[test]
fn real_timelines_have_the_peaks_that_their_events_state() {
    let corpus = require!(Tool::Corpus);
    let peak = |path: &Path| json_of(path)["traces"][0]["memory"]["devices"][0]["peak"].take();
    for (file, key, bytes) in [
        ("kineto/h100_bert_small.json.gz", "allocated_bytes", 101_305_344_u64),
        ("kineto/mi300_qwen05b.json.gz", "allocated_bytes", 2_219_047_936),
        ("kineto/resnet50_workers/after_workers4.json.gz", "growth_bytes", 2_791_505_408),
    ] {
        assert_eq!(peak(&corpus.join(file))[key], bytes, "{file}");
    }
}

#[test]
fn a_snapshot_is_shown_with_its_curve_and_a_flame_graph_of_the_peak() {
    let document = report_on(&[file_of(&pickled(&bounded_history())).path()]).document();
    let blocks = || document.sections.iter().flat_map(|section| &section.blocks);
    assert!(blocks().any(|block| matches!(block, Block::Chart(_))));
    assert!(blocks().any(|block| matches!(block, Block::Flame(flame) if flame.total == 53 * MIB)));
}
