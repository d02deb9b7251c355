//! Measures what a probe's hit costs on this machine, on two functions of the agent's own.

use bytemuck::Zeroable;
use warpwatch_ebpf::call::{Gates, Usage};
use warpwatch_ebpf::state::Image;

use crate::clock;
use crate::cuda::FUNCTIONS;
use crate::failure::Failures;
use crate::kernel::{Probes, Site};
use crate::native::Place;
use crate::process::{AddressSpace, Libraries};
use crate::x86_64::{emulated_site, stepped_site};

const ROUNDS: usize = 21;
const CALLS: u32 = 50;

/// The time that one hit takes from a thread, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct HitCosts {
    /// On an instruction that the kernel emulates.
    pub emulated: f64,
    /// On one that it single-steps.
    pub stepped: f64,
}

impl HitCosts {
    /// High for any machine, so that the budget holds where nothing could be measured.
    const UNMEASURED: Self = Self { emulated: 5000.0, stepped: 15_000.0 };
}

/// Returns the costs, and the image under which the agent watched itself for them.
pub fn calibrate(probes: &mut Probes) -> (HitCosts, Option<Image>) {
    let pid = std::process::id();
    let Some(image) = probes.maps.watch(pid) else { return (HitCosts::UNMEASURED, None) };
    let costs = measure(probes, pid, image).unwrap_or_else(|| {
        tracing::warn!("cannot measure what a probe costs here, so a high cost is assumed");
        HitCosts::UNMEASURED
    });
    probes.maps.unwatch(pid);
    probes.uprobes.release(image);
    tracing::debug!("a probe's hit costs {costs:?}");
    (costs, Some(image))
}

#[allow(clippy::cast_precision_loss, reason = "times are short")]
fn measure(probes: &Probes, pid: u32, image: Image) -> Option<HitCosts> {
    let space =
        AddressSpace::default().reread(pid, &mut Libraries::default(), &Failures::default())?;
    let functions: [extern "C" fn(u64); 2] = [emulated_site, stepped_site];
    let call = warpwatch_ebpf::call::Call { tag: 1, ..FUNCTIONS[0].call };
    let (mut sites, mut program) = (Vec::new(), None);
    for function in functions {
        let Place::File(module, address) = space.locate(function as usize as u64) else {
            return None;
        };
        sites.push(Site { file_offset: module.elf.code_offset(address)?, call });
        program = Some(&module.file);
    }
    let uprobes = &probes.uprobes;
    uprobes.prepare(image).then_some(())?;
    uprobes.set_gates(image, &Gates { tags: [call.tag; _], ..Gates::zeroed() });
    let links = uprobes.attach(program?, &sites, pid, false).ok()?;

    let extra = || uprobes.usage(image).map_or(0, |usage: Usage| usage.extra_nanos);
    let round = |function: extern "C" fn(u64)| {
        let (before, start) = (extra(), clock::now());
        (0..CALLS).for_each(|_| function(0));
        (clock::now() - start).saturating_sub(extra() - before)
    };
    // A process's first calls all carry a stack, which leaves the caches unlike a job's.
    for _ in 0..40 {
        round(functions[0]);
    }
    let [emulated, stepped] = functions.map(|function| {
        let mut rounds: [u64; ROUNDS] = std::array::from_fn(|_| round(function));
        rounds.sort_unstable();
        rounds[ROUNDS / 2] as f64 / f64::from(CALLS)
    });
    std::thread::spawn(move || drop(links));
    (uprobes.usage(image)?.total_hits > 0).then_some(HitCosts { emulated, stepped })
}
