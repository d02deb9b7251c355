//! Recognises CUDA's and NCCL's libraries, and finds where in each the probes go.

use std::cell::OnceCell;
use std::fs::File;
use std::sync::Arc;

use warpwatch_ebpf::call::action;

use super::functions::{FUNCTIONS, Layer};
use crate::native::{ElfSymbol, Module};
use crate::x86_64;

/// How much of a function is decoded to choose a site.
const PROLOGUE_BYTES: usize = 4096;

/// Where one of [`FUNCTIONS`] is probed in a library.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FunctionSite {
    pub function: usize,
    pub file_offset: u64,
    /// How far into the function that is.
    pub depth: usize,
    /// Whether the kernel emulates the instruction there, which makes a hit several times cheaper.
    pub is_emulated: bool,
}

/// A file that holds CUDA's driver or NCCL, or may hold CUDA's runtime.
pub struct CudaLibrary {
    pub is_driver: bool,
    has_runtime: bool,
    /// For the threads that place its probes.
    pub file: Arc<File>,
    /// Those of the driver or NCCL.
    own_sites: OnceCell<Vec<FunctionSite>>,
    /// Looked up late: a runtime is probed only while there is no driver, and may be slow to find.
    runtime_sites: OnceCell<Vec<FunctionSite>>,
}

impl CudaLibrary {
    pub fn detect(module: &Module) -> Option<Self> {
        let elf = &module.elf;
        // Wrappers that forward to the driver export its calls too, and would count each twice.
        let names = || [elf.soname(), Some(&module.name)].into_iter().flatten();
        let is_driver = elf.exported("cuLaunchKernel").is_some()
            && names().any(|name| name.starts_with("libcuda"));
        // nvcc links the runtime into a program unless told otherwise.
        let needs_shared = |(_, names)| memchr::memmem::find(names, b"libcudart.so").is_some();
        let has_static = || {
            elf.section(".nv_fatbin").is_some() && !elf.section(".dynstr").is_some_and(needs_shared)
        };
        let has_runtime =
            !is_driver && (elf.exported("cudaLaunchKernel").is_some() || has_static());
        (is_driver || has_runtime || elf.exported("ncclAllReduce").is_some()).then_some(())?;
        let (own_sites, runtime_sites) = Default::default();
        Some(Self {
            is_driver,
            has_runtime,
            file: Arc::new(module.file.try_clone().ok()?),
            own_sites,
            runtime_sites,
        })
    }

    /// Its sites, those of its runtime only if the process has no driver.
    pub fn sites(&self, module: &Module, has_driver: bool) -> Vec<FunctionSite> {
        let layer = if self.is_driver { Layer::Driver } else { Layer::Nccl };
        let own = self
            .own_sites
            .get_or_init(|| find_sites(module, layer, |name| module.elf.exported(name)));
        let runtime = (self.has_runtime && !has_driver).then(|| {
            self.runtime_sites.get_or_init(|| {
                let listed = module.elf.symbols_starting_with(&[
                    "cudaLaunch",
                    "__cudaLaunch",
                    "cudaGraphLaunch",
                ]);
                let listed: Vec<_> = listed.take(256).collect();
                let local = |name: &str| {
                    listed.iter().find(|(found, _)| *found == name).map(|(_, symbol)| *symbol)
                };
                find_sites(module, Layer::Runtime, |name| {
                    module.elf.exported(name).or_else(|| local(name))
                })
            })
        });
        own.iter().chain(runtime.into_iter().flatten()).copied().collect()
    }
}

fn find_sites(
    module: &Module,
    layer: Layer,
    find: impl Fn(&str) -> Option<ElfSymbol>,
) -> Vec<FunctionSite> {
    let wanted = FUNCTIONS.iter().enumerate().filter(|(_, function)| function.layer == layer);
    let mut found: Vec<_> =
        wanted.filter_map(|(index, function)| Some((find(&function.name)?, index))).collect();
    found.sort_by_key(|(symbol, _)| symbol.address);
    found.dedup_by_key(|(symbol, _)| symbol.address);
    let sites = found.iter().filter_map(|&(symbol, function)| {
        let code = module.elf.bytes_of(symbol, PROLOGUE_BYTES).unwrap_or_default();
        // `__cudaLaunchKernel` only jumps to `cudaLaunchKernel`, where the launch will be counted.
        let target = x86_64::forwards_to(code, symbol.address);
        if found.iter().any(|(other, _)| Some(other.address) == target) {
            return None;
        }
        // A return probe must be at the entry.
        let needs_entry = FUNCTIONS[function].call.action >= action::REPORT;
        let emulated =
            x86_64::emulated_instruction(code).filter(|depth| *depth == 0 || !needs_entry);
        let depth = emulated.unwrap_or(0);
        let file_offset = module.elf.code_offset(symbol.address.checked_add(depth as u64)?)?;
        Some(FunctionSite { function, file_offset, depth, is_emulated: emulated.is_some() })
    });
    sites.collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::path::Path;

    use warpwatch_testbed::{Tool, require};

    use super::*;

    /// How far into each function its probe is.
    fn depths(path: &Path) -> BTreeMap<&'static str, usize> {
        let module = Module::open(File::open(path).unwrap(), "copy.so".into()).unwrap();
        let sites = CudaLibrary::detect(&module).unwrap().sites(&module, false);
        sites.iter().map(|site| (FUNCTIONS[site.function].name.as_str(), site.depth)).collect()
    }

    /// The offsets are those of `push %rbp` in `objdump -d`.
    #[test]
    fn probes_go_on_the_first_push_of_nvidias_drivers() {
        let (old, new) =
            (depths(&require!(Tool::Libcuda(575))), depths(&require!(Tool::Libcuda(595))));
        for function in [
            "cuLaunchKernel",
            "cuLaunchKernel_ptsz",
            "cuLaunchKernelEx",
            "cuGraphLaunch",
            "cuMemcpyAsync",
        ] {
            assert_eq!((old[function], new[function]), (0, 12), "{function}");
        }
        assert_eq!(new["cuModuleGetFunction"], 0);
        for function in FUNCTIONS.iter().filter(|function| function.layer == Layer::Driver) {
            assert!(
                new.contains_key(function.name.as_str()),
                "driver 595 has no {}",
                function.name
            );
        }
    }

    #[test]
    fn a_call_that_only_forwards_to_another_has_no_probe() {
        let (old, new) = (depths(&require!(Tool::Cudart12)), depths(&require!(Tool::Cudart13)));
        assert!(old.contains_key("cudaLaunchKernel") && old.contains_key("cudaGraphLaunch_ptsz"));
        assert!(new.contains_key("cudaLaunchKernel") && !new.contains_key("__cudaLaunchKernel"));
    }
}
