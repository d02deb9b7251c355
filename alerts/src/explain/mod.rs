//! Has a language model explain a regression, and checks what it says.
