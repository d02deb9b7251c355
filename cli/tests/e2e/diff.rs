//! `/top`, `/diff` and `warpwatch diff`, on profiles whose contents are known.

use serde_json::{Value, json};
use warpwatch_profile::{Frame, Profile, ProfileType, Weight, pprof};

use crate::harness::{Server, fails, succeeds, warpwatch};

const DIFF: &str = "/api/v1/diff";
const START: u64 = 1_700_000_000;
/// The second of two minutes.
const LATER: [(&str, &str); 2] = [("from", "1700000060"), ("to", "1700000120")];

/// Stores ten seconds of one process, as stacks and their counts of samples of 1 ms.
fn store(server: &Server, r#type: ProfileType, labels: &str, offset: u64, stacks: &[(&str, u64)]) {
    let mut profile = Profile::new(r#type);
    for &(stack, observations) in stacks {
        let frames: Vec<_> = stack.split(';').map(Frame::parse).collect();
        profile.add(&frames, Weight { value: observations * 1_000_000, observations });
    }
    let time = (START + offset).to_string();
    let parameters =
        [("type", r#type.name()), ("labels", labels), ("time", &time), ("duration", "10s")];
    server.post("/api/v1/ingest", &parameters, "", &pprof::write(&profile, None)).json();
}

/// Version 41 runs in the second minute, on two hosts. It is in another folder, its lines have
/// shifted, and `log` has a new one. `load` differs by luck.
fn deployed() -> Server {
    let server = Server::start_with(&["--detect-schedule", "off"]);
    let old = [
        ("main (/40/t.py:5);step (/40/t.py:20);step (/40/t.py:21)", 6000),
        ("main (/40/t.py:6);log (/40/t.py:30)", 1000),
        ("main (/40/t.py:7);load (/40/d.py:2)", 1000),
    ];
    let new = [
        ("main (/41/t.py:6);step (/41/t.py:21);step (/41/t.py:22)", 6000),
        ("main (/41/t.py:7);log (/41/t.py:31)", 1000),
        ("main (/41/t.py:7);log (/41/t.py:32)", 1980),
        ("main (/41/t.py:8);load (/41/d.py:2)", 1020),
    ];
    store(&server, ProfileType::Cpu, "version='40'", 0, &old);
    store(&server, ProfileType::GpuWait, "version='40'", 0, &[("idle", 0)]);
    for labels in ["version='41',host='a'", "version='41',host='b'"] {
        store(&server, ProfileType::Cpu, labels, 60, &new);
        store(&server, ProfileType::GpuWait, labels, 60, &[("log (/41/t.py:32)", 1800)]);
    }
    server
}

fn pick(rows: &Value, pointers: &[&str]) -> Value {
    let cells = |row: &Value| pointers.iter().map(|at| row.pointer(at).cloned()).collect::<Value>();
    rows.as_array().unwrap().iter().map(cells).collect()
}

#[test]
fn top_lists_functions_with_the_intervals_of_the_profile() {
    let server = deployed();
    let get = |path, more: &[(&str, &str)]| server.get(path, &[&LATER, more].concat());
    let columns = ["/frame", "/self/value", "/total/share"];
    let top = get("/api/v1/top", &[("limit", "2")]).json();
    assert_eq!(json!([top["total"], top["count"]]), json!([20_000_000_000_u64, 4]));
    assert_eq!(
        pick(&top["functions"], &columns),
        json!([
            ["step (/41/t.py:22)", 12_000_000_000_u64, 0.6],
            ["log (/41/t.py:32)", 5_960_000_000_u64, 0.298]
        ])
    );
    // The second node is the first call of `step`.
    let nodes = &get("/api/v1/profile", &[]).json()["nodes"];
    let step = &top["functions"][0]["total"];
    assert!(step["low"].as_u64() < step["value"].as_u64() && step["low"].is_u64());
    assert_eq!([&step["low"], &step["high"]], [&nodes["low"][1], &nodes["high"][1]]);

    let first =
        |more: &[(&str, &str)]| pick(&get("/api/v1/top", more).json()["functions"], &columns);
    assert_eq!(first(&[("sort", "total")])[0], json!(["main (/41/t.py:6)", 0, 1.0]));
    assert_eq!(first(&[("by", "line")])[1], json!(["log (/41/t.py:32)", 3_960_000_000_u64, 0.198]));
    let empty = get("/api/v1/top", &[("query", "version='9'")]).json();
    assert_eq!(json!([empty["total"], empty["functions"]]), json!([null, []]));
    get("/api/v1/top", &[("limit", "0")]).assert_problem(400, "limit");
}

#[test]
fn a_diff_shows_what_grew_and_not_what_moved_or_was_luck() {
    let server = deployed();
    let get = |more: &[(&str, &str)]| server.get(DIFF, &[&LATER, more].concat());
    let columns = ["/frame", "/total/baseline", "/total/current", "/total/significant"];

    let shares = get(&[]).json();
    assert_eq!(pick(&shares["grew"], &columns), json!([["log (/41/t.py:32)", 0.125, 0.298, true]]));
    assert_eq!(shares["shrank"][0]["total"]["change"], -0.15);
    assert_eq!(shares["nodes"]["parent"], json!([-1, 0, 0, 0, 3]));
    assert_eq!(shares["nodes"]["change"], json!([0.0, -0.023, 0.173, -0.15, -0.15]));

    let rates = get(&[("normalize", "second"), ("sort", "self"), ("max_nodes", "1")]).json();
    assert_eq!(
        pick(&rates["grew"], &columns),
        json!([
            ["log (/41/t.py:32)", 1e8, 2.98e8, true],
            ["load (/41/d.py:2)", 1e8, 1.02e8, false]
        ])
    );
    assert_eq!(json!([rates["shrank"], rates["whole"]["change"]]), json!([[], 2e8]));
    assert_eq!(rates["nodes"]["current_total"], json!([20_000_000_000_u64]));
    let lines = get(&[("by", "line"), ("limit", "1")]).json();
    assert_eq!(pick(&lines["shrank"], &["/line", "/total/current"]), json!([[20, 0.0]]));

    assert_eq!(
        get(&[("normalize", "second"), ("format", "folded")]).text(),
        "main (/41/t.py);load (/41/d.py) 2000000000 2040000000\n\
         main (/41/t.py);log (/41/t.py) 2000000000 5960000000\n\
         main (/41/t.py);step (/41/t.py);step (/41/t.py) 12000000000 12000000000\n"
    );

    // Processes that were watched and never waited have a rate, but no shares.
    let waits = get(&[("type", "gpu_wait"), ("normalize", "second")]).json();
    assert_eq!(pick(&waits["grew"], &columns), json!([["log (/41/t.py:32)", 0.0, 1.8e8, true]]));
    let note = &get(&[("type", "gpu_wait")]).json()["note"];
    assert!(note.as_str().unwrap().contains("normalize by second"), "{note}");

    let empty = get(&[("query", "version='41'")]).json();
    assert_eq!(
        json!([empty["baseline"]["total"], empty["whole"], empty["grew"], empty["frames"]]),
        json!([null, null, [], []])
    );
    get(&[("query", "version='41'"), ("format", "folded")])
        .assert_problem(422, "no cpu data on the baseline side");
}

#[test]
fn a_baseline_takes_defaults_and_a_bad_one_is_named() {
    let server = Server::start();
    let get = |more: &[(&str, &str)]| {
        server.get(DIFF, &[&LATER, &[("query", "a='1',b='2'")][..], more].concat())
    };
    for (given, from, to) in [
        (&[][..], "13:20", "14:20"),
        (&[("baseline_query", r#"{b="2", a="1"}"#)], "13:20", "14:20"),
        (&[("baseline_query", "a='0'")], "14:20", "15:20"),
        (&[("baseline_from", "1699999400")], "03:20", "04:20"),
        (&[("baseline_to", "1699999400")], "02:20", "03:20"),
        (&[("baseline_from", "1699999400"), ("baseline_to", "1700000000")], "03:20", "13:20"),
    ] {
        let baseline = &get(given).json()["baseline"];
        let expected = [from, to].map(|time| format!("2023-11-14T22:{time}Z"));
        assert_eq!(json!([baseline["from"], baseline["to"]]), json!(expected), "{given:?}");
    }
    for (given, words) in [
        (&[("baseline_query", "{a=b}")][..], "baseline_query: malformed selector"),
        (&[("baseline_to", "noon")], "baseline_to: \"noon\" is not a time"),
        (&[("baseline_from", "now"), ("baseline_to", "now-1s")], "the baseline: the range is rev"),
        (&[("normalize", "step")], "`total`, `second`, `none`"),
        (&[("baseline", "{}")], "unknown parameter"),
    ] {
        get(given).assert_problem(400, words);
    }
}

#[test]
fn the_command_prints_each_format_and_fails_on_an_empty_side() {
    let server = deployed();
    let diff = |more: &[&str]| {
        let mut command = warpwatch(&["diff", "{version='41'}", "--server", &server.url]);
        command.args(["--from", "1700000000", "--to", "1700000120"]).args(more);
        command
    };
    let against_40 = |more: &[&str]| diff(&[&["--baseline", "{version='40'}"], more].concat());
    let text = |more: &[&str]| String::from_utf8(succeeds(&mut against_40(more))).unwrap();

    let table = text(&["--normalize", "second"]);
    let words: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
    let log = words.iter().find(|line| line.contains(&"log")).unwrap();
    assert_eq!(log[..6].join(" "), "100.00 ms/s 298.00 ms/s +198.00 ms/s", "{table}");
    assert!(table.contains("log (/41/t.py:32)") && !table.contains("load"), "{table}");
    assert!(text(&[]).contains("29.80%       +17.30%"));

    let json: Value = serde_json::from_str(&text(&["--format", "json"])).unwrap();
    assert_eq!(json["grew"][0]["name"], "log");
    let folded = text(&["--format", "folded", "--normalize", "none"]);
    assert!(folded.contains("log (/41/t.py) 1000000000 5960000000\n"), "{folded}");
    let file = succeeds(&mut against_40(&["--format", "pprof"]));
    let refusal = pprof::read(&file, ProfileType::Cpu, None).unwrap_err();
    assert!(matches!(refusal, pprof::PprofError::Negative), "{refusal}");

    fails(&mut diff(&[]), 1, &["no cpu data on the baseline side", "2023-11-14T22:11:20Z"]);
    fails(&mut diff(&["--baseline", "{a=b}"]), 2, &["--baseline", "malformed"]);
    fails(&mut diff(&["--baseline-to", "noon"]), 2, &["--baseline-to", "not a time"]);
    fails(&mut diff(&["--explain", "--format", "folded"]), 2, &["--format table or json"]);

    // This server has no model. That costs the explanation, and not the table.
    let unexplained = against_40(&["--explain"]).output().unwrap();
    assert_eq!(unexplained.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&unexplained.stdout).contains("log (/41/t.py:32)"));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_explanation_follows_the_diff_as_a_models_words() {
    let summary = "`log` rose to 29.8%. `save_all` rose too.";
    let answer =
        json!({"summary": summary, "cause": "It logs.", "fix": "Do not.", "severity": "low"});
    let reply = json!({"choices": [{"message": {"content": answer.to_string()}}]});
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let model = format!("http://{}", listener.local_addr().unwrap());
    let routes = axum::Router::new().fallback(|_: String| async { axum::Json(reply) });
    tokio::spawn(axum::serve(listener, routes).into_future());

    let host = deployed();
    let mut command = warpwatch(&["server", "--listen", "127.0.0.1:0", "--llm-model", "tiny"]);
    command.args(["--clickhouse-url", &host.clickhouse_url(), "--llm-url", &model]);
    let server = Server::spawn(&mut command);
    let diff = |format| {
        let mut command = warpwatch(&["diff", "--explain", "--server", &server.url]);
        command.args(["--from", LATER[0].1, "--to", LATER[1].1, "--format", format]);
        String::from_utf8(succeeds(&mut command)).unwrap()
    };
    let text = diff("table");
    let (table, words) = text.split_once("Written by a language model (tiny)").unwrap();
    assert!(table.contains("log (/41/t.py:32)"), "{text}");
    assert!(words.contains("Summary:  `log` rose to 29.8%.\n"), "{text}");
    assert!(words.contains("Dropped:  \"`save_all` rose too.\""), "{text}");
    let json: Value = serde_json::from_str(&diff("json")).unwrap();
    assert_eq!([&json["grew"][0]["name"], &json["explanation"]["fix"]], ["log", "Do not."]);
}
