//! Joins a process's exact launch counts with its sampled stacks.
//!
//! The probes count each kernel's launches, and take a stack for a few. A kernel's count is shared
//! among its stacks by their weights, so totals are exact and only the split is an estimate.

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use warpwatch_ebpf::record::Handout;
use warpwatch_ebpf::state::LaunchKey;
use warpwatch_profile::{Frame, Node, Weight};

use super::names::CompiledNames;
use crate::failure::{Failure, Failures};
use crate::native::demangle;
use crate::process::{AddressSpace, ProcessMemory};
use crate::symbol::{Stack, StackTable, Symbol};

/// Stands for the caller of launches that were counted while no stack could be taken.
const NO_STACK: &str = "[no stack]";
/// Bounds the memory for one process. Further kernels are counted with no name or stack.
const MOST_KERNELS: usize = 1 << 16;
/// How many of a kernel's stacks are searched for its name before giving up.
const MOST_SEARCHES: u8 = 3;

#[derive(Default)]
struct Kernel {
    /// As the driver was given it. Demangled when first launched, since most kernels never are.
    mangled: Option<Rc<str>>,
    name: Option<Rc<Symbol>>,
    searches: u8,
    /// Launches that have been given to stacks so far.
    settled: u64,
    callers: BTreeMap<Node, Weight>,
    /// For an interval in which it ran but was not sampled.
    last_caller: Option<Stack>,
}

#[derive(Default)]
pub struct Launches {
    kernels: FxHashMap<u64, Kernel>,
    compiled: CompiledNames,
    weights: BTreeMap<Node, Weight>,
}

impl Launches {
    fn kernel(&mut self, handle: u64) -> Option<&mut Kernel> {
        let has_room = self.kernels.len() < MOST_KERNELS || self.kernels.contains_key(&handle);
        has_room.then(|| self.kernels.entry(handle).or_default())
    }

    /// Takes in a handle that the driver has given out.
    pub fn handed_out(
        &mut self,
        handout: &Handout,
        name: Option<&str>,
        table: &mut StackTable,
        failures: &Failures,
    ) {
        let source = self.kernels.get(&handout.source).filter(|_| handout.source != 0);
        let mangled = name.map(Rc::from).or_else(|| source?.mangled.clone());
        if self.kernel(handout.handle).is_some_and(|kernel| kernel.mangled != mangled) {
            // What was launched until now was of the handle's last owner.
            self.settle(handout.handle, handout.launches, table, failures);
            let settled = self.kernels[&handout.handle].settled;
            self.kernels.insert(handout.handle, Kernel { mangled, settled, ..Kernel::default() });
        }
    }

    /// Takes in the stack of one launch, with its native addresses.
    pub fn sampled(
        &mut self,
        (handle, weight): (u64, u64),
        (stack, addresses): (Stack, &[u64]),
        (space, memory): (&AddressSpace, ProcessMemory),
        table: &mut StackTable,
    ) {
        let Some(kernel) = self.kernel(handle) else { return };
        let wants_name =
            kernel.mangled.is_none() && kernel.name.is_none() && kernel.searches < MOST_SEARCHES;
        let wants_name = wants_name && handle != LaunchKey::OVERFLOW;
        let found =
            wants_name.then(|| self.compiled.find(handle, (&stack, addresses), space, memory));
        let kernel = self.kernels.entry(handle).or_default();
        if let Some(name) = found {
            kernel.searches += 1;
            kernel.name = name.map(|name| Symbol::new(Frame::gpu(name)));
        }
        *kernel.callers.entry(table.insert(&stack)).or_default() +=
            Weight { value: weight, observations: 1 };
        kernel.last_caller = Some(stack);
    }

    /// Gives a kernel's launches, up to its count so far, to its stacks.
    pub fn settle(&mut self, handle: u64, count: u64, table: &mut StackTable, failures: &Failures) {
        let kernel = self.kernels.entry(handle).or_default();
        let new = count.saturating_sub(kernel.settled);
        kernel.settled += new;
        let mut callers = std::mem::take(&mut kernel.callers);
        if new == 0 {
            return;
        }
        if callers.is_empty() {
            let caller = kernel.last_caller.as_ref().map_or_else(
                || {
                    failures.add(Failure::LaunchWithoutStack, new);
                    vec![Symbol::marker(NO_STACK)]
                },
                Clone::clone,
            );
            callers.insert(table.insert(&caller), Weight { value: 1, observations: 0 });
        }
        if let (None, Some(mangled)) = (&kernel.name, &kernel.mangled) {
            kernel.name = Some(Symbol::new(Frame::gpu(demangle(mangled))));
        }
        let name = kernel.name.clone().unwrap_or_else(|| {
            failures.add(Failure::KernelUnnamed, new);
            Symbol::marker(Frame::UNNAMED_KERNEL)
        });
        for (caller, weight) in apportion(new, &callers) {
            *self.weights.entry(table.push(caller, &name)).or_default() += weight;
        }
    }

    /// Ends the interval, once every count has been settled.
    pub fn take(&mut self) -> BTreeMap<Node, Weight> {
        // A stack whose count could not be read belongs to a table that is about to go.
        self.kernels.values_mut().for_each(|kernel| kernel.callers.clear());
        std::mem::take(&mut self.weights)
    }
}

/// Shares a total in proportion to weights, in whole numbers that add up to it.
///
/// Stacks taken early in a kernel's life have no weight, and count only where there is no other.
fn apportion<K: Copy>(
    total: u64,
    weights: &BTreeMap<K, Weight>,
) -> impl Iterator<Item = (K, Weight)> {
    let sum: Weight = weights.values().copied().sum();
    let size = move |weight: &Weight| {
        u128::from(if sum.value == 0 { weight.observations } else { weight.value })
    };
    let (mut so_far, mut given) = (0, 0);
    let shares = weights.iter().map(move |(key, weight)| {
        so_far += size(weight);
        let due =
            (so_far * u128::from(total) + size(&sum) / 2).checked_div(size(&sum)).unwrap_or(0);
        let due = u64::try_from(due).unwrap_or(total);
        (*key, Weight { value: due - std::mem::replace(&mut given, due), ..*weight })
    });
    shares.filter(|(_, weight)| weight.value > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(total: u64, weights: &[(u64, u64)]) -> Vec<(usize, u64)> {
        let weights = weights
            .iter()
            .map(|&(value, observations)| Weight { value, observations })
            .enumerate()
            .collect();
        apportion(total, &weights).map(|(at, weight)| (at, weight.value)).collect()
    }

    #[test]
    fn a_count_is_shared_by_weight() {
        assert_eq!(shares(4000, &[(10, 1), (30, 9)]), [(0, 1000), (1, 3000)]);
        assert_eq!(shares(10, &[(0, 5), (7, 1)]), [(1, 10)]);
        assert_eq!(shares(10, &[(0, 4), (0, 1)]), [(0, 8), (1, 2)]);
    }

    #[test]
    fn shares_always_add_up_to_the_count() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..2000 {
            let total = random.u64(..) >> random.u32(0..64);
            let weights: Vec<_> =
                (0..random.usize(1..20)).map(|_| (random.u64(0..1000), random.u64(1..9))).collect();
            assert_eq!(shares(total, &weights).iter().map(|(_, share)| share).sum::<u64>(), total);
        }
    }
}
