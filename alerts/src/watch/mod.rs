//! Reviews every service on a schedule, and keeps the state of its regressions.
