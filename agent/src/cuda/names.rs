//! Names a kernel from what the CUDA compiler left in the program that launches it.
//!
//! For each kernel nvcc writes a host function with the kernel's own symbol, and a helper named
//! `__device_stub_` and that symbol. Before CUDA 13 the host function's address is what the runtime
//! is given. From 13 it is a handle, which the helper keeps in a static named `__handle`.

use rustc_hash::FxHashMap;
use warpwatch_ebpf::python::Memory;

use crate::native::{Module, Place, demangle};
use crate::process::{AddressSpace, ProcessMemory};
use crate::symbol::Stack;

const STUB: &str = "__device_stub_";
const HANDLE_STATIC: &str = "E8__handle";
/// The stub is this near the launch call, through the runtime's own frames.
const STUB_DEPTH: usize = 12;
/// Bounds what is kept of one library's stubs. PyTorch has some 30,000.
const MOST_BYTES: usize = 16 << 20;

/// The kernel whose stub a function is, given its demangled name.
fn kernel_of_stub(function: &str) -> Option<String> {
    let (scope, rest) = function.split_once(STUB)?;
    // Clang mangles the stub as it does the kernel, with `__device_stub__` before the bare name.
    Some(if rest.starts_with("_Z") {
        demangle(rest)
    } else {
        format!("{scope}{}", rest.strip_prefix('_')?)
    })
}

/// The stub's name in the symbol of one of its statics: `_ZZ`, maybe `L`, its length, and the name.
fn stub_of_static(symbol: &str) -> Option<&str> {
    let rest = symbol.strip_prefix("_ZZ")?.trim_start_matches('L');
    let name = rest.trim_start_matches(|c: char| c.is_ascii_digit());
    let length = rest[..rest.len() - name.len()].parse().ok()?;
    name.get(..length).filter(|name| name.starts_with(STUB) && symbol.ends_with(HANDLE_STATIC))
}

fn handle_statics(module: &Module) -> impl Iterator<Item = (&str, u64)> {
    let statics = module.elf.symbols_starting_with(&["_ZZ"]);
    let mut bytes = 0;
    statics.filter_map(|(symbol, found)| Some((stub_of_static(symbol)?, found.address))).take_while(
        move |(stub, _)| {
            bytes += 32 + stub.len();
            bytes < MOST_BYTES
        },
    )
}

/// What one process's programs say of its kernels.
#[derive(Default)]
pub struct CompiledNames {
    /// For each library that was searched, by where it is loaded: its stubs and their statics.
    statics: FxHashMap<u64, Vec<(u64, Box<str>)>>,
}

impl CompiledNames {
    /// The name of the kernel that was launched with a handle, from a stack and its native addresses.
    pub fn find(
        &mut self,
        handle: u64,
        (stack, addresses): (&Stack, &[u64]),
        space: &AddressSpace,
        memory: ProcessMemory,
    ) -> Option<String> {
        if let Place::File(module, address) = space.locate(handle)
            && let Some((_, symbol)) =
                module.symbol_at(address).filter(|(start, _)| *start == address)
        {
            let function = demangle(symbol);
            return kernel_of_stub(&function).or(Some(function));
        }
        let mut near_leaf = stack.iter().rev().take(STUB_DEPTH);
        if let Some(name) = near_leaf.find_map(|symbol| kernel_of_stub(&symbol.frame.name)) {
            return Some(name);
        }
        // The stub was inlined into one of these callers, but its static is still there.
        let mut searched = Vec::new();
        addresses.iter().take(STUB_DEPTH).find_map(|caller| {
            let Place::File(module, in_file) = space.locate(*caller) else { return None };
            let bias = caller.wrapping_sub(in_file);
            (!searched.contains(&bias) && module.elf.section(".nv_fatbin").is_some())
                .then(|| searched.push(bias))?;
            let statics = self.statics.entry(bias).or_insert_with(|| {
                let mut statics: Vec<_> = handle_statics(module)
                    .map(|(stub, at)| (at.wrapping_add(bias), stub.into()))
                    .collect();
                statics.sort_unstable();
                statics
            });
            kernel_of_stub(holder_of(handle, statics, memory)?)
        })
    }
}

/// The static that holds a handle now. Statics lie close together, so they are read a page at a time.
fn holder_of(handle: u64, statics: &[(u64, Box<str>)], memory: ProcessMemory) -> Option<&str> {
    let mut page = [0_u64; 512];
    statics.chunk_by(|one, other| one.0 / 4096 == other.0 / 4096).find_map(|in_page| {
        (handle != 0 && memory.read(in_page[0].0 & !4095, bytemuck::bytes_of_mut(&mut page)))
            .then_some(())?;
        in_page
            .iter()
            .find(|(address, _)| page[(address % 4096 / 8) as usize] == handle)
            .map(|(_, stub)| &**stub)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stub_names_its_kernel() {
        let from_nvcc = demangle("_Z33__device_stub__ZN4blas5scaleEifPfifPf");
        assert_eq!(kernel_of_stub(&from_nvcc).as_deref(), Some("blas::scale"));
        let from_clang = demangle("_ZN4blas20__device_stub__scaleEifPf");
        assert_eq!(kernel_of_stub(&from_clang).as_deref(), Some("blas::scale"));
        assert_eq!(kernel_of_stub("launch_scale"), None);
    }

    #[test]
    fn only_a_stubs_handle_static_names_a_kernel() {
        let stub = "_ZZL38__device_stub__Z5saxpyIfEviT_PKS0_PS0_ifPKfPf";
        let name = stub_of_static(&format!("{stub}E8__handle")).and_then(kernel_of_stub);
        assert_eq!(name.as_deref(), Some("saxpy<float>"));
        assert_eq!(stub_of_static(&format!("{stub}E5__tmp")), None);
        assert_eq!(stub_of_static("_ZZ4mainE8__handle"), None);
    }
}
