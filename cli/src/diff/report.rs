//! A diff, and a model's explanation of it, as text for a terminal.

use std::fmt::{self, Write};

use serde::Deserialize;
use warpwatch_profile::diff::{Change, Normalize, Row};
use warpwatch_profile::top::Column;
use warpwatch_profile::{ProfileType, Unit};

use crate::output::printable;
use crate::table::amount;

/// What the table needs of the server's reply.
#[derive(Deserialize)]
pub struct Reply {
    r#type: ProfileType,
    normalize: Normalize,
    pub baseline: Side,
    pub current: Side,
    pub note: Option<String>,
    whole: Option<Change>,
    grew: Vec<Row>,
    shrank: Vec<Row>,
}

#[derive(Deserialize)]
pub struct Side {
    pub query: String,
    pub from: String,
    pub to: String,
    total: Option<u64>,
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} from {} to {}", printable(&self.query), self.from, self.to)
    }
}

impl Reply {
    /// The sides, what grew and what shrank. Changes within sampling error are left out.
    pub fn render(&self, column: Column) -> String {
        let mut text = String::new();
        for (name, side) in [("Baseline:", &self.baseline), ("Current:", &self.current)] {
            let total = side.total.map(|total| amount(total, self.r#type.unit()));
            let _ = writeln!(text, "{name:<9} {side}, {}", total.as_deref().unwrap_or("no data"));
        }
        let _ = writeln!(
            text,
            "{}, {} callees, {}",
            self.r#type,
            if column == Column::Own { "without" } else { "with" },
            match self.normalize {
                Normalize::Total => "as shares of each side's total",
                Normalize::Second => "for each second that a process was watched",
                Normalize::None => "not normalized",
            }
        );
        if let Some(whole) = self.whole.filter(|_| self.normalize != Normalize::Total) {
            let mark = if whole.significant == Some(false) { " (within the margin)" } else { "" };
            text += &self.section("WHOLE", [(whole, format!("all stacks{mark}"))].into_iter());
        }
        let is_shown = |row: &&Row| row.column(column).significant != Some(false);
        for (title, rows) in [("GREW", &self.grew), ("SHRANK", &self.shrank)] {
            let rows = rows.iter().filter(is_shown);
            text +=
                &self.section(title, rows.map(|row| (row.column(column), printable(&row.frame))));
        }
        let rows = || self.grew.iter().chain(&self.shrank);
        let remark = if rows().next().is_none() {
            "No function differs."
        } else if self.whole.is_none_or(|whole| whole.margin.is_none()) {
            "A side has no count of observations, so any change may be sampling noise."
        } else if rows().any(|row| is_shown(&row)) {
            "Changes within the margin of sampling error are left out."
        } else {
            "No function differs by more than sampling error."
        };
        format!("{text}\n{remark}\n")
    }

    /// Gives no text if there are no rows.
    fn section(&self, title: &str, rows: impl Iterator<Item = (Change, String)>) -> String {
        let line = |[baseline, current, change, margin, frame]: [&str; 5]| {
            format!("{baseline:>12} {current:>12} {change:>13} {margin:>13}  {frame}\n")
        };
        let lines: String = rows
            .map(|(figure, frame)| {
                let sign = if figure.change < 0.0 { '-' } else { '+' };
                line([
                    &self.value(figure.baseline),
                    &self.value(figure.current),
                    &format!("{sign}{}", self.value(figure.change.abs())),
                    &figure.margin.map_or("?".into(), |margin| format!("±{}", self.value(margin))),
                    &frame,
                ])
            })
            .collect();
        let heading = line(["BASELINE", "CURRENT", "CHANGE", "MARGIN", title]);
        if lines.is_empty() { lines } else { format!("\n{heading}{lines}") }
    }

    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "they saturate")]
    fn value(&self, value: f64) -> String {
        // Rounding never turns something into nothing.
        let small = |value: f64| {
            if value > 0.0 && value < 0.005 { "<0.01".into() } else { format!("{value:.2}") }
        };
        let whole = amount(value.round() as u64, self.r#type.unit());
        match (self.normalize, self.r#type.unit()) {
            (Normalize::Total, _) => format!("{}%", small(100.0 * value)),
            (Normalize::Second, Unit::Count) if value < 1000.0 => format!("{}/s", small(value)),
            (Normalize::Second, _) => format!("{whole}/s"),
            (Normalize::None, _) => whole,
        }
    }
}

/// A model's words. A part is absent where the model gave none, or it was dropped.
#[derive(Deserialize)]
pub struct Explanation {
    model: String,
    summary: Option<String>,
    cause: Option<String>,
    fix: Option<String>,
    severity: Option<String>,
    dropped: Vec<Dropped>,
}

#[derive(Deserialize)]
struct Dropped {
    claim: String,
    reason: String,
}

impl Explanation {
    pub fn render(&self) -> String {
        let mut text = format!(
            "\nWritten by a language model ({}), which can be wrong:\n",
            printable(&self.model)
        );
        for (name, part) in [
            ("Summary:", &self.summary),
            ("Cause:", &self.cause),
            ("Fix:", &self.fix),
            ("Severity:", &self.severity),
        ] {
            let _ =
                writeln!(text, "  {name:<9} {}", printable(part.as_deref().unwrap_or("(none)")));
        }
        for Dropped { claim, reason } in &self.dropped {
            let _ = writeln!(text, "  Dropped:  \"{}\": {}", printable(claim), printable(reason));
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_models_words_are_marked_and_cannot_steer_the_terminal() {
        let reply = json!({
            "model": "m", "summary": "Slow.\n\u{1b}[2J", "cause": null, "fix": "Log less.",
            "severity": "high", "dropped": [{"claim": "`g` grew.", "reason": "no such frame"}],
        });
        assert_eq!(
            Explanation::deserialize(reply).unwrap().render().lines().collect::<Vec<_>>(),
            [
                "",
                "Written by a language model (m), which can be wrong:",
                "  Summary:  Slow.  [2J",
                "  Cause:    (none)",
                "  Fix:      Log less.",
                "  Severity: high",
                "  Dropped:  \"`g` grew.\": no such frame",
            ]
        );
    }
}
