//! Cuts text into sentences and words.

/// A word, with no punctuation around it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Word<'a> {
    pub text: &'a str,
    /// It stands in backticks, or is called, as in `item()`.
    is_code: bool,
    /// It comes right after an opening bracket.
    pub in_brackets: bool,
}

impl<'a> Word<'a> {
    pub fn plain(text: &'a str) -> Self {
        Self { text, is_code: false, in_brackets: false }
    }

    /// The `log_metrics` of "log_metrics-related".
    pub fn stem(&self) -> Option<&'a str> {
        let (stem, ending) = self.text.rsplit_once('-').filter(|_| !self.is_code)?;
        ending.chars().all(char::is_lowercase).then_some(stem)
    }

    /// Such as 14:32, 2026-01-31 or both.
    pub fn is_time(&self) -> bool {
        let text = self.text;
        text.starts_with(|c: char| c.is_ascii_digit())
            && text.chars().all(|c| c.is_ascii_digit() || "-:.TZ".contains(c))
            && (text.contains(':') || text.matches('-').count() == 2)
    }

    /// Whether it is marked as code, or spelt as no ordinary word is.
    pub fn is_name(&self) -> bool {
        let text = self.text;
        let mut pairs = text.chars().zip(text.chars().skip(1));
        self.is_code
            || text.contains(['_', '.', ':', '<'])
            || text.contains(char::is_numeric)
            || pairs.any(|(first, second)| first.is_lowercase() && second.is_uppercase())
    }
}

/// Whether the character at `at` parts two words. A comma before thousands does not.
fn is_break(text: &str, at: usize, c: char) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    let digits_after = || text[at + 1..].chars().take(4).take_while(|c| is_digit(*c)).count();
    let in_number = || text[..at].ends_with(is_digit) && digits_after() == 3;
    c.is_whitespace() || "`()[]{}=\"'‘’“”;*|—–→…".contains(c) || (c == ',' && !in_number())
}

pub(super) fn split(text: &str) -> Vec<Word<'_>> {
    let (mut words, mut start, mut in_backticks) = (Vec::new(), 0, false);
    let breaks = text.char_indices().filter(|(at, c)| is_break(text, *at, *c));
    for (end, c) in breaks.chain([(text.len(), ' ')]) {
        let whole = &text[start..end];
        let trimmed = whole.trim_start_matches(['+', '-', '−', '±', '~', '≈', '<', '>', '#', '$']);
        let is_fraction = trimmed.chars().nth(1).is_some_and(|c| c.is_ascii_digit());
        let trimmed = if is_fraction { trimmed } else { trimmed.trim_start_matches('.') };
        let trimmed = trimmed.trim_end_matches(['.', ':', '!', '?']);
        // Or else "rank 3's" would be three seconds.
        let is_possessive = trimmed == "s" && text[..start].ends_with(['\'', '’']);
        if !is_possessive && trimmed.contains(|c: char| c.is_alphanumeric() || "%×".contains(c)) {
            let is_code = in_backticks || text[end..].starts_with("()");
            let in_brackets = text[..start].trim_end_matches('`').ends_with('(');
            let is_range = c == '–' && trimmed.ends_with(|c: char| c.is_ascii_digit());
            let pieces = pieces(trimmed).into_iter();
            words.extend(pieces.map(|text| Word {
                text,
                is_code: is_code && text != "to",
                in_brackets,
            }));
            words.extend(is_range.then(|| Word::plain("to")));
        }
        in_backticks ^= c == '`';
        start = end + c.len_utf8();
    }
    words
}

/// Opens up `5-18%`, `12-minute` and `5ms/step`.
fn pieces(word: &str) -> Vec<&str> {
    let is_digit = |c: char| c.is_ascii_digit();
    if !word.starts_with(is_digit) || Word::plain(word).is_time() {
        return vec![word];
    }
    match word.split_once(['-', '/']) {
        Some((from, to)) if to.starts_with(is_digit) => vec![from, "to", to],
        Some((number, unit)) => vec![number, unit],
        None => vec![word],
    }
}

/// Each on one line, and without the mark of a list's item.
pub(super) fn sentences(text: &str) -> Vec<String> {
    let mut sentences = Vec::new();
    for line in text.lines() {
        let words = line.split(char::is_control).flat_map(str::split_whitespace);
        let is_mark = |word: &&str| {
            let number = word.strip_suffix(['.', ')']).filter(|number| number.len() == 1);
            matches!(*word, "-" | "*" | "•") || number.is_some_and(|n| n.parse::<u8>().is_ok())
        };
        let (mut sentence, mut in_backticks) = (Vec::new(), false);
        for word in words.skip_while(is_mark) {
            sentence.push(word);
            in_backticks ^= word.matches('`').count() % 2 == 1;
            let goes_on = ["e.g.", "i.e.", "vs."].iter().any(|short| word.ends_with(short));
            if word.ends_with(['.', '!', '?']) && !goes_on && !in_backticks {
                sentences.push(std::mem::take(&mut sentence).join(" "));
            }
        }
        sentences.extend((!sentence.is_empty()).then(|| sentence.join(" ")));
    }
    sentences
}
