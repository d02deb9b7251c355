//! Stacks' costs over time.
