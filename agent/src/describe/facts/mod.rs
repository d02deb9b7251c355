//! The settings of a run that often explain a change in its speed.

mod sites;
mod versions;

use std::collections::BTreeMap;
use std::path::Path;

pub use sites::{Lister, Sites};

use super::Description;
use super::environment::SETTINGS;
use super::procfs::Folder;

/// The facts of a process that maps `libraries`.
pub fn collect(
    process: &Folder,
    description: &Description,
    libraries: &[&Path],
    lister: &Lister,
) -> BTreeMap<String, String> {
    let Description { origin, cpu, .. } = description;
    let status = process.text("status");
    let affinity = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
    let quota = cpu.quota().map(|cpus| {
        if cpus.is_finite() {
            ((cpus * 1000.0).round() / 1000.0).to_string()
        } else {
            "none".into()
        }
    });
    let limits = [("cpu_affinity", affinity.map(str::trim)), ("cpu_quota", quota.as_deref())];
    let settings = SETTINGS.iter().map(|name| (*name, origin.environment.get(name)));
    // As text, since taking hundreds of paths apart by component costs more than all the rest.
    let libraries: Vec<_> = libraries.iter().filter_map(|path| path.to_str()).collect();
    let listings = origin.sites.listings(process, &libraries, lister);

    (limits.into_iter().chain(settings))
        .filter_map(|(name, value)| Some((name, value?.to_owned())))
        .chain(versions::versions(&libraries, &listings))
        .map(|(name, value)| (name.to_owned(), value))
        .collect()
}
