//! Decides which CUPTI a job is to use. A second copy, or one of the wrong major version, crashes it.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::BurstError;
use crate::process::{AddressSpace, Library};

/// The libraries that NVIDIA's tools load into a job.
const PROFILERS: [(&str, &str); 3] = [
    ("libToolsInjection64.so", "Nsight Systems"),
    ("libcuda-injection.so", "Nsight Compute"),
    ("libsanitizer-collection.so", "Compute Sanitizer"),
];

/// From the runtime's folder to CUPTI's: in conda and CUDA 13's wheels, in CUDA 12's, and in a toolkit.
const BESIDE_RUNTIME: [&str; 3] = [".", "../../cuda_cupti/lib", "../../../extras/CUPTI/lib64"];

/// What a process has loaded that bears on the choice.
#[derive(Clone, Debug, Default)]
pub struct Mapped {
    profiler: Option<&'static str>,
    /// The names that `dlopen` knows them by. PyTorch has at times linked CUPTI into a library of its own.
    cuptis: Vec<String>,
    /// The major version and the folder of the CUDA runtime.
    runtime: Option<(u32, PathBuf)>,
}

impl Mapped {
    pub fn of(space: &AddressSpace) -> Self {
        let mut holders: Vec<&Rc<Library>> = space.libraries().collect();
        holders.dedup_by(|one, other| Rc::ptr_eq(one, other));
        holders.retain(|library| library.module.elf.exported("cuptiActivityEnable").is_some());
        let name = |library: &&Rc<Library>| {
            library.module.elf.soname().unwrap_or(&library.module.name).to_owned()
        };
        Self { cuptis: holders.iter().map(name).collect(), ..Self::of_paths(&space.paths()) }
    }

    fn of_paths(paths: &[&Path]) -> Self {
        let named = || paths.iter().filter_map(|path| Some((path.file_name()?.to_str()?, path)));
        let profiler = PROFILERS.iter().find(|(file, _)| named().any(|(name, _)| name == *file));
        let runtime = named().find_map(|(name, path)| {
            let major = name.strip_prefix("libcudart.so.")?.split('.').next()?.parse().ok()?;
            Some((major, path.parent()?.to_owned()))
        });
        Self { profiler: profiler.map(|(_, tool)| *tool), cuptis: Vec::new(), runtime }
    }

    /// The job's own CUPTI, if it has one. Fails if there is to be no burst.
    pub fn own(&self) -> Result<Option<&str>, BurstError> {
        match (self.profiler, &self.cuptis[..]) {
            (Some(tool), _) => Err(BurstError::OtherProfiler(tool)),
            (None, [] | [_]) => Ok(self.cuptis.first().map(String::as_str)),
            (None, several) => Err(BurstError::SeveralCuptis(several.join(", "))),
        }
    }

    /// Where to look, in order, for a job with none. A job's runtime works with its driver, and
    /// CUPTI must be of the runtime's major version.
    pub fn candidates(&self, driver_version: u32) -> Vec<PathBuf> {
        let major = self.runtime.as_ref().map_or(driver_version / 1000, |(major, _)| *major);
        let near =
            self.runtime.iter().flat_map(|(_, folder)| BESIDE_RUNTIME.map(|to| folder.join(to)));
        let toolkits =
            ["cuda".to_owned(), format!("cuda-{major}")].into_iter().flat_map(|toolkit| {
                ["lib64", "extras/CUPTI/lib64"]
                    .map(|to| format!("/usr/local/{toolkit}/{to}").into())
            });
        // The bare name goes by the job's own search path.
        let folders = near.chain([PathBuf::new()]).chain(toolkits);
        folders.map(|folder| folder.join(format!("libcupti.so.{major}"))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cupti_goes_by_the_runtimes_version_and_else_by_the_drivers() {
        let wheel = Path::new("/venv/nvidia/cuda_runtime/lib/libcudart.so.12");
        let found = Mapped::of_paths(&[wheel]).candidates(13_020);
        assert!(found.iter().all(|path| path.ends_with("libcupti.so.12")), "{found:?}");
        assert_eq!(
            found[1],
            Path::new("/venv/nvidia/cuda_runtime/lib/../../cuda_cupti/lib/libcupti.so.12")
        );
        assert_eq!(Mapped::default().candidates(13_020)[0], Path::new("libcupti.so.13"));
    }

    #[test]
    fn a_job_under_nsight_or_with_two_cuptis_is_refused() {
        let nsight = Mapped::of_paths(&[Path::new("/opt/nsys/libToolsInjection64.so")]);
        assert!(nsight.own().unwrap_err().to_string().starts_with("Nsight Systems holds CUPTI"));
        let cuptis = vec!["libcupti.so.12".into(), "libcupti.so.13".into()];
        let error = Mapped { cuptis, ..Mapped::default() }.own().unwrap_err().to_string();
        assert!(error.contains("libcupti.so.12, libcupti.so.13"), "{error}");
    }
}
