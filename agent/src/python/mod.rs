//! CPython: finding the interpreter, naming its frames, and merging them with native ones.

mod code;
mod interpreter;
mod layouts;
mod lines;
mod merge;

pub use code::CodeCache;
pub use interpreter::Interpreter;
pub use merge::{MergeInput, Native, Python, Role, merge};
