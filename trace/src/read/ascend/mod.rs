//! Profiles from Ascend NPUs.

use std::path::Path;

/// What an Ascend profile holds besides a timeline.
#[derive(Debug, Default)]
pub struct Extras {}

/// Whether a folder is one rank's profile.
pub fn is_profile(folder: &Path) -> bool {
    folder.join("ASCEND_PROFILER_OUTPUT").is_dir() || folder.join("kernel_details.csv").is_file()
}
