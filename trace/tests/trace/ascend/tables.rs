//! Single files, as the profiler writes them and as spreadsheets save them again.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::{KERNELS, error_of, row, trace_at, trace_of, write};

/// The made table with each cell changed, and another separator.
fn resaved(separator: u8, change: impl Fn(&str, &str) -> String) -> String {
    let mut reader = csv::Reader::from_reader(KERNELS.as_bytes());
    let headings = reader.headers().unwrap().clone();
    let mut writer = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
    writer.write_record(&headings).unwrap();
    for record in reader.records() {
        let record = record.unwrap();
        let cells = headings.iter().zip(&record).map(|(heading, cell)| change(heading, cell));
        writer.write_record(cells).unwrap();
    }
    String::from_utf8(writer.into_inner().unwrap()).unwrap()
}

fn with_starts(change: impl Fn(&str) -> String) -> String {
    resaved(
        b',',
        |heading, cell| if heading == "Start Time(us)" { change(cell) } else { cell.into() },
    )
}

#[test]
fn a_step_is_split_as_the_profiler_splits_it_and_a_repeated_collective_counts_once() {
    let trace = trace_of(KERNELS);
    assert_eq!(trace["summary"]["kernel_count"], 5);
    assert_eq!(trace["summary"]["span_us"], 10000.0);
    let expected = json!([{
        "step": 7, "computing_us": 2522.375, "communication_us": 5000.0, "overlapped_us": 700.25,
        "communication_not_overlapped_us": 4299.75, "free_us": 3177.875,
    }]);
    assert_eq!(trace["ascend"]["steps"], expected);
    let expected = json!([
        {"operation": "allreduce", "group": "271", "count": 1, "time_us": 5000.0, "exposed_us": 4299.75},
    ]);
    assert_eq!(trace["ascend"]["hccl"]["operations"], expected);
}

#[test]
fn a_vector_kernel_of_hccl_with_no_collective_around_it_is_kept() {
    let trace = trace_of(KERNELS.replace(
        "COMMUNICATION,1736412474731000.125\t,5000,0,N/A,N/A,N/A,N/A,N/A,N/A\n7,2",
        "COMMUNICATION,1736412474737000.125\t,100,0,N/A,N/A,N/A,N/A,N/A,N/A\n7,2",
    ));
    assert_eq!(trace["ascend"]["steps"][0]["communication_us"], 5100.0);
}

#[test]
fn the_bound_is_the_pipeline_that_leads_by_a_tenth() {
    let trace = trace_of(KERNELS);
    let bounds = ["MatMulV2", "Add", "Cast", "Index"]
        .map(|operator| row(&trace["ascend"]["operators"], "operator", operator)["bound"].clone());
    assert_eq!(bounds, ["cube", "memory", "mixed", "unknown"]);
    assert_eq!(row(&trace["ascend"]["bounds"], "bound", "cube")["time_us"], 1500.25);
}

#[test]
fn time_on_the_ai_cpu_is_exposed_only_where_no_other_kernel_runs() {
    let trace = trace_of(KERNELS);
    assert_eq!(
        trace["ascend"]["ai_cpu"],
        json!({"launches": 1, "time_us": 1000.0, "exposed_us": 800.0})
    );
    let finding = row(&trace["findings"], "kind", "ai_cpu");
    assert_eq!(finding["cost_us"], 800.0);
    assert!(finding["title"].as_str().unwrap().contains("Index"));
    assert_eq!(finding["evidence"][0]["place"], 5);
}

#[test]
fn a_short_kernel_after_a_long_wait_is_only_waiting() {
    let mut trace = trace_of(KERNELS);
    assert_eq!(row(&trace["findings"], "kind", "waiting_hotspot")["cost_us"], 3177.875);
    let waiting = trace["ascend"]["waiting"].take();
    // `Index` waits longer, but runs for 19% of its time.
    assert_eq!(waiting.as_array().unwrap().len(), 1);
    let cast = row(&waiting, "operator", "Cast");
    assert_eq!(
        [&cast["wait_us"], &cast["idle_us"], &cast["behind_communication_us"]],
        [3177.875, 3177.875, 0.0]
    );
}

#[test]
fn a_table_saved_another_way_gives_the_same_report() {
    let commas = |heading: &str, cell: &str| match cell {
        "1500.25" => "1.500,25".to_owned(),
        _ if heading.ends_with("(us)") => cell.replace('.', ","),
        _ => cell.to_owned(),
    };
    let starts_as_text = |heading: &str, cell: &str| match heading {
        "Start Time(us)" => cell.to_owned(),
        _ => commas(heading, cell),
    };
    let (header, rows) = KERNELS.split_once('\n').unwrap();
    let op_summary = header
        .replace(
            ",Name,Type,Accelerator Core,Start Time",
            ",Op Name,OP Type,Task Type,Task Start Time",
        )
        .replace(",Duration(us),Wait", ",Task Duration(us),Task Wait");
    let first_column_last = KERNELS.lines().map(|line| {
        let (first, rest) = line.split_once(',').unwrap();
        [rest, ",", first, "\n"].concat()
    });
    let utf16 = format!("\u{feff}{}", resaved(b'\t', |_, cell| cell.into()));
    let variants: [(&str, Vec<u8>); 10] = [
        ("byte-order mark", format!("\u{feff}{KERNELS}").into()),
        ("UTF-16 and tabs", utf16.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("CRLF", KERNELS.replace('\n', "\r\n").into()),
        ("CR", KERNELS.replace('\n', "\r").into()),
        ("decimal commas", resaved(b';', commas).into()),
        ("decimal commas but in text", resaved(b';', starts_as_text).into()),
        ("thousands", KERNELS.replace(",5000,", ",\"5,000\",").into()),
        ("capitals", format!("{}\n{rows}", header.to_uppercase()).into()),
        ("reordered", first_column_last.collect::<String>().into()),
        ("op_summary", format!("{op_summary}\n{rows}").into()),
    ];
    let expected = trace_of(KERNELS);
    for (name, content) in variants {
        assert_eq!(trace_of(content), expected, "{name}");
    }
}

#[test]
fn titles_and_blank_rows_only_move_the_lines_that_are_cited() {
    let trace =
        trace_of(format!("Kernels of run 3,,\r\n\r\n{}", KERNELS.replace('\n', "\r\n,,\r\n")));
    assert_eq!(trace["ascend"], trace_of(KERNELS)["ascend"]);
    assert_eq!(trace["source"]["skipped_events"], 0);
    assert_eq!(row(&trace["findings"], "kind", "ai_cpu")["evidence"][0]["place"], 11);
}

/// Every key of a report, at any depth.
fn keys(value: &Value) -> Vec<&str> {
    match value {
        Value::Object(map) => {
            map.iter().flat_map(|(key, own)| [vec![key.as_str()], keys(own)].concat()).collect()
        }
        Value::Array(items) => items.iter().flat_map(keys).collect(),
        _ => Vec::new(),
    }
}

#[test]
fn start_times_that_a_spreadsheet_cut_leave_the_durations_and_no_timeline() {
    let cut = with_starts(|start| format!("{}0", &start[..15]));
    let shown = with_starts(|_| "1.73641E+15".into());
    for (content, example) in [(cut, "1736412474730000"), (shown, "1.73641E+15")] {
        let trace = trace_of(content);
        assert_eq!(trace["summary"]["kernel_count"], 5);
        assert_eq!(trace["summary"]["kernel_time_us"], 7522.375);
        assert_eq!(trace["kernels"].as_array().unwrap().len(), 5);
        assert_eq!(trace["ascend"]["operators"], trace_of(KERNELS)["ascend"]["operators"]);
        let note = trace["source"]["notes"][0].as_str().unwrap();
        assert!(note.contains("start times") && note.contains(example), "{note}");
        let keys = keys(&trace);
        for timed in
            ["span_us", "busy_us", "start_us", "idle_us", "exposed_us", "free_us", "alone_us"]
        {
            assert!(!keys.contains(&timed), "{timed} in {trace:#}");
        }
    }
}

#[test]
fn a_number_that_reads_two_ways_is_an_error_that_names_its_line() {
    let doubtful = "Name,Accelerator Core,Start Time(us),Duration(us)\nAdd,AI_CORE,5,\"1,250\"\n";
    assert!(error_of(doubtful).contains("line 2: \"1,250\" may have a decimal comma"));
    let mixed = KERNELS.replace(",12.125,", ",\"12,5\",");
    assert!(error_of(&mixed).contains("line 6: \"12,5\" has another decimal mark"));
}

#[test]
fn a_row_that_was_cut_off_is_counted_and_named() {
    let trace = trace_of(&KERNELS[..KERNELS.rfind("0,3177").unwrap()]);
    assert_eq!([&trace["summary"]["kernel_count"], &trace["source"]["skipped_events"]], [4, 1]);
    assert!(trace["source"]["notes"][0].as_str().unwrap().contains("line 7"));
}

#[test]
fn a_table_that_cannot_be_used_says_why() {
    assert!(error_of(KERNELS.lines().next().unwrap()).contains("no GPU events"));
    assert!(
        error_of(&KERNELS.replace("Duration(us)", "Length")).contains("no column \"Duration(us)\"")
    );
    let details =
        "Name,Input Shapes,Host Self Duration(us),Device Self Duration(us)\naten::mm,,3,0\n";
    assert!(error_of(details).contains("operator_details.csv; pass the profile's folder"));
}

#[test]
fn the_profilers_totals_alone_give_their_own_figures_and_no_timeline() {
    let statistic = trace_of(
        "OP Type,Core Type,Count,Total Time(us)\nAdd,AI_VECTOR_CORE,3,25\nMatMul,AI_CORE,2,75\nTotal,,5,100\n",
    );
    assert_eq!(statistic["ascend"]["operators"][0]["share"], 0.75);
    let steps = trace_of("Step,Computing,Overlapped,Communication,Free\n4,10.5,2,7,1\n");
    assert_eq!(steps["ascend"]["steps"][0]["communication_not_overlapped_us"], 5.0);
    let modules = trace_of(
        "Device_id,Component,Timestamp(us),Total Reserved(KB),Device\n0,HCCL,1,2048,NPU:0\n0,HCCL,2,1024,NPU:0\n",
    );
    assert_eq!(modules["ascend"]["hbm"]["modules"][0]["reserved_bytes"], 2 << 20);
    for trace in [statistic, steps, modules] {
        let keys = keys(&trace);
        assert!(!keys.contains(&"span_us") && !keys.contains(&"kernel_count"), "{trace:#}");
    }
}

#[test]
fn hccl_totals_and_sdma_are_not_counted_again() {
    let link = |size: f64, time: f64| json!({"Transit Size(MB)": size, "Transit Time(ms)": time});
    let operation = json!({
        "Communication Time Info": {"Elapse Time(ms)": 5, "Transit Time(ms)": 1, "Wait Time(ms)": 3.5},
        "Communication Bandwidth Info":
            {"HCCS": link(20.0, 1.0), "PCIE": link(5.0, 0.5), "SDMA": link(25.0, 1.5), "RDMA": link(0.0, 0.0)},
    });
    let file = json!({"step7": {"p2p": {}, "collective": {
        "hcom_allReduce__271_0_1@11022204950826225271": operation, "Total Op Info": operation,
    }}});
    let trace = trace_of(file.to_string());
    let expected = json!({
        "operations": [{"operation": "allreduce", "group": "271", "count": 1, "time_us": 5000.0,
            "transit_us": 1000.0, "wait_us": 3500.0}],
        "links": [
            {"link": "HCCS", "size_bytes": 20_000_000, "transit_us": 1000.0, "bytes_per_second": 2e10},
            {"link": "PCIE", "size_bytes": 5_000_000, "transit_us": 500.0, "bytes_per_second": 1e10},
        ],
    });
    assert_eq!(trace["ascend"]["hccl"], expected);
    assert_eq!(row(&trace["findings"], "kind", "hccl_stall")["cost_us"], 4000.0);
}

#[test]
fn a_table_that_stops_among_a_rows_counters_is_cut_off_but_a_short_or_unended_row_is_not() {
    let cut = &KERNELS[..KERNELS.rfind(".6,1").unwrap()];
    let mut packed = GzEncoder::new(Vec::new(), Compression::default());
    packed.write_all(cut.as_bytes()).unwrap();
    packed.flush().unwrap();
    for content in [cut.as_bytes(), packed.get_ref()] {
        let trace = trace_of(content);
        assert_eq!(trace["summary"]["kernel_count"], 4);
        assert_eq!(trace["source"]["cut_off"], true);
        assert!(trace["source"]["notes"][0].as_str().unwrap().contains("cut off in line 7"));
    }
    for whole in [KERNELS.trim_end(), &format!("{cut}\n")] {
        let trace = trace_of(whole);
        assert_eq!(trace["summary"]["kernel_count"], 5);
        assert_eq!(trace["source"]["notes"], json!([]));
    }
}

#[test]
fn a_table_that_stops_before_the_trace_view_does_says_how_many_kernels_it_lacks() {
    let process =
        json!({"ph": "M", "name": "process_name", "pid": 9, "args": {"name": "Ascend Hardware"}});
    let kernel = |at: usize| {
        json!({"ph": "X", "name": "Add", "pid": 9, "tid": 2, "ts": format!("{at}1.125"), "dur": 5,
            "args": {"Task Type": "AI_CORE"}})
    };
    let view: Value = [process].into_iter().chain((1..=20).map(kernel)).collect();
    let notes = |rows: usize| {
        let folder = tempfile::tempdir().unwrap();
        let rows: Vec<_> = (1..=rows).map(|at| format!("Add,AI_CORE,{at}1.125,5\n")).collect();
        let table = format!("Name,Accelerator Core,Start Time(us),Duration(us)\n{}", rows.concat());
        write(folder.path(), "kernel_details.csv", table);
        write(folder.path(), "trace_view.json", view.to_string());
        trace_at(folder.path())["source"]["notes"].to_string()
    };
    assert!(notes(8).contains("the trace view has 12 kernels after"), "{}", notes(8));
    assert_eq!(notes(20), "[]");
}

#[test]
fn an_empty_table_in_a_folder_is_called_empty() {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), "kernel_details.csv", "");
    let error = warpwatch_trace::read::read(folder.path(), &|_| ()).unwrap_err().to_string();
    assert!(error.ends_with("kernel_details.csv: the file is empty"), "{error}");
}
