//! Figures as a person would write them. Models misread long numbers, and convert units badly.

use serde_json::{Value, json};

const TIME: &[(f64, &str)] = &[(1.0, " ns"), (1e3, " µs"), (1e6, " ms"), (1e9, " s")];
const BYTES: &[(f64, &str)] = &[
    (1.0, " B"),
    (1024.0, " KiB"),
    (1_048_576.0, " MiB"),
    (1_073_741_824.0, " GiB"),
    (1_099_511_627_776.0, " TiB"),
];

/// Three digits, or all of the whole part.
pub(super) fn digits(number: f64) -> String {
    if number.abs() >= 100.0 {
        return format!("{number:.0}");
    }
    // Adding zero turns -0 into 0.
    (format!("{number:.2e}").parse().unwrap_or(number) + 0.0).to_string()
}

/// `unit` is a profile's, or the last word of a metric's name.
pub(super) fn in_unit(number: f64, unit: &str) -> String {
    let (number, steps): (_, &[_]) = match unit {
        "ns" => (number, TIME),
        "seconds" => (number * 1e9, TIME),
        "bytes" => (number, BYTES),
        "ratio" => (number * 100.0, &[(1.0, "%")]),
        "watts" => (number, &[(1.0, " W")]),
        "celsius" => (number, &[(1.0, " °C")]),
        "hertz" => (number, &[(1e6, " MHz")]),
        _ => (number, &[(1.0, "")]),
    };
    let (size, name) = steps.iter().rfind(|(size, _)| number.abs() >= *size).unwrap_or(&steps[0]);
    format!("{}{name}", digits(number / size))
}

/// Null stays null.
pub(super) fn amount(number: &Value, unit: &str) -> Value {
    json!(number.as_f64().map(|number| in_unit(number, unit)))
}

pub(super) fn percent(share: &Value) -> Value {
    amount(share, "ratio")
}

/// The unit that a route's reply names.
pub(super) fn unit_of(body: &Value) -> &str {
    body["unit"].as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_has_three_digits_and_a_unit_of_its_size() {
        for (number, unit, text) in [
            (1_534_000_000.0, "ns", "1.53 s"),
            (-2500.0, "ns", "-2.5 µs"),
            (0.25, "seconds", "250 ms"),
            (3_145_728.0, "bytes", "3 MiB"),
            (0.000_123_45, "ratio", "0.0123%"),
            (1.98e9, "hertz", "1980 MHz"),
            (1_234_567.0, "count", "1234567"),
            (-0.0, "errors", "0"),
        ] {
            assert_eq!(in_unit(number, unit), text);
        }
    }
}
