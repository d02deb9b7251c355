//! Rewrites a value that is nearly JSON as JSON.
//!
//! Kineto prints names and arguments without escaping them, so a quote is only taken to end a
//! string where the text after it can follow one.

use std::fmt::Write;

use serde::de::IgnoredAny;

use super::field::EVENT_KEYS;
use super::window::SUBSTITUTE;
use crate::limits;

/// How far past a position the text is needed, to tell what is at it.
pub(super) const LOOKAHEAD: usize = 512;

/// Why a value could not be rewritten.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Failure {
    /// The text ends inside it.
    Unfinished,
    /// It stops making sense at this offset.
    Broken(usize),
    /// It nests deeper than the limit.
    TooDeep,
}

/// The value at the start of `text` as JSON, and how many bytes of `text` it took.
pub(super) fn rewrite(text: &str) -> Result<(String, usize), Failure> {
    let mut rewriter = Rewriter { text, at: 0, json: String::new() };
    rewriter.value(Within::Object, 0)?;
    Ok((rewriter.json, rewriter.at))
}

/// Whether an event seems to begin at an offset, as opposed to an object within one.
pub(super) fn starts_event(text: &str, at: usize) -> bool {
    let text = text.as_bytes();
    let Some(key) = first_key(text, at) else { return false };
    let follows_comma = text[at.saturating_sub(LOOKAHEAD)..at].trim_ascii_end().ends_with(b",");
    key == b"ph" || follows_comma && EVENT_KEYS.iter().any(|known| known.as_bytes() == key)
}

/// The first key of the object that begins at an offset.
fn first_key(text: &[u8], at: usize) -> Option<&[u8]> {
    ahead(text, at).strip_prefix(b"{").and_then(key_at)
}

fn ahead(text: &[u8], at: usize) -> &[u8] {
    &text[at..text.len().min(at + LOOKAHEAD)]
}

/// The key, if the text goes on with `"key":`.
pub(super) fn key_at(text: &[u8]) -> Option<&[u8]> {
    let text = text.trim_ascii_start().strip_prefix(b"\"")?;
    let (key, rest) = text.split_at(memchr::memchr(b'"', text)?);
    rest[1..].trim_ascii_start().starts_with(b":").then_some(key)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Within {
    Key,
    Object,
    Array,
}

impl Within {
    /// Whether a quote that is followed by this text ends a string.
    fn ends_string(self, after: &[u8]) -> bool {
        let Some((&next, rest)) = after.trim_ascii_start().split_first() else { return true };
        let then = rest.trim_ascii_start().first();
        match (self, next) {
            (Self::Key, _) | (Self::Array, b',') => true,
            (Self::Object, b',') => key_at(rest).is_some() || matches!(then, None | Some(b'}')),
            (Self::Object, b'"') => key_at(after).is_some(),
            (Self::Object, b'}') | (Self::Array, b']') => {
                matches!(then, None | Some(b',' | b'}' | b']' | b'{'))
            }
            _ => false,
        }
    }
}

struct Rewriter<'a> {
    text: &'a str,
    at: usize,
    json: String,
}

impl Rewriter<'_> {
    fn peek(&mut self) -> Result<u8, Failure> {
        let rest = self.text.as_bytes()[self.at..].trim_ascii_start();
        self.at = self.text.len() - rest.len();
        rest.first().copied().ok_or(Failure::Unfinished)
    }

    fn value(&mut self, within: Within, depth: usize) -> Result<(), Failure> {
        match self.peek()? {
            b'{' | b'[' if depth >= limits::NESTING => Err(Failure::TooDeep),
            b'{' if depth > 0 && first_key(self.text.as_bytes(), self.at) == Some(b"ph") => {
                Err(Failure::Broken(self.at))
            }
            b'{' => self.container(Within::Object, depth + 1),
            b'[' => self.container(Within::Array, depth + 1),
            b'"' => self.string(within),
            _ => self.word(),
        }
    }

    /// Commas are written afresh, so that it does not matter where they are missing or spare.
    fn container(&mut self, kind: Within, depth: usize) -> Result<(), Failure> {
        let (open, close) = if kind == Within::Object { ('{', b'}') } else { ('[', b']') };
        self.json.push(open);
        self.at += 1;
        let mut separator = "";
        loop {
            match self.peek()? {
                b',' => self.at += 1,
                next if next == close => break,
                b'}' | b']' => return Err(Failure::Broken(self.at)),
                _ => {
                    self.json.push_str(std::mem::replace(&mut separator, ","));
                    if kind == Within::Object {
                        self.key()?;
                    }
                    self.value(kind, depth)?;
                }
            }
        }
        self.json.push(close.into());
        self.at += 1;
        Ok(())
    }

    fn key(&mut self) -> Result<(), Failure> {
        if self.peek()? != b'"' {
            return Err(Failure::Broken(self.at));
        }
        self.string(Within::Key)?;
        if self.peek()? != b':' {
            return Err(Failure::Broken(self.at));
        }
        self.json.push(':');
        self.at += 1;
        Ok(())
    }

    /// A number or literal stays, nothing becomes `null`, and any other word becomes a string.
    fn word(&mut self) -> Result<(), Failure> {
        let rest = &self.text[self.at..];
        let length = rest.find([',', '}', ']', '{', '"', '\n']).ok_or(Failure::Unfinished)?;
        let word = rest[..length].trim_ascii();
        self.at += length;
        if word.is_empty() {
            self.json.push_str("null");
        } else if serde_json::from_str::<IgnoredAny>(word).is_ok() {
            self.json.push_str(word);
        } else {
            self.quote(word);
        }
        Ok(())
    }

    fn string(&mut self, within: Within) -> Result<(), Failure> {
        let (bytes, start) = (self.text.as_bytes(), self.at + 1);
        for at in memchr::memchr2_iter(b'"', b'{', &bytes[start..]).map(|offset| start + offset) {
            if bytes[at] == b'{' {
                if starts_event(self.text, at) {
                    return Err(Failure::Broken(at));
                }
                continue;
            }
            let (content, after) = (&self.text[start..at], ahead(bytes, at + 1));
            let escaped = content.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1;
            // A backslash before the quote may be the end of a Windows folder's name.
            let key_follows = || after.strip_prefix(b",").and_then(key_at).is_some();
            let ends = if escaped { key_follows() } else { within.ends_string(after) };
            if ends {
                self.quote(content);
                self.at = at + 1;
                return Ok(());
            }
        }
        Err(Failure::Unfinished)
    }

    /// One bad escape shows that the writer escaped nothing, so `C:\Users\new` keeps its `n`.
    fn quote(&mut self, content: &str) {
        let escaped = escapes_are_valid(content);
        self.json.push('"');
        let mut letters = content.chars();
        while let Some(letter) = letters.next() {
            match letter {
                '\\' if escaped => self.json.extend([letter].into_iter().chain(letters.next())),
                '\\' | '"' => self.json.extend(['\\', letter]),
                _ if letter == char::from(SUBSTITUTE) => self.json.push('\u{fffd}'),
                _ if letter < ' ' => _ = write!(self.json, "\\u{:04x}", u32::from(letter)),
                _ => self.json.push(letter),
            }
        }
        self.json.push('"');
    }
}

fn escapes_are_valid(content: &str) -> bool {
    let mut rest = content.as_bytes();
    while let Some(at) = memchr::memchr(b'\\', rest) {
        rest = match &rest[at + 1..] {
            [b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', rest @ ..] => rest,
            [b'u', rest @ ..] if rest.len() >= 4 && rest[..4].iter().all(u8::is_ascii_hexdigit) => {
                rest
            }
            _ => return false,
        };
    }
    true
}
