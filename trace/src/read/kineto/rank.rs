//! Ranks, from the names that engines give their files and the labels that merging gives processes.

use std::path::Path;

/// Axes of parallelism that make `TP-1` name more than one rank. Expert ranks lie within `TP`.
const OUTER_AXES: [&str; 2] = ["dp", "pp"];

/// The number after a word, as in `rank3`, `rank-3` or `TP_3`, in a text in lower case.
fn number_after(text: &str, word: &str) -> Option<u32> {
    text.rmatch_indices(word).find_map(|(at, _)| {
        if text[..at].ends_with(|letter: char| letter.is_ascii_alphabetic()) {
            return None;
        }
        let rest = &text[at + word.len()..];
        let rest = rest.strip_prefix(['-', '_', ' ', '=']).unwrap_or(rest);
        rest.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
    })
}

/// The rank that a name or a label states.
pub(super) fn in_text(text: &str) -> Option<u32> {
    let text = text.to_ascii_lowercase();
    // The sizes of the other axes are unknown, so only on their first is `TP` the global rank.
    let first = OUTER_AXES.iter().all(|axis| number_after(&text, axis).unwrap_or(0) == 0);
    number_after(&text, "rank").or_else(|| number_after(&text, "tp").filter(|_| first))
}

/// The rank that a file's name states.
pub(super) fn in_file_name(path: &str) -> Option<u32> {
    in_text(Path::new(path).file_name()?.to_str()?)
}

/// The label that a merge put before a process's id: `[TP01]` in `[TP01] 4242`, or `rank1` in
/// `rank1_4242`.
pub(super) fn label(pid: &str) -> Option<&str> {
    let end = if pid.starts_with('[') {
        pid.find("] ")? + 1
    } else {
        pid.get(..4).filter(|word| word.eq_ignore_ascii_case("rank"))?;
        let digits = pid.find(|letter: char| letter.is_ascii_digit()).filter(|at| *at <= 5)?;
        digits + pid[digits..].find(|letter: char| !letter.is_ascii_digit())?
    };
    Some(&pid[..end])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_that_engines_write_give_the_rank() {
        for (name, rank) in [
            ("runs/rank9/1759.25-TP-3-EXTEND.trace.json.gz", Some(3)),
            ("tp8-run-1759-TP-3-EP-3.trace.json.gz", Some(3)),
            ("1759-DP0-TP2-DECODE.trace.json.gz", Some(2)),
            ("1759-TP-1-PP-1.trace.json.gz", None),
            ("dp1_pp0_tp1_dcp0_ep0_rank5.1764.pt.trace.json.gz", Some(5)),
            ("trtllm-trace-77-rank-12.json", Some(12)),
            ("http2-frank7.json", None),
        ] {
            assert_eq!(in_file_name(name), rank, "{name}");
        }
    }
}
