//! Faults that need no baseline, and threshold rules.
