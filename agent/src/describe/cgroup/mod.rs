//! Control groups, v1 and v2: what their names say, who is in them, and their CPU quotas.

mod cpu;
mod members;
mod mounts;
mod placement;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

pub use cpu::{CgroupKey, CpuCgroups};
pub use members::cgroup_members;
use mounts::Mounts;
pub use mounts::memberships;
pub use placement::Placement;

static MOUNTS: LazyLock<Mounts> = LazyLock::new(Mounts::find);

/// Finds the hierarchies now, so that no later call has to.
pub fn find_mounts() {
    LazyLock::force(&MOUNTS);
}
