//! The CUDA calls that are probed, and where in a library each probe goes.

use std::cell::OnceCell;

use warpwatch_ebpf::state::{handout, launch};

use crate::kernel::Site;
use crate::native::{ElfSymbol, Module};
use crate::x86_64;

/// Launch calls, and where each takes the kernel's handle. Each also has a `_ptsz` form.
const DRIVER_LAUNCHES: [(&str, u64); 3] = [
    ("cuLaunchKernel", 0),
    ("cuLaunchCooperativeKernel", 0),
    ("cuLaunchKernelEx", launch::SECOND_ARGUMENT),
];
const RUNTIME_LAUNCHES: [(&str, u64); 4] = [
    ("cudaLaunchKernel", 0),
    ("__cudaLaunchKernel", 0),
    ("cudaLaunchCooperativeKernel", 0),
    ("cudaLaunchKernelExC", launch::SECOND_ARGUMENT),
];

/// The driver's calls that hand out a kernel's handle.
const HANDOUTS: [(&str, u64); 3] = [
    ("cuModuleGetFunction", handout::BY_NAME),
    ("cuLibraryGetKernel", handout::BY_NAME),
    ("cuKernelGetFunction", handout::BY_HANDLE),
];

/// How much of a function is decoded to choose a site.
const PROLOGUE_BYTES: usize = 4096;

/// The probes for one library.
#[derive(Debug, Default)]
pub struct Sites {
    pub launches: Vec<Site>,
    /// Always at a function's entry, as a return probe needs.
    pub handouts: Vec<Site>,
}

/// A file that holds CUDA's driver, or may hold its runtime.
pub struct CudaLibrary {
    pub is_driver: bool,
    /// Looked up late: a runtime is probed only while there is no driver, and may be slow to find.
    sites: OnceCell<Sites>,
}

impl CudaLibrary {
    pub fn detect(module: &Module) -> Option<Self> {
        let elf = &module.elf;
        // Wrappers that forward to the driver export its launch calls too, and would count each twice.
        let is_driver =
            elf.exported("cuLaunchKernel").is_some() && elf.exported("cuInit").is_some();
        let is_driver = is_driver
            && [elf.soname(), Some(&module.name)]
                .into_iter()
                .flatten()
                .any(|name| name.starts_with("libcuda"));
        // nvcc links the runtime into a program unless told otherwise.
        let needs_shared = |(_, names)| memchr::memmem::find(names, b"libcudart.so").is_some();
        let has_static = || {
            elf.section(".nv_fatbin").is_some() && !elf.section(".dynstr").is_some_and(needs_shared)
        };
        let is_cuda = is_driver || elf.exported("cudaLaunchKernel").is_some() || has_static();
        is_cuda.then(|| Self { is_driver, sites: OnceCell::new() })
    }

    pub fn sites(&self, module: &Module) -> &Sites {
        self.sites.get_or_init(|| {
            if !self.is_driver {
                let listed: Vec<_> = module
                    .elf
                    .symbols_starting_with(&["cudaLaunch", "__cudaLaunch"])
                    .take(256)
                    .collect();
                let local = |name: &str| {
                    listed.iter().find(|(found, _)| *found == name).map(|(_, symbol)| *symbol)
                };
                let find = |name: &str| module.elf.exported(name).or_else(|| local(name));
                return Sites {
                    launches: launch_sites(module, &RUNTIME_LAUNCHES, launch::RUNTIME, find),
                    ..Sites::default()
                };
            }
            let find = |name: &str| module.elf.exported(name);
            let entry = |(name, cookie)| {
                Some(Site { file_offset: module.elf.code_offset(find(name)?.address)?, cookie })
            };
            Sites {
                launches: launch_sites(module, &DRIVER_LAUNCHES, launch::DRIVER, find),
                handouts: HANDOUTS.into_iter().filter_map(entry).collect(),
            }
        })
    }
}

fn launch_sites(
    module: &Module,
    calls: &[(&str, u64)],
    layer: u64,
    find: impl Fn(&str) -> Option<ElfSymbol>,
) -> Vec<Site> {
    let forms = calls.iter().flat_map(|(name, argument)| {
        [((*name).to_owned(), argument), (format!("{name}_ptsz"), argument)]
    });
    let mut functions: Vec<_> =
        forms.filter_map(|(name, argument)| Some((find(&name)?, layer | argument))).collect();
    functions.sort_by_key(|(function, _)| function.address);
    functions.dedup_by_key(|(function, _)| function.address);
    let sites = functions.iter().filter_map(|(function, cookie)| {
        let code = module.elf.bytes_of(*function, PROLOGUE_BYTES).unwrap_or_default();
        // `__cudaLaunchKernel` only jumps to `cudaLaunchKernel`, where the launch will be counted.
        let target = x86_64::forwards_to(code, function.address);
        if functions.iter().any(|(other, _)| Some(other.address) == target) {
            return None;
        }
        let address = function.address.checked_add(x86_64::cheapest_site(code) as u64)?;
        Some(Site { file_offset: module.elf.code_offset(address)?, cookie: *cookie })
    });
    sites.collect()
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use warpwatch_testbed::{Tool, require};

    use super::*;

    /// How far into a function its probe is, if it has one.
    fn probe_in(path: &Path, function: &str) -> Option<u64> {
        let module = Module::open(std::fs::File::open(path).unwrap(), "copy.so".into()).unwrap();
        let symbol = module.elf.exported(function).unwrap();
        let start = module.elf.code_offset(symbol.address).unwrap();
        let library = CudaLibrary::detect(&module).unwrap();
        let mut depths =
            library.sites(&module).launches.iter().map(|site| site.file_offset.wrapping_sub(start));
        depths.find(|depth| *depth < symbol.size)
    }

    /// The offsets are those of `push %rbp` in `objdump -d`.
    #[test]
    fn probes_go_on_the_first_push_of_nvidias_drivers() {
        let (old, new) = (require!(Tool::Libcuda(575)), require!(Tool::Libcuda(595)));
        for function in [
            "cuLaunchKernel",
            "cuLaunchKernel_ptsz",
            "cuLaunchKernelEx",
            "cuLaunchCooperativeKernel",
        ] {
            assert_eq!(
                (probe_in(&old, function), probe_in(&new, function)),
                (Some(0), Some(12)),
                "{function}"
            );
        }
    }

    #[test]
    fn a_call_that_only_forwards_to_another_has_no_probe() {
        let runtime = require!(Tool::Cudart13);
        assert_eq!(probe_in(&runtime, "cudaLaunchKernel"), Some(0));
        assert_eq!(probe_in(&runtime, "__cudaLaunchKernel"), None);
    }
}
