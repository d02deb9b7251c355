//! Where probes would go in a library that no process need have loaded.

use std::fs::File;
use std::io;
use std::path::Path;

use super::entry_points::CudaLibrary;
use super::functions::FUNCTIONS;
use crate::native::Module;

/// Where one function is probed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProbeSite {
    /// The function's symbol.
    pub function: &'static str,
    /// How many bytes into the function the probe is.
    pub depth: usize,
    /// Whether the kernel emulates the instruction there, which makes a hit several times cheaper.
    pub is_emulated: bool,
}

/// The sites in a file, by function. One that is neither CUDA's nor NCCL's has none.
pub fn probe_sites(path: &Path) -> io::Result<Vec<ProbeSite>> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let module = Module::open(File::open(path)?, name)
        .map_err(|_| io::Error::new(io::ErrorKind::InvalidData, "it is not a readable library"))?;
    let sites = CudaLibrary::detect(&module).map(|library| library.sites(&module, false));
    let mut sites: Vec<_> = (sites.into_iter().flatten())
        .map(|site| ProbeSite {
            function: &FUNCTIONS[site.function].name,
            depth: site.depth,
            is_emulated: site.is_emulated,
        })
        .collect();
    sites.sort_by_key(|site| site.function);
    Ok(sites)
}
