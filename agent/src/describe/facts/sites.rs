//! Finds the versions of Python packages from the names of their `.dist-info` folders.
//!
//! Packages often lie on a network file system, so their folders are listed on a thread of its
//! own. Only names are read: no file in a process's root is ever opened.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread;

use rustix::fs::{Dir, Mode, OFlags, ResolveFlags, openat2};

use super::super::procfs::Folder;
use super::versions::{is_version, package_named};

const MAX_SITES: usize = 8;
const MAX_ENTRIES: usize = 20_000;
/// Each holds a descriptor. A request that finds no room is made again at the next interval.
const MAX_WAITING: usize = 64;

/// The version of each package of interest in one folder; None where it has several.
pub type Packages = BTreeMap<&'static str, Option<String>>;
/// Empty until the folder has been listed.
pub type Listing = Arc<OnceLock<Packages>>;

/// One process's package folders. Each is listed once, since an upgrade changes no running process.
#[derive(Debug, Default)]
pub struct Sites(Mutex<BTreeMap<String, Listing>>);

/// The thread that lists folders. It ends when this is dropped.
pub struct Lister(SyncSender<(OwnedFd, String, Listing)>);

/// The package folder that a library lies in, and the top folder there that holds it.
pub fn site_of(library: &str) -> Option<(&str, &str)> {
    let (above, below) = library.rsplit_once("-packages/")?;
    let site = &library[..above.len() + "-packages".len()];
    (above.ends_with("/site") || above.ends_with("/dist"))
        .then_some((site, below.split('/').next()?))
}

impl Sites {
    /// The package folders of these libraries and of earlier ones. New ones go to the `lister`.
    pub fn listings(
        &self,
        process: &Folder,
        libraries: &[&str],
        lister: &Lister,
    ) -> BTreeMap<String, Listing> {
        let mut sites = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for (site, _) in libraries.iter().filter_map(|library| site_of(library)) {
            if sites.len() < MAX_SITES && !sites.contains_key(site) {
                let Some(listing) = lister.request(process, site) else { break };
                sites.insert(site.to_owned(), listing);
            }
        }
        sites.clone()
    }
}

impl Lister {
    pub fn start() -> Self {
        let (sender, requests) = sync_channel::<(OwnedFd, String, Listing)>(MAX_WAITING);
        let thread = thread::Builder::new().name("packages".to_owned()).spawn(move || {
            for (root, site, listing) in requests {
                listing.get_or_init(|| list(&root, &site).unwrap_or_default());
            }
        });
        if let Err(error) = thread {
            tracing::warn!("cannot start a thread, so package versions will be missing: {error}");
        }
        Self(sender)
    }

    fn request(&self, process: &Folder, site: &str) -> Option<Listing> {
        let listing = Listing::default();
        self.0.try_send((process.root()?, site.to_owned(), Arc::clone(&listing))).ok()?;
        Some(listing)
    }
}

fn list(root: &OwnedFd, site: &str) -> rustix::io::Result<Packages> {
    // With DIRECTORY the kernel refuses a FIFO or a device before opening it.
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    let mut packages = Packages::new();
    for entry in Dir::new(openat2(root, site, flags, Mode::empty(), resolve)?)?.take(MAX_ENTRIES) {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy();
        let stem = name.strip_suffix(".dist-info").or_else(|| name.strip_suffix(".egg-info"));
        // Names have `_` for `-`. An egg's goes on with the Python version.
        let mut parts = stem.unwrap_or_default().split('-');
        if let Some(package) = parts.next().and_then(package_named)
            && let Some(version) = parts.next().filter(|version| is_version(version))
        {
            let known = packages.entry(package).or_insert_with(|| Some(version.to_owned()));
            known.take_if(|known| known != version);
        }
    }
    Ok(packages)
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::os::unix::fs::symlink;

    use rustix::fs::{CWD, FileType, mknodat};
    use rustix::io::Errno;

    use super::*;

    #[test]
    fn a_symlink_is_resolved_inside_the_root() {
        let top = tempfile::tempdir().unwrap();
        let (root, outside) = (top.path().join("root"), top.path().join("outside"));
        fs::create_dir_all(outside.join("torch-6.6.6.dist-info")).unwrap();
        fs::create_dir_all(root.join("outside/torch-2.9.0.dist-info")).unwrap();
        symlink(&outside, root.join("absolute")).unwrap();
        symlink("../outside", root.join("relative")).unwrap();

        let root = File::open(root).unwrap().into();
        assert_eq!(list(&root, "/absolute"), Err(Errno::NOENT));
        let inside = list(&root, "/relative").unwrap();
        assert_eq!(inside["torch"].as_deref(), Some("2.9.0"));
    }

    #[test]
    fn a_fifo_is_not_opened() {
        let root = tempfile::tempdir().unwrap();
        mknodat(CWD, root.path().join("site-packages"), FileType::Fifo, Mode::RWXU, 0).unwrap();
        let root = File::open(root.path()).unwrap().into();
        assert_eq!(list(&root, "/site-packages"), Err(Errno::NOTDIR));
    }
}
