//! How the ranks of one job differ.
