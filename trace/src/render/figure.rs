//! Figures in the units that people read.

use crate::document::Cell;

const SIZES: [&str; 6] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
/// Decimal, as vendors state the speed of links and memory.
const SPEEDS: [&str; 5] = ["B/s", "kB/s", "MB/s", "GB/s", "TB/s"];

/// A figure with its unit; none for text and for a missing figure.
pub fn show(cell: &Cell) -> Option<String> {
    #[allow(clippy::cast_precision_loss, reason = "only three digits are shown")]
    Some(match *cell {
        Cell::Count(count) => grouped(&count.to_string()),
        Cell::Time(time) => time.to_string(),
        Cell::Bytes(bytes) => scaled(bytes as f64, 1024.0, &SIZES),
        Cell::Number(number) if number.fract() == 0.0 || number.abs() >= 100.0 => {
            grouped(&format!("{:.0}", number + 0.0))
        }
        Cell::Number(number) => three_digits(number),
        Cell::Share(share) => percent(share),
        Cell::Bandwidth(speed) => scaled(speed, 1000.0, &SPEEDS),
        Cell::Missing | Cell::Text(_) | Cell::Code(_) => return None,
    })
    .filter(|_| !cell.is_missing())
}

/// Rounding never turns something into nothing, nor a part into the whole.
pub fn percent(share: f64) -> String {
    match share * 100.0 {
        0.0 => "0%".to_owned(),
        100.0 => "100%".to_owned(),
        0.0..0.05 => "<0.1%".to_owned(),
        -0.05..0.0 => ">-0.1%".to_owned(),
        99.95..100.0 => ">99.9%".to_owned(),
        percent => format!("{percent:.1}%"),
    }
}

/// A whole number's digits in threes.
pub fn grouped(number: &str) -> String {
    let mut shown = String::new();
    for (place, c) in number.char_indices() {
        if (number.len() - place).is_multiple_of(3) && shown.ends_with(char::is_numeric) {
            shown.push(',');
        }
        shown.push(c);
    }
    shown
}

fn three_digits(value: f64) -> String {
    let limits = [99.95, 9.995, 0.9995, 0.099_95, 0.009_995];
    if value.abs() < 0.001 {
        return format!("{value:.2e}");
    }
    let decimals = limits.iter().filter(|limit| value.abs() < **limit).count();
    format!("{value:.decimals$}")
}

fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value.abs() >= step - 0.5 && unit + 1 < units.len() {
        value /= step;
        unit += 1;
    }
    let digits = if unit == 0 { format!("{value:.0}") } else { three_digits(value) };
    format!("{digits} {}", units[unit])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_show_three_digits_and_never_round_to_nothing_or_all() {
        for (cell, expected) in [
            (Cell::Count(-123_456), "-123,456"),
            (Cell::Count(1_234_567), "1,234,567"),
            (Cell::Number(0.012_345), "0.0123"),
            (Cell::Number(12.0), "12"),
            (Cell::Number(1234.56), "1,235"),
            (Cell::Bytes(512), "512 B"),
            (Cell::Bytes(-3 << 29), "-1.50 GiB"),
            (Cell::Bandwidth(25.04e9), "25.0 GB/s"),
            (Cell::Share(0.000_01), "<0.1%"),
            (Cell::Share(0.999_99), ">99.9%"),
            (Cell::Share(-0.25), "-25.0%"),
        ] {
            assert_eq!(show(&cell).as_deref(), Some(expected));
        }
        assert_eq!(show(&Cell::Share(f64::NAN)), None);
    }
}
