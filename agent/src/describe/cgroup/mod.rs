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

/// Whether any of the cgroups in a `/proc/PID/cgroup` is frozen, or is being frozen.
pub fn is_frozen(cgroups: &str) -> bool {
    memberships(cgroups).any(|(controllers, path)| {
        let (file, thawed) = match controllers {
            "" => ("cgroup.freeze", "0"),
            "freezer" => ("freezer.state", "THAWED"),
            _ => return false,
        };
        MOUNTS.lineage(controllers, path.as_ref()).iter().any(|folder| {
            std::fs::read_to_string(folder.join(file)).is_ok_and(|state| state.trim() != thawed)
        })
    })
}
