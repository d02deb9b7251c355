//! Content hashes. Stored rows refer to each other by these, so they can never change.
//!
//! Each is XXH3-64 with seed 0. Numbers are hashed little-endian, and text as its length in bytes
//! (a `u64`) followed by its UTF-8.

use xxhash_rust::xxh3::xxh3_64;

use crate::{Frame, Labels};

/// The hash of a frame's kind (one byte), line (a `u32`), name, file and build id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FrameId(pub u64);

/// The hash of a stack without its leaf, then of the leaf's [`FrameId`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackId(pub u64);

/// The hash of each label's name and value, in the order of the names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SeriesId(pub u64);

fn hash_texts<'a>(mut bytes: Vec<u8>, texts: impl IntoIterator<Item = &'a str>) -> u64 {
    for text in texts {
        bytes.extend((text.len() as u64).to_le_bytes());
        bytes.extend(text.as_bytes());
    }
    xxh3_64(&bytes)
}

impl Frame {
    /// The identity under which this frame is stored.
    pub fn id(&self) -> FrameId {
        let mut head = vec![self.kind as u8];
        head.extend(self.line.to_le_bytes());
        FrameId(hash_texts(head, [&*self.name, &self.file, &self.build_id]))
    }
}

impl StackId {
    /// The stack of no frames.
    pub const EMPTY: Self = Self(0);

    /// This stack with one more frame at its leaf.
    #[must_use]
    pub fn push(self, frame: FrameId) -> Self {
        Self(xxh3_64([self.0.to_le_bytes(), frame.0.to_le_bytes()].as_flattened()))
    }
}

impl Labels {
    /// The identity under which this set of labels is stored.
    pub fn id(&self) -> SeriesId {
        SeriesId(hash_texts(Vec::new(), self.iter().flat_map(<[&str; 2]>::from)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected values come from Python's `xxhash`, following this module's documentation.
    #[test]
    fn hashes_never_change() {
        let frame = Frame::python("Model.forward", "/app/model.py", 42).id();
        assert_eq!(frame, FrameId(0x8e72_4744_308e_f6fe));
        assert_eq!(StackId::EMPTY.push(frame), StackId(0xdc98_4d7a_ac04_8b0e));
        let labels = Labels::from_pairs([("service", "train"), ("host", "a")]).unwrap();
        assert_eq!(labels.id(), SeriesId(0xcdee_7d23_c870_b719));
    }
}
