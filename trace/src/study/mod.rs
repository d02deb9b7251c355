//! What every analysis needs to know about each piece of work, worked out once.

mod class;
mod location;
mod name;
mod steps;

pub use class::{Class, Classes, Kernel, Words};
pub use location::Locations;
pub use name::{function_name, short_name};
pub use steps::{Stage, Step, Steps};

use crate::Timeline;

/// A timeline, and what is known of its work. Each part answers by position in [`Timeline::work`].
#[derive(Debug)]
pub struct Study<'a> {
    /// The trace.
    pub timeline: &'a Timeline,
    /// What each kernel does.
    pub classes: Classes,
    /// The steps, and the work in each.
    pub steps: Steps,
    /// The line and operator behind each kernel.
    pub locations: Locations,
}

impl<'a> Study<'a> {
    /// Studies a trace. `mapping` is an eager trace of the same model, which knows the lines of
    /// kernels that this one replays from a graph.
    pub fn new(timeline: &'a Timeline, mapping: Option<&Timeline>) -> Self {
        let steps = Steps::new(timeline);
        let locations = Locations::new(timeline, &steps, mapping);
        Self { timeline, classes: Classes::new(timeline), steps, locations }
    }
}
