//! The HTTP API.

use serde_json::json;
use warpwatch_profile::{Labels, ProfileType, Selector, folded, pprof};
use warpwatch_testbed::{Tool, require};

use crate::harness::{Reply, Server, http};

const INGEST: &str = "/api/v1/ingest";
const PROFILE: &str = "/api/v1/profile";

#[test]
fn a_profile_goes_in_and_comes_out_in_each_format() {
    let server = Server::start();
    let text = " 5\nmain (/a.py:3);mm (libtorch.so) 70\nmain (/a.py:4);saxpy<float> (gpu) 30\n";
    server
        .post(INGEST, &[("labels", r#"{service="a"}"#), ("duration", "10s")], "", text.as_bytes())
        .json();
    assert_eq!(server.folded("cpu", "{}"), text);
    assert_eq!(server.folded("off_cpu", "{}"), "");

    let flame = server.get(PROFILE, &[]).json();
    assert_eq!(
        json!([flame["unit"], flame["total"], flame["coverage"]["ratio"]]),
        json!(["ns", 105, 1.0])
    );
    assert_eq!(flame["nodes"]["parent"], json!([-1, -1, 1, -1, 3]));
    assert_eq!(flame["nodes"]["self"], json!([5, 0, 70, 0, 30]));
    assert_eq!(
        flame["frames"][1],
        json!({"kind": "python", "name": "main", "file": "/a.py", "line": 3, "text": "main (/a.py:3)"})
    );
    assert_eq!(server.get(PROFILE, &[("max_nodes", "1")]).json()["nodes"]["total"], json!([105]));

    let exported = server.get(PROFILE, &[("format", "pprof")]).body;
    server.post(INGEST, &[("labels", r#"{service="b"}"#)], "", &exported).json();
    assert_eq!(server.folded("cpu", r#"{service="b"}"#), text);
}

#[test]
fn other_profilers_files_keep_their_stacks_in_the_database() {
    let corpus = require!(Tool::Corpus);
    let server = Server::start();
    for (file, profile_type) in [("go_cpu", ProfileType::Cpu), ("go_heap", ProfileType::GpuAlloc)] {
        let bytes = std::fs::read(corpus.join(format!("pprof/{file}.pb.gz"))).unwrap();
        server.post(INGEST, &[("type", profile_type.name())], "", &bytes).json();
        let sent = pprof::read(&bytes, profile_type, None).unwrap().profile;
        assert_eq!(server.folded(profile_type.name(), "{}"), folded::write(&sent));
    }
}

#[test]
fn more_stacks_and_frames_than_one_lookup_holds_all_come_back() {
    let server = Server::start();
    let lines: Vec<_> = (10_000..25_000).map(|n| format!("main;f{n};g{n} {n}\n")).collect();
    server.ingest("", &lines.concat());
    assert!(server.folded("cpu", "{}") == lines.concat());
}

#[test]
fn a_range_holds_the_batches_that_start_in_it_and_a_gap_is_not_zero() {
    let server = Server::start();
    for (host, time, body) in [
        ("a", "1700000000", "f 1"),
        ("b", "1700000009", "f 2"),
        ("a", "1700000020", "f 0"),
        ("a", "1700000030", "f 8"),
    ] {
        let labels = format!("{{service='s',host='{host}'}}");
        server
            .post(
                INGEST,
                &[("labels", &labels), ("time", time), ("duration", "1s")],
                "",
                body.as_bytes(),
            )
            .json();
    }
    let range = [("from", "2023-11-14T22:13:20Z"), ("to", "1700000030000")];
    let get = |path, more: &[(&str, &str)]| server.get(path, &[&range, more].concat()).json();
    assert_eq!(get(PROFILE, &[])["total"], 3);

    let whole = get("/api/v1/series", &[]);
    assert_eq!(
        whole["times"],
        json!([1_700_000_000_000_u64, 1_700_000_010_000_u64, 1_700_000_020_000_u64])
    );
    let (three, two) = (json!([null, null, null]), json!([null, null]));
    assert_eq!(
        whole["series"],
        json!([{"labels": {}, "values": [3, null, 0], "coverage": [1.0, null, 1.0], "low": three, "high": three}])
    );
    assert_eq!(
        get("/api/v1/series", &[("group_by", "host"), ("step", "20s")])["series"],
        json!([
            {"labels": {"host": "a"}, "values": [1, 0], "coverage": [1.0, 1.0], "low": two, "high": two},
            {"labels": {"host": "b"}, "values": [2, null], "coverage": [1.0, null], "low": two, "high": two},
        ])
    );

    assert_eq!(
        get("/api/v1/labels", &[]),
        json!({"labels": {"host": ["a", "b"], "service": ["s"]}, "types": ["cpu"]})
    );
    assert_eq!(
        get("/api/v1/labels", &[("name", "host"), ("query", "host!='a'")])["labels"],
        json!({"host": ["b"]})
    );
    assert_eq!(get("/api/v1/labels", &[("type", "gpu_wait")])["labels"], json!({}));
    assert_eq!(server.get("/api/v1/labels", &[]).json(), json!({"labels": {}, "types": []}));
    assert_eq!(server.get(PROFILE, &[]).json()["coverage"], json!(null));
}

#[test]
fn requests_with_one_idempotency_key_count_once() {
    let server = Server::start();
    let send = |key, body: &str| server.post(INGEST, &[("time", "now-1s")], key, body.as_bytes());
    std::thread::scope(|threads| {
        for _ in 0..8 {
            threads.spawn(|| send("one", "f 1").json());
        }
    });
    send("two", "f 10").json();
    send("", "f 100").json();
    send("", "f 100").json();
    assert_eq!(server.folded("cpu", "{}"), "f 211\n");
    server.sql("OPTIMIZE TABLE samples FINAL");
    send("one", "f 1").json();
    assert_eq!(server.folded("cpu", "{}"), "f 211\n");
    send("one", "f 2").assert_problem(422, "another profile");
}

#[test]
fn hostile_text_stays_text() {
    let server = Server::start();
    let values = [
        "'); DROP TABLE samples; --",
        "\\",
        "\\N",
        "{from:Int64} $ROWS ?",
        "a\r\n--b\t\0",
        "<script>é",
        "a",
        "ab",
    ];
    let frame = "x'\"\\ <img src=x> ? {a:String} (\\N.py:1)";
    let labels =
        values.map(|value| Labels::from_pairs([("service", value), ("note", value)]).unwrap());
    for (bit, labels) in labels.iter().enumerate() {
        server.ingest(&labels.to_string(), &format!("{frame} {}", 1 << bit));
        assert_eq!(server.folded("cpu", &labels.to_string()), format!("{frame} {}\n", 1 << bit));
    }
    let mut sorted = values;
    sorted.sort_unstable();
    assert_eq!(server.get("/api/v1/labels", &[]).json()["labels"]["note"], json!(sorted));

    // ClickHouse's regular expressions must pick the same series as the agent's.
    for pattern in
        ["a", "a|ab", "a.*", "(?i)AB|x", "ab?", ".*é", r"\\N?", "", ".+", "[^a].*", "(a)(b)|<.*"]
    {
        for text in [format!("note=~`{pattern}`"), format!("service!~`{pattern}`, absent=''")] {
            let selector: Selector = text.parse().unwrap();
            let expected: u64 =
                (0..).zip(&labels).map(|(bit, one)| u64::from(selector.matches(one)) << bit).sum();
            assert_eq!(
                server.get(PROFILE, &[("query", &text)]).json()["total"],
                expected,
                "{text}"
            );
        }
    }
}

#[test]
fn a_bad_request_gets_a_problem_that_names_the_cause() {
    let server = Server::start();
    server.ingest("a='b'", "f 1");
    for (path, name, value, words) in [
        (PROFILE, "query", "{a=b}", "malformed selector at character 4"),
        (PROFILE, "query", "a=~'(?x)b'", "RE2"),
        (PROFILE, "from", "now+1h", "reversed"),
        (PROFILE, "to", "noon", "to: \"noon\" is not a time"),
        (PROFILE, "type", "wall", "use one of cpu"),
        (PROFILE, "format", "svg", "folded"),
        (PROFILE, "max_nodes", "0", "max_nodes"),
        (PROFILE, "querry", "{}", "unknown parameter \"querry\""),
        ("/api/v1/series", "step", "0s", "step"),
        ("/api/v1/series", "step", "1ms", "longer step"),
        ("/api/v1/series", "group_by", "a-b", "not a label name"),
    ] {
        server.get(path, &[(name, value)]).assert_problem(400, words);
    }
    server.get("/api/v1/nothing", &[]).assert_problem(404, "no such route");
    server.get(INGEST, &[]).assert_problem(405, "GET");
    server.post(INGEST, &[], "", b"").assert_problem(400, "empty");
    server.post(INGEST, &[], "", b"f 1\ng").assert_problem(400, "line 2");
    server.post(INGEST, &[], "", b"\x1f\x8b").assert_problem(400, "gzip");
    server.post(INGEST, &[("labels", "a=~'b'")], "", b"f 1").assert_problem(400, "use =");
    server.post(INGEST, &[], "", &vec![b'\n'; (64 << 20) + 1]).assert_problem(413, "64 MiB");
    assert_eq!(server.folded("cpu", "{}"), "f 1\n");
}

#[test]
fn every_described_route_but_health_needs_the_token() {
    let mut server = Server::start();
    let description = server.get("/api/v1/openapi.json", &[]).json();
    let paths = description["paths"].as_object().unwrap();
    let send = |server: &Server, path: &str| match paths[path].get("post") {
        Some(_) => server.post(&path.replace("{id}", "1"), &[], "", b""),
        None => server.get(path, &[]),
    };
    for path in paths.keys() {
        assert!(
            !String::from_utf8_lossy(&send(&server, path).body).contains("no such route"),
            "{path}"
        );
    }
    server.token = "wrong".into();
    let open: Vec<_> = paths.keys().filter(|path| send(&server, path).status != 401).collect();
    assert_eq!(open, ["/healthz", "/readyz"]);
    Reply::new(http().get(format!("{}{PROFILE}", server.url)).call()).assert_problem(401, "Bearer");

    let page = server.get("/explore", &[]);
    assert!(
        page.headers["content-security-policy"]
            .to_str()
            .unwrap()
            .starts_with("default-src 'self';")
    );
    assert_eq!(page.headers["referrer-policy"], "no-referrer");
    assert!(page.text().starts_with("<!doctype html>"));
    server.get("/assets/gone.js", &[]).assert_problem(404, "no such route");
}
