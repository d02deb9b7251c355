//! Names from the input, made safe to show and short enough to read.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Whether a character would command a terminal, reorder its neighbours, or make XML invalid.
fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(c, '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

fn spell_out(text: &str, kept: &[char]) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unprintable(c) && !kept.contains(&c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// The text on one line, with each unprintable character spelt out, as `\n` or `\u{1b}`.
pub fn one_line(text: &str) -> String {
    spell_out(text, &[])
}

/// As [`one_line`], for a spreadsheet's cell, which can hold tabs and line feeds.
pub fn for_cell(text: &str) -> String {
    spell_out(text, &['\t', '\n'])
}

/// Whether a spreadsheet would take this text for a formula if it were typed in.
pub fn looks_like_formula(text: &str) -> bool {
    text.starts_with(['\t', '\r'])
        || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
}

/// The bytes that the first of these characters take, up to `room` terminal columns.
fn fitting(chars: impl Iterator<Item = char>, mut room: usize) -> usize {
    let fits = |c: &char| {
        let left = room.checked_sub(c.width().unwrap_or(0).max(1));
        left.inspect(|left| room = *left).is_some()
    };
    chars.take_while(fits).map(char::len_utf8).sum()
}

/// A name in at most `room` terminal columns.
///
/// A path loses its first folders. Any other name loses its middle, since a family of kernels
/// shares its start and differs at its end.
pub fn shorten(name: &str, room: usize) -> String {
    if name.width() <= room {
        return name.to_owned();
    }
    let end = |text: &str, room| text.len() - fitting(text.chars().rev(), room);
    let room = room.saturating_sub(1);
    let cut = |name: &str, tail: usize| {
        let (head, rest) = name.split_at(fitting(name.chars(), room - tail));
        format!("{head}…{}", &rest[end(rest, tail)..])
    };
    let Some((folders, file)) = name.rsplit_once('/') else { return cut(name, room / 3) };
    let (before, path) = name.split_at(folders.rfind([' ', '(']).map_or(0, |place| place + 1));
    let tail = &path[end(path, room.saturating_sub(before.width()))..];
    if let Some(slash) = tail.find('/') {
        return format!("{before}…{}", &tail[slash..]);
    }
    // The file and its line tell more than the function does.
    let bare = format!("{before}{file}");
    if bare.width() <= room + 1 { bare } else { cut(&bare, room - room / 3) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_loses_its_first_folders_and_a_kernel_its_middle() {
        assert_eq!(shorten("a/long/way/model.py(7): step", 24), "…/way/model.py(7): step");
        let line = "forward_decode (/app/models/qwen.py:340)";
        assert_eq!(shorten(line, 38), "forward_decode (…/models/qwen.py:340)");
        assert_eq!(shorten(line, 28), "forward_decode (qwen.py:340)");
        assert_eq!(shorten(line, 20), "forwar…(qwen.py:340)");
        assert_eq!(shorten("sm90_xmma_gemm_bf16_128x64", 16), "sm90_xmma_…28x64");
        assert_eq!(shorten("矩阵乘法矩阵乘法", 10), "矩阵乘…法");
        assert_eq!(shorten("short", 5), "short");
    }
}
