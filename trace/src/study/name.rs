//! Kernels' names, cut to what tells them apart.

/// A kernel's name for display.
pub fn short_name(name: &str) -> String {
    name.trim_start_matches("void ").chars().take(100).collect()
}
