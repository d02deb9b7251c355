//! Traces that are not valid JSON, or whose times cannot be right.

use super::{gzip, kernel, names, span, timeline, trace};

fn between_two(event: String) -> String {
    trace(&[kernel("before", 1), event, kernel("after", 30)])
}

#[test]
fn a_name_that_was_not_escaped_is_read_as_it_was_written() {
    for name in [
        r#"say "hi""#,
        r#"f("a", "b")"#,
        r#"step {"name": "x"} done"#,
        r"C:\Users\new\train.py",
        r"C:\temp\",
        "two\nlines\u{1}\0",
    ] {
        let read = timeline(between_two(kernel(name, 10)));
        assert_eq!(names(&read), ["before", name, "after"]);
        assert_eq!((read.source.repaired_events, read.source.skipped_events), (1, 0), "{name}");
    }
}

#[test]
fn bytes_that_are_not_utf8_become_replacement_characters() {
    let mut bytes = between_two(kernel("a#b", 10)).into_bytes();
    *bytes.iter_mut().find(|byte| **byte == b'#').unwrap() = 0xff;
    let read = timeline(bytes);
    assert_eq!((names(&read)[1], read.source.repaired_events), ("a\u{fffd}b", 1));
}

#[test]
fn arguments_that_are_not_json_do_not_cost_the_others() {
    for bad in [r#""a": N/A"#, r#""a": -inf"#, r#""a": "#, r#""a": [nan, "x"y", 0x1f,]"#, ""] {
        let read =
            timeline(between_two(span("kernel", "k", 10, 1, &format!(r#"{bad}, "stream": 7,"#))));
        assert_eq!((read.work[1].stream, read.source.repaired_events), (7, 1), "{bad}");
    }
}

#[test]
fn an_event_beyond_repair_is_skipped_and_its_neighbours_are_not() {
    let whole = span("kernel", "lost", 10, 1, r#""grid": [1, 2, 3]"#);
    let cuts = (1..whole.len()).map(|length| whole[..length].to_owned());
    for event in cuts.chain(["7", "null", "<<<<<<< HEAD"].map(String::from)) {
        let read = timeline(between_two(event.clone()));
        assert_eq!(names(&read), ["before", "after"], "{event}");
        assert_eq!(read.source.skipped_events, 1, "{event}");
    }
}

#[test]
fn a_windows_path_in_the_header_does_not_cost_the_header() {
    let read = timeline(format!(
        r#"{{"traceName": "C:\Users\me\t.json", "distributedInfo": {{"rank": 2, "backend": N/A}}, "traceEvents": [{}]}}"#,
        kernel("k", 1)
    ));
    assert_eq!((read.source.rank, read.work.len()), (Some(2), 1));
}

#[test]
fn a_trace_that_is_cut_anywhere_keeps_its_whole_events_and_says_so() {
    let text = between_two(kernel("middle", 10));
    let ends: Vec<_> = text.match_indices("{}}").map(|(at, _)| at + 3).collect();
    for length in ends[0]..text.len() {
        let read = timeline(&text[..length]);
        assert_eq!(read.work.len(), ends.iter().filter(|end| **end <= length).count());
        assert!(read.source.notes[0].contains("cut off"), "{length}");
    }
}

#[test]
fn a_gzip_stream_that_is_cut_keeps_what_came_before() {
    for count in [100, 20_000] {
        let events: Vec<_> = (1..=count).map(|at| kernel("k", at * 7919)).collect();
        let packed = gzip(trace(&events));
        let read = timeline(&packed[..packed.len() * 3 / 4]);
        assert!((events.len() / 2..events.len()).contains(&read.work.len()), "{}", read.work.len());
        assert!(read.source.notes[0].starts_with("The gzip stream is cut off"));
    }
}

#[test]
fn a_kernel_that_the_profiler_failed_to_time_does_not_stretch_the_trace() {
    let read = timeline(trace(&[
        kernel("zero", 0),
        kernel("unknown", 5).replace(r#""ts": 5"#, r#""ts": "N/A""#),
        span("kernel", "backwards", 1_700_000_000_000_000, -4, ""),
    ]));
    assert_eq!((names(&read), read.source.skipped_events), (vec!["backwards"], 2));
    assert_eq!(read.source.notes.len(), 2);
}
