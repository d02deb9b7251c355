//! What a trace's path says of the recording that it belongs to.

use std::path::Path;

use crate::study::Stage;

/// How SGLang and TokenSpeed mark the files of a profile by stage.
const STAGE_TAGS: [(&str, Stage); 2] = [("-EXTEND", Stage::Prefill), ("-DECODE", Stage::Decode)];
/// Words that stand before a number that differs between the ranks of one job.
const RANK_WORDS: [&str; 8] = ["rank", "worker", "gpu", "device", "node", "host", "tp", "ep"];
/// Those that name a folder of part of a run. One such as `tp4` or `gpu8` is more often a whole run.
const RANK_FOLDERS: [&str; 3] = ["rank", "node", "host"];

/// The last part of a path.
pub(crate) fn file_name(path: &str) -> &str {
    Path::new(path).file_name().and_then(|name| name.to_str()).unwrap_or(path)
}

/// The stage that a file's name says it holds.
pub(crate) fn stage_tag(path: &str) -> Option<Stage> {
    STAGE_TAGS.iter().find(|(tag, _)| file_name(path).contains(tag)).map(|(_, stage)| *stage)
}

fn ends_in_rank_word(text: &str) -> bool {
    let word = text.trim_end_matches(['-', '_', '=']).rsplit(|c: char| !c.is_alphabetic()).next();
    word.is_some_and(|word| RANK_WORDS.iter().any(|known| word.eq_ignore_ascii_case(known)))
}

/// The folder of a file's run: its own, or the one above folders such as `node0/rank3`.
pub(crate) fn home(path: &str) -> &Path {
    let is_of_a_rank = |folder: &&Path| {
        let name = folder.file_name().and_then(|name| name.to_str()).unwrap_or("");
        let word = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let is_known =
            |known: &&str| word.trim_end_matches(['-', '_', '=']).eq_ignore_ascii_case(known);
        word.len() < name.len() && RANK_FOLDERS.iter().any(is_known)
    };
    Path::new(path)
        .ancestors()
        .skip(1)
        .find(|folder| !is_of_a_rank(folder))
        .unwrap_or(Path::new(""))
}

/// A file's name with `#` for each number that `hides` picks, given the text before it.
fn masked(path: &str, hides: impl Fn(&str) -> bool) -> String {
    let (mut mask, mut rest) = (String::new(), file_name(path).trim_end_matches(".gz"));
    while let Some(start) = rest.find(|c: char| c.is_ascii_digit()) {
        let after = rest[start..].trim_start_matches(|c: char| c.is_ascii_digit());
        mask.push_str(&rest[..start]);
        mask.push_str(if hides(&mask) { "#" } else { &rest[start..rest.len() - after.len()] });
        rest = after;
    }
    mask + rest
}

/// A file's name without its numbers and its stage, which all the files of one job share.
pub(crate) fn pattern(path: &str) -> String {
    STAGE_TAGS.iter().fold(masked(path, |_| true), |name, (tag, _)| name.replace(tag, ""))
}

/// A file's name without its rank.
pub(crate) fn without_rank(path: &str) -> String {
    masked(path, ends_in_rank_word)
}
