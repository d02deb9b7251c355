//! Reads a kernel's name from inside its handle, for kernels that were loaded before the agent began.
//!
//! NVIDIA does not document what a handle holds. So a place is used only once, on this very build
//! of the driver, it has held the right name for several kernels that were named another way, and
//! has never held a wrong one.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::native::demangle;
use crate::process::ProcessMemory;

/// How many words of a handle are tried.
const WORDS: usize = 64;
/// How many different kernels must agree.
const CONFIRMATIONS: usize = 3;
/// How many kernels are checked for each build. Each costs a few dozen reads.
const MOST_CHECKS: usize = 256;
const LONGEST_NAME: usize = 8192;

#[derive(Default)]
struct Evidence {
    checked: BTreeSet<String>,
    /// For each word: how many kernels it named, or `None` once it has named one wrongly.
    agreed: FxHashMap<usize, Option<usize>>,
}

/// What is known of each build of the driver, by its build id.
#[derive(Default)]
pub struct NamePointers(FxHashMap<String, Evidence>);

/// The text at an address, if it could be a kernel's symbol.
fn symbol_at(memory: ProcessMemory, address: u64, longest: usize) -> Option<String> {
    let mut bytes = vec![0; longest];
    let length = memory.read_some(address, &mut bytes);
    bytes.truncate(memchr::memchr(0, &bytes[..length])?);
    let is_symbol = bytes.first().is_some_and(|first| !first.is_ascii_digit())
        && bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_$".contains(byte));
    String::from_utf8(bytes).ok().filter(|_| is_symbol)
}

fn words(memory: ProcessMemory, handle: u64) -> impl Iterator<Item = u64> {
    let mut words = [0_u64; WORDS];
    let length = memory.read_some(handle, bytemuck::bytes_of_mut(&mut words));
    words.into_iter().take(length / 8)
}

impl NamePointers {
    /// Takes in a handle that has just been launched, with its demangled name.
    pub fn check(&mut self, build_id: &str, memory: ProcessMemory, handle: u64, name: &str) {
        let evidence = self.0.entry(build_id.to_owned()).or_default();
        if build_id.is_empty()
            || evidence.checked.len() >= MOST_CHECKS
            || !evidence.checked.insert(name.to_owned())
        {
            return;
        }
        for (at, word) in words(memory, handle).enumerate().filter(|(_, word)| *word > 4096) {
            // A few bytes of anything can look like a short name, which is no evidence against it.
            let Some(found) = symbol_at(memory, word, LONGEST_NAME)
                .filter(|found| found.len() > 3 || found == name)
            else {
                continue;
            };
            let agreed = evidence.agreed.entry(at).or_insert(Some(0));
            *agreed = agreed.map(|count| count + 1).filter(|_| demangle(&found) == name);
        }
    }

    /// The demangled name that a handle holds, if this build's place for it is confirmed.
    pub fn read(&self, build_id: &str, memory: ProcessMemory, handle: u64) -> Option<String> {
        let places = self.0.get(build_id)?.agreed.iter().filter_map(|(at, agreed)| {
            Some((agreed.filter(|count| *count >= CONFIRMATIONS)?, *at))
        });
        // Past a small handle's end lie its neighbours, which can agree by chance; the first place is its own.
        let at = places.map(|(_, at)| at).min()?;
        let found = symbol_at(memory, words(memory, handle).nth(at)?, LONGEST_NAME)?;
        (found.len() > 3).then(|| demangle(&found))
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;

    /// A handle with the module's name in its first word, and the kernel's in its third.
    fn handle(name: &'static CStr) -> u64 {
        let mut words = [0_u64; WORDS];
        (words[0], words[2]) = (c"some_module".as_ptr() as u64, name.as_ptr() as u64);
        Box::leak(Box::new(words)).as_ptr() as u64
    }

    #[test]
    fn a_place_is_used_only_while_it_is_confirmed_and_only_on_its_own_build() {
        let (mut pointers, memory) = (NamePointers::default(), ProcessMemory(std::process::id()));
        let unknown = handle(c"_Z5saxpyIfEviT_PKS0_PS0_");
        for (symbol, name) in
            [(c"gemm", "gemm"), (c"gemm", "gemm"), (c"_Z4relui", "relu"), (c"softmax", "softmax")]
        {
            assert_eq!(pointers.read("a1", memory, unknown), None);
            pointers.check("a1", memory, handle(symbol), name);
        }
        assert_eq!(pointers.read("a1", memory, unknown).as_deref(), Some("saxpy<float>"));
        assert_eq!(pointers.read("b2", memory, unknown), None);
        assert_eq!(
            (pointers.read("a1", memory, handle(c"not a symbol")), pointers.read("a1", memory, 8)),
            (None, None)
        );

        pointers.check("a1", memory, handle(c"another"), "layer_norm");
        assert_eq!(pointers.read("a1", memory, unknown), None);
    }
}
