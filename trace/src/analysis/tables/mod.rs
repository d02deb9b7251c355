//! The kernel, overlap and fusion tables.

use serde::Serialize;

use crate::Finding;
use crate::document::Section;
use crate::study::Study;

/// The kernel, overlap and fusion tables.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Tables {}

impl Tables {
    /// Works it out, and adds what it finds to `findings`.
    pub fn new(_study: &Study, _findings: &mut Vec<Finding>) -> Self {
        Self {}
    }

    /// Its part of the document.
    pub fn sections(&self) -> Vec<Section> {
        Vec::new()
    }
}
