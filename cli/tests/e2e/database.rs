//! An outside ClickHouse, for which another server's embedded one stands in, and migrations.

use std::process::Command;

use nix::sys::signal::Signal;

use crate::harness::{Server, eventually, fails, warpwatch};

fn server_on(url: &str) -> Command {
    warpwatch(&["server", "--listen", "127.0.0.1:0", "--clickhouse-url", url])
}

#[test]
fn servers_that_start_together_share_one_new_database() {
    let host = Server::start();
    let url = format!("{}-fleet", host.clickhouse_url());
    let servers = std::thread::scope(|threads| {
        [(); 3]
            .map(|()| threads.spawn(|| Server::spawn(&mut server_on(&url))))
            .map(|start| start.join().unwrap())
    });
    for server in &servers {
        server.ingest("", "f 1");
    }
    assert_eq!(servers[0].folded("cpu", "{}"), "f 3\n");
    assert_eq!(host.folded("cpu", "{}"), "");
}

#[test]
fn a_migration_that_was_cut_off_is_finished_and_a_newer_schema_is_refused() {
    let host = Server::start();
    host.ingest("", "f 1");
    host.sql("DROP TABLE claims SYNC");
    host.sql("TRUNCATE TABLE schema_versions");
    let resumed = Server::spawn(&mut server_on(&host.clickhouse_url()));
    resumed.post("/api/v1/ingest", &[], "key", b"f 2").json();
    assert_eq!(resumed.folded("cpu", "{}"), "f 3\n");

    host.sql("INSERT INTO schema_versions (version) VALUES (999)");
    fails(&mut server_on(&host.clickhouse_url()), 1, &["schema version 999", "upgrade"]);
    resumed.get("/readyz", &[]).assert_problem(503, "schema version 999");
}

#[test]
fn a_database_that_refuses_or_is_gone_is_named_without_its_password() {
    let mut host = Server::start();
    let url = host.clickhouse_url();
    let wrong = url.replacen("warpwatch:", "warpwatch:hunter2", 1);
    assert!(
        !fails(&mut server_on(&wrong), 1, &["--clickhouse-url", "Authentication failed"])
            .contains("hunter2")
    );
    assert!(
        !fails(&mut server_on("tcp://ann:hunter2@127.0.0.1"), 2, &["plain HTTP"])
            .contains("hunter2")
    );

    let server = Server::spawn(&mut server_on(&url));
    host.stop(Signal::SIGKILL);
    eventually("the server is not ready", || {
        (server.get("/readyz", &[]).status == 503).then_some(())
    });
    assert_eq!(server.get("/healthz", &[]).status, 200);
    server.post("/api/v1/ingest", &[], "", b"f 1").assert_problem(503, "cannot reach ClickHouse");
    fails(&mut server_on(&url), 1, &["cannot reach ClickHouse", "running"]);
}
