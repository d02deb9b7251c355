//! A heat map in shade characters.

use unicode_width::UnicodeWidthStr;

use super::{Options, more};
use crate::Nanos;
use crate::document::HeatMap;
use crate::render::text::{one_line, shorten};

const SHADES: [&str; 4] = ["░", "▒", "▓", "█"];
const NAME_WIDTH: usize = 40;
/// The most characters that one column takes, where there are few columns.
const WIDEST_CELL: usize = 4;

/// The grid in a code block, and its key.
pub fn heat_map(map: &HeatMap, options: &Options) -> Vec<String> {
    let rows = || map.rows.iter().zip(&map.cells).take(options.rows);
    let (Some(first), Some(last)) = (map.columns.first(), map.columns.last()) else {
        return vec!["None.".to_owned()];
    };
    let names: Vec<_> = rows().map(|(name, _)| shorten(&one_line(name), NAME_WIDTH)).collect();
    let name_width = names.iter().map(|name| name.width()).max().unwrap_or(0);
    let room = options.width.saturating_sub(name_width + 16).max(20);
    let merged = map.columns.len().div_ceil(room);
    let repeated = (room / map.columns.len()).clamp(1, WIDEST_CELL);
    let grid_width = map.columns.len().div_ceil(merged) * repeated;

    let [first, last] = [first, last].map(|name| shorten(&one_line(name), NAME_WIDTH / 2));
    let gap = " ".repeat(grid_width.saturating_sub(first.width() + last.width()).max(1));
    let ends = if map.columns.len() > 1 { format!("{first}{gap}{last}") } else { first };
    let mut lines = vec![format!("{:name_width$}  {ends}", "")];
    for (name, (_, cells)) in names.iter().zip(rows()) {
        let longest = cells.iter().flatten().max().copied().unwrap_or_default();
        let shades: String = cells
            .chunks(merged)
            .map(|times| shade(times.iter().flatten().max().copied(), longest).repeat(repeated))
            .collect();
        let pad = " ".repeat(name_width - name.width());
        lines.push(format!("{name}{pad} │{shades}│ {longest}"));
    }
    // Only the first line, of the columns' names, could be backticks alone and end the block.
    let ticks = ends.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(ticks.max(2) + 1);
    let mut key =
        "Shades are quarters of the row's longest time, which is on its right.".to_owned();
    if merged > 1 {
        key = format!("{key} Each character shows the longest of {merged} columns.");
    }
    vec![
        format!("{fence}text\n{}\n{fence}", lines.join("\n")),
        key,
        more(map.rows.len().saturating_sub(options.rows), "row"),
    ]
}

fn shade(time: Option<Nanos>, longest: Nanos) -> &'static str {
    let Some(time) = time else { return " " };
    let share = time.share_of(longest).unwrap_or(0.0);
    SHADES[[0.25, 0.5, 0.75].iter().filter(|quarter| share > **quarter).count()]
}
