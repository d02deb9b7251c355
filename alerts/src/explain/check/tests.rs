use serde_json::json;

use super::*;

fn evidence() -> Evidence {
    let mut evidence = Evidence::default();
    evidence.add(&json!({
        "started_at": "2026-01-31T14:32:00Z",
        "slowdown": "18.4%",
        "wasted_per_day": "35.3 GPU-hours",
        "separators": [{"name": "version", "after": "41"}, {"name": "torch", "after": "2.13.0"}],
        "rows": [
            {"frame": "Trainer.log_metrics (/app/trainer.py:212)", "before": "5.02%", "ratio": "3.1x"},
            {"frame": "forward (/app/model.py:40)", "self": "1.53 s", "copied": "2.5 GiB"},
            {"frame": "gemm<float> (gpu)", "self": "1234567", "power": "312 W"},
            {"frame": "fill<double> (gpu)", "self": "90 s"},
        ],
    }));
    evidence
}

fn reason(part: Part, sentence: &str) -> Option<String> {
    evidence().objection(part, sentence)
}

#[test]
fn honest_forms_of_names_and_figures_stand() {
    for sentence in [
        "It is 18% slower since 14:32 UTC on 2026-01-31, when version 41 (v41) rolled out.",
        "That is 18.4 percent, or 1.18x, or 0.184; eighteen percent, in short.",
        "`log_metrics` (trainer.py:212) rose from 5 to 18%, i.e. 5-18% or 5–18 %.",
        "`Trainer.log_metrics (/app/trainer.py:212)` tripled on line 212 of `trainer.py`.",
        "**log_metrics()** takes ~1.5s, 1,530 ms or 1500ms/step, which is a 3-fold rise.",
        "`gemm<float>` ran 1.2 million times: 1,200,000 launches, or 1.23M.",
        "It copies 2.7 GB (2560 MiB) at 0.3 kW for 1.5 minutes, on torch 2.13.",
        "It wastes 35 GPU-hours/day, or 35.3 GPU hours, in PyTorch's I/O on one of the GPUs.",
        "Version 41's log_metrics-related lines 212,40 ran 1,234,567 times in PyTorch-based code.",
        r#"See `{version="41"}` at 2026-01-31T14:32:00Z."#,
    ] {
        assert_eq!(reason(Part::Cause, sentence), None, "{sentence}");
    }
}

#[test]
fn what_the_evidence_lacks_is_named() {
    for (sentence, missing) in [
        ("It is 25% slower.", "the figure 25%"),
        ("It is 20% slower.", "the figure 20%"),
        ("It is 18.9 percent slower.", "the figure 18.9 percent"),
        ("It is forty-one percent slower.", "the figure forty-one percent"),
        ("It is 41% slower.", "the figure 41%"),
        ("It is 212 ms slower.", "the figure 212 ms"),
        ("It takes 1.53 ms.", "the figure 1.53 ms"),
        ("It rose from 9 to 18%.", "the figure 9"),
        ("Its cost has doubled.", "the figure doubled"),
        ("It is on line 210.", "the figure 210"),
        ("It began at 15:32.", "the time 15:32"),
        ("It began at 32:00.", "the time 32:00"),
        ("Blame `tokenize`.", "the name tokenize"),
        ("Blame tokenize().", "the name tokenize"),
        ("Blame `log`.", "the name log"),
        ("Blame load_batch.", "the name load_batch"),
        ("It is load_batch-related.", "the name load_batch"),
        ("It is 41 times slower.", "the figure 41 times"),
        ("Blame cudaMemcpy.", "the name cudaMemcpy"),
        ("Blame at::native::addmm.", "the name at::native::addmm"),
        ("Blame the H100.", "the name H100"),
        ("Blame `gemm<double>`.", "the name gemm<double>"),
        ("See trainer.py:21.", "the name trainer.py:21"),
        ("See https://example.com/fix.", "the name https://example.com/fix"),
        ("Blame `log_metrics` (model.py:40).", "the frame log_metrics (model.py:40)"),
    ] {
        let expected = format!("{missing} is not in the evidence");
        assert_eq!(reason(Part::Cause, sentence), Some(expected), "{sentence}");
    }
}

#[test]
fn only_a_fix_may_name_a_well_known_remedy() {
    let sentence = "Set `pin_memory=True`, and avoid `.item()`.";
    assert_eq!(reason(Part::Fix, sentence), None);
    assert!(reason(Part::Cause, sentence).is_some());
    assert!(reason(Part::Fix, "Rewrite `load_batch`.").is_some());
}

#[test]
fn only_the_false_sentence_goes() {
    let text = "1. It is 18.4% slower, e.g. in `forward`. It is 99% `evil`!\n- Roll\u{1b} back";
    let mut dropped = Vec::new();
    let kept = evidence().keep(Part::Summary, text, &mut dropped);
    assert_eq!(kept.unwrap(), "It is 18.4% slower, e.g. in `forward`. Roll back");
    assert_eq!(dropped.iter().map(|one| &one.claim).collect::<Vec<_>>(), ["It is 99% `evil`!"]);
    assert_eq!(evidence().keep(Part::Fix, "Wait 7 days.", &mut dropped), None);
}

#[test]
fn any_text_can_be_checked_and_what_was_shown_can_be_quoted() {
    let pieces = ["1", "20", ".", ",", "-", "–", "%", " ", "é", "`", "(", ")", "ms", "x", ":", "/"];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let text: String =
            (0..random.usize(0..10)).map(|_| random.choice(pieces).unwrap()).collect();
        let mut evidence = Evidence::default();
        evidence.keep(Part::Cause, &text, &mut Vec::new());
        evidence.add(&json!(text));
        assert_eq!(evidence.objection(Part::Cause, &text), None, "{text:?}");
    }
}
