//! Bursts and dumps through a real server and real agents, each confined to one rank.

use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;
use warpwatch_testbed::{Driven, Tool, require, simulated_libcuda, simulated_libcupti};

use super::CUPTI_13;
use crate::harness::{Server, eventually, private_folder, succeeds, warpwatch};
use crate::live::agent::Agent;
use crate::live::script;

const TRAIN: &str = r#"{service="train"}"#;

struct Node {
    job: Driven,
    agent: Agent,
    _folder: TempDir,
}

fn node(python: &Path, server: &Server, (service, rank): (&str, &str), flags: &[&str]) -> Node {
    let mut command = script(python, "hanging_rank.py");
    command.arg(simulated_libcuda()).arg(simulated_libcupti(CUPTI_13));
    let job = Driven::start(command.envs([("WARPWATCH_SERVICE", service), ("RANK", rank)]));
    let (folder, pid, host) =
        (private_folder(), job.pid().to_string(), format!("host={service}-{rank}"));
    let agent = Agent::start(
        &server.url,
        folder.path(),
        &[&["--pid", &pid, "--label", &host], flags].concat(),
    );
    Node { job, agent, _folder: folder }
}

fn capture(server: &Server, selector: &str) -> (Option<i32>, Value) {
    let mut command = warpwatch(&["capture", selector, "--server", &server.url]);
    let output = command.args(["--duration", "1s", "--format", "json"]).output().unwrap();
    (
        output.status.code(),
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}")),
    )
}

#[test]
fn a_burst_of_all_ranks_is_stored_and_teaches_names_and_their_hang_is_dumped_unasked() {
    require!(root);
    let (python, server) = (require!(Tool::Python("3.12")), Server::start());
    let mut ranks =
        ["0", "1"].map(|rank| node(&python, &server, ("train", rank), &["--allow-injection"]));
    let closed = node(&python, &server, ("closed", "0"), &[]);
    // The kernel was loaded before the agents began, so nothing else can name it.
    let launches = |selector: &str| server.folded("gpu_launches", selector);
    for selector in [r#"{host="train-0"}"#, r#"{host="train-1"}"#, r#"{host="closed-0"}"#] {
        eventually("launches are stored", || {
            launches(selector).contains("[unnamed kernel]").then_some(())
        });
    }
    assert!(!launches("{}").contains("gemm"));

    let (status, item) = capture(&server, TRAIN);
    assert_eq!((status, item["ranks"].as_array().unwrap().len()), (Some(0), 2), "{item}");
    let mut kernels = 0;
    for rank in item["ranks"].as_array().unwrap() {
        let trace =
            server.get(&format!("/api/v1/traces/{}", rank["trace"].as_str().unwrap()), &[]).json();
        assert_eq!(trace["summary"]["kernel_count"], rank["summary"]["kernels"]);
        kernels += rank["summary"]["kernels"].as_u64().unwrap();
    }
    // The simulated device takes 1,010 ns for a kernel of one block.
    let times = crate::live::stacks::Stacks::parse(&server.folded("gpu_time", TRAIN));
    assert_eq!(times.total(), kernels * 1010);
    assert!(server.folded("gpu_time", TRAIN).contains("step ("));
    eventually("the agents use the name", || {
        launches(TRAIN).contains("gemm<float> (gpu)").then_some(())
    });

    let (status, item) = capture(&server, r#"{service="closed"}"#);
    assert_eq!((status, &item["ranks"][0]["state"]), (Some(1), &"refused".into()), "{item}");
    assert!(item["ranks"][0]["message"].as_str().unwrap().contains("--allow-injection"));
    let mappings = std::fs::read_to_string(format!("/proc/{}/maps", closed.job.pid())).unwrap();
    assert!(
        !mappings.contains("warpwatch-burst")
            && !launches(r#"{service="closed"}"#).contains("gemm")
    );
    drop(closed);

    for rank in &mut ranks {
        rank.job.go();
    }
    let hung = std::time::Instant::now();
    let dump = eventually("the stalled job is dumped", || {
        let all = server.get("/api/v1/captures", &[]).json();
        let is_it = |item: &&Value| item["trigger"] == "stall" && item["state"] == "done";
        let id = all["captures"].as_array().unwrap().iter().find(is_it)?["id"].as_str()?;
        Some(server.get(&format!("/api/v1/captures/{id}"), &[]).json())
    });
    println!("dumped {:.0?} after it hung", hung.elapsed());
    let odd = &dump["groups"][0];
    assert!(
        odd["standing"] == "odd" && odd["place"].as_str().unwrap().contains("read_shard"),
        "{dump}"
    );

    let text = succeeds(&mut warpwatch(&["dump", TRAIN, "--server", &server.url]));
    let text = String::from_utf8(text).unwrap();
    assert!(text.contains("ODD ONE OUT rank 1") && text.contains("cuStreamSynchronize"), "{text}");
    assert!(ranks[0].agent.log().contains("taking a burst of 1s"), "{}", ranks[0].agent.log());
}
