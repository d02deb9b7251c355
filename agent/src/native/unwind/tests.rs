//! These unwind this test program's own stack, through its real libraries.

use std::io::Write;

use bytemuck::Zeroable;

use super::*;
use crate::failure::Failures;
use crate::process::{AddressSpace, Libraries, Library, ProcessMemory};

struct Saved {
    registers: warpwatch_ebpf::Registers,
    start: u64,
    bytes: Vec<u8>,
}

#[inline(never)]
fn save() -> Saved {
    let mut registers = warpwatch_ebpf::Registers::zeroed();
    // SAFETY: it only copies registers.
    unsafe {
        std::arch::asm!("lea {}, [rip]", "mov {}, rsp", "mov {}, rbp", out(reg) registers.ip, out(reg) registers.sp, out(reg) registers.bp);
    }
    let mut bytes = vec![0; 64 << 10];
    let length = ProcessMemory(std::process::id()).read_some(registers.sp, &mut bytes);
    bytes.truncate(length);
    Saved { registers, start: registers.sp, bytes }
}

#[inline(never)]
fn nested(depth: u32) -> Saved {
    std::hint::black_box(if depth == 0 { save() } else { nested(depth - 1) })
}

fn own_space() -> AddressSpace {
    AddressSpace::default()
        .reread(std::process::id(), &mut Libraries::default(), &Failures::default())
        .unwrap()
}

fn run<'m>(saved: &Saved, locate: impl Fn(u64) -> Place<'m>) -> (Vec<NativeFrame>, End) {
    unwind(
        &saved.registers,
        &StackCopy { start: saved.start, bytes: &saved.bytes, end: 0, is_cut: false },
        locate,
    )
}

fn names(frames: &[NativeFrame], space: &AddressSpace) -> Vec<String> {
    let name = |frame: &NativeFrame| match space.locate(frame.address) {
        Place::File(module, address) => {
            module.function(address).symbol.frame.name.rsplit("::").next().unwrap().to_owned()
        }
        _ => "?".to_owned(),
    };
    frames.iter().map(name).collect()
}

/// Opening `/proc/PID/map_files` needs root.
macro_rules! saved_stack {
    () => {{
        warpwatch_testbed::require!(root);
        (std::thread::spawn(|| nested(5)).join().unwrap(), own_space())
    }};
}

#[test]
fn a_real_stack_unwinds_to_its_root() {
    let (saved, space) = saved_stack!();
    let (frames, end) = run(&saved, |address| space.locate(address));
    assert_eq!(end, End::Root);
    assert_eq!(
        names(&frames, &space)[..7],
        ["save", "nested", "nested", "nested", "nested", "nested", "nested"]
    );
    assert!(frames.iter().all(|frame| !frame.after_gap));
}

#[test]
fn code_with_no_entry_is_scanned_past_and_marked() {
    let (saved, space) = saved_stack!();
    let (whole, _) = run(&saved, |address| space.locate(address));
    let locate = |address| {
        if address == saved.registers.ip { Place::Generated } else { space.locate(address) }
    };
    let (frames, end) = run(&saved, locate);
    assert_eq!((end, frames[1].after_gap), (End::Root, true));
    assert!(frames.ends_with(&whole[2..]));
}

#[test]
fn a_copy_that_stops_short_says_so() {
    let (saved, space) = saved_stack!();
    let copy = StackCopy { start: saved.start, bytes: &saved.bytes[..600], end: 0, is_cut: true };
    assert_eq!(
        unwind(&saved.registers, &copy, |address| space.locate(address)).1,
        End::Lost(Failure::StackTooDeep)
    );
}

#[test]
fn random_stacks_unwind_within_bounds_and_only_through_mapped_code() {
    let (real, space) = saved_stack!();
    let code: Vec<_> = run(&real, |address| space.locate(address))
        .0
        .iter()
        .map(|frame| frame.address + 1)
        .collect();
    let mut random = fastrand::Rng::with_seed(8);
    for round in 0..3000 {
        let start = [real.start, 0, u64::MAX - 4000][round % 3];
        let mut word = || match random.u8(..4) {
            0 => random.u64(..),
            1 => start.wrapping_add(random.u64(..5000)),
            2 => code[random.usize(..code.len())].wrapping_add(random.u64(..64)),
            _ => code[random.usize(..code.len())],
        };
        let mut registers: warpwatch_ebpf::Registers = bytemuck::cast([(); 21].map(|()| word()));
        registers.sp = if round % 7 == 0 { registers.sp } else { start };
        let bytes = (0..round % 500).flat_map(|_| word().to_ne_bytes()).collect();
        let (frames, _) = run(&Saved { registers, start, bytes }, |address| space.locate(address));

        assert!((1..=MOST_FRAMES + 1).contains(&frames.len()));
        assert!(frames.is_sorted_by_key(|frame| frame.stack_pointer));
        assert!(
            frames[1..].iter().all(|frame| !matches!(space.locate(frame.address), Place::Unmapped))
        );
    }
}

#[test]
fn a_corrupt_library_costs_only_its_own_names_and_callers() {
    let source = warpwatch_testbed::workload("awkward.c");
    let whole = std::fs::read(warpwatch_testbed::compile_c(
        &source,
        &["-shared", "-fPIC", "-Wl,-z,noseparate-code"],
    ))
    .unwrap();
    let (mut random, mut opened, mut named) = (fastrand::Rng::with_seed(9), 0, 0);
    for _ in 0..1500 {
        let mut bytes = whole.clone();
        for _ in 0..random.usize(1..60) {
            bytes[random.usize(..whole.len())] = [0, 0xff, random.u8(..)][random.usize(..3)];
        }
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&bytes).unwrap();
        let Ok(library) = Library::open(file, "corrupt.so") else { continue };
        opened += 1;
        for _ in 0..20 {
            let mut saved = Saved { registers: Zeroable::zeroed(), start: 0, bytes: Vec::new() };
            saved.registers.ip = random.u64(0x500..0xa00);
            saved.bytes = (0..64).flat_map(|_| random.u64(..0xc00).to_ne_bytes()).collect();
            let (frames, _) = run(&saved, |address| Place::File(&library.module, address));
            assert!(frames.len() <= MOST_FRAMES + 1);
            named += frames
                .iter()
                .filter(|frame| library.module.function(frame.address).is_named)
                .count();
        }
    }
    assert!(opened > 1000 && opened < 1500 && named > 5000, "{opened} opened, {named} named");
}
