//! A queue of messages from one writer to one reader. The writer never waits.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Room for some 120,000 launches that the agent has yet to read.
pub const BYTES: usize = 16 << 20;
/// The most bytes in a message.
pub const LONGEST: usize = 16 << 10;
const WORDS: u64 = BYTES as u64 / 8;

/// Each message is a word with its tag and length, a key, and its bytes padded to whole words.
#[repr(C)]
pub struct Ring {
    written: AtomicU64,
    read: AtomicU64,
    /// On pages of their own, which are given back between bursts.
    pub words: Words,
}

/// The ring's storage.
#[repr(C, align(4096))]
pub struct Words([AtomicU64; BYTES / 8]);

/// A message, as it was read.
#[derive(Debug, PartialEq, Eq)]
pub struct Message<'a> {
    /// One of [`tag`](crate::event::tag).
    pub tag: u32,
    /// The name that it gives or has.
    pub key: u64,
    /// Its content.
    pub bytes: &'a [u8],
}

/// The ring holds what no writer could have put there.
#[derive(Debug, PartialEq, Eq)]
pub struct Corrupt;

fn words_in(bytes: usize) -> u64 {
    2 + bytes.div_ceil(8) as u64
}

#[allow(clippy::cast_possible_truncation, reason = "a remainder, and the halves of a word")]
impl Ring {
    fn word(&self, position: u64) -> &AtomicU64 {
        &self.words.0[(position % WORDS) as usize]
    }

    /// Empties it. Nobody may be reading or writing.
    pub fn clear(&self) {
        self.written.store(0, Relaxed);
        self.read.store(0, Relaxed);
    }

    /// Adds a message of at most [`LONGEST`] bytes, and says whether there was room.
    pub fn push(&self, &Message { tag, key, bytes }: &Message<'_>) -> bool {
        let start = self.written.load(Relaxed);
        let (used, needed) = (start.wrapping_sub(self.read.load(Acquire)), words_in(bytes.len()));
        if bytes.len() > LONGEST || used > WORDS - needed {
            return false;
        }
        let content = bytes
            .chunks(8)
            .map(|chunk| chunk.iter().rfold(0, |word, byte| word << 8 | u64::from(*byte)));
        let head = [u64::from(tag) << 32 | bytes.len() as u64, key];
        for (offset, word) in (0..needed).zip(head.into_iter().chain(content)) {
            self.word(start.wrapping_add(offset)).store(word, Relaxed);
        }
        self.written.store(start.wrapping_add(needed), Release);
        true
    }

    /// Takes the next message, if there is one.
    pub fn pop<'a>(&self, buffer: &'a mut [u8; LONGEST]) -> Result<Option<Message<'a>>, Corrupt> {
        let start = self.read.load(Relaxed);
        let waiting = self.written.load(Acquire).wrapping_sub(start);
        if waiting == 0 {
            return Ok(None);
        }
        let word = |offset| self.word(start.wrapping_add(offset)).load(Relaxed);
        let (head, key) = (word(0), word(1));
        let length = head as u32 as usize;
        if length > LONGEST || !(words_in(length)..=WORDS).contains(&waiting) {
            return Err(Corrupt);
        }
        for (offset, chunk) in (2..words_in(length)).zip(buffer.as_chunks_mut().0) {
            *chunk = word(offset).to_le_bytes();
        }
        self.read.store(start.wrapping_add(words_in(length)), Release);
        Ok(Some(Message { tag: (head >> 32) as u32, key, bytes: &buffer[..length] }))
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::boxed::Box;
    use std::collections::VecDeque;
    use std::vec::Vec;

    use super::*;

    fn empty() -> Box<Ring> {
        // SAFETY: it is all atomic integers, for which zero is valid.
        unsafe { Box::new_zeroed().assume_init() }
    }

    #[test]
    fn what_was_accepted_comes_out_whole_and_in_order_through_overflows_and_wraps() {
        let (ring, mut random) = (empty(), fastrand::Rng::with_seed(7));
        let (mut model, mut buffer, mut refused) = (VecDeque::new(), [0; LONGEST], 0);
        for _ in 0..6 {
            for _ in 0..random.usize(1500..3000) {
                let mut bytes: Vec<u8> = std::vec![0; random.usize(0..=LONGEST)];
                random.fill(&mut bytes);
                let (tag, key) = (random.u32(..), random.u64(..));
                if ring.push(&Message { tag, key, bytes: &bytes }) {
                    model.push_back((tag, key, bytes));
                } else {
                    refused += 1;
                }
            }
            for (tag, key, bytes) in model.drain(..model.len() * 3 / 4) {
                assert_eq!(ring.pop(&mut buffer), Ok(Some(Message { tag, key, bytes: &bytes })));
            }
        }
        assert!(refused > 0 && ring.written.load(Relaxed) > 3 * WORDS);
    }

    #[test]
    fn a_job_that_scribbles_on_the_ring_is_noticed() {
        let (ring, mut buffer) = (empty(), [0; LONGEST]);
        ring.written.store(WORDS + 1, Relaxed);
        assert_eq!(ring.pop(&mut buffer), Err(Corrupt));
        ring.written.store(3, Relaxed);
        ring.word(0).store(9, Relaxed);
        assert_eq!(ring.pop(&mut buffer), Err(Corrupt));
        ring.word(0).store(u64::MAX, Relaxed);
        assert_eq!(ring.pop(&mut buffer), Err(Corrupt));
    }
}
