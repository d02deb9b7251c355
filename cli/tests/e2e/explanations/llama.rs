//! A real llama.cpp server. Its model is too small to give advice, so this tests the protocols.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use warpwatch_testbed::{Tool, require};

use super::{explain, host, with_model};
use crate::harness::Server;

const KEY: &str = "local-key";
const TEMPLATE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../testbed/llm/chat_template.jinja");

/// It is killed when dropped.
struct Llama {
    url: String,
    child: Child,
}

impl Llama {
    fn start(program: &Path, model: &Path) -> Self {
        let mut command = Command::new(program);
        command.arg("--model").arg(model).args(["--jinja", "--chat-template-file", TEMPLATE]);
        command.args(["--host", "127.0.0.1", "--port", "0", "--api-key", KEY, "--temp", "0"]);
        // Its threads spin while they wait for each other, which is ruinous beside other tests.
        command.args(["--threads", "1", "--parallel", "1", "--ctx-size", "4096"]);
        let mut child = command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(child.stderr.take().unwrap()).split(b'\n').flatten();
        let mut started = Self { url: String::new(), child };
        let url = log.find_map(|line| {
            let line = String::from_utf8_lossy(&line);
            Some(line.split_once("server is listening on ")?.1.trim().to_owned())
        });
        started.url = url.expect("llama-server ended before it listened");
        std::thread::spawn(move || log.for_each(drop));
        started
    }
}

impl Drop for Llama {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The template shows the model an answer to copy, which blames a function that does not exist.
fn assert_checked(got: &Value) {
    assert_eq!(got["summary"], "`log_metrics` grew.", "{got}");
    assert_eq!(got["cause"], Value::Null, "{got}");
    assert_eq!(got["dropped"][0]["reason"], "the name load_batch is not in the evidence");
    assert!(got["tokens"].as_u64().unwrap() > 500, "{got}");
}

#[test]
fn llama_cpp_calls_a_tool_and_answers_over_both_protocols() {
    let llama = Llama::start(&require!(Tool::LlamaServer), &require!(Tool::ChatModel));
    let host = host();
    let start = |protocol: &str, key: &str, more: &str| {
        let options = ["--llm-protocol", protocol, "--llm-api-key", key, "--llm-max-tokens=100"];
        Server::spawn(with_model(&host, &llama.url, &options).args(["--llm-timeout=4m", more]))
    };
    for protocol in ["openai", "anthropic"] {
        let got = explain(&start(protocol, KEY, "--llm-tool-rounds=1")).json();
        assert_checked(&got);
        assert_eq!(
            json!([got["tools"], got["requests"], got["single_prompt"]]),
            json!([["diff", "list_regressions"], 2, false])
        );
    }
    for protocol in ["openai", "anthropic"] {
        let got = explain(&start(protocol, KEY, "--llm-single-prompt")).json();
        assert_checked(&got);
        assert_eq!(json!([got["requests"], got["single_prompt"]]), json!([1, true]));
    }
    explain(&start("anthropic", "wrong", "--llm-single-prompt")).assert_problem(502, "401");
}
