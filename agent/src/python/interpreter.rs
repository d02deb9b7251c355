//! Recognises CPython in a program or library, by its contents and not its name.

use std::cell::OnceCell;
use std::ops::Range;

use warpwatch_ebpf::python::Layout;

use super::layouts;
use crate::native::{ElfSymbol, Module};

const EVALUATOR: &str = "_PyEval_EvalFrameDefault";
/// Bounds the decoding of the evaluator, which is about 100 KiB.
const LONGEST_EVALUATOR: usize = 1 << 20;

/// Before 3.11 there is no `Py_Version`, so a version is told by a function that it added.
const FIRST_EXPORTS: [(u8, &str); 4] =
    [(10, "PyModule_AddObjectRef"), (9, "PyCMethod_New"), (8, "Py_RunMain"), (7, "PyContext_New")];

/// One build of CPython. Addresses are the file's own.
pub struct Interpreter {
    /// As in `3.12.1`, or `3.14.0t` for a free-threaded build.
    pub version: String,
    pub runtime: u64,
    /// `None` for a version whose frames cannot be read.
    pub layout: Option<Layout>,
    pub is_stripped: bool,
    evaluator: Option<ElfSymbol>,
    cold_evaluator: OnceCell<Option<Range<u64>>>,
}

impl Interpreter {
    pub fn detect(module: &Module) -> Option<Self> {
        let elf = &module.elf;
        // A program that embeds Python need not export it.
        let is_hidden = elf.exported("Py_Initialize").is_none();
        if is_hidden && elf.section(".PyRuntime").is_none() {
            return None;
        }
        let find = |name: &str| {
            let listed = || {
                elf.symbols_starting_with(&[name])
                    .find(|(found, _)| *found == name)
                    .map(|(_, symbol)| symbol)
            };
            elf.exported(name).or_else(|| is_hidden.then(listed)?)
        };
        let runtime = find("_PyRuntime");
        let runtime_bytes =
            runtime.and_then(|symbol| elf.bytes_of(symbol, 4096)).unwrap_or_default();
        let (minor, mut version) =
            match find("Py_Version").and_then(|symbol| elf.bytes_of(symbol, 4)) {
                Some(&[_, micro, minor, major]) => {
                    (if major == 3 { minor } else { 0 }, format!("{major}.{minor}.{micro}"))
                }
                _ => match FIRST_EXPORTS.iter().find(|(_, name)| find(name).is_some()) {
                    Some(&(minor, _)) => (minor, old_version(module, minor)),
                    None => (0, "3.6 or older".to_owned()),
                },
            };
        if layouts::is_free_threaded(minor, runtime_bytes) {
            version.push('t');
        }
        Some(Self {
            version,
            runtime: runtime.map_or(0, |symbol| symbol.address),
            layout: runtime.and_then(|_| layouts::layout(minor, runtime_bytes)),
            is_stripped: elf.is_stripped(),
            evaluator: find(EVALUATOR),
            cold_evaluator: OnceCell::new(),
        })
    }

    /// Whether an address is in the function that runs Python frames. The compiler moves its rare
    /// paths elsewhere, and in a stripped build only its jumps show where.
    pub fn is_evaluator(&self, module: &Module, address: u64) -> bool {
        let Some(evaluator) = self.evaluator else { return false };
        let cold = self.cold_evaluator.get_or_init(|| {
            let code = module.elf.bytes_of(evaluator, LONGEST_EVALUATOR)?;
            crate::x86_64::cold_targets(code, evaluator.address)
                .find_map(|target| module.function_range(target))
        });
        evaluator.range().contains(&address)
            || cold.as_ref().is_some_and(|cold| cold.contains(&address))
    }

    /// The addresses that a thread blocks on while it waits for the GIL at `gil`.
    pub fn gil_range(gil: u64) -> Range<u64> {
        gil..gil.saturating_add(layouts::GIL_BYTES)
    }
}

/// Finds the text of `PY_VERSION`, which is all that says which release of 3.`minor` this is.
fn old_version(module: &Module, minor: u8) -> String {
    let (prefix, constants) =
        (format!("3.{minor}."), module.elf.section(".rodata").unwrap_or_default().1);
    let micro = memchr::memmem::find_iter(constants, &prefix).take(64).find_map(|at| {
        let rest = &constants[at + prefix.len()..];
        let digits = rest.iter().take(3).take_while(|byte| byte.is_ascii_digit()).count();
        (digits > 0 && matches!(rest.get(digits), Some(0 | b'+')))
            .then(|| String::from_utf8_lossy(&rest[..digits]))
    });
    micro.map_or_else(|| format!("3.{minor}"), |micro| format!("{prefix}{micro}"))
}

#[cfg(test)]
mod tests;
