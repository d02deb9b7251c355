//! Finds the folder of a cgroup from its path in `/proc/PID/cgroup`.
//!
//! Such paths are relative to the reader's cgroup namespace. Inside one, another container is at
//! `/../other`, and the root of the host's mount is at `/../..`. The kernel does not name the
//! folders in between, so they are found once, by looking for the cgroup that holds this process.

use std::fs;
use std::path::{Component, Path, PathBuf};

use super::members::{children, processes};

const MAX_SEARCHED: usize = 65_536;

/// The cgroup hierarchies that this process can see.
#[derive(Debug)]
pub struct Mounts(Vec<Mount>);

#[derive(Debug)]
struct Mount {
    /// The options of a v1 mount, which include its controllers. None for v2.
    options: Option<String>,
    point: PathBuf,
    /// The cgroup that is at `point`.
    root: PathBuf,
    /// The folder of this namespace's `/`, when that lies below `point`.
    namespace: Option<PathBuf>,
}

/// The controllers and the path on each line of `/proc/PID/cgroup`. v2 has no controllers there.
pub fn memberships(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'))
}

impl Mounts {
    pub fn find() -> Self {
        let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
        Self::parse(&read("/proc/self/mountinfo"), &read("/proc/self/cgroup"), std::process::id())
    }

    /// Reads the mounts and the cgroups of the process `pid`, as it sees them itself.
    pub fn parse(mountinfo: &str, cgroups: &str, pid: u32) -> Self {
        let mut mounts: Vec<_> = mountinfo.lines().filter_map(Mount::parse).collect();
        for mount in &mut mounts {
            let own = memberships(cgroups).find(|(controllers, _)| mount.serves(controllers));
            mount.namespace = own.and_then(|(_, path)| mount.find_namespace(path, pid));
        }
        // The host's mount shows the quotas above a container too, so it is tried first.
        mounts.sort_by_key(|mount| (mount.namespace.is_none(), mount.options.is_some()));
        Self(mounts)
    }

    /// The folders of a cgroup and of those above it, as far as they are mounted.
    pub fn lineage(&self, controllers: &str, path: &Path) -> Vec<PathBuf> {
        let mut mounts = self.0.iter().filter(|mount| mount.serves(controllers));
        let lineage = mounts.find_map(|mount| {
            let folder = mount.folder(path)?;
            let mounted = folder.ancestors().take_while(|above| above.starts_with(&mount.point));
            Some(mounted.map(Path::to_owned).collect())
        });
        lineage.unwrap_or_default()
    }

    /// The folder in the first hierarchy that has a cgroup at this path.
    pub fn any_folder(&self, path: &Path) -> Option<PathBuf> {
        self.0.iter().filter_map(|mount| mount.folder(path)).find(|folder| folder.is_dir())
    }
}

impl Mount {
    fn parse(line: &str) -> Option<Self> {
        let (mount, file_system) = line.split_once(" - ")?;
        let options = match file_system.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => None,
            ["cgroup", _, options] => Some(options.to_owned()),
            _ => return None,
        };
        let unescape = |path: &str| path.replace(r"\040", " ").replace(r"\134", r"\").into();
        let mut paths = mount.split(' ').skip(3).map(unescape);
        Some(Self { options, root: paths.next()?, point: paths.next()?, namespace: None })
    }

    fn serves(&self, controllers: &str) -> bool {
        let first = controllers.split(',').next();
        match &self.options {
            Some(options) => options.split(',').any(|option| Some(option) == first),
            None => controllers.is_empty(),
        }
    }

    fn find_namespace(&self, own_path: &str, pid: u32) -> Option<PathBuf> {
        if !self.root.ends_with("..") {
            return None;
        }
        let mut folders = vec![self.point.clone()];
        for _ in self.root.components().skip(1) {
            folders = folders.iter().flat_map(|at| children(at)).take(MAX_SEARCHED).collect();
        }
        folders.into_iter().find(|folder| {
            let own = folder.join(own_path.trim_start_matches('/'));
            processes(&own).is_ok_and(|pids| pids.contains(&pid))
        })
    }

    fn folder(&self, path: &Path) -> Option<PathBuf> {
        let (mut folder, rest) = match &self.namespace {
            Some(namespace) => (namespace.clone(), path.strip_prefix("/").ok()?),
            None => (self.point.clone(), path.strip_prefix(&self.root).ok()?),
        };
        for step in rest.components() {
            if step != Component::ParentDir {
                folder.push(step);
            } else if folder == self.point || !folder.pop() {
                return None;
            }
        }
        Some(folder)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_of_one_container_serves_only_paths_inside_it() {
        let mounts = Mounts::parse(
            "31 25 0:27 /docker/a /cg/cpu\\040set ro shared:9 - cgroup cgroup rw,cpuset\n\
             32 25 0:28 /docker/a /cg/cpu ro - cgroup cgroup rw,cpu,cpuacct\n\
             33 25 0:29 / /cg/two ro - cgroup2 cgroup2 rw\n",
            "",
            1,
        );
        let lineage = |controllers, path| mounts.lineage(controllers, Path::new(path));
        assert_eq!(lineage("cpu,cpuacct", "/docker/a/b"), ["/cg/cpu/b", "/cg/cpu"].map(Path::new));
        assert_eq!(lineage("cpuset", "/docker/a"), [Path::new("/cg/cpu set")]);
        assert!(lineage("cpu,cpuacct", "/docker/ab").is_empty());
        assert!(lineage("", "/../cpu").is_empty());
    }
}
