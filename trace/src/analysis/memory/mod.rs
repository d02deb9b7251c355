//! Device memory over time.

use serde::Serialize;

use crate::Finding;
use crate::document::Section;
use crate::study::Study;

/// Device memory over time.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Memory {}

impl Memory {
    /// Works it out, and adds what it finds to `findings`.
    pub fn new(_study: &Study, _findings: &mut Vec<Finding>) -> Option<Self> {
        None
    }

    /// Its part of the document.
    pub fn sections(&self) -> Vec<Section> {
        Vec::new()
    }
}
