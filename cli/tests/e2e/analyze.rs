//! `warpwatch analyze`: its formats, its files and its exit statuses.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{fails, private_folder, succeeds, warpwatch};

/// Rank 3's four steps of 1 ms. Each waits for its data loader, and then runs `sgemm_nn` for
/// `gemm_us` and `relu_kernel` for 50 µs.
pub fn trace(gemm_us: u32) -> Vec<u8> {
    let mut events = Vec::new();
    for step in 0..4 {
        let start = 1000 * step;
        let host = |category: &str, name: &str, from: u32, length: u32| json!({"ph": "X", "cat": category, "name": name, "pid": 9, "tid": 9, "ts": start + from, "dur": length});
        let loader = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__";
        events.push(host("user_annotation", &format!("ProfilerStep#{step}"), 0, 1000));
        events.push(host("user_annotation", loader, 1, 490));
        events.push(host("python_function", "/app/model.py(40): forward", 495, 100));
        let kernels = [("sgemm_nn", 500, 510, gemm_us), ("relu_kernel", 520, 510 + gemm_us, 50)];
        for (name, launched, begins, length) in kernels {
            let args = json!({"correlation": start + launched, "device": 0, "stream": 7});
            let mut launch = host("cuda_runtime", "cudaLaunchKernel", launched, 5);
            launch["args"] = args.clone();
            events.push(launch);
            events.push(json!({
                "ph": "X", "cat": "kernel", "name": name, "pid": 0, "tid": 7,
                "ts": start + begins, "dur": length, "args": args,
            }));
        }
    }
    let trace = json!({
        "traceEvents": events, "distributedInfo": {"rank": 3},
        "baseTimeNanoseconds": 1_700_000_000_000_000_000_u64,
    });
    trace.to_string().into()
}

/// A folder that holds `run.json`, in which `sgemm_nn` takes 300 µs.
pub fn folder() -> TempDir {
    let folder = private_folder();
    fs::write(folder.path().join("run.json"), trace(300)).unwrap();
    folder
}

pub fn analyze(folder: &TempDir, arguments: &[&str]) -> Command {
    let mut command = warpwatch(&["analyze"]);
    command.args(arguments).current_dir(folder);
    command
}

fn text(command: &mut Command) -> String {
    String::from_utf8(succeeds(command)).unwrap()
}

fn json_of(command: &mut Command) -> Value {
    serde_json::from_slice(&succeeds(command.args(["--format", "json"]))).unwrap()
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = folder.read_dir().unwrap();
    let mut names: Vec<_> =
        entries.map(|one| one.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn a_report_comes_in_the_format_that_the_flag_or_the_ending_names() {
    let folder = folder();
    let output = analyze(&folder, &["run.json"]).output().unwrap();
    let markdown = String::from_utf8(output.stdout).unwrap();
    assert!(markdown.starts_with("# ") && markdown.contains("`sgemm_nn`"), "{markdown}");
    assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]));

    let summary = &json_of(&mut analyze(&folder, &["run.json"]))["traces"][0]["summary"];
    let figures = ["kernel_count", "kernel_time_us", "busy_us", "span_us"];
    assert_eq!(json!(figures.map(|key| &summary[key])), json!([8, 1400.0, 1400.0, 3350.0]));

    for (more, start) in [
        (&["out.MD"][..], "# "),
        (&["out.txt"], "# "),
        (&["out.json"], "{"),
        (&["out.html"], "<!doctype html>"),
        (&["out.csv"], "Table,"),
        (&["out.xlsx"], "PK"),
        (&["out.md", "--format", "json"], "{"),
    ] {
        assert_eq!(succeeds(analyze(&folder, &["run.json", "-o"]).args(more)), b"");
        let written = fs::read(folder.path().join(more[0])).unwrap();
        assert!(written.starts_with(start.as_bytes()), "{more:?}");
    }

    let csv = text(&mut analyze(&folder, &["run.json", "--format", "csv", "--table", "kernels"]));
    let lines: Vec<_> = csv.lines().collect();
    assert!(
        lines.len() == 3 && lines[1].contains("sgemm_nn") && lines[1].contains(",1200,"),
        "{csv}"
    );
    assert!(text(&mut analyze(&folder, &["run.json", "--rows", "1"])).contains("1 more row"));
}

#[test]
fn a_trace_can_come_from_a_pipe_and_go_to_one_that_closes() {
    let folder = folder();
    let mut command = analyze(&folder, &["-", "--format", "json"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(&trace(100)).unwrap();
    let report: Value = serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(report["traces"][0]["summary"]["kernel_time_us"], 600.0);

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = analyze(&folder, &["run.json"]).stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]));
}

#[test]
fn the_output_replaces_no_input_and_a_failure_leaves_none() {
    let folder = folder();
    let path = |name: &str| folder.path().join(name);
    fs::write(path("old.json"), trace(200)).unwrap();
    symlink("run.json", path("link.json")).unwrap();
    for arguments in [
        &["run.json", "-o", "./run.json"][..],
        &["run.json", "-o", "link.json"],
        &["run.json", "--baseline", "old.json", "-o", "old.json"],
        &["run.json", "--mapping", "old.json", "-o", "old.json"],
        &[".", "-o", "old.json"],
    ] {
        fails(&mut analyze(&folder, arguments), 2, &["is an input"]);
    }
    assert_eq!(
        [fs::read(path("run.json")), fs::read(path("old.json"))].map(Result::unwrap),
        [trace(300), trace(200)]
    );

    fs::write(path("kept.md"), "earlier").unwrap();
    for output in ["kept.md", "new.md"] {
        fails(&mut analyze(&folder, &["absent.json", "-o", output]), 1, &["absent.json"]);
    }
    assert_eq!(fs::read(path("kept.md")).unwrap(), b"earlier");
    assert_eq!(names_in(folder.path()), ["kept.md", "link.json", "old.json", "run.json"]);

    // A report that lies among its traces is not one of them.
    for output in ["report.json", "report.json", "report.csv", "report.csv"] {
        succeeds(&mut analyze(&folder, &[".", "-o", output]));
    }
}

#[test]
fn bad_input_exits_with_1_and_wrong_usage_with_2() {
    let folder = folder();
    let host_only =
        r#"[{"ph":"X","cat":"cpu_op","name":"aten::mm","pid":1,"tid":1,"ts":0,"dur":5}]"#;
    for (name, content) in [("empty", ""), ("words", "Dear reader,\n"), ("host", host_only)] {
        fs::write(folder.path().join(name), content).unwrap();
    }
    for (arguments, status, words) in [
        (&["empty"][..], 1, "empty: the file is empty"),
        (&["words"], 1, "words: not a trace"),
        (&["host"], 1, "no GPU events"),
        (&["run.json", "--baseline", "words"], 1, "words: not a trace"),
        (&["run.json", "-o", "absent/out.md"], 1, "cannot write to absent/out.md"),
        (&[], 2, "PATH"),
        (&["run.json", "--format", "pdf"], 2, "xlsx"),
        (&["run.json", "-o", "."], 2, "is a folder"),
        (&["run.json", "--table", "kernels"], 2, "--format csv"),
        (&["run.json", "--format", "csv", "--table", "lunch"], 2, "it has: Findings"),
        (&["run.json", "--explain"], 2, "--llm-url"),
        (&["-", "--baseline", "-"], 2, "only once"),
    ] {
        fails(&mut analyze(&folder, arguments), status, &[words]);
    }
}

#[test]
fn a_sweep_goes_on_past_a_bad_run_and_keeps_its_results_where_it_is_told() {
    let folder = private_folder();
    for (run, bytes) in [("a", trace(100)), ("b", Vec::new()), ("c", trace(300))] {
        fs::create_dir_all(folder.path().join("runs").join(run)).unwrap();
        fs::write(folder.path().join("runs").join(run).join("trace.json"), bytes).unwrap();
    }
    let sweep = |root, more: &[&str]| {
        let mut command =
            analyze(&folder, &[root, "--sweep", "--jobs", "2", "--cache-dir", "kept"]);
        command.args(more);
        command
    };
    let each = |report: &Value, key| {
        report["runs"].as_array().unwrap().iter().map(|run| run[key].clone()).collect::<Value>()
    };
    let first = json_of(&mut sweep("runs", &["--no-cache"]));
    assert_eq!(each(&first, "kernel_time_us"), json!([600.0, null, 1400.0]));
    assert_eq!(names_in(folder.path()), ["runs"]);
    assert_eq!(text(&mut sweep("runs", &["--format", "csv"])).lines().count(), 4);
    assert_eq!(each(&json_of(&mut sweep("runs", &[])), "reused"), json!([true, false, true]));

    assert_eq!(sweep("runs/b", &[]).output().unwrap().status.code(), Some(1));
    fails(&mut sweep("runs", &["--baseline", "runs"]), 2, &["one folder"]);
}
