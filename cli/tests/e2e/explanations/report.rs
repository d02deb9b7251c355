//! `warpwatch analyze --explain`, which needs no server.

use serde_json::{Value, json};

use super::scripted::{Scripted, Step};
use crate::analyze::{analyze, folder};
use crate::harness::succeeds;

/// `sgemm_nn` runs four times for 300 µs, and nothing is named `conv_kernel`.
fn answer() -> Value {
    json!({
        "summary": "`sgemm_nn` takes 1.2 ms. It took 77 ms before.", "cause": "`conv_kernel` is slow.",
        "fix": "Raise `num_workers`.", "severity": "high",
    })
}

#[test]
fn a_summary_keeps_only_what_the_report_bears_out() {
    let (folder, endpoint) = (folder(), Scripted::start(&[]));
    let explain = |more: &[&str]| {
        let mut command = analyze(&folder, &["run.json", "--explain", "--llm-model", "tiny"]);
        String::from_utf8(succeeds(command.args(["--llm-url", &endpoint.url]).args(more))).unwrap()
    };
    for protocol in ["openai", "anthropic"] {
        let look = Step::Calls(vec![("read_report", json!({"part": "overlap"}))]);
        endpoint.will(&[look, Step::Calls(vec![("answer", answer())])]);
        let report: Value =
            serde_json::from_str(&explain(&["--format", "json", "--llm-protocol", protocol]))
                .unwrap();
        let explanation = &report["explanation"];
        assert_eq!(report["traces"][0]["summary"]["kernel_count"], 8);
        assert_eq!(
            json!([explanation["model"], explanation["summary"], explanation["cause"]]),
            json!(["tiny", "`sgemm_nn` takes 1.2 ms.", null])
        );
        assert_eq!(explanation["dropped"][0]["reason"], "the figure 77 ms is not in the evidence");
        let requests = endpoint.requests();
        assert_eq!(requests[0].tools(), ["read_report", "answer"]);
        let result = requests[1].body["messages"].as_array().unwrap().last().unwrap().to_string();
        assert!(result.contains("relu_kernel"), "{result}");
    }

    endpoint.will(&[Step::Text(answer().to_string())]);
    for format in ["md", "csv", "html"] {
        let report = explain(&["--format", format, "--llm-single-prompt"]).replace('\\', "");
        for words in [
            "Written by a language model (tiny), which can be wrong",
            "Summary: sgemm_nn takes 1.2 ms.",
            "Dropped, since the name conv_kernel is not in the evidence",
        ] {
            assert!(report.contains(words), "{format} lacks {words:?}");
        }
    }
}

#[test]
fn a_model_that_fails_does_not_cost_the_report() {
    let (folder, endpoint) = (folder(), Scripted::start(&[Step::Error(401, "no", None)]));
    let mut command = analyze(&folder, &["run.json", "--format", "json"]);
    command.args(["--llm-url", &endpoint.url, "--llm-model", "tiny"]);
    let plain: Value = serde_json::from_slice(&succeeds(&mut command)).unwrap();
    assert!(endpoint.requests().is_empty());

    let output = command.arg("--explain").output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((output.status.code(), &report["traces"]), (Some(1), &plain["traces"]));
    assert!(report["explanation_error"].as_str().unwrap().contains("--llm-api-key"));
    assert!(String::from_utf8_lossy(&output.stderr).contains("answered 401"));
}
