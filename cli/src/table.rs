//! A profile as a table of its costliest frames.

use std::cmp::Reverse;
use std::fmt::Write;

use warpwatch_profile::Unit;
use warpwatch_profile::flame::{Flame, FlameNodes};

use crate::output::printable;

/// The frames with the largest own values. A profile with no value gives no text.
pub fn render(flame: &Flame, limit: usize) -> String {
    if flame.total == 0 {
        return String::new();
    }
    let mut rows: Vec<_> =
        sum_by_frame(&flame.nodes, flame.frames.len()).into_iter().zip(&flame.frames).collect();
    rows.sort_by_key(|(sums, frame)| (Reverse(*sums), &frame.text));
    let cell = |value| {
        format!(
            "{:>12} {:>5.1}%",
            amount(value, flame.unit),
            100.0 * float(value) / float(flame.total)
        )
    };
    let mut text = format!("{:>19}  {:>19}  FRAME\n", "SELF", "TOTAL");
    for ((own, total), frame) in rows.iter().take(limit) {
        let _ = writeln!(text, "{}  {}  {}", cell(*own), cell(*total), printable(&frame.text));
    }
    let (shown, total) = (rows.len().min(limit), amount(flame.total, flame.unit));
    let _ = writeln!(
        text,
        "\n{}: {total} in all; {shown} of {} frames shown",
        flame.profile_type,
        rows.len()
    );
    text
}

/// Each frame's own and total value. A frame that recurs in a stack counts toward its total once.
fn sum_by_frame(nodes: &FlameNodes, frames: usize) -> Vec<(u64, u64)> {
    let mut sums = vec![(0_u64, 0_u64); frames];
    let (mut path, mut on_path) = (Vec::<(i64, usize)>::new(), vec![0_u32; frames]);
    let rows = nodes.parent.iter().zip(&nodes.frame).zip(nodes.own.iter().zip(&nodes.total));
    for (position, ((&parent, &frame), (&own, &total))) in (0..).zip(rows) {
        while let Some((_, left)) = path.pop_if(|(last, _)| *last != parent) {
            on_path[left] -= 1;
        }
        let Some(sum) = sums.get_mut(frame) else { continue };
        sum.0 = sum.0.saturating_add(own);
        if on_path[frame] == 0 {
            sum.1 = sum.1.saturating_add(total);
        }
        on_path[frame] += 1;
        path.push((position, frame));
    }
    sums
}

#[expect(clippy::cast_precision_loss, reason = "the table shows few digits")]
fn float(value: u64) -> f64 {
    value as f64
}

/// A value in the largest unit that it fills.
pub fn amount(value: u64, unit: Unit) -> String {
    let (smallest, larger): (_, &[(u64, _)]) = match unit {
        Unit::Count => return value.to_string(),
        Unit::Nanoseconds => (
            "ns",
            &[(1_000, "µs"), (1_000_000, "ms"), (1_000_000_000, "s"), (3_600_000_000_000, "h")],
        ),
        Unit::Bytes => {
            ("B", &[(1 << 10, "KiB"), (1 << 20, "MiB"), (1 << 30, "GiB"), (1 << 40, "TiB")])
        }
    };
    match larger.iter().rfind(|(size, _)| value >= *size) {
        Some((size, name)) => format!("{:.2} {name}", float(value) / float(*size)),
        None => format!("{value} {smallest}"),
    }
}

#[cfg(test)]
mod tests {
    use warpwatch_profile::{ProfileType, folded};

    use super::*;

    #[test]
    fn a_recursive_frame_counts_once_toward_its_total() {
        let profile =
            folded::read(b"main;f;f 6000000\nmain;g;f 3000000\nmain 1000000", ProfileType::Cpu)
                .unwrap();
        let expected = [
            "               SELF                TOTAL  FRAME",
            "     9.00 ms  90.0%       9.00 ms  90.0%  f",
            "     1.00 ms  10.0%      10.00 ms 100.0%  main",
            "",
            "cpu: 10.00 ms in all; 2 of 3 frames shown",
        ];
        assert_eq!(render(&Flame::new(&profile, 100), 2).lines().collect::<Vec<_>>(), expected);
    }
}
