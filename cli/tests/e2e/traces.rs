//! `/api/v1/traces`. One server takes all of it, since each start is slow.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::analyze::{analyze, folder, trace};
use crate::harness::{Reply, Server, TOKEN, http, succeeds};

const TRACES: &str = "/api/v1/traces";

fn gzip(bytes: &[u8], level: Compression) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), level);
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn route(item: &Value) -> String {
    format!("{TRACES}/{}", item["id"].as_str().unwrap())
}

fn delete(server: &Server, item: &Value) -> Reply {
    let request = http().delete(format!("{}{}", server.url, route(item)));
    Reply::new(request.header("Authorization", format!("Bearer {TOKEN}")).call())
}

/// The service's `gpu_time` at any time, in nanoseconds.
fn gpu_time(server: &Server, service: &str) -> Value {
    let query = format!("service='{service}'");
    let parameters = [("type", "gpu_time"), ("query", &query), ("from", "0")];
    server.get("/api/v1/profile", &parameters).json()["total"].take()
}

#[test]
fn traces_are_stored_read_and_deleted() {
    let server = Server::start_with(&["--detect-schedule", "off"]);
    an_upload_gives_the_commands_report_and_a_profile(&server);
    a_repeat_counts_once(&server);
    a_large_file_with_an_awkward_name_comes_back_as_it_was(&server);
    deleting_takes_all_of_one_trace_and_nothing_of_another(&server);
    a_refused_upload_names_the_cause_and_stores_nothing(&server);
}

fn an_upload_gives_the_commands_report_and_a_profile(server: &Server) {
    let parameters = [("name", "run.json"), ("labels", "service='train'")];
    let item = server.post(TRACES, &parameters, "", &trace(300)).json();
    assert_eq!(item["labels"], json!({"service": "train", "rank": "3"}));
    assert_eq!(item["recorded_at"], "2023-11-14T22:13:20Z");
    assert_eq!(item["summary"]["kernel_count"], 8);
    assert_eq!(server.get(TRACES, &[]).json()["traces"], json!([item]));

    let folded = server.folded("gpu_time", "service='train', rank='3'");
    let lines: Vec<_> = folded.lines().collect();
    assert!(
        lines.len() == 2 && lines.iter().all(|line| line.contains("forward (/app/model.py:40);")),
        "{folded}"
    );
    assert!(
        lines[0].ends_with("relu_kernel (gpu) 200000")
            && lines[1].ends_with("sgemm_nn (gpu) 1200000"),
        "{folded}"
    );

    let folder = folder();
    let printed = |format| succeeds(&mut analyze(&folder, &["run.json", "--format", format]));
    let report: Value = serde_json::from_slice(&printed("json")).unwrap();
    assert_eq!(server.get(&route(&item), &[]).json()["report"], report);
    assert_eq!(server.get(&route(&item), &[("format", "md")]).body, printed("md"));
    for (format, media_type, start) in [
        ("html", "text/html", "<!doctype"),
        ("csv", "text/csv", "Table,"),
        ("xlsx", "application/vnd", "PK"),
    ] {
        let Reply { headers, body, .. } = server.get(&route(&item), &[("format", format)]);
        assert!(headers["content-type"].as_bytes().starts_with(media_type.as_bytes()));
        assert!(body.starts_with(start.as_bytes()), "{format}");
    }
    server.get(&route(&item), &[("format", "pdf")]).assert_problem(400, "xlsx");
    server
        .get(&route(&item), &[("format", "csv"), ("table", "lunch")])
        .assert_problem(400, "it has");

    let parameters = [("labels", "service='past'"), ("time", "recorded")];
    assert_eq!(
        server.post(TRACES, &parameters, "", &trace(300)).json()["time"],
        item["recorded_at"]
    );
    let page = server.get(TRACES, &[("limit", "1")]).json();
    assert_eq!(
        json!([page["traces"][0]["labels"]["service"], page["next_offset"]]),
        json!(["past", 1])
    );
    for parameters in [("offset", "1"), ("query", "service=~'tr.*', rank='3'")] {
        assert_eq!(
            server.get(TRACES, &[parameters]).json(),
            json!({"traces": [item], "next_offset": null})
        );
    }
}

fn a_repeat_counts_once(server: &Server) {
    let labels = ("labels", "service='twice'");
    let send =
        |more: &[_], key, gemm| server.post(TRACES, &[&[labels], more].concat(), key, &trace(gemm));
    let ids = std::thread::scope(|scope| {
        [(); 3]
            .map(|()| scope.spawn(|| send(&[], "", 100)))
            .map(|one| route(&one.join().unwrap().json()))
    });
    assert!(ids.iter().all(|id| *id == ids[0]));
    assert_eq!(route(&send(&[("name", "again")], "", 100).json()), ids[0]);
    assert_eq!(gpu_time(server, "twice"), 600_000);

    let first = send(&[("time", "now-5m")], "key", 200).json();
    assert_eq!(send(&[("time", "now-4m")], "key", 200).json(), first);
    send(&[], "key", 201).assert_problem(422, "Idempotency-Key");
    assert_eq!(gpu_time(server, "twice"), 1_600_000);
}

fn a_large_file_with_an_awkward_name_comes_back_as_it_was(server: &Server) {
    // Over four pieces, no two of them alike.
    let mut padded = trace(300);
    padded.extend((0..17_000_000_u32).map(|at| if at % 1021 == 0 { b'\n' } else { b' ' }));
    let (body, name) = (gzip(&padded, Compression::none()), "../a \"b\"; é'\\<i>.json.gz");
    let item = server.post(TRACES, &[("name", name)], "", &body).json();
    assert_eq!(json!([item["name"], item["size_bytes"]]), json!([name, body.len()]));
    assert_eq!(
        server.get(&route(&item), &[]).json()["report"]["traces"][0]["source"]["name"],
        name
    );

    let original = server.get(&format!("{}/original", route(&item)), &[]);
    assert!(original.body == body);
    assert_eq!(
        original.headers["content-disposition"],
        "attachment; filename=\"_a__b_______i_.json.gz\"; \
         filename*=UTF-8''_a%20%22b%22%3B%20%C3%A9%27_%3Ci%3E.json.gz"
    );
}

fn deleting_takes_all_of_one_trace_and_nothing_of_another(server: &Server) {
    let parameters = [("labels", "service='gone'"), ("time", "2024-01-01T00:00:00Z")];
    let send = |gemm| server.post(TRACES, &parameters, "", &trace(gemm)).json();
    let (item, neighbour) = (send(100), send(200));
    assert_eq!(delete(server, &item).status, 204);
    assert_eq!(gpu_time(server, "gone"), 1_000_000);
    assert_eq!(
        server.get(TRACES, &[("query", "service='gone'")]).json()["traces"],
        json!([neighbour])
    );
    assert_eq!(server.get(&format!("{}/original", route(&neighbour)), &[]).body, trace(200));
    let rows =
        format!("SELECT count() FROM trace_files WHERE trace = '{}'", item["id"].as_str().unwrap());
    assert_eq!(server.sql(&rows), "0\n");
    server.get(&route(&item), &[]).assert_problem(404, "no such trace");
    delete(server, &item).assert_problem(404, "no such trace");

    assert_eq!(server.get(&format!("{}/original", route(&send(100))), &[]).body, trace(100));
    assert_eq!(gpu_time(server, "gone"), 1_600_000);
}

fn a_refused_upload_names_the_cause_and_stores_nothing(server: &Server) {
    let before = server.get(TRACES, &[]).json();
    let no_clock = br#"[{"ph":"X","cat":"kernel","name":"k","pid":0,"tid":7,"ts":5,"dur":5}]"#;
    for (parameter, body, words) in [
        (("name", "a.json"), &b""[..], "the body is empty"),
        (("name", "a.txt"), b"Dear reader,\n", "a.txt: not a trace"),
        (("name", "a\nb"), no_clock, "control characters"),
        (("time", "recorded"), no_clock, "does not tell when"),
        (("labels", "service"), no_clock, "labels:"),
    ] {
        server.post(TRACES, &[parameter], "", body).assert_problem(400, words);
    }
    // A part that is not compressed keeps it within the readers' own limit on expansion.
    let parts = [(32 << 10, Compression::none()), (16 << 20, Compression::best())];
    let padding =
        parts.map(|(length, level)| gzip(&vec![b' '; length], level)).concat().repeat(256);
    server.post(TRACES, &[], "", &padding).assert_problem(413, "decompresses to more than 4 GiB");

    // The answer comes although none of the body has been sent.
    let mut stream = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
    let head =
        format!("Host: test\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {}", (1 << 30) + 1);
    write!(stream, "POST {TRACES} HTTP/1.1\r\n{head}\r\n\r\n").unwrap();
    assert!(BufReader::new(stream).lines().next().unwrap().unwrap().starts_with("HTTP/1.1 413"));
    assert_eq!(server.get(TRACES, &[]).json(), before);
}
