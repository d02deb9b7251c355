//! Diffs and top tables.
