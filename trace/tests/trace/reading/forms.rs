//! The forms that valid traces take.

use warpwatch_trace::Nanos;
use warpwatch_trace::timeline::WorkKind;

use super::{gzip, kernel, names, span, stack, timeline, trace, try_read};

#[test]
fn a_trace_from_2021_is_read_from_a_bare_array() {
    let read = timeline(
        r#"[{"ph": "X", "cat": "Operator", "name": "aten::mm", "pid": 9, "tid": "40", "ts": 1606910596297000, "dur": 30},
        {"ph": "X", "cat": "Kernel", "name": "gemm", "pid": 2, "tid": "stream 7", "ts": 1606910596297020.001,
         "dur": 4, "args": {"correlation": 5}},
        {"ph": "X", "cat": "Runtime", "name": "cudaLaunchKernel", "pid": 9, "tid": 40, "ts": 1606910596297010,
         "dur": 3, "args": {"correlation": 5}}]"#,
    );
    let work = read.work[0];
    assert_eq!((work.device, work.stream, work.span.start), (2, 7, Nanos(20_001)));
    assert_eq!(stack(&read, 0), ["cudaLaunchKernel", "aten::mm"]);
    assert_eq!(read.source.unix_origin, Some(Nanos(1_606_910_596_297_000_000)));
}

#[test]
fn header_keys_may_follow_the_events() {
    let read = timeline(format!(
        r#"{{"traceEvents": [{}], "distributedInfo": {{"rank": "3", "world_size": 8}},
        "baseTimeNanoseconds": 1700000000000000000, "deviceProperties": [{{"id": 1, "name": "H100", "numSms": 132}}]}}"#,
        kernel("k", 2)
    ));
    assert_eq!((read.source.rank, read.source.world_size), (Some(3), Some(8)));
    assert_eq!(read.source.unix_origin, Some(Nanos(1_700_000_000_000_002_000)));
    assert_eq!((&*read.devices[0].name, read.devices[0].multiprocessors), ("H100", Some(132)));
}

#[test]
fn numbers_may_be_strings_and_the_stream_may_be_the_thread() {
    let read = timeline(
        r#"[{"ph": "X", "cat": "kernel", "name": "k", "pid": "0", "tid": "13", "ts": "1.5e2", "dur": "2.250",
          "args": {"grid": "[4, 2, 1]", "registers per thread": "32"}},
        {"ph": "X", "cat": "memcpy", "name": "c", "pid": "0", "tid": "14", "ts": "160", "dur": "1", "args": {"bytes": "64"}},
        {"ph": "X", "cat": "memset", "name": "s", "pid": "0", "tid": "14", "ts": "170"},
        {"ph": "X", "cat": "cuda_sync", "name": "wait", "pid": "0", "tid": "14", "ts": "180", "dur": "9"}]"#,
    );
    let seen: Vec<_> = read.work.iter().map(|w| (w.kind, w.stream, w.span.length().0)).collect();
    assert_eq!(
        seen,
        [(WorkKind::Kernel, 13, 2250), (WorkKind::Copy, 14, 1000), (WorkKind::Memset, 14, 0)]
    );
    let detail = |at: usize| read.detail(&read.work[at]).unwrap();
    assert_eq!((detail(0).grid, detail(0).registers), (Some([4, 2, 1]), Some(32)));
    assert_eq!(detail(1).bytes, Some(64));
}

#[test]
fn a_rocm_copy_has_the_size_of_its_call_and_a_rocm_kernel_has_no_grid() {
    let read = timeline(trace(&[
        span("gpu_memcpy", "Memcpy HtoD", 5, 1, r#""correlation": 1, "kind": "HtoD""#),
        span("cuda_runtime", "hipMemcpy", 1, 9, r#""correlation": 1, "size": "2560""#),
        span(
            "kernel",
            "k",
            9,
            1,
            r#""kind": "Dispatch Kernel", "grid": [512, 1, 1], "block": [64, 1, 1]"#,
        ),
    ]));
    assert_eq!(read.detail(&read.work[0]).unwrap().bytes, Some(2560));
    assert_eq!(read.detail(&read.work[1]).unwrap().grid, None);
}

#[test]
fn the_size_of_a_collective_is_its_larger_side() {
    let args = r#""Collective name": "_allgather_base", "In msg nelems": 10, "Out msg nelems": 80,
        "dtype": "BFloat16", "Group size": 8, "Process Group Name": "3""#;
    let read = timeline(trace(&[span("kernel", "nccl", 1, 1, args)]));
    let collective = read.detail(&read.work[0]).unwrap().collective.as_ref().unwrap();
    assert_eq!((collective.bytes, collective.group_size), (Some(160), Some(8)));
    assert_eq!(&read.names[collective.group.unwrap()], "3");
}

#[test]
fn the_memory_of_cuda_and_rocm_devices_is_kept_and_the_hosts_is_not() {
    let instant = |name, kind, bytes| {
        format!(
            r#"{{"ph": "i", "name": "{name}", "ts": 3, "args": {{"Device Type": {kind}, "Device Id": 0, "Bytes": {bytes}}}}}"#
        )
    };
    let read = timeline(trace(&[
        kernel("k", 1),
        instant("[memory]", 0, 4),
        instant("[memory]", 6, -8),
        instant("[OutOfMemory]", 1, 16),
    ]));
    let seen: Vec<_> = read.memory.iter().map(|one| (one.change, one.out_of_memory)).collect();
    assert_eq!(seen, [(Some(-8), false), (Some(16), true)]);
}

#[test]
fn each_end_closes_the_last_beginning_on_its_track() {
    let read = timeline(
        r#"[{"ph": "B", "cat": "kernel", "name": "a", "pid": 0, "tid": 1, "ts": 1},
        {"ph": "B", "cat": "kernel", "name": "b", "pid": 0, "tid": 2, "ts": 2},
        {"ph": "B", "cat": "other", "name": "x", "pid": 0, "tid": 1, "ts": 3},
        {"ph": "E", "pid": 0, "tid": 1, "ts": 4}, {"ph": "E", "pid": 0, "tid": 1, "ts": 11},
        {"ph": "E", "pid": 0, "tid": 2, "ts": 22},
        {"ph": "B", "cat": "kernel", "name": "open", "pid": 0, "tid": 1, "ts": 30}]"#,
    );
    let lengths: Vec<_> = read.work.iter().map(|work| work.span.length().0).collect();
    assert_eq!((lengths, read.source.skipped_events), (vec![10_000, 20_000], 1));
}

#[test]
fn the_encoding_and_the_packing_do_not_matter() {
    let text = trace(&[kernel("größe", 1), kernel("核", 9)]);
    let marked = format!("\u{feff}{text}");
    let (first, second) = text.as_bytes().split_at(40);
    for bytes in [
        marked.clone().into_bytes(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        gzip(&marked),
        gzip(gzip(&text)),
        [gzip(first), gzip(second), vec![0; 512]].concat(),
        format!("{}{text}", " ".repeat(100_000)).into_bytes(),
    ] {
        let read = timeline(bytes);
        assert_eq!(names(&read), ["größe", "核"]);
        assert_eq!((read.source.repaired_events, read.source.notes.len()), (0, 0));
    }
}

#[test]
fn a_name_of_several_megabytes_is_read_whole() {
    let name = "核".repeat(1 << 20);
    let read = timeline(trace(&[kernel(&name, 1), kernel("next", 9)]));
    assert!(names(&read) == [&name, "next"] && read.source.repaired_events == 0);
}

#[test]
fn a_launch_is_the_runtime_call_and_not_the_driver_call_within_it() {
    let read = timeline(trace(&[
        span("cuda_runtime", "cudaLaunchKernel", 1, 9, r#""correlation": 4"#),
        span("cuda_driver", "cuLaunchKernel", 2, 5, r#""correlation": 4"#),
        span("kernel", "k", 20, 1, r#""correlation": 4"#),
    ]));
    assert_eq!(stack(&read, 0), ["cudaLaunchKernel"]);
}

#[test]
fn a_stack_survives_annotations_that_cross_frames_and_times_that_are_rounded() {
    let read = timeline(trace(&[
        span("python_function", "main", 1, 500, ""),
        span("python_function", "__enter__", 10, 10, ""),
        span("user_annotation", "step", 15, 200, ""),
        span("cpu_op", "earlier", 30, 11, ""),
        span("cpu_op", "linear", 40, 20, ""),
        span("cpu_op", "addmm", 45, 16, ""),
        span("cuda_runtime", "launch", 55, 9, r#""correlation": 1"#),
        span("kernel", "k", 70, 1, r#""correlation": 1"#),
    ]));
    assert_eq!(stack(&read, 0), ["launch", "addmm", "linear", "step", "main"]);
}

/// The events of one process, whose ids are the same as every other's.
fn process(host: &str, device: &str, name: &str) -> Vec<String> {
    let on = |pid: &str, event: String| event.replace(r#""pid": 1"#, &format!(r#""pid": "{pid}""#));
    let launch = |id: i64| {
        let args = format!(r#""correlation": {id}"#);
        let call = span("cuda_runtime", name, id * 10, 1, &args);
        [on(device, span("kernel", name, id * 10 + 5, 1, &args)), on(host, call)]
    };
    (1..=3).flat_map(launch).collect()
}

#[test]
fn a_merged_trace_gives_a_timeline_for_each_labelled_rank() {
    let events = [process("[TP10] 77", "[TP10] 0", "ten"), process("[TP02] 77", "[TP02] 0", "two")];
    let ranks = try_read(trace(&events.concat()).as_bytes()).unwrap();
    let seen: Vec<_> =
        ranks.iter().map(|one| (one.source.rank, names(one), stack(one, 0))).collect();
    assert_eq!(
        seen,
        [(Some(2), vec!["two"; 3], vec!["two"]), (Some(10), vec!["ten"; 3], vec!["ten"])]
    );
}

#[test]
fn processes_that_share_correlation_ids_keep_their_own_launches() {
    let read = timeline(trace(&[process("70", "0", "one"), process("71", "1", "other")].concat()));
    let launches: Vec<_> = (0..6).map(|at| stack(&read, at)[0]).collect();
    assert_eq!(launches, names(&read));
    assert!(read.source.notes[0].starts_with("2 processes"));
}
