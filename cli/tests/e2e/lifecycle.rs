//! Starting, stopping and killing the server and its embedded ClickHouse.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicU64, Ordering};

use nix::sys::signal::Signal;

use crate::harness::{
    Reply, Server, TOKEN, eventually, fails, http, private_folder, server_in, signal, succeeds,
    warpwatch,
};

fn is_gone(pid: u32) -> bool {
    // An orphan stays a zombie where the container's first process reaps nothing.
    fs::read_to_string(format!("/proc/{pid}/status"))
        .map_or(true, |status| status.contains("State:\tZ"))
}

#[test]
fn the_data_and_the_generated_token_outlast_a_restart() {
    let folder = private_folder();
    let start = || Server::spawn(server_in(folder.path()).env_remove("WARPWATCH_TOKEN"));
    let mut first = start();
    first.ingest("service='a'", "main;work 7");
    let engine = first.engine_pid();
    assert!(first.stop(Signal::SIGTERM).success());
    assert!(is_gone(engine));

    let mut second = start();
    assert!(second.token == first.token && second.token.len() >= 32);
    let mode = fs::metadata(folder.path().join("admin-token")).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    let mut query =
        warpwatch(&["query", "--format", "folded", "--server", &second.url, "--data-dir"]);
    assert_eq!(succeeds(query.arg(folder.path()).env_remove("WARPWATCH_TOKEN")), b"main;work 7\n");
    assert!(second.stop(Signal::SIGINT).success());
}

#[test]
fn what_was_acknowledged_outlasts_kill_9_and_an_immediate_restart() {
    let first = Server::start();
    let (engine, acknowledged) = (first.engine_pid(), AtomicU64::new(0));
    let request = |url: &str, number: u64| {
        (http().post(format!("{url}/api/v1/ingest")))
            .header("Authorization", format!("Bearer {TOKEN}"))
            .header("Idempotency-Key", number.to_string())
            .send(format!("main;f{number} 1"))
    };
    let second = std::thread::scope(|threads| {
        threads.spawn(|| {
            while request(&first.url, acknowledged.load(Ordering::SeqCst))
                .is_ok_and(|reply| reply.status() == 200)
            {
                acknowledged.fetch_add(1, Ordering::SeqCst);
            }
        });
        eventually("some writes are acknowledged", || {
            (acknowledged.load(Ordering::SeqCst) >= 5).then_some(())
        });
        first.signal(Signal::SIGKILL);
        let same_port = first.url.trim_start_matches("http://");
        Server::spawn(
            warpwatch(&["server", "--listen", same_port, "--data-dir"])
                .arg(first.data_dir())
                .env("WARPWATCH_TOKEN", "next"),
        )
    });
    eventually("the old engine is gone", || is_gone(engine).then_some(()));

    let (mut second, cut_off) = (second, acknowledged.into_inner());
    second.token = "next".into();
    second
        .post("/api/v1/ingest", &[], &cut_off.to_string(), format!("main;f{cut_off} 1").as_bytes())
        .json();
    let mut expected: Vec<_> = (0..=cut_off).map(|number| format!("main;f{number} 1\n")).collect();
    expected.sort();
    assert_eq!(second.folded("cpu", "{}"), expected.concat());
}

#[test]
fn an_engine_that_dies_is_restarted() {
    let server = Server::start();
    server.ingest("", "f 1");
    let engine = server.engine_pid();
    signal(engine, Signal::SIGKILL);
    eventually("the engine is gone", || is_gone(engine).then_some(()));
    eventually("the server is ready again", || {
        (server.get("/readyz", &[]).status == 200).then_some(())
    });
    server.ingest("", "f 2");
    assert_eq!(server.folded("cpu", "{}"), "f 3\n");
}

#[test]
fn the_engine_is_unprivileged_and_closed_to_others() {
    let server = Server::start();
    let status = fs::read_to_string(format!("/proc/{}/status", server.engine_pid())).unwrap();
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    assert!(field("Uid:").split_whitespace().all(|id| id != "0"), "{status}");
    assert_eq!(field("CapPrm:").trim(), "0000000000000000");
    assert_eq!(server.data_dir().metadata().unwrap().permissions().mode() & 0o777, 0o700);

    let url = server.clickhouse_url();
    let address = url.split(['@', '/']).nth(3).unwrap();
    let port = format!(":{:04X} ", address.split_once(':').unwrap().1.parse::<u16>().unwrap());
    let sockets = ["tcp", "tcp6"]
        .map(|table| fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default());
    let sockets = sockets.concat();
    let listening: Vec<_> =
        sockets.lines().filter(|line| line.contains(&port) && line.contains(" 0A ")).collect();
    assert!(matches!(listening[..], [only] if only.contains(" 0100007F:")), "{listening:?}");
    for (user, refusal) in [("", "ACCESS_DENIED"), ("warpwatch:guess@", "AUTHENTICATION_FAILED")] {
        let reply = Reply::new(
            http().post(format!("http://{user}{address}/")).send("SELECT * FROM warpwatch.frames"),
        );
        let text = String::from_utf8_lossy(&reply.body);
        assert!(text.contains(refusal), "{text}");
    }
}

#[test]
fn a_taken_port_or_folder_is_named_and_the_first_server_runs_on() {
    let (server, elsewhere) = (Server::start(), private_folder());
    fails(&mut server_in(&server.data_dir()), 1, &["in use by another server", "--data-dir"]);
    let address = server.url.trim_start_matches("http://");
    let mut same_port = warpwatch(&["server", "--listen", address, "--data-dir"]);
    fails(same_port.arg(elsewhere.path()), 1, &[address, "already in use", "--listen"]);
    assert_eq!(server.get("/readyz", &[]).text(), "ok\n");
}

#[test]
fn a_library_that_cannot_be_fetched_names_the_ways_out() {
    let folder = private_folder();
    let mut command = server_in(folder.path());
    command.args(["--log", "warn"]).env("XDG_CACHE_HOME", folder.path()).env("PATH", folder.path());
    fails(&mut command, 1, &["npm is not installed", "libchdb.so", "--clickhouse-url"]);
}
