//! Regressions and their states.
