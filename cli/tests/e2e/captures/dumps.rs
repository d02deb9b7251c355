//! `warpwatch dump SELECTOR`.

use warpwatch_profile::wire::command::Action;

use super::{Agent, outcome, spawn};
use crate::harness::{Server, eventually, fails, private_folder, warpwatch};

pub const SYNC: &str =
    "main (/app/train.py:9);step (/app/train.py:35);cuStreamSynchronize (libcuda.so.1)";
pub const READ: &str = "main (/app/train.py:8);read_shard (/app/data.py:17);read (libc.so.6)";

#[test]
fn the_odd_rank_comes_first_and_a_node_that_is_gone_is_named() {
    let server = Server::start_with(&["--detect-schedule", "off"]);
    let mut agents = [1, 2].map(|id| Agent::attach(&server, id));
    let child = spawn(&server, &["dump", "service='train'", "--python-only"]);
    for (host, agent) in (1..).zip(&mut agents) {
        assert!(matches!(agent.take().action, Some(Action::Dump(_))));
        for rank in 3 * host - 3..3 * host {
            let labels = format!("service='train',rank='{rank}',host='node-{host}'");
            match rank {
                4 => agent.dump(&labels, 104, "waiting for I/O", &READ.replace("shard", "\x1b[2J")),
                _ => agent.dump(&labels, 100 + rank, "running", SYNC),
            }
        }
        agent.finish();
    }
    let (status, text, log) = outcome(child);
    assert_eq!(status, 0, "{log}");
    // Any of a group's processes may stand for it.
    let lines: Vec<_> = text.lines().filter(|line| !line.ends_with(": running")).collect();
    let expected = [
        "Stacks have the most recent call first.",
        "",
        "ODD ONE OUT rank 4 on host node-2: `read_ [2J` (data.py:17), waiting for I/O",
        "  Thread \"python\" of process 104: waiting for I/O",
        "      read_ [2J (/app/data.py:17)",
        "      main (/app/train.py:8)",
        "",
        "5 ranks on hosts node-1 and node-2: `step` (train.py:35), waiting in `cuStreamSynchronize` (libcuda.so.1)",
        "  Ranks 0-3, 5",
        "      step (/app/train.py:35)",
        "      main (/app/train.py:9)",
    ];
    assert_eq!(lines, expected);

    let [mut left, gone] = agents;
    drop(gone);
    eventually("the second agent has left", || {
        (server.get("/api/v1/agents", &[]).json()["agents"][1]["connected"] == false).then_some(())
    });
    let parameters = [("labels", "service='train',host='node-2'"), ("time", "now-1s")];
    server.post("/api/v1/ingest", &parameters, "", b"main 1").json();
    let child = spawn(&server, &["dump", "service='train'"]);
    left.take();
    left.dump("service='train',rank='0',host='node-1'", 100, "running", SYNC);
    left.finish();
    let (status, text, log) = outcome(child);
    assert!(status == 1 && text.contains("rank 0 on host node-1"), "{text}");
    assert!(log.contains("On host node-2: the agent is not connected"), "{log}");
}

#[test]
fn wrong_usage_gets_one_line() {
    fails(&mut warpwatch(&["dump"]), 2, &["--pid", "selector"]);
    fails(&mut warpwatch(&["dump", "{}", "--pid", "1"]), 2, &["cannot be used with"]);
    fails(&mut warpwatch(&["capture"]), 2, &["selector", "--pid", "--url"]);
    fails(&mut warpwatch(&["capture", "{}", "--", "true"]), 2, &["needs --url"]);
    fails(&mut warpwatch(&["capture", "{}", "-o", "-"]), 2, &["--output"]);
    for (flags, words) in [
        (["--burst-interval", "10s"], "from 2m"),
        (["--burst-duration", "1m"], "to 30s"),
        (["--scheduled-burst", "{a"], "malformed selector"),
    ] {
        fails(warpwatch(&["server"]).args(flags), 2, &[words]);
    }
}

#[test]
fn what_the_command_line_names_beats_a_variable_which_beats_the_file() {
    let (server, folder) = (Server::start_with(&["--detect-schedule", "off"]), private_folder());
    let config = folder.path().join("config.toml");
    std::fs::write(&config, format!("[capture]\nurl = '{}'", server.url)).unwrap();
    let command = |arguments: &[&str]| {
        let mut command = warpwatch(arguments);
        command.args(["--server", &server.url, "--config"]).arg(&config);
        command
    };
    for name in ["dump", "capture"] {
        let variables = [("WARPWATCH_PID", "4194305"), ("WARPWATCH_URL", "no URL")];
        fails(command(&[name, "{}"]).envs(variables), 1, &["no agent is connected"]);
    }
    fails(&mut command(&["capture", "{}"]), 1, &["no agent is connected"]);
    let library = folder.path().join("burst.so");
    command(&["capture"]).env("WARPWATCH_WRITE_LIBRARY", &library).output().unwrap();
    assert!(library.exists());
    fails(&mut command(&["capture", "--baseline", "/no/such"]), 2, &["/no/such does not exist"]);
}
