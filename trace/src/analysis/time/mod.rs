//! Where the devices' time went.

use serde::Serialize;

use crate::Finding;
use crate::document::Section;
use crate::study::Study;

/// Where the devices' time went.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Time {}

impl Time {
    /// Works it out, and adds what it finds to `findings`.
    pub fn new(_study: &Study, _findings: &mut Vec<Finding>) -> Self {
        Self {}
    }

    /// Its part of the document.
    pub fn sections(&self) -> Vec<Section> {
        Vec::new()
    }
}
