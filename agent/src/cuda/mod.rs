//! CUDA and NCCL: where to probe them, and what their calls were of.

mod activity;
mod apportion;
mod entry_points;
mod functions;
mod graphs;
mod inspect;
mod kernels;
mod name_pointer;
mod names;
mod targets;
mod waiting;

pub use activity::{Activity, Context};
pub use entry_points::{CudaLibrary, FunctionSite};
pub use functions::{FUNCTIONS, Meaning, profile_type};
pub use inspect::{ProbeSite, probe_sites};
pub use kernels::Sources;
pub use name_pointer::NamePointers;
pub use targets::targets;
pub use waiting::waiting_call;
