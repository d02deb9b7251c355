//! The CUDA libraries that are installed on this node, and where probes would go in each.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use warpwatch_agent::probe_sites;

use super::report::{Report, Verdict};

const PREFIXES: [&str; 3] = ["libcuda.so", "libcudart.so", "libnccl.so"];

/// Where the toolkit, Kubernetes' device plugins and the GPU Operator put libraries.
const FOLDERS: [&str; 5] = [
    "/usr/local/cuda/lib64",
    "/usr/local/cuda/compat",
    "/usr/local/nvidia/lib64",
    "/run/nvidia/driver/usr/lib/x86_64-linux-gnu",
    "/run/nvidia/driver/usr/lib64",
];

/// The paths in the loader's cache, whose string table ends each with a zero byte.
fn cached_paths(cache: &[u8]) -> impl Iterator<Item = PathBuf> {
    let strings = cache.split(|byte| *byte == 0);
    strings.filter(|text| text.starts_with(b"/")).map(|text| OsStr::from_bytes(text).into())
}

fn installed() -> BTreeSet<PathBuf> {
    let variable = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let folders = env::split_paths(&variable).chain(FOLDERS.map(PathBuf::from));
    let entries = folders.filter_map(|folder| fs::read_dir(folder).ok()).flatten().flatten();
    let cache = fs::read("/etc/ld.so.cache").unwrap_or_default();
    let is_cuda = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().as_bytes();
        PREFIXES.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
    };
    let paths = entries.map(|entry| entry.path()).chain(cached_paths(&cache)).filter(is_cuda);
    paths.filter_map(|path| path.canonicalize().ok()).filter(|path| path.is_file()).collect()
}

/// Reports each library. Those inside containers show under their processes instead.
pub fn check(report: &mut Report) {
    report.section("CUDA libraries");
    let libraries = installed();
    if libraries.is_empty() {
        let finding = "none is installed on the node; those that jobs bring are still probed";
        report.line(Verdict::Works, "none", finding);
    }
    for path in libraries {
        check_library(report, &path);
    }
}

fn check_library(report: &mut Report, path: &Path) {
    let sites = match probe_sites(path) {
        Ok(sites) if !sites.is_empty() => sites,
        Ok(_) => return report.line(Verdict::Limited, path.display(), "it has no call to probe"),
        Err(error) => return report.line(Verdict::Limited, path.display(), error),
    };
    report.line(Verdict::Works, path.display(), format!("{} probe sites", sites.len()));
    let mut by_depth = BTreeMap::<_, Vec<_>>::new();
    for site in &sites {
        by_depth.entry((site.depth, site.is_emulated)).or_default().push(site.function);
    }
    for ((depth, is_emulated), functions) in by_depth {
        let cost = if is_emulated { "emulated" } else { "single-stepped" };
        report.detail(&format!("at byte {depth} ({cost}):"), &functions);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loaders_cache_lists_the_c_library() {
        let cache = fs::read("/etc/ld.so.cache").unwrap();
        assert!(cached_paths(&cache).any(|path| path.ends_with("libc.so.6") && path.exists()));
    }
}
