//! CUDA: where to probe it, and what its launches were of.

mod entry_points;
mod launches;
mod names;
mod probed;

pub use entry_points::CudaLibrary;
pub use launches::Launches;
pub use probed::Probed;
