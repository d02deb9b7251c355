//! A process's CPU quota, and the time for which that has held it back.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::MOUNTS;
use super::mounts::memberships;

/// Tells one cgroup from another, even from an earlier one of the same name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CgroupKey(u64);

/// The cgroups whose CPU controller applies to a process, its own first.
#[derive(Clone, Debug)]
pub struct CpuCgroups {
    is_v1: bool,
    folders: Vec<PathBuf>,
}

impl CpuCgroups {
    /// Reads the content of `/proc/PID/cgroup`.
    pub fn of(text: &str) -> Self {
        let v1 = memberships(text).find(|(names, _)| names.split(',').any(|name| name == "cpu"));
        let own = v1.or_else(|| memberships(text).find(|(names, _)| names.is_empty()));
        let folders = own.map(|(controllers, path)| MOUNTS.lineage(controllers, Path::new(path)));
        Self { is_v1: v1.is_some(), folders: folders.unwrap_or_default() }
    }

    /// How many CPUs' worth of time the tightest quota allows. None if the cgroups are out of
    /// sight, and infinite if they have no quota.
    pub fn quota(&self) -> Option<f64> {
        let quotas = self.folders.iter().filter_map(|folder| self.quota_of(folder));
        self.folders.first()?.is_dir().then(|| quotas.fold(f64::INFINITY, f64::min))
    }

    /// The throttled time so far of the nearest cgroup that has a quota.
    pub fn throttled_nanos(&self) -> Option<(CgroupKey, u64)> {
        let folder = self.folders.iter().find(|folder| self.quota_of(folder).is_some())?;
        let (name, unit) =
            if self.is_v1 { ("throttled_time ", 1) } else { ("throttled_usec ", 1000) };
        let stat = fs::read_to_string(folder.join("cpu.stat")).ok()?;
        let time: u64 = stat.lines().find_map(|line| line.strip_prefix(name))?.parse().ok()?;
        Some((CgroupKey(folder.metadata().ok()?.ino()), time.saturating_mul(unit)))
    }

    fn quota_of(&self, folder: &Path) -> Option<f64> {
        let number = |file, word| {
            let text = fs::read_to_string(folder.join(file)).ok()?;
            // No quota reads as `max` with v2, and as -1 with v1.
            text.split_whitespace().nth(word)?.parse().ok().filter(|number: &f64| *number > 0.0)
        };
        Some(if self.is_v1 {
            number("cpu.cfs_quota_us", 0)? / number("cpu.cfs_period_us", 0)?
        } else {
            number("cpu.max", 0)? / number("cpu.max", 1)?
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The CPU controller is in only one version on any machine, so this one uses plain files.
    #[test]
    fn v2_gives_the_tightest_quota_and_the_nearest_throttling() {
        let top = tempfile::tempdir().unwrap();
        let mut folders = Vec::new();
        for (name, max, micros) in [("a", "max", 0), ("b", "400000", 7), ("c", "150000", 9)] {
            let folder = top.path().join(name);
            fs::create_dir(&folder).unwrap();
            fs::write(folder.join("cpu.max"), format!("{max} 100000\n")).unwrap();
            let stat = format!("usage_usec 50\nnr_throttled 2\nthrottled_usec {micros}\n");
            fs::write(folder.join("cpu.stat"), stat).unwrap();
            folders.push(folder);
        }
        let cgroups = CpuCgroups { is_v1: false, folders };
        assert_eq!(cgroups.quota(), Some(1.5));
        assert_eq!(cgroups.throttled_nanos().map(|(_, nanos)| nanos), Some(7000));
    }
}
