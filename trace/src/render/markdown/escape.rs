//! Keeps text from being read as markup.
//!
//! Backslashes make a name hard to read and to copy in a terminal, so a word that could be markup
//! goes into a code span instead. That also keeps GitHub from making a link or a mention of it.

use crate::render::text::one_line;

/// The most words that one code span takes in, to reach the end of a template's arguments.
const LONGEST_TEMPLATE: usize = 16;

/// A name as a code span. It must be on one line already.
pub fn code(name: &str) -> String {
    if name.is_empty() {
        return String::new();
    }
    let fence = "`".repeat(name.split(|c| c != '`').map(str::len).max().unwrap_or(0) + 1);
    // Markdown strips one space from each end of a span that has both, unless it holds no more.
    let spaced = name.starts_with(' ') && name.ends_with(' ') && !name.trim().is_empty();
    let pad = if spaced || name.starts_with('`') || name.ends_with('`') { " " } else { "" };
    format!("{fence}{pad}{name}{pad}{fence}")
}

/// Words for the inside of a line.
pub fn words(text: &str) -> String {
    let text = one_line(text);
    let words: Vec<_> = text.split(' ').filter(|word| !word.is_empty()).collect();
    let mut shown = Vec::new();
    let mut rest = words.as_slice();
    while let Some(&word) = rest.first() {
        if !could_be_markup(word) {
            shown.push(word.to_owned());
            rest = &rest[1..];
            continue;
        }
        let (name, after) = rest.split_at(template_length(rest));
        let name = name.join(" ");
        let bare = name.trim_end_matches(['.', ',', ';', ':']);
        shown.push(code(bare) + &name[bare.len()..]);
        rest = after;
    }
    shown.join(" ")
}

/// Words that start a line, where they could also open a list, a heading or a quote.
pub fn paragraph(text: &str) -> String {
    let mut shown = words(text);
    let digits = shown.bytes().take_while(u8::is_ascii_digit).count();
    let first = shown.split(' ').next().unwrap_or_default();
    if (digits > 0 && matches!(&first[digits..], "." | ")"))
        || first.starts_with(['>', '[', '='])
        || (!first.is_empty() && first.chars().all(|c| c == '-' || c == '+'))
    {
        shown.insert(digits, '\\');
    }
    shown
}

/// How many of these words it takes to close the angle brackets that the first one opens.
fn template_length(words: &[&str]) -> usize {
    let (mut opened, mut closed) = (0, 0);
    let closes = |word: &&str| {
        opened += word.matches('<').count();
        closed += word.matches('>').count();
        closed >= opened
    };
    words.iter().take(LONGEST_TEMPLATE).position(closes).map_or(1, |last| last + 1)
}

fn could_be_markup(word: &str) -> bool {
    let opens_tag = |after: &str| after.starts_with(|c: char| !c.is_ascii_digit() && c != '=');
    // Underscores with a letter or digit on both sides never mark emphasis.
    let loose_underscore = word
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .any(|part| part.starts_with('_') || part.ends_with('_'));
    loose_underscore
        || word.contains(['`', '\\', '*', '~', '$', '@'])
        || (word.contains('&') && word.contains(';'))
        || word.chars().all(|c| c == '#')
        || word.split('<').skip(1).any(opens_tag)
        || ["](", "://", "www."].iter().any(|start| word.contains(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_words_that_could_be_markup_become_code() {
        let plain = "Set num_workers > 0 in train.py(7): 2 × 3 [idle], <0.1% of step#5";
        assert_eq!(words(plain), plain);
        assert_eq!(
            words("In __init__, add<float, 4> runs."),
            "In `__init__`, `add<float, 4>` runs."
        );
        assert_eq!(words("[a](b) *c* `d` &lt;"), "`[a](b)` `*c*` `` `d` `` `&lt`;");
    }

    #[test]
    fn a_paragraph_opens_no_other_block() {
        let shown =
            ["# a", "- a", "12. a", "> a", "---", "[a]: b", "    a", "1.5 ms"].map(paragraph);
        assert_eq!(
            shown,
            ["`#` a", r"\- a", r"12\. a", r"\> a", r"\---", r"\[a]: b", "a", "1.5 ms"]
        );
    }
}
