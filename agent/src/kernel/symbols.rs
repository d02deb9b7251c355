//! Names of the Linux kernel's functions, from `/proc/kallsyms`.

use std::cell::OnceCell;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::rc::Rc;

use rustc_hash::FxHashMap;
use warpwatch_profile::Frame;

use crate::failure::{Failure, Failures};
use crate::native::without_clone_suffix;
use crate::symbol::{Stack, Symbol};

/// No function is this long, so an address this far past a symbol is in code loaded since.
const LONGEST_FUNCTION: u64 = 128 << 10;

/// Calls `visit` with the address and name of each function.
fn each_function(listing: impl BufRead, mut visit: impl FnMut(u64, &str)) {
    for line in listing.lines().map_while(Result::ok) {
        let mut fields = line.split_ascii_whitespace();
        if let (Some(address), Some("t" | "T" | "w" | "W"), Some(name)) =
            (fields.next(), fields.next(), fields.next())
            && !name.starts_with("__pfx_")
            && !name.starts_with("__cfi_")
        {
            visit(u64::from_str_radix(address, 16).unwrap_or(0), name);
        }
    }
}

fn listing() -> Option<BufReader<File>> {
    File::open("/proc/kallsyms").ok().map(BufReader::new)
}

/// The name under which a function was compiled.
pub fn find_function(name: &str) -> Option<String> {
    let mut found = None;
    each_function(listing()?, |_, candidate| {
        if without_clone_suffix(candidate) == name && !candidate.contains(".cold") {
            found = Some(candidate.to_owned());
        }
    });
    found
}

/// Some 150,000 names in one string, since a `String` each would triple the memory.
#[derive(Default)]
struct Table {
    names: String,
    /// Address, and the name's start and end, in order of address.
    functions: Vec<(u64, u32, u32)>,
}

impl Table {
    fn read(listing: impl BufRead) -> Self {
        let mut table = Self::default();
        each_function(listing, |address, name| {
            let start = table.names.len();
            table.names.push_str(without_clone_suffix(name));
            // Addresses read as 0 where the kernel hides them.
            if let (1.., Ok(start), Ok(end)) =
                (address, start.try_into(), table.names.len().try_into())
            {
                table.functions.push((address, start, end));
            }
        });
        table.functions.sort_unstable();
        table.functions.shrink_to_fit();
        table.names.shrink_to_fit();
        table
    }

    fn find(&self, address: u64) -> Option<(u64, &str)> {
        let after = self.functions.partition_point(|function| function.0 <= address);
        let (function, start, end) = self.functions[after.checked_sub(1)?];
        (address - function < LONGEST_FUNCTION)
            .then(|| (function, &self.names[start as usize..end as usize]))
    }
}

#[derive(Default)]
pub struct LinuxSymbols {
    table: OnceCell<Table>,
    symbols: FxHashMap<u64, Rc<Symbol>>,
}

impl LinuxSymbols {
    /// Adds the frames of a sample, which are given leaf first, to the leaf of a stack.
    pub fn extend(&mut self, stack: &mut Stack, addresses: &[u64], failures: &Failures) {
        let mut in_unknown_code = false;
        for (depth, address) in addresses.iter().enumerate().rev() {
            let table = self.table.get_or_init(|| listing().map(Table::read).unwrap_or_default());
            // A return address can be the first byte of the next function.
            match table.find(address.saturating_sub((depth > 0).into())) {
                Some((function, name)) => {
                    in_unknown_code = false;
                    stack.push(
                        self.symbols
                            .entry(function)
                            .or_insert_with(|| Symbol::new(Frame::linux(name)))
                            .clone(),
                    );
                }
                None if in_unknown_code => {}
                None => {
                    in_unknown_code = true;
                    failures.note(Failure::NoLinuxSymbol);
                    stack.push(Symbol::new(Frame::linux("[unknown]")));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_named_only_inside_a_listed_function() {
        let listing = "ffffffff81000200 t finish_task_switch.isra.0\nffffffff81000100 T vfs_read\n\
                       ffffffff81000180 D some_data\nffffffffc0001000 t nv_ioctl\t[nvidia]\n0000000000000000 T hidden\n";
        let table = Table::read(listing.as_bytes());
        let name = |address| table.find(address).map(|(_, name)| name);
        assert_eq!(name(0xffff_ffff_8100_0190), Some("vfs_read"));
        assert_eq!(name(0xffff_ffff_8100_0200), Some("finish_task_switch"));
        assert_eq!(name(0xffff_ffff_c000_1010), Some("nv_ioctl"));
        assert_eq!((name(0xffff_ffff_9000_0000), name(0x10)), (None, None));
    }
}
