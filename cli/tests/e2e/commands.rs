//! `warpwatch query`, and the ways of giving options.

use nix::sys::signal::Signal;
use warpwatch_profile::{ProfileType, pprof};

use crate::harness::{Server, fails, private_folder, succeeds, warpwatch};

#[test]
fn a_query_prints_each_format() {
    let mut server = Server::start();
    server.ingest("service='a'", "main;work\x1b[2J 3000\nmain 1000");
    server.ingest("service='b'", "other 5");
    let url = server.url.clone();
    let query = |more: &[&str]| {
        warpwatch(&[&["query", r#"{service="a"}"#, "--server", &url], more].concat())
    };

    let table = String::from_utf8(succeeds(&mut query(&[]))).unwrap();
    assert!(table.lines().nth(1).unwrap().ends_with("3.00 µs  75.0%  work [2J"), "{table}");
    assert_eq!(succeeds(&mut query(&["--format", "folded"])), b"main 1000\nmain;work [2J 3000\n");
    let file = succeeds(&mut query(&["--format", "pprof"]));
    assert_eq!(pprof::read(&file, ProfileType::Cpu, None).unwrap().profile.total().value, 4000);
    let json: serde_json::Value =
        serde_json::from_slice(&succeeds(&mut query(&["--format", "json"]))).unwrap();
    assert_eq!(json["total"], 4000);
    assert_eq!(succeeds(&mut query(&["--from", "now-2h", "--to", "now-1h"])), b"");

    fails(&mut query(&["--token", "wrong"]), 1, &["token", "WARPWATCH_TOKEN"]);
    server.stop(Signal::SIGKILL);
    fails(&mut query(&[]), 1, &["cannot reach the server", &url, "--server"]);
}

#[test]
fn wrong_usage_gets_one_line_and_status_2() {
    for (arguments, words) in [
        (&["query", "{service=train}"][..], "malformed selector at character 10"),
        (&["query", "--from", "now", "--to", "now-1h"], "reversed"),
        (&["query", "--type", "wall"], "use one of cpu"),
        (&["query", "--formt", "json"], "--format"),
        (&["query", "--server", "ftp://127.0.0.1"], "plain HTTP"),
        (&["server", "--token", "two words"], "no spaces"),
    ] {
        fails(&mut warpwatch(arguments), 2, &[words]);
    }
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_config_file() {
    let folder = private_folder();
    let path = folder.path().join("warpwatch.toml");
    let query = |config: &str| {
        std::fs::write(&path, config).unwrap();
        let mut command = warpwatch(&["query", "--config"]);
        command.arg(&path);
        command
    };
    // None of these is a time, so the error shows which one was taken.
    let config = "listen = '127.0.0.1:0'\nfrom = 'file'";
    fails(&mut query(config), 2, &["\"file\""]);
    fails(query(config).env("WARPWATCH_FROM", ""), 2, &["\"file\""]);
    fails(query(config).env("WARPWATCH_FROM", "variable"), 2, &["\"variable\""]);
    fails(
        query(config).env("WARPWATCH_FROM", "variable").args(["--from", "flag"]),
        2,
        &["\"flag\""],
    );
    fails(warpwatch(&["query"]).env("WARPWATCH_CONFIG", &path), 2, &["\"file\""]);

    fails(&mut query("form = 'now'"), 2, &["warpwatch.toml", "unknown key \"form\""]);
    fails(&mut query("limit = 'many'"), 2, &["many", "--limit"]);
    fails(&mut query("\nfrom = now"), 2, &["warpwatch.toml", "line 2"]);
}
