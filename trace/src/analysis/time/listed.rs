//! Lists that would otherwise grow with the trace.

use serde::Serialize;

/// The first rows of a list.
#[derive(Clone, Debug, Serialize)]
pub struct Listed<T> {
    /// The rows that are kept.
    pub rows: Vec<T>,
    /// How many more there were.
    pub left_out: usize,
}

impl<T> Listed<T> {
    /// Keeps the first `most` rows, and makes none of the others.
    pub(super) fn first(most: usize, rows: impl ExactSizeIterator<Item = T>) -> Self {
        Self { left_out: rows.len().saturating_sub(most), rows: rows.take(most).collect() }
    }
}

impl<T> Default for Listed<T> {
    fn default() -> Self {
        Self { rows: Vec::new(), left_out: 0 }
    }
}
