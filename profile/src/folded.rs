//! Folded stacks: one stack a line, root first, frames joined by `;`, then a space and a value.
//!
//! ```
//! use warpwatch_profile::{ProfileType, folded};
//!
//! let profile = folded::read(b"main;work 3\nmain 1\nmain;work 2\n", ProfileType::Cpu)?;
//! assert_eq!(folded::write(&profile), "main 1\nmain;work 5\n");
//! # Ok::<(), folded::FoldedError>(())
//! ```

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;

use crate::import::MAX_NODES;
use crate::time::excerpt;
use crate::{Frame, Node, Profile, ProfileType, Stacks, Weight};

/// The first line that cannot be read.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line} of the folded stacks {problem}")]
pub struct FoldedError {
    /// Counted from 1.
    pub line: usize,
    /// What is wrong with it.
    pub problem: LineProblem,
}

/// Why a line cannot be read.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum LineProblem {
    /// The bytes are in no encoding that can be told for sure.
    #[error("is not UTF-8; save the file as UTF-8")]
    Encoding,
    /// The line ends with this, and not with a value.
    #[error("ends with {0:?}; it must end with a space and a whole number, as in \"main;work 12\"")]
    Value(String),
    /// The values so far add up to more than a `u64`.
    #[error("takes the total past 2^64; check the values' unit")]
    Overflow,
    /// The stack is deeper than the limit.
    #[error("has more than {} frames; cut the stack short", Stacks::MAX_DEPTH)]
    TooDeep,
    /// The tree of stacks so far is larger than the limit.
    #[error("takes the tree of stacks past {MAX_NODES} nodes; split the file")]
    TooLarge,
}

/// Reads folded stacks. Blank lines, and comments that begin with `# `, are passed over.
pub fn read(bytes: &[u8], profile_type: ProfileType) -> Result<Profile, FoldedError> {
    let text = decode(bytes)?;
    let mut profile = Profile::new(profile_type);
    let (mut frames, mut total) = (HashMap::new(), 0_u64);
    let lines = text.lines().flat_map(|line| line.split('\r'));
    for (line, text) in (1..).zip(lines) {
        // Files that were joined with `cat` have byte order marks in the middle.
        let text = text.trim_start_matches('\u{feff}').trim_end();
        if text.is_empty() || text == "#" || text.starts_with("# ") {
            continue;
        }
        let fail = |problem| FoldedError { line, problem };
        let (stack, value) = split_value(text).map_err(fail)?;
        total = total.checked_add(value).ok_or(fail(LineProblem::Overflow))?;
        let mut node = Node::ROOT;
        let names = stack.split(';').map(str::trim).filter(|name| !name.is_empty());
        for (depth, name) in names.enumerate() {
            if depth == Stacks::MAX_DEPTH {
                return Err(fail(LineProblem::TooDeep));
            }
            let frame =
                *frames.entry(name).or_insert_with(|| profile.stacks.intern(&Frame::parse(name)));
            node = profile.stacks.child(node, frame);
        }
        if profile.stacks.node_count() > MAX_NODES {
            return Err(fail(LineProblem::TooLarge));
        }
        *profile.weights.entry(node).or_default() += Weight { value, observations: 0 };
    }
    Ok(profile)
}

/// The stack may be empty: py-spy writes ` 4` for samples with no Python frames.
fn split_value(line: &str) -> Result<(&str, u64), LineProblem> {
    let (stack, digits) = line.rsplit_once(char::is_whitespace).unwrap_or(("", line));
    // A leading zero is the sign of a grouped number such as `1 000`.
    let plain = digits.bytes().all(|byte| byte.is_ascii_digit())
        && (digits == "0" || !digits.starts_with('0'));
    if !plain {
        return Err(LineProblem::Value(excerpt(digits)));
    }
    Ok((stack, digits.parse().map_err(|_| LineProblem::Overflow)?))
}

/// UTF-8, or the UTF-16 with a byte order mark that PowerShell's `>` writes.
fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, FoldedError> {
    let fail = |read: &str| FoldedError {
        line: read.matches('\n').count() + 1,
        problem: LineProblem::Encoding,
    };
    let unit = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => {
            let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
            return if valid.len() == bytes.len() { Ok(valid.into()) } else { Err(fail(valid)) };
        }
    };
    let (pairs, odd) = bytes.as_chunks();
    let mut text = String::new();
    for decoded in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(decoded.map_err(|_| fail(&text))?);
    }
    if odd.is_empty() { Ok(text.into()) } else { Err(fail(&text)) }
}

/// Writes each stack that has a value, sorted by its text.
pub fn write(profile: &Profile) -> String {
    write_columns(&profile.stacks, [&profile.weights])
}

/// The same with a value from each of several sets of weights.
pub(crate) fn write_columns<const N: usize>(
    stacks: &Stacks,
    columns: [&BTreeMap<Node, Weight>; N],
) -> String {
    let names: Vec<_> = stacks.frames().map(Frame::to_string).collect();
    // Frames of two builds can differ and still read the same.
    let mut lines = BTreeMap::new();
    for (column, weights) in columns.into_iter().enumerate() {
        for (&node, &weight) in weights.iter().filter(|(_, weight)| weight.value > 0) {
            let mut stack: Vec<_> =
                stacks.ancestry(node).map(|frame| names[frame.index()].as_str()).collect();
            stack.reverse();
            lines.entry(stack.join(";")).or_insert([Weight::default(); N])[column] += weight;
        }
    }
    lines.into_iter().fold(String::new(), |mut text, (stack, weights)| {
        // A first frame that begins like a comment is kept from reading as one.
        let indent = if stack == "#" || stack.starts_with("# ") { " " } else { "" };
        let values = weights.map(|weight| weight.value.to_string()).join(" ");
        let _ = writeln!(text, "{indent}{stack} {values}");
        text
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: &str = " 4\nmain (a.py:1) 2\nmain (a.py:1);é x 30\n";

    fn again(bytes: &[u8]) -> Result<String, FoldedError> {
        read(bytes, ProfileType::Cpu).map(|profile| write(&profile))
    }

    #[test]
    fn the_way_a_file_was_saved_does_not_change_it() {
        let utf16 = format!("\u{feff}{PLAIN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for variant in [
            PLAIN.into(),
            format!("\u{feff}{PLAIN}").into_bytes(),
            format!("# took 12\n{PLAIN}").into_bytes(),
            PLAIN.trim_end().into(),
            PLAIN.replace('\n', "\r\n").into_bytes(),
            PLAIN.replace('\n', "\r").into_bytes(),
            PLAIN.replace('\n', " \t\n\n").into_bytes(),
            PLAIN.replace(" 30", "\t30").replace(';', " ; ").into_bytes(),
            utf16,
        ] {
            assert_eq!(again(&variant).as_deref(), Ok(PLAIN), "{}", variant.escape_ascii());
        }
    }

    #[test]
    fn a_bad_line_is_named_with_its_cause() {
        let deep = format!("{} 1", "f;".repeat(4097));
        for (text, problem) in [
            (&b"a;b"[..], LineProblem::Value("a;b".into())),
            (b"a -1", LineProblem::Value("-1".into())),
            (b"a 1.5", LineProblem::Value("1.5".into())),
            (b"a 1 000", LineProblem::Value("000".into())),
            (b"a 18446744073709551615", LineProblem::Overflow),
            (b"caf\xe9 1", LineProblem::Encoding),
            (deep.as_bytes(), LineProblem::TooDeep),
        ] {
            assert_eq!(again(&[b"ok 1\r\n", text].concat()), Err(FoldedError { line: 2, problem }));
        }
    }

    #[test]
    fn a_frame_that_looks_like_a_comment_keeps_its_value() {
        assert_eq!(again(b" # a;b 5").as_deref(), Ok(" # a;b 5\n"));
    }
}
