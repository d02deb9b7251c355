//! The part of a file that is being parsed, as text, fed in chunks by another thread.

use std::io::{self, ErrorKind, Read};
use std::sync::mpsc::{Receiver, SyncSender};

use crate::Problem;

/// How many chunks may wait for the parser.
pub(super) const CHUNKS_AHEAD: usize = 4;
const CHUNK_BYTES: usize = 256 << 10;

/// ASCII's "substitute", which stands for each byte that is not UTF-8. JSON forbids it, so the
/// event that holds one is sent for repair, and counted.
pub(super) const SUBSTITUTE: u8 = 0x1a;

/// Sends a file as text, until it ends or fails or the parser has gone.
#[allow(clippy::needless_pass_by_value, reason = "dropping the sender marks the end")]
pub(super) fn feed(bytes: &mut dyn Read, chunks: SyncSender<io::Result<String>>) {
    let mut held_back = Vec::new();
    loop {
        let mut chunk = Vec::with_capacity(held_back.len() + CHUNK_BYTES);
        chunk.append(&mut held_back);
        let outcome = bytes.take(CHUNK_BYTES as u64).read_to_end(&mut chunk);
        let more = matches!(outcome, Ok(CHUNK_BYTES));
        if more {
            // The last character may go on in the next chunk.
            let last = (chunk.len() - 3..chunk.len()).rfind(|&at| chunk[at] >= 0xc0);
            held_back = chunk.split_off(last.unwrap_or(chunk.len()));
        }
        let wanted = chunks.send(Ok(text_of(chunk))).is_ok();
        if let Err(error) = outcome {
            _ = chunks.send(Err(error));
        }
        if !(more && wanted) {
            return;
        }
    }
}

fn text_of(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|error| {
        let mut text = String::with_capacity(error.as_bytes().len());
        for run in error.as_bytes().utf8_chunks() {
            text.push_str(run.valid());
            text.extend(run.invalid().first().map(|_| char::from(SUBSTITUTE)));
        }
        text
    })
}

/// The text from the parser's position to the end of what has arrived.
pub(super) struct Window {
    chunks: Receiver<io::Result<String>>,
    text: String,
    at: usize,
    /// Whether the file's last chunk has arrived.
    pub ended: bool,
    /// Whether the file is a compressed stream that stops short.
    pub cut_off: bool,
}

impl Window {
    pub fn new(chunks: Receiver<io::Result<String>>) -> Self {
        Self { chunks, text: String::new(), at: 0, ended: false, cut_off: false }
    }

    pub fn rest(&self) -> &str {
        &self.text[self.at..]
    }

    pub fn advance(&mut self, bytes: usize) {
        self.at = self.text.ceil_char_boundary(self.at + bytes);
    }

    /// Waits until it holds this many bytes, or the rest of the file.
    pub fn hold(&mut self, bytes: usize) -> Result<(), Problem> {
        while self.text.len() - self.at < bytes && !self.ended {
            self.text.drain(..std::mem::take(&mut self.at));
            match self.chunks.recv() {
                Ok(Ok(chunk)) => self.text.push_str(&chunk),
                Ok(Err(error)) if error.kind() == ErrorKind::UnexpectedEof => self.cut_off = true,
                Ok(Err(error)) => return Err(error.into()),
                Err(_) => self.ended = true,
            }
        }
        Ok(())
    }

    /// Moves to the next byte that is not `ignored`, and gives it. Only ASCII may be ignored.
    pub fn next_byte(&mut self, ignored: impl Fn(u8) -> bool) -> Result<Option<u8>, Problem> {
        loop {
            let rest = &self.text.as_bytes()[self.at..];
            if let Some(offset) = rest.iter().position(|&byte| !ignored(byte)) {
                self.at += offset;
                return Ok(Some(rest[offset]));
            }
            self.at = self.text.len();
            if self.ended {
                return Ok(None);
            }
            self.hold(1)?;
        }
    }
}
