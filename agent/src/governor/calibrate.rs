//! Measures what a probe's hit costs on this machine, on functions of the agent's own.

#![allow(clippy::cast_precision_loss, reason = "times are short")]

use std::os::fd::OwnedFd;

use bytemuck::Zeroable;
use warpwatch_ebpf::call::{Call, Gates};
use warpwatch_ebpf::state::Image;

use crate::clock;
use crate::cuda::FUNCTIONS;
use crate::failure::Failures;
use crate::kernel::{Probes, Site};
use crate::native::Place;
use crate::process::{AddressSpace, Libraries};
use crate::x86_64::{emulated_site, stepped_site, unprobed_site};

type Function = extern "C" fn(u64);

const CALLS: u32 = 10;

/// The time that one hit takes from a thread, in nanoseconds.
#[derive(Default)]
pub struct HitCosts {
    /// On an instruction that the kernel emulates.
    pub emulated: f64,
    /// On one that it single-steps.
    pub stepped: f64,
    /// A probe that stays on the agent's own function, where it finds nothing to count, and what a
    /// hit of it cost when the others were measured.
    reference: Option<(Vec<OwnedFd>, f64)>,
}

/// Times some calls. Each is followed by a little work, since a trap also slows what comes after it.
fn time(function: Function) -> f64 {
    let start = clock::now();
    for _ in 0..CALLS {
        function(0);
        std::hint::black_box([(); 16].map(|()| clock::now()));
    }
    (clock::now() - start) as f64 / f64::from(CALLS)
}

/// The median of what a probe adds to a call, less the time that `taken_so_far` accounts for.
fn added<const ROUNDS: usize>(function: Function, taken_so_far: impl Fn() -> u64) -> f64 {
    let mut rounds: [f64; ROUNDS] = std::array::from_fn(|_| {
        let before = taken_so_far();
        time(function)
            - time(unprobed_site)
            - taken_so_far().saturating_sub(before) as f64 / f64::from(CALLS)
    });
    rounds.sort_by(f64::total_cmp);
    rounds[ROUNDS / 2].max(1.0)
}

impl HitCosts {
    /// What a hit costs now, as a multiple of what it did. Clock speed and a busy sibling thread
    /// move it by a quarter, and a launch-bound job's estimate with it.
    pub fn drift(&self) -> f64 {
        self.reference
            .as_ref()
            .map_or(1.0, |(_, then)| (added::<5>(emulated_site, || 0) / then).clamp(0.5, 2.0))
    }
}

/// Returns the costs, and the image under which the agent watched itself for them.
pub fn calibrate(probes: &mut Probes) -> (HitCosts, Option<Image>) {
    let pid = std::process::id();
    let image = probes.maps.watch(pid);
    let costs = image.and_then(|image| measure(probes, pid, image)).unwrap_or_else(|| {
        tracing::warn!("cannot measure what a probe costs here, so a high cost is assumed");
        HitCosts { emulated: 5000.0, stepped: 20_000.0, reference: None }
    });
    probes.maps.unwatch(pid);
    if let Some(image) = image {
        probes.uprobes.release(image);
    }
    tracing::debug!(
        "a probe's hit costs {:.0} ns, or {:.0} if it is single-stepped",
        costs.emulated,
        costs.stepped
    );
    (costs, image)
}

fn measure(probes: &Probes, pid: u32, image: Image) -> Option<HitCosts> {
    let (uprobes, call) = (&probes.uprobes, Call { tag: Gates::WINDOW, ..FUNCTIONS[0].call });
    let space =
        AddressSpace::default().reread(pid, &mut Libraries::default(), &Failures::default())?;
    let attach = |function: Function| {
        let Place::File(module, address) = space.locate(function as usize as u64) else {
            return None;
        };
        uprobes
            .attach(
                &module.file,
                &[Site { file_offset: module.elf.code_offset(address)?, call }],
                pid,
                false,
            )
            .ok()
    };
    uprobes.prepare(image).then_some(())?;
    uprobes.set_gates(
        image,
        &Gates { window: [0, 0, u64::MAX], tags: [call.tag; _], ..Gates::zeroed() },
    );
    let (kept, for_now) = (attach(emulated_site)?, attach(stepped_site)?);

    // A process's first calls all carry a stack, which leaves the caches unlike a job's.
    (0..2000).for_each(|_| emulated_site(0));
    let for_stacks = || uprobes.usage(image).map_or(0, |usage| usage.extra_nanos);
    let (stepped, emulated) =
        (added::<21>(stepped_site, for_stacks), added::<101>(emulated_site, for_stacks));
    (uprobes.usage(image)?.total_hits > 0).then_some(())?;
    uprobes.release(image);
    let reference = Some((kept, added::<101>(emulated_site, || 0)));
    std::thread::Builder::new().spawn(move || drop(for_now)).ok();
    Some(HitCosts { emulated, stepped, reference })
}
