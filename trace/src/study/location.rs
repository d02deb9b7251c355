//! The line of model code, and the operator, behind each kernel.

use warpwatch_profile::Frame;

use super::Steps;
use crate::Timeline;
use crate::timeline::HostId;

/// Where each piece of work was launched from.
#[derive(Debug)]
pub struct Locations;

impl Locations {
    pub(super) fn new(_timeline: &Timeline, _steps: &Steps, _mapping: Option<&Timeline>) -> Self {
        Self
    }

    /// The innermost frame of model code behind the work at a position.
    pub fn line(&self, _work: usize) -> Option<&Frame> {
        None
    }

    /// The operator that launched the work at a position.
    pub fn operator(&self, _work: usize) -> Option<&str> {
        None
    }

    /// The innermost frame of model code that is, or encloses, a host event.
    pub fn line_of_event(&self, _event: HostId) -> Option<&Frame> {
        None
    }

    /// A host event and those that enclose it as frames, root first.
    pub fn stack(&self, _timeline: &Timeline, _event: HostId) -> Vec<Frame> {
        Vec::new()
    }
}
