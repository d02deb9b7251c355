//! `/api/v1/captures`, `/api/v1/audit` and `warpwatch capture SELECTOR`.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;
use warpwatch_profile::time::Time;
use warpwatch_profile::wire::command::Action;
use warpwatch_profile::wire::command_report::State;

use super::{Agent, CAPTURES, ask, each, ended, gzip, item, outcome, spawn, summary};
use crate::agents::second_server;
use crate::analyze::trace;
use crate::harness::{Server, TOKEN, eventually, private_folder, server_in};

const AUDIT: &str = "/api/v1/audit";

fn rank(service: &str, number: u32) -> String {
    format!("service='{service}',rank='{number}',host='node-1',pid='{}'", 100 + number)
}

/// The service's `gpu_time` at any time, in nanoseconds.
fn gpu_time(server: &Server, selector: &str) -> u64 {
    let parameters = [("type", "gpu_time"), ("query", selector), ("from", "0"), ("to", "now+1h")];
    server.get("/api/v1/profile", &parameters).json()["total"].as_u64().unwrap()
}

#[test]
fn bursts_are_started_together_stored_once_capped_and_audited() {
    let mut first = Server::start_with(&["--detect-schedule", "off"]);
    only_the_admin_may_ask_and_each_refusal_is_recorded(&mut first);
    let second = second_server(&first);
    let mut agents = [Agent::attach(&first, 1), Agent::attach(&second, 2)];
    ranks_on_two_servers_start_together_and_become_traces(&first, &mut agents);
    a_result_that_is_not_a_whole_trace_with_kernels_is_a_failure(&second, &mut agents);
    a_selector_that_matches_nothing_fails(&first, &mut agents);
    two_servers_cannot_race_past_a_cap([&first, &second]);
}

fn only_the_admin_may_ask_and_each_refusal_is_recorded(server: &mut Server) {
    server.token = "wrong".into();
    ask(server, &json!({"query": "{}"})).assert_problem(401, "token");
    for route in [CAPTURES, "/api/v1/captures/1", AUDIT] {
        server.get(route, &[]).assert_problem(401, "token");
    }
    server.token = TOKEN.into();
    for (request, status, words) in [
        (json!({"query": "job='1'"}), 409, "no agent is connected"),
        (json!({"query": "job='2'", "duration": "31s"}), 400, "to 30s"),
        (json!({"query": "job='3'", "duration": "2s", "kind": "dump"}), 400, "a dump has none"),
        (json!({"query": "job=';--"}), 400, "malformed selector"),
        (json!({"query": " "}), 400, "it is empty"),
        (json!({"query": "{}", "length": "2s"}), 400, "unknown field `length`"),
    ] {
        ask(server, &request).assert_problem(status, words);
        let record = &server.get(AUDIT, &[("limit", "1")]).json()["records"][0];
        assert_eq!(
            json!([record["actor"], record["address"], record["outcome"]]),
            json!(["admin", "127.0.0.1", "refused"])
        );
        assert!(record["detail"].as_str().unwrap().contains(words), "{record}");
    }
    let oldest = server.get(AUDIT, &[("offset", "3")]).json();
    assert_eq!(
        each(&oldest["records"], "/target"),
        json!([r#"{job="3"}"#, r#"{job="2"}"#, r#"{job="1"}"#])
    );
    assert_eq!(server.sql("SELECT count() FROM commands"), "0\n");
    server.get("/api/v1/captures/1", &[]).assert_problem(404, "no such capture");
}

fn ranks_on_two_servers_start_together_and_become_traces(server: &Server, agents: &mut [Agent; 2]) {
    let folder = private_folder();
    let path = folder.path().to_str().unwrap();
    let child = spawn(server, &["capture", "service='train'", "--duration", "1500ms", "-o", path]);
    let [command, other] = agents.each_mut().map(Agent::take);
    let Some(Action::Capture(burst)) = command.action else { panic!("{command:?}") };
    assert_eq!((&command, burst.duration_nanos), (&other, 1_500_000_000));

    let ranks = [rank("train", 9), rank("train", 10)];
    agents[0].say(&ranks[0], State::Running, "attaching");
    agents[0].say(&ranks[0], State::Running, "recording");
    agents[1].say(&ranks[1], State::Running, "attaching");
    eventually("each rank shows its state", || {
        let states = each(&item(server, &command.id)["ranks"], "/state");
        (states == json!(["recording", "attaching"])).then_some(())
    });
    let results = [100, 300].map(|gemm| gzip(&trace(gemm)));
    for at in 0..2 {
        agents[at].deliver(&ranks[at], &results[at]);
        agents[at].finish();
    }
    let (status, table, log) = outcome(child);
    assert_eq!(status, 0, "{log}");

    // Reports expire, and the capture does not.
    server.sql("TRUNCATE TABLE command_reports");
    let capture = item(server, &command.id);
    assert_eq!(each(&capture["ranks"], "/summary"), json!([summary(), summary()]));
    assert_eq!(each(&capture["ranks"], "/pid"), json!([109, 110]));
    let traces = server.get("/api/v1/traces", &[]).json()["traces"].take();
    let start = Time::saturating(burst.start_unix_nanos / 1_000_000);
    assert_eq!(each(&traces, "/time"), json!([start, start]));
    for (at, number) in ["9", "10"].into_iter().enumerate() {
        let id = capture["ranks"][at]["trace"].as_str().unwrap();
        let stored = server.get(&format!("/api/v1/traces/{id}"), &[]).json();
        assert_eq!(stored["labels"], json!({"service": "train", "rank": number, "host": "node-1"}));
        let row = table.lines().find(|line| line.contains(id)).unwrap();
        assert!(row.contains(stored["first_finding"].as_str().unwrap()), "{table}");
        let file = folder.path().join(format!("rank{number}-node-1-{}.json.gz", 109 + at));
        assert_eq!(fs::read(file).unwrap(), results[at]);
    }
    // Four GEMMs, and four activations of 50 µs.
    assert_eq!(["rank='9'", "rank='10'"].map(|it| gpu_time(server, it)), [600_000, 1_400_000]);
    let record = &server.get(AUDIT, &[]).json()["records"][0];
    assert_eq!(
        json!([record["action"], record["outcome"], record["detail"]]),
        json!(["burst", "accepted", format!("capture {} of 1500 ms", command.id)])
    );
}

fn a_result_that_is_not_a_whole_trace_with_kernels_is_a_failure(
    server: &Server,
    agents: &mut [Agent; 2],
) {
    let child = spawn(server, &["capture", "service='bad'", "--format", "json"]);
    let ([one, old], whole) = (agents, gzip(&trace(300)));
    let _ = (one.take(), old.take());
    old.say("", State::Refused, "this agent does not know the command");
    one.pieces(&rank("bad", 0), &whole, |piece| piece != 1);
    one.done(&rank("bad", 0), whole.len());
    let idle = br#"[{"ph":"X","cat":"cpu_op","name":"aten::add","pid":1,"tid":1,"ts":5,"dur":5}]"#;
    one.deliver(&rank("bad", 1), &gzip(idle));
    one.deliver(&rank("bad", 2), b"Dear reader,\n");
    one.done(&rank("bad", 3), 1 << 40);
    one.say(&rank("bad", 4), State::Refused, "another profiler is at work");
    one.say(&rank("bad", 5), State::Running, "recording");
    let copies =
        br#"[{"ph":"X","cat":"gpu_memcpy","name":"Memcpy HtoD","pid":0,"tid":7,"ts":5,"dur":5}]"#;
    one.deliver(&rank("bad", 6), &gzip(copies));
    one.deliver(&rank("bad", 7), &whole);
    one.finish();

    let (status, printed, log) = outcome(child);
    let capture: serde_json::Value = serde_json::from_str(&printed).unwrap();
    assert_eq!((status, &capture["state"]), (1, &json!("partial")), "{log}");
    assert!(log.contains("1 of 8 processes") && log.contains("node-2 (refused)"), "{log}");
    let expected = [
        ("failed", "not whole: 100 of"),
        ("failed", "no kernels"),
        ("failed", "not a trace"),
        ("failed", "over 256 MiB"),
        ("refused", "another profiler"),
        ("failed", "without its result"),
        ("failed", "no kernels"),
        ("done", ""),
    ];
    for (at, (state, words)) in expected.into_iter().enumerate() {
        let rank = &capture["ranks"][at];
        assert_eq!((&rank["state"], rank["trace"].is_null()), (&json!(state), at < 7), "{rank}");
        assert!(rank["message"].as_str().unwrap().contains(words), "{rank}");
    }
    assert_eq!(gpu_time(server, "service='bad'"), 1_400_000);
}

fn a_selector_that_matches_nothing_fails(server: &Server, agents: &mut [Agent; 2]) {
    let child = spawn(server, &["capture", "service='typo'"]);
    for agent in agents {
        agent.take();
        agent.finish();
    }
    let (status, printed, log) = outcome(child);
    assert_eq!((status, printed.as_str()), (1, ""));
    assert!(log.contains(r#"No process that uses CUDA matches {service="typo"}"#), "{log}");
    let listed = server.get(CAPTURES, &[]).json();
    assert_eq!(each(&listed["captures"], "/state"), json!(["failed", "partial", "done"]));
}

fn two_servers_cannot_race_past_a_cap(servers: [&Server; 2]) {
    let request = json!({"query": "service='often'"});
    let mut replies: Vec<_> = std::thread::scope(|scope| {
        let all = [0, 1, 0, 1, 0, 1, 0, 1].map(|at| (servers[at], &request));
        let all = all.map(|(server, request)| scope.spawn(move || ask(server, request)));
        all.map(|one| one.join().unwrap()).into()
    });
    replies.sort_by_key(|reply| reply.status);
    let statuses: Vec<_> = replies.iter().map(|reply| reply.status).collect();
    assert_eq!(statuses, [202, 202, 202, 202, 202, 202, 429, 429]);
    let refused = replies.pop().unwrap();
    let wait: u32 = refused.headers["retry-after"].to_str().unwrap().parse().unwrap();
    assert!((1..=600).contains(&wait));
    refused.assert_problem(429, "6 bursts of one selector in 10 minutes");
    let sql =
        "SELECT outcome, count() FROM audit WHERE target LIKE '%often%' GROUP BY 1 ORDER BY 1";
    assert_eq!(servers[0].sql(sql), "accepted\t6\nrefused\t2\n");
}

#[test]
fn a_capture_outlives_its_server_and_reports_that_come_twice_count_once() {
    let folder = private_folder();
    let mut server = Server::spawn(&mut server_in(folder.path()));
    let mut agent = Agent::attach(&server, 1);
    assert_eq!(ask(&server, &json!({"query": "{}"})).status, 202);
    let (id, results) = (agent.take().id, [100, 300].map(|gemm| gzip(&trace(gemm))));
    agent.deliver(&rank("train", 0), &results[0]);
    agent.pieces(&rank("train", 1), &results[1], |piece| piece < 2);
    eventually("the second rank is half sent", || {
        let states = each(&item(&server, &id)["ranks"], "/state");
        (states == json!(["done", "sending"])).then_some(())
    });
    assert!(server.stop(Signal::SIGTERM).success());

    let mut server = Server::spawn(&mut server_in(folder.path()));
    let mut agent = Agent::attach(&server, 1);
    assert_eq!(agent.take().id, id);
    agent.deliver(&rank("train", 0), &results[0]);
    agent.deliver(&rank("train", 1), &results[1]);
    agent.finish();
    assert_eq!(ended(&server, &id)["message"], "2 of 2 processes succeeded.");
    assert_eq!(gpu_time(&server, "{}"), 2_000_000);
    server.stop(Signal::SIGTERM);
}
