use warpwatch_trace::Nanos;
use warpwatch_trace::document::{Block, Cell, Section, Table};
use warpwatch_trace::render::{Options, markdown};

use super::{document, heat_map, names, of_table, two_ranks};

#[test]
fn a_table_lines_up_drops_empty_columns_and_counts_the_rows_left_out() {
    let row = |name: &str, time| [Cell::code(name), time, Cell::Missing];
    let rows = [
        row("矩阵乘", Cell::Time(Nanos(12_345_678))),
        row("add", Cell::Missing),
        row("mul", Cell::Time(Nanos(5))),
    ];
    let table = of_table(Table::new("Kernels", ["Kernel", "Time", "Occupancy"], rows));
    let expected = "\
# run

## Kernels

| Kernel   |    Time |
| -------- | ------: |
| `矩阵乘` | 12.3 ms |
| `add`    |       – |

1 more row: raise `--rows`, or use another `--format`.
";
    assert_eq!(markdown(&table, &Options { rows: 2, ..Options::default() }), expected);
}

#[test]
fn a_finding_shows_its_cost_fix_and_evidence() {
    let expected = "\
1. **The GPU waits for the data loader**
   - Cost: at most 1.50 ms (25.0% of the trace)
   - Fix: Raise num_workers.
   - Evidence:
     - first gap
     - second gap
";
    let shown = markdown(&two_ranks(), &Options::default());
    assert!(shown.contains(expected), "{shown}");
}

#[test]
fn only_the_first_trace_is_shown_unless_all_are_asked_for() {
    let first = markdown(&two_ranks(), &Options::default());
    assert!(first.contains("## Work: rank 0") && !first.contains("rank 1"), "{first}");
    assert!(first.contains("Of 2 traces, only rank 0") && !first.contains("Idle"), "{first}");
    let all = markdown(&two_ranks(), &Options { all_traces: true, ..Options::default() });
    assert!(all.contains("## Work: rank 1") && !all.contains("Of 2 traces"), "{all}");
}

#[test]
fn a_wide_table_fits_by_shortening_names_and_moving_sentences_to_notes() {
    let advice = "Run it on a stream of its own, beside the next layer's GEMM.";
    let row = |end: &str| [Cell::code("k".repeat(500) + end), Cell::text(advice)];
    let table = of_table(Table::new("Overlap", ["Kernel", "Advice"], [row("_f16"), row("_f32")]));
    let shown = markdown(&table, &Options { width: 80, ..Options::default() });
    assert!(shown.lines().all(|line| line.chars().count() <= 80), "{shown}");
    assert!(shown.contains("_f16` | (1) ") && shown.contains("_f32` | (1) "), "{shown}");
    assert!(shown.ends_with(&format!("|\n\n- (1) {advice}\n")), "{shown}");
}

#[test]
fn a_table_that_cannot_fit_goes_on_below_and_a_sequence_is_never_cut() {
    let sequence = format!("{0} → {0}", "k".repeat(45));
    let row = [Cell::code("gemm"), Cell::Count(1), Cell::code(sequence), Cell::Share(0.5)];
    let table = of_table(Table::new("Kernels", ["Kernel", "Launches", "Then", "Share"], [row]));
    let expected = format!(
        "\
| Kernel | Launches |
| ------ | -------: |
| `gemm` |        1 |

| Kernel | Then | Share |
| ------ | ---- | ----: |
| `gemm` | (1)  | 50.0% |

- (1) `{0}` → `{0}`
",
        "k".repeat(45)
    );
    let shown = markdown(&table, &Options { width: 30, ..Options::default() });
    assert!(shown.ends_with(&expected), "{shown}");
}

#[test]
fn a_name_can_neither_leave_its_cell_nor_command_the_terminal() {
    for (name, expected) in [
        ("a|b", r"| `a\|b` "),
        ("`a``b", "| ``` `a``b ``` "),
        ("<img src=x>", "| `<img src=x>` "),
        ("a\n# b\r", r"| `a\n# b\r` "),
        ("\x1b[2J\u{9b}\u{202e}", r"| `\u{1b}[2J\u{9b}\u{202e}` "),
    ] {
        let shown = markdown(&names(&[name]), &Options::default());
        assert!(shown.lines().last().unwrap().starts_with(expected), "{shown}");
    }
    let mut hostile =
        document(vec![Section::new("<b>\x07", vec![Block::Text("# ![a](b)\n".into())])]);
    hostile.title = "\x1b]0;a".to_owned();
    let expected = "# `\\u{1b}]0;a`\n\n## `<b>\\u{7}`\n\n`#` `![a](b)\\n`\n";
    assert_eq!(markdown(&hostile, &Options::default()), expected);
}

#[test]
fn a_heat_map_shades_each_row_by_its_longest_time() {
    let shown =
        markdown(&document(vec![Section::new("Heat", vec![heat_map()])]), &Options::default());
    let expected = "\
```text
           a              d
attention │░░░░▒▒▒▒▓▓▓▓████│ 100 µs
mlp       │████    ████░░░░│ 8.00 µs
```
";
    assert!(shown.contains(expected), "{shown}");
}

#[test]
fn a_heat_map_wider_than_the_terminal_keeps_its_one_slow_column() {
    let Block::HeatMap(mut map) = heat_map() else { unreachable!() };
    map.columns = (0..1000).map(|column| column.to_string()).collect();
    map.cells =
        vec![(0..1000).map(|column| Some(Nanos(if column == 617 { 90 } else { 1 }))).collect()];
    let sections = vec![Section::new("Heat", vec![Block::HeatMap(map)])];
    let shown = markdown(&document(sections), &Options { width: 125, ..Options::default() });
    assert!(shown.contains(&format!("│{}█{}│", "░".repeat(61), "░".repeat(38))), "{shown}");
    assert!(shown.contains("the longest of 10 columns"), "{shown}");
}
