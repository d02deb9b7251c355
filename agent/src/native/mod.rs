//! Native code: the files that hold it, unwinding through it, and naming it.

mod cfi;
mod contain;
mod elf;
mod mapped;
mod module;
mod unwind;

pub use contain::contained;
pub use elf::ElfSymbol;
pub use module::Module;
pub use unwind::{End, NativeFrame, Place, StackCopy, unwind, unwind_exactly};
pub use warpwatch_profile::demangle::{demangle, without_clone_suffix};
