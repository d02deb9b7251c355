//! What is refused, and the words for it.

use warpwatch_trace::limits;

use super::{gzip, kernel, span, trace, try_read};

#[track_caller]
fn refused(bytes: impl AsRef<[u8]>, words: &str) {
    let message = try_read(bytes.as_ref()).map(|_| ()).unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

#[test]
fn a_file_with_nothing_in_it_is_called_empty() {
    for bytes in [vec![], b" \r\n".to_vec(), "\u{feff}".into(), gzip("")] {
        refused(bytes, "the file is empty");
    }
}

#[test]
fn a_file_that_is_no_trace_is_described() {
    for (text, words) in [
        ("[INFO] started\n", r#"not a trace: it is text that begins "[INFO] started""#),
        (r#"{"config": {}, "rank_id": 0}"#, r#"no "traceEvents" list (keys: "config", "rank_id")"#),
        (r#"[{"a": 1}, {"a": 2}]"#, "not a trace: it is a list of something other"),
        ("PK\x03\x04....", "a zip archive"),
        ("version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("\0\x01\x02", "binary data"),
    ] {
        refused(text, words);
        refused(gzip(text), words);
    }
}

#[test]
fn a_trace_with_no_gpu_events_says_what_it_holds() {
    let only = |category| trace(&[span(category, "x", 1, 1, "")]);
    refused(only("cpu_op"), "no GPU events: it holds only 1 events of the host; add `Profiler");
    refused(only("cuda_runtime"), "nothing ran on a device");
    refused(only("cuda_profiler_range"), "CUPTI hardware counters");
    refused(only("mtia_ccp_events"), "MTIA");
    refused(trace(&[]), "no GPU events: its list of events is empty");
    refused(&trace(&[kernel("k", 1)])[..40], "no GPU events: it is cut off");
}

#[test]
fn a_gzip_stream_that_fails_its_checksum_is_not_trusted() {
    let mut packed = gzip(trace(&[kernel("k", 1)]));
    let checksum = packed.len() - 8;
    packed[checksum] ^= 1;
    refused(packed, "the gzip stream is damaged");
}

#[test]
fn nesting_is_refused_only_past_the_limit() {
    // The event and its arguments are two levels.
    let nested = |depth: usize| {
        let value = "[".repeat(depth - 2) + &"]".repeat(depth - 2);
        trace(&[span("kernel", "k", 1, 1, &format!(r#""a": {value}"#))])
    };
    assert!(try_read(nested(limits::NESTING).as_bytes()).is_ok());
    refused(nested(limits::NESTING + 1), "limit of 128 levels");
    refused("[".repeat(1 << 20), "limit of 128 levels");
    refused(r#"{"a":"#.repeat(1 << 18), "limit of 128 levels");
}

#[test]
fn a_gzip_bomb_is_refused_long_before_its_end() {
    let bomb = [gzip(r#"{"traceEvents": ["#), gzip(" ".repeat(1 << 22)).repeat(4096)].concat();
    refused(bomb, "500 times its size");
}

#[test]
fn one_endless_value_is_refused() {
    let start = gzip(r#"{"traceEvents": [{"name": ""#);
    refused([start, gzip("x".repeat(1 << 22)).repeat(20)].concat(), "limit of 64 MiB");
}

#[test]
fn a_file_past_the_limit_is_refused_unread() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(limits::FILE_BYTES + 1).unwrap();
    let error = warpwatch_trace::read::read(file.path(), &|_| panic!("it was read")).unwrap_err();
    assert!(error.to_string().ends_with("larger than the limit of 16 GiB"), "{error}");
}

#[test]
fn json_that_is_nearly_a_token_trace_is_told_what_one_needs() {
    for json in [r#"{"tokens": ["a", "b"]}"#, r#"{"events": []}"#] {
        refused(json, r#""tokens" with "operations""#);
    }
}
