//! Regressions, from their detection to their destinations.
