//! Warpwatch's vocabulary, shared by the agent, the server and the command line. No I/O.
//!
//! - [`Frame`], [`Stacks`] and [`Profile`] hold what was measured, and [`ProfileType`] its unit.
//! - [`Labels`] say where it was measured. A [`Selector`] and a [`time::Range`] pick what to read.
//! - [`FrameId`], [`StackId`] and [`SeriesId`] are the content hashes under which it is stored.
//! - [`Batch`] is what an agent ships, and [`wire`] the protocol that carries it.
//! - [`engine_files`] says which of a serving engine's files are traces.
//! - [`demangle`] gives a function one name, whether a probe or a trace saw it.
//! - [`folded`] and [`pprof`] are file formats, which [`import`] tells apart.
//! - [`flame`] is the tree that the UI draws, [`top`] a table of functions, and [`diff`] a comparison.
//!
//! ```
//! use warpwatch_profile::{Frame, Profile, ProfileType, Weight};
//!
//! let mut profile = Profile::new(ProfileType::GpuLaunches);
//! let stack = [Frame::python("step", "/app/train.py", 42), Frame::gpu("saxpy<float>")];
//! profile.add(&stack, Weight { value: 300, observations: 3 });
//! assert_eq!(profile.total().value, 300);
//! ```

mod batch;
pub mod demangle;
pub mod diff;
pub mod engine_files;
pub mod flame;
pub mod folded;
mod frame;
mod id;
pub mod import;
mod labels;
pub mod pprof;
mod profile;
mod profile_type;
mod selector;
mod stacks;
pub mod time;
pub mod top;
pub mod wire;

pub use batch::{Batch, BatchError, Samples, Series};
pub use frame::{Frame, FrameKind};
pub use id::{FrameId, SeriesId, StackId};
pub use labels::{LabelError, Labels};
pub use profile::{Profile, Weight};
pub use profile_type::{ProfileType, Unit, UnknownProfileType};
pub use selector::{Matcher, Operator, Selector, SelectorError};
pub use stacks::{FrameIndex, Node, Stacks};
