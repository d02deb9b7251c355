//! Runs real processes in real cgroups, made below this process's own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use warpwatch_testbed::{Driven, require, skip};

use super::super::tests::{describer, eventually, shell};
use super::{MOUNTS, Mounts, cgroup_members, memberships};

/// A cgroup that is removed, with all below it, when dropped after its processes.
struct Cgroup {
    controllers: String,
    path: PathBuf,
    folder: PathBuf,
}

impl Cgroup {
    /// One in the v2 hierarchy and one in v1's CPU hierarchy, of those that are mounted.
    fn in_each_version() -> Vec<Self> {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let name = format!("warpwatch-test-{:x}", fastrand::u64(..));
        let made: Vec<_> = memberships(&own)
            .filter(|(names, _)| names.split(',').any(|name| matches!(name, "" | "cpu")))
            .filter_map(|(controllers, path)| {
                let path = Path::new(path).join(&name);
                let folder = MOUNTS.lineage(controllers, &path).into_iter().next()?;
                fs::create_dir(&folder).ok()?;
                Some(Self { controllers: controllers.to_owned(), path, folder })
            })
            .collect();
        if made.is_empty() {
            skip("needs a writable /sys/fs/cgroup");
        }
        made
    }

    /// Starts a waiting process in the cgroup `below` this one.
    fn start(&self, below: &str, command: &mut Command) -> Driven {
        let (process, folder) = (Driven::start(command), self.folder.join(below));
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("cgroup.procs"), process.pid().to_string()).unwrap();
        process
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        fn remove(folder: &Path) {
            super::members::children(folder).for_each(|child| remove(&child));
            let _ = fs::remove_dir(folder);
        }
        remove(&self.folder);
    }
}

#[test]
fn members_include_those_below_and_not_those_beside() {
    require!(root);
    for cgroup in Cgroup::in_each_version() {
        let [near, far, _beside] = ["a", "a/b/c", "z"].map(|at| cgroup.start(at, &mut shell("")));
        let mut expected = [near.pid(), far.pid()];
        expected.sort_unstable();
        assert_eq!(cgroup_members(&cgroup.folder.join("a")).unwrap(), expected);
        assert_eq!(cgroup_members(&cgroup.path.join("a")).unwrap(), expected);
    }
}

#[test]
fn a_folder_that_only_looks_like_a_cgroup_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("cgroup.procs"), "1\n").unwrap();
    let error = cgroup_members(folder.path()).unwrap_err();
    assert!(error.to_string().contains("is not a cgroup"), "{error}");
}

#[test]
fn a_process_that_is_moved_gets_the_labels_of_its_new_cgroup() {
    require!(root);
    for cgroup in Cgroup::in_each_version() {
        let (process, mut describer) =
            (cgroup.start("infer@2.service", &mut shell("")), describer());
        assert_eq!(describer.describe(process.pid()).unwrap().labels.get("service"), Some("infer"));

        let scope = cgroup.folder.join(format!("docker-{}.scope", "0123456789abcdef".repeat(4)));
        fs::create_dir(&scope).unwrap();
        fs::write(scope.join("cgroup.procs"), process.pid().to_string()).unwrap();
        let labels = describer.describe(process.pid()).unwrap().labels;
        assert_eq!(labels.get("container"), Some("0123456789ab"));
    }
}

#[test]
fn a_quota_above_a_process_is_reported_with_its_throttling() {
    require!(root);
    let cgroups = Cgroup::in_each_version();
    let limited = cgroups.iter().find(|cgroup| {
        // The period is 100 ms unless it is changed.
        let files = ["cpu.cfs_quota_us", "cpu.max"].map(|file| cgroup.folder.join(file));
        files.iter().any(|file| file.exists() && fs::write(file, "20000").is_ok())
    });
    let Some(cgroup) = limited else {
        return skip("needs the CPU controller in cgroups below its own");
    };
    let mut busy = cgroup.start("a", &mut shell("while :; do :; done"));
    let (idle, mut describer) = (cgroup.start("b", &mut shell("")), describer());
    let [of_busy, of_idle] = [&busy, &idle].map(|one| describer.describe(one.pid()).unwrap());
    assert_eq!(describer.facts(busy.pid(), &of_busy, &[])["cpu_quota"], "0.2");

    busy.go();
    let (key, nanos) = eventually(|| describer.throttled_nanos(&of_busy).filter(|read| read.1 > 0));
    assert_eq!(describer.throttled_nanos(&of_idle).unwrap().0, key);
    assert!(nanos > 1000, "{nanos} is not in nanoseconds");
}

#[test]
fn cgroups_are_found_from_inside_a_cgroup_namespace() {
    require!(root);
    for cgroup in Cgroup::in_each_version() {
        let target = cgroup.start("pods/theirs/main", &mut shell(""));
        let report = format!(
            "exec unshare --cgroup sh -c 'cat /proc/self/mountinfo; echo =====; \
             cat /proc/self/cgroup; echo =====; cat /proc/{}/cgroup; echo done; read _'",
            target.pid()
        );
        let mut agent = cgroup.start("pods/ours/agent", &mut shell(&report));
        let report = agent.run();
        let [mountinfo, own, targets] = report.split("=====\n").collect::<Vec<_>>()[..] else {
            panic!("{report}");
        };
        let (_, path) = memberships(targets).find(|line| line.0 == cgroup.controllers).unwrap();
        assert_eq!(path, "/../../theirs/main");

        let mounts = Mounts::parse(mountinfo, own, agent.pid());
        assert_eq!(
            mounts.lineage(&cgroup.controllers, Path::new(path))[..3],
            ["pods/theirs/main", "pods/theirs", "pods"].map(|below| cgroup.folder.join(below))
        );
    }
}
