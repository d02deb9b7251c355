//! Tests of ascend.
