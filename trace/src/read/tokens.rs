//! Traces of the operations behind each token, in the two forms that `LLMTraceFX` takes.
//!
//! Operations become kernels on device 0, and each token a decode step. Times are milliseconds.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{BufRead, Read};

use indexmap::IndexMap;
use memchr::memmem;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::intervals::Span;
use crate::timeline::{Builder, DeviceMark, Format, Name, Work, WorkKind};
use crate::{Nanos, Problem, Timeline, limits};

/// The tokens of a token trace.
#[derive(Debug, Default)]
pub struct Generation {
    /// The tokens that have operations, by their start.
    pub tokens: Vec<Token>,
    /// For each [`Work::place`], its token's position. Tokens can overlap, so time cannot tell.
    pub token_at_place: Vec<usize>,
    /// Whether the tokens share a clock. If not, the time between them is not known.
    pub shared_clock: bool,
}

/// One token.
#[derive(Debug, Default)]
pub struct Token {
    /// Its id, as the file writes it.
    pub id: Option<String>,
    /// Its text.
    pub text: Option<String>,
}

type Value<'a> = Option<&'a RawValue>;

#[derive(Deserialize)]
#[serde(expecting = "an object with `tokens` or `events`")]
struct File<'a> {
    #[serde(borrow)]
    tokens: Option<Vec<Listed<'a>>>,
    events: Option<Vec<Operation<'a>>>,
}

#[derive(Deserialize)]
#[serde(expecting = "a token with `operations`")]
struct Listed<'a> {
    #[serde(borrow)]
    id: Value<'a>,
    text: Value<'a>,
    operations: Option<Vec<Operation<'a>>>,
}

#[derive(Deserialize)]
#[serde(expecting = "an operation with a name, a start and a duration")]
struct Operation<'a> {
    #[serde(borrow)]
    name: Value<'a>,
    op_name: Value<'a>,
    start_time: Value<'a>,
    timestamp: Value<'a>,
    duration: Value<'a>,
    token_id: Value<'a>,
    token_text: Value<'a>,
}

/// A token with the operations that could be read.
#[derive(Default)]
struct Draft {
    token: Token,
    operations: Vec<(u32, Name, Span)>,
}

impl Draft {
    fn span(&self) -> Span {
        self.operations.iter().map(|(.., span)| *span).reduce(Span::hull).unwrap_or_default()
    }
}

/// Whether a JSON object that begins with these bytes is a token trace.
pub(super) fn is_token_trace(head: &[u8]) -> bool {
    let has = |key: &str| memmem::find(head, key.as_bytes()).is_some();
    let has_list = |key: &str| {
        memmem::find_iter(head, key).any(|at| {
            let rest = head[at + key.len()..].trim_ascii_start().strip_prefix(b":");
            rest.is_some_and(|rest| rest.trim_ascii_start().starts_with(b"["))
        })
    };
    head.trim_ascii_start().starts_with(b"{")
        && !has("\"traceEvents\"")
        && ((has_list("\"tokens\"") && has("\"operations\""))
            || (has_list("\"events\"") && (has("\"token_id\"") || has("\"op_name\""))))
}

/// Reads either form.
pub(super) fn read(name: &str, source: &mut dyn BufRead) -> Result<Timeline, Problem> {
    let mut bytes = Vec::new();
    let most = limits::TOKEN_TRACE_BYTES;
    if source.take(most + 1).read_to_end(&mut bytes)? as u64 > most {
        let most = most >> 30;
        return Err(Problem::TooLarge(format!("the token trace is larger than {most} GiB")));
    }
    let json = String::from_utf8_lossy(&bytes);
    let file: File = serde_json::from_str(&json).map_err(|error| {
        let line = json.split('\n').nth(error.line().saturating_sub(1)).unwrap_or_default();
        let from = line.floor_char_boundary(error.column().saturating_sub(20));
        let near: String = line[from..].chars().take(40).collect();
        Problem::Malformed(format!("the token trace cannot be read: {error}, near {near:?}"))
    })?;

    let mut reader = Reader::default();
    name.clone_into(&mut reader.builder.timeline.source.name);
    if matches!(json, Cow::Owned(_)) {
        reader.note("Bytes that are not UTF-8 were replaced.".to_owned());
    }
    let mut drafts = Vec::new();
    for listed in file.tokens.iter().flatten() {
        let token = Token { id: text(listed.id), text: text(listed.text) };
        let mut draft = Draft { token, operations: Vec::new() };
        for operation in listed.operations.iter().flatten() {
            reader.add(&mut draft, operation);
        }
        drafts.push(draft);
    }
    if drafts.is_empty() {
        let mut by_id = IndexMap::<_, Draft>::new();
        for event in file.events.iter().flatten() {
            let Some(id) = text(event.token_id) else {
                reader.skip("has no `token_id`");
                continue;
            };
            let draft = by_id.entry(id.clone()).or_default();
            draft.token.id = Some(id);
            draft.token.text = draft.token.text.take().or_else(|| text(event.token_text));
            reader.add(draft, event);
        }
        by_id.sort_by_cached_key(|id, _| id.parse::<i64>().ok());
        drafts = by_id.into_values().collect();
    }
    reader.finish(drafts)
}

/// A string's text, or a number's digits. A data frame writes the id 3 as `3.0`.
fn text(value: Value) -> Option<String> {
    let json = value?.get();
    Some(serde_json::from_str(json).unwrap_or_else(|_| json.trim_end_matches(".0").to_owned()))
}

fn millis(value: Value, key: &str) -> Result<Nanos, String> {
    let text = text(value).ok_or_else(|| format!("has no {key}"))?;
    Nanos::parse_scaled(text.trim(), 6).ok_or_else(|| {
        let shown: String = text.chars().take(40).collect();
        format!("has the {key} {shown:?}, which is not a number of milliseconds")
    })
}

#[derive(Default)]
struct Reader {
    builder: Builder,
    /// How many operations have been seen.
    places: u32,
    first_skipped: Option<String>,
}

impl Reader {
    fn note(&mut self, note: String) {
        self.builder.timeline.source.notes.push(note);
    }

    fn skip(&mut self, why: &str) {
        self.first_skipped.get_or_insert_with(|| format!("operation {} {why}", self.places));
        self.builder.timeline.source.skipped_events += 1;
        self.places += 1;
    }

    fn add(&mut self, draft: &mut Draft, operation: &Operation) {
        let read = || {
            let name = text(operation.name.or(operation.op_name)).ok_or("has no name")?;
            let start = millis(operation.start_time.or(operation.timestamp), "start")?;
            match millis(operation.duration, "duration")? {
                length if length < Nanos::ZERO => Err("has a negative duration".to_owned()),
                length => Ok((name, Span::lasting(start, length))),
            }
        };
        match read() {
            Ok((name, span)) => {
                draft.operations.push((self.places, self.builder.name(&name), span));
                self.places += 1;
            }
            Err(why) => self.skip(&why),
        }
    }

    fn finish(mut self, mut drafts: Vec<Draft>) -> Result<Timeline, Problem> {
        let listed = drafts.len();
        drafts.retain(|draft| !draft.operations.is_empty());
        match self.first_skipped.take() {
            Some(why) if drafts.is_empty() => {
                return Err(Problem::Malformed(format!("no operation can be read: {why}")));
            }
            None if drafts.is_empty() => {
                return Err(Problem::NoGpuEvents("no token has an operation".to_owned()));
            }
            Some(why) => self.note(format!("Latencies leave out the skipped operations; {why}.")),
            None => {}
        }
        if drafts.len() < listed {
            self.note(format!(
                "Tokens with no operations are left out: {}.",
                listed - drafts.len()
            ));
        }
        let shared_clock = !each_starts_at_zero(&drafts);
        if shared_clock {
            drafts.sort_by_cached_key(|draft| draft.span().start);
        } else {
            lay_end_to_end(&mut drafts);
            self.note(
                "Each token's times count from its own start, so the tokens are laid end to end. \
                 The time between them is not known."
                    .to_owned(),
            );
        }

        let name = self.builder.name("step[DECODE bs=1]");
        let token_at_place = vec![0; self.places as usize];
        let mut generation = Generation { tokens: Vec::new(), token_at_place, shared_clock };
        let mut operations = Vec::new();
        for (at, draft) in drafts.into_iter().enumerate() {
            let mark = DeviceMark { span: draft.span(), name, device: 0 };
            self.builder.timeline.device_marks.push(mark);
            for (place, ..) in &draft.operations {
                generation.token_at_place[*place as usize] = at;
            }
            operations.extend(draft.operations);
            generation.tokens.push(draft.token);
        }
        operations.sort_by_key(|(.., span)| *span);
        let mut streams = Streams::default();
        for (place, name, span) in operations {
            let (kind, stream) = (WorkKind::Kernel, streams.take(span));
            let work =
                Work { span, name, kind, device: 0, stream, launch: None, place, detail: None };
            self.builder.work(work, None);
        }
        self.builder.timeline.source.format = Format::Tokens;
        self.builder.timeline.tokens = Some(generation);
        Ok(self.builder.finish())
    }
}

/// Whether every token begins about at zero: before a tenth of the earliest end.
fn each_starts_at_zero(drafts: &[Draft]) -> bool {
    let spans = || drafts.iter().map(Draft::span);
    let earliest_end = spans().map(|span| span.end).min().unwrap_or_default();
    drafts.len() > 1
        && spans().all(|span| (Nanos::ZERO..=earliest_end.per(10)).contains(&span.start))
}

fn lay_end_to_end(drafts: &mut [Draft]) {
    let mut end = Nanos::ZERO;
    for draft in drafts {
        let shift = end - draft.span().start;
        for (.., span) in &mut draft.operations {
            *span = Span { start: span.start + shift, end: span.end + shift };
        }
        end = draft.span().end;
    }
}

/// The file names no streams, but operations that run at once cannot share one.
#[derive(Default)]
struct Streams {
    busy_until: BinaryHeap<Reverse<(Nanos, u64)>>,
    idle: BinaryHeap<Reverse<u64>>,
}

impl Streams {
    /// The lowest stream that is idle. Spans must come in order.
    fn take(&mut self, span: Span) -> u64 {
        while let Some(&Reverse((end, stream))) = self.busy_until.peek()
            && end <= span.start
        {
            self.busy_until.pop();
            self.idle.push(Reverse(stream));
        }
        let stream = self.idle.pop().map_or(self.busy_until.len() as u64, |idle| idle.0);
        self.busy_until.push(Reverse((span.end, stream)));
        stream
    }
}
