//! Matches names by their words, so that `all_reduce`, `AllReduce` and `allreduce` are one.

/// No name says what it does later than this.
const LONGEST: usize = 256;

/// A name in lower case without separators, and where its words begin.
#[derive(Clone, Debug, Default)]
pub struct Words {
    letters: String,
    /// For each position in `letters`, and for its end.
    boundary: Vec<bool>,
}

impl Words {
    pub(super) fn new(name: &str) -> Self {
        let bytes = &name.as_bytes()[..name.len().min(LONGEST)];
        let mut words = Self::default();
        for (at, byte) in bytes.iter().enumerate().filter(|(_, b)| b.is_ascii_alphanumeric()) {
            let before = at.checked_sub(1).map_or(b'_', |at| bytes[at]);
            let ends_capitals = bytes.get(at + 1).is_some_and(u8::is_ascii_lowercase);
            words.boundary.push(
                !before.is_ascii_alphanumeric()
                    || before.is_ascii_digit() != byte.is_ascii_digit()
                    || (byte.is_ascii_uppercase()
                        && (before.is_ascii_lowercase() || ends_capitals)),
            );
            words.letters.push(char::from(byte.to_ascii_lowercase()));
        }
        words.boundary.push(true);
        words
    }

    /// Whether the name has any of these terms, which spaces separate.
    ///
    /// `norm` matches from the start of a word, `*norm` anywhere, and `norm.` must also end where
    /// a word does. `add+norm` needs both.
    pub fn has(&self, terms: &str) -> bool {
        terms.split_ascii_whitespace().any(|all| all.split('+').all(|term| self.has_one(term)))
    }

    fn has_one(&self, term: &str) -> bool {
        let text = term.trim_matches(['*', '.']).as_bytes();
        let letters = self.letters.as_bytes();
        text.first().is_some_and(|first| {
            memchr::memchr_iter(*first, letters).any(|at| {
                (self.boundary[at] || term.starts_with('*'))
                    && letters[at..].starts_with(text)
                    && (self.boundary[at + text.len()] || !term.ends_with('.'))
            })
        })
    }
}
