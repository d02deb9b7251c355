//! Delivers news of regressions.
