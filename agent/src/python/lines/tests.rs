use std::process::Command;

use warpwatch_testbed::{Tool, require};

use super::*;

/// Prints the table of each function in some real modules, and the line that Python gives each instruction.
const TABLES: &str = r"
import argparse, asyncio.tasks, dis, json, sys, typing
def show(code):
    if hasattr(code, 'co_lines'):
        lines = [line for start, end, line in code.co_lines() for _ in range(start, end, 2)]
    else:
        starts, lines = dict(dis.findlinestarts(code)), []
        for offset in range(0, len(code.co_code), 2):
            lines.append(starts.get(offset) or lines[-1])
    table = code.co_linetable if sys.version_info >= (3, 10) else code.co_lnotab
    print(json.dumps([list(table), code.co_firstlineno, lines]))
    for inner in code.co_consts:
        if hasattr(inner, 'co_code'): show(inner)
for module in argparse, asyncio.tasks, typing:
    show(compile(open(module.__file__).read(), '', 'exec'))
show(compile('x = (f(' + '\n' * 70000 + 'y),\n' + 'z, ' * 500 + ')', '', 'exec'))
";

#[test]
fn every_instruction_has_the_line_that_python_gives_it() {
    for (version, minor) in [
        ("3.9", 9),
        ("3.10", 10),
        ("3.11", 11),
        ("3.12", 12),
        ("3.13", 13),
        ("3.14", 14),
        ("3.15", 15),
    ] {
        let printed = Command::new(require!(Tool::Python(version)))
            .args(["-c", TABLES])
            .output()
            .unwrap()
            .stdout;
        let mut checked = 0;
        for function in String::from_utf8(printed).unwrap().lines() {
            let (table, first, lines): (Vec<u8>, u32, Vec<Option<u32>>) =
                serde_json::from_str(function).unwrap();
            for (offset, expected) in (0..).step_by(2).zip(lines) {
                assert_eq!(
                    line(minor, &table, first, offset),
                    expected,
                    "{version}, line {first}, offset {offset}"
                );
                checked += 1;
            }
        }
        assert!(checked > 10_000, "{version}: {checked}");
    }
}

#[test]
fn random_tables_give_a_line_within_their_reach_or_none() {
    let mut random = fastrand::Rng::with_seed(6);
    for _ in 0..30_000 {
        let table: Vec<u8> = (0..random.usize(..40)).map(|_| random.u8(..)).collect();
        let (first, offset) =
            (random.u32(..) >> random.u32(..32), random.i32(..) >> random.u32(..32));
        for minor in [9, 10, 11] {
            let found = line(minor, &table, first, offset);
            // The older formats move at most 128 lines with each pair.
            let reach = if minor < 11 { 64 * table.len() } else { usize::MAX };
            assert!(found.is_none_or(|found| found.abs_diff(first) as usize <= reach));
            assert!(offset >= 0 || found == Some(first));
        }
    }
}

#[test]
fn random_lines_come_back_from_a_table_that_encodes_them() {
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..500 {
        let (mut pairs, mut locations, mut lines, mut current) =
            (Vec::new(), Vec::new(), Vec::new(), 5000_u32);
        for _ in 0..random.usize(1..30) {
            let (units, moved) = (random.u8(1..=8), random.i8(-127..));
            current = current.wrapping_add_signed(moved.into());
            lines.extend(std::iter::repeat_n(current, units.into()));
            pairs.extend([2 * units, moved.cast_unsigned()]);
            let number = u16::from(moved.unsigned_abs()) << 1 | u16::from(moved < 0);
            let [low, high] = [number & 63, number >> 6].map(|part| u8::try_from(part).unwrap());
            locations.extend([0x80 | 13 << 3 | (units - 1), 0x40 | low, high]);
        }
        // 3.9 gives each entry's distance from the one before, and not its length.
        let lengths = [0].into_iter().chain(pairs.iter().copied().step_by(2));
        let increments: Vec<u8> = lengths
            .zip(pairs.iter().skip(1).step_by(2))
            .flat_map(|(bytes, moved)| [bytes, *moved])
            .collect();
        for (offset, expected) in (0..).step_by(2).zip(lines) {
            for (minor, table) in [(9, &increments), (10, &pairs), (11, &locations)] {
                assert_eq!(line(minor, table, 5000, offset), Some(expected));
            }
        }
    }
}
