//! Traces of the operations behind each token.
