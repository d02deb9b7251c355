//! Says what a process is: its labels, the facts of its run, and its cgroup's throttling.
//!
//! Calls read only `/proc` and the cgroup file system. Whatever may wait on a network, which is
//! the Kubernetes API and the folders of Python packages, is read by other threads and shows up in
//! a later call. `docs/labels.md` gives the rules.

mod cgroup;
mod command;
mod environment;
mod facts;
mod kubernetes;
mod labels;
mod launcher;
mod origin;
pub(crate) mod procfs;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

pub use cgroup::{CgroupKey, cgroup_members, is_frozen};
use cgroup::{CpuCgroups, Placement, memberships};
use facts::Lister;
use kubernetes::{Api, Pods};
use labels::Sources;
use origin::{Origin, Origins};
pub use procfs::Folder;
use warpwatch_profile::Labels;

/// Describes the processes of this node.
pub struct Describer {
    node: Labels,
    origins: Origins,
    pods: Arc<Pods>,
    lister: Lister,
}

/// What is known of one process at one time.
#[derive(Clone, Debug)]
pub struct Description {
    /// The labels of its series.
    pub labels: Labels,
    origin: Arc<Origin>,
    cpu: CpuCgroups,
}

fn machine_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

fn with_host(mut labels: Labels, variable: impl Fn(&str) -> Option<OsString>) -> Labels {
    if labels.get("host").is_none() {
        let name = variable("NODE_NAME")
            .and_then(|name| name.into_string().ok())
            .filter(|name| !name.is_empty());
        if let Err(error) = labels.set("host", name.unwrap_or_else(machine_name)) {
            tracing::warn!("profiles will have no host label: {error}");
        }
    }
    labels
}

impl Describer {
    /// `own` labels apply to every process, and win over those that are found.
    pub fn new(own: Labels) -> Self {
        Self::configured(own, |name| env::var_os(name))
    }

    fn configured(own: Labels, variable: impl Fn(&str) -> Option<OsString>) -> Self {
        let (machine, node) = (machine_name(), with_host(own, &variable));
        cgroup::find_mounts();
        let pods = Api::configured(variable, &machine).map(Pods::follow).unwrap_or_default();
        Self { node, origins: Origins::new(), pods, lister: Lister::start() }
    }

    /// The node's name, for an agent with these labels of its own.
    pub fn host_of(own: &Labels) -> String {
        with_host(own.clone(), |name| env::var_os(name)).get("host").unwrap_or_default().to_owned()
    }

    /// The agent's own labels, and `host`.
    pub fn node_labels(&self) -> &Labels {
        &self.node
    }

    /// Describes a process, unless it has ended. A worker that has no name, or has erased its
    /// environment, takes them from ancestors that were described before or that it `may_read`.
    ///
    /// Ask again from time to time: titles change, and a pod may be learned of after it starts.
    pub fn describe_with_ancestors(
        &mut self,
        pid: u32,
        may_read: &dyn Fn(u32) -> bool,
    ) -> Option<Description> {
        let folder = Folder::open(pid)?;
        let cgroups = folder.text("cgroup");
        let origin = self.origins.of(pid, &folder, may_read)?;
        let placement = Placement::of(memberships(&cgroups).map(|(_, path)| path));
        let (rank_in_title, pod) = (origin.rank_in_title(&folder), self.pods.find(&placement));
        let sources = Sources {
            name: &origin.name,
            environment: &origin.environment,
            rank_in_title: rank_in_title.as_deref(),
            placement: &placement,
            pod: pod.as_deref(),
        };
        let labels = sources.labels(&self.node);
        Some(Description { labels, origin, cpu: CpuCgroups::of(&cgroups) })
    }

    /// The settings of a process's run. `libraries` are its mapped files, by the paths it sees.
    ///
    /// The first call starts the search for Python packages' versions, and later calls have them.
    pub fn facts(
        &mut self,
        pid: u32,
        description: &Description,
        libraries: &[&Path],
    ) -> BTreeMap<String, String> {
        let collect = |folder| facts::collect(&folder, description, libraries, &self.lister);
        Folder::open(pid).map(collect).unwrap_or_default()
    }

    /// How long the nearest cgroup with a CPU quota has been throttled since it was made.
    #[expect(clippy::unused_self, reason = "callers ask the describer for all of a description")]
    pub fn throttled_nanos(&mut self, description: &Description) -> Option<(CgroupKey, u64)> {
        description.cpu.throttled_nanos()
    }
}
