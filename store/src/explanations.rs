//! A language model's explanations.
