//! Detection over stored history.
