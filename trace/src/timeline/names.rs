//! Each name is held once: a kernel's can be kilobytes long, and recurs thousands of times.

use std::ops::Index;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

/// A text's place in one [`Names`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(u32);

impl Name {
    /// The position in [`Names::iter`].
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A timeline's texts. Indexing by a [`Name`] gives one.
#[derive(Clone, Debug, Default)]
pub struct Names(IndexSet<Box<str>, FxBuildHasher>);

impl Names {
    /// Adds a text, unless it is already there.
    #[allow(clippy::cast_possible_truncation, reason = "there are fewer names than events")]
    pub fn intern(&mut self, text: &str) -> Name {
        let known = self.0.get_index_of(text);
        Name(known.unwrap_or_else(|| self.0.insert_full(text.into()).0) as u32)
    }

    /// Every name with its text, in the order of [`Name::index`].
    pub fn iter(&self) -> impl Iterator<Item = (Name, &str)> {
        (0..).map(Name).zip(self.0.iter().map(AsRef::as_ref))
    }
}

impl Index<Name> for Names {
    type Output = str;

    fn index(&self, name: Name) -> &str {
        &self.0[name.index()]
    }
}
