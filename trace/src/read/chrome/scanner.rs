//! Walks the outline of a trace: its header keys, its list of events, and the damage between them.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::repair::{self, Failure, LOOKAHEAD};
use super::window::Window;
use super::{Event, Scanned};
use crate::{Problem, limits};

/// Real headers have some twenty keys.
const HEADER_KEYS: usize = 256;
/// Enough that nearly every event is whole at the first try.
const USUAL_EVENT_BYTES: usize = 16 << 10;
/// After this many items that are no events, and none that is, the list is something else.
const STRANGERS: u32 = 1000;

pub(super) fn scan(window: Window, each: &mut dyn FnMut(&Event<'_>)) -> Result<Scanned, Problem> {
    let sink = Sink { each, saw_event: false };
    let mut scanner = Scanner { window, sink, found: Scanned::default(), has_list: false };
    let whole = match scanner.window.next_byte(|byte| byte.is_ascii_whitespace())? {
        None => return Err(Problem::Empty),
        Some(b'{') => scanner.object()?,
        Some(b'[') => scanner.list()?,
        Some(_) => return Err(Problem::NotATrace("it is not JSON".into())),
    };
    scanner.finish(whole)
}

/// What may stand between items. A writer that died can leave zeros.
fn is_filler(byte: u8) -> bool {
    matches!(byte, b',' | 0) || byte.is_ascii_whitespace()
}

/// The value that `text` starts with, and its length.
fn first_value<'a, T: Deserialize<'a>>(text: &'a str) -> Option<(T, usize)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    Some((values.next()?.ok()?, values.byte_offset()))
}

/// Whether valid JSON is sure to be within the limit on nesting, by a count that is nearly free.
fn is_shallow(json: &str) -> bool {
    let count = |byte| memchr::memchr_iter(byte, json.as_bytes()).count();
    json.len() <= 2 * limits::NESTING || count(b'[') + count(b'{') <= limits::NESTING
}

fn check_nesting(json: &str) -> Result<(), Problem> {
    if !is_shallow(json) && repair::rewrite(json) == Err(Failure::TooDeep) {
        return Err(limits::too_deep());
    }
    Ok(())
}

/// What the window starts with, where `serde_json` could not say at the first try.
enum Mended {
    /// A valid value of this length.
    Valid(usize),
    /// A damaged value as JSON, and its length in the file.
    Rewritten(String, usize),
    /// Something that makes no sense after this many bytes.
    Broken(usize),
    /// The start of a value, and then the end of the file.
    CutOff,
}

struct Scanner<'a> {
    window: Window,
    sink: Sink<'a>,
    found: Scanned,
    has_list: bool,
}

struct Sink<'a> {
    each: &'a mut dyn FnMut(&Event<'_>),
    /// Whether any item had a phase or a time.
    saw_event: bool,
}

impl Sink<'_> {
    fn take(&mut self, event: &Event<'_>) {
        self.saw_event |= event.phase.is_present() || event.time.is_present();
        (self.each)(event);
    }
}

impl Scanner<'_> {
    /// Reads the outer object, and says whether it reached its end.
    fn object(&mut self) -> Result<bool, Problem> {
        self.window.advance(1);
        while let Some(next) = self.window.next_byte(is_filler)? {
            if next == b'}' {
                self.window.advance(1);
                return Ok(true);
            }
            self.window.hold(USUAL_EVENT_BYTES)?;
            let rest = self.window.rest();
            let Some(key) = repair::key_at(rest.as_bytes()) else {
                // A stray bracket in a damaged event can seem to end the list.
                if self.has_list && self.skip_to_event(1)? && self.items()? {
                    continue;
                }
                return Ok(false);
            };
            let key = String::from_utf8_lossy(key).into_owned();
            self.window.advance(key.len() + 2);
            let value = self.window.next_byte(|byte| byte == b':' || byte.is_ascii_whitespace())?;
            let whole = match value {
                Some(b'[') if key == "traceEvents" => self.list()?,
                Some(_) => self.header_value(key)?,
                None => false,
            };
            if !whole {
                break;
            }
        }
        Ok(false)
    }

    fn header_value(&mut self, key: String) -> Result<bool, Problem> {
        let mended = self.mend().map_err(|problem| match problem {
            Problem::TooLarge(limit) if !self.has_list => {
                Problem::TooLarge(format!("{limit}, under {key:?} and before any \"traceEvents\""))
            }
            other => other,
        });
        let (json, length) = match mended? {
            Mended::Valid(length) => (self.window.rest()[..length].to_owned(), length),
            Mended::Rewritten(json, length) => (json, length),
            Mended::Broken(length) => {
                self.window.advance(length);
                return self.skip_to_list();
            }
            Mended::CutOff => return Ok(false),
        };
        self.window.advance(length);
        if self.found.header.len() < HEADER_KEYS
            && json.len() <= limits::EVENT_BYTES / 16
            && let Ok(value) = RawValue::from_string(json)
        {
            self.found.header.insert(key, value);
        }
        Ok(true)
    }

    /// Passes a header that is beyond repair.
    fn skip_to_list(&mut self) -> Result<bool, Problem> {
        let found = self.skip_to(0, b'"', |text, at| text[at..].starts_with("\"traceEvents\""))?;
        let note = "Part of the header could not be read.";
        if !self.found.notes.iter().any(|known| known == note) {
            self.found.notes.push(note.into());
        }
        Ok(found)
    }

    fn skip_to_event(&mut self, from: usize) -> Result<bool, Problem> {
        self.skip_to(from, b'{', repair::starts_event)
    }

    /// Moves to the first `byte` at or after `from` that is `wanted`, and says if there is one.
    fn skip_to(
        &mut self,
        mut from: usize,
        byte: u8,
        wanted: fn(&str, usize) -> bool,
    ) -> Result<bool, Problem> {
        loop {
            self.window.hold(from + USUAL_EVENT_BYTES)?;
            let rest = self.window.rest();
            let end = if self.window.ended { rest.len() } else { rest.len() - LOOKAHEAD };
            let found = memchr::memchr_iter(byte, &rest.as_bytes()[from.min(end)..end])
                .map(|offset| from + offset)
                .find(|&at| wanted(rest, at));
            if found.is_some() || self.window.ended {
                self.window.advance(found.unwrap_or(end));
                return Ok(found.is_some());
            }
            let passed = rest.floor_char_boundary(end - LOOKAHEAD);
            self.window.advance(passed);
            from = end - passed;
        }
    }

    /// Reads a list of events, and says whether it reached its end.
    fn list(&mut self) -> Result<bool, Problem> {
        self.has_list = true;
        self.window.advance(1);
        self.items()
    }

    fn items(&mut self) -> Result<bool, Problem> {
        while let Some(next) = self.window.next_byte(is_filler)? {
            if next == b']' {
                self.window.advance(1);
                return Ok(true);
            }
            if self.found.events >= limits::EVENTS {
                return Err(limits::too_many_events());
            }
            if !self.sink.saw_event && self.found.events >= STRANGERS || !self.item()? {
                break;
            }
        }
        Ok(false)
    }

    /// Reads or skips one item, and says whether the file goes on.
    fn item(&mut self) -> Result<bool, Problem> {
        let place = self.found.events;
        self.found.events += 1;
        self.window.hold(USUAL_EVENT_BYTES)?;
        if let Some((event, length)) = first_value(self.window.rest()) {
            check_nesting(&self.window.rest()[..length])?;
            self.sink.take(&Event { place, ..event });
            self.window.advance(length);
            return Ok(true);
        }
        let mended = self.mend()?;
        let (json, length) = match &mended {
            Mended::Valid(length) => (&self.window.rest()[..*length], *length),
            Mended::Rewritten(json, length) => (json.as_str(), *length),
            Mended::Broken(length) => ("", *length),
            Mended::CutOff => ("", self.window.rest().len()),
        };
        if let Some((event, _)) = first_value(json) {
            self.found.repaired += u64::from(matches!(mended, Mended::Rewritten(..)));
            self.sink.take(&Event { place, ..event });
        } else {
            self.found.skipped += 1;
            if !matches!(mended, Mended::Valid(_)) {
                return self.skip_to_event(length.max(1));
            }
        }
        self.window.advance(length);
        Ok(true)
    }

    /// Widens the window until the value that it starts with is whole, or is known not to be.
    fn mend(&mut self) -> Result<Mended, Problem> {
        loop {
            let (rest, ended) = (self.window.rest(), self.window.ended);
            let settled = |length: usize| ended || length + LOOKAHEAD <= rest.len();
            let mut values = serde_json::Deserializer::from_str(rest).into_iter::<&RawValue>();
            match values.next() {
                Some(Ok(value)) if settled(value.get().len()) => {
                    check_nesting(value.get())?;
                    return Ok(Mended::Valid(value.get().len()));
                }
                Some(Ok(_)) => {}
                Some(Err(error)) if error.is_eof() && !ended => check_nesting(rest)?,
                _ => match repair::rewrite(rest) {
                    Ok((json, length)) if settled(length) => {
                        return Ok(Mended::Rewritten(json, length));
                    }
                    Err(Failure::Broken(length)) if settled(length) => {
                        return Ok(Mended::Broken(length));
                    }
                    Err(Failure::TooDeep) => return Err(limits::too_deep()),
                    Err(Failure::Unfinished) if ended => return Ok(Mended::CutOff),
                    _ => {}
                },
            }
            if rest.len() > limits::EVENT_BYTES {
                return Err(limits::event_too_large());
            }
            self.window.hold((2 * rest.len() + LOOKAHEAD).min(limits::EVENT_BYTES + 1))?;
        }
    }

    fn finish(mut self, whole: bool) -> Result<Scanned, Problem> {
        if !self.has_list || !self.sink.saw_event && self.found.events > self.cut_events(whole) {
            return Err(Problem::NotATrace(self.describe(whole)));
        }
        let trailing = whole && self.window.next_byte(is_filler)?.is_some();
        if trailing {
            self.found.notes.push("Text after the end of the trace was not read.".into());
        } else if !whole {
            self.found.cut_off = true;
            let what = if self.window.cut_off { "The gzip stream" } else { "The file" };
            let note = format!("{what} is cut off, so the trace may lack events.");
            self.found.notes.push(note);
        }
        Ok(self.found)
    }

    /// How many events a cut can account for.
    fn cut_events(&self, whole: bool) -> u32 {
        u32::from(!whole && self.window.ended)
    }

    fn describe(&self, whole: bool) -> String {
        if self.has_list {
            return "it is a list of something other than trace events".into();
        }
        let keys: Vec<_> =
            self.found.header.keys().take(6).map(|key| format!("\"{key:.40}\"")).collect();
        let keys = if keys.is_empty() { "none".into() } else { keys.join(", ") };
        if whole && ["tokens", "events"].iter().any(|key| self.found.header.contains_key(*key)) {
            format!(
                "it is JSON with no \"traceEvents\" list (keys: {keys}). A token trace has \
                 \"tokens\" with \"operations\", or \"events\" with \"token_id\", in its first {} KiB",
                crate::read::HEAD_BYTES >> 10
            )
        } else if whole {
            format!("it is JSON with no \"traceEvents\" list (keys: {keys})")
        } else {
            format!("it is damaged or cut off before any \"traceEvents\" list (keys: {keys})")
        }
    }
}
