use warpwatch_trace::Nanos;
use warpwatch_trace::document::{Block, Cell, Section, Table};
use warpwatch_trace::render::csv;

use super::{document, heat_map, names, of_table, two_ranks};

#[test]
fn a_whole_report_is_one_rectangle_led_by_its_findings() {
    let expected = r#"Table,Number,Finding,Cost (us),Cost is,Share (fraction),Fix,Evidence,Trace,Peak (bytes),Kernel,Time (us),Section,Note
Findings,1,The GPU waits for the data loader,1500,upper bound,0.25,Raise num_workers.,"first gap
second gap",,,,,,
Work,,,,,,,,rank 0,2048,,,,
Work,,,,,,,,rank 1,2048,,,,
Kernels (prefill),,,,,0.5,,,rank 0,,gemm,7,,
Kernels (prefill),,,,,0.5,,,rank 1,,gemm,7.001,,
Kernels (decode),,,,,0.5,,,rank 0,,gemm,1.25,,
Kernels (decode),,,,,0.5,,,rank 1,,gemm,1.251,,
Notes,,,,,,,,,,,,Input,2 events were skipped.
"#;
    assert_eq!(csv(&two_ranks(), None).unwrap(), expected);
}

#[test]
fn a_table_is_picked_by_its_name_or_its_family() {
    let picked = |name| csv(&two_ranks(), Some(name));
    assert_eq!(
        picked("kernels-decode").unwrap(),
        "Trace,Kernel,Time (us),Share (fraction)\nrank 0,gemm,1.25,0.5\nrank 1,gemm,1.251,0.5\n"
    );
    let both = picked("KERNELS").unwrap();
    assert!(both.starts_with("Table,Trace,Kernel,") && both.lines().count() == 5, "{both}");
    assert_eq!(
        picked("fusion").unwrap_err().to_string(),
        r#"the report has no table named "fusion"; it has: Findings, Work, Kernels (prefill), Kernels (decode), Notes"#
    );
}

#[test]
fn a_table_with_no_rows_can_be_picked_and_is_empty() {
    assert_eq!(csv(&names(&[]), Some("kernels")).unwrap(), "");
}

#[test]
fn one_table_among_paragraphs_is_a_plain_csv_with_exact_figures() {
    let rows = [
        [
            Cell::text("a, \"b\""),
            Cell::Time(Nanos(1_700_000_000_123_456_789)),
            Cell::Number(f64::NAN),
        ],
        [Cell::text("c"), Cell::Time(Nanos(-20)), Cell::Number(0.1)],
    ];
    let mut sweep = of_table(Table::new("Runs", ["Run", "Start", "Ratio"], rows));
    sweep.sections[0].blocks.push(Block::Text("Two runs.".to_owned()));
    let expected = "Run,Start (us),Ratio\n\"a, \"\"b\"\"\",1700000000123456.789,\nc,-0.02,0.1\n";
    assert_eq!(csv(&sweep, None).unwrap(), expected);
}

#[test]
fn figures_of_different_units_never_share_a_column() {
    let rows = [[Cell::Time(Nanos(1000))], [Cell::Bandwidth(3e9)]];
    let mixed = of_table(Table::new("Changes", ["After"], rows));
    assert_eq!(csv(&mixed, None).unwrap(), "After (us),After (bytes/s)\n1,\n,3000000000\n");
}

#[test]
fn a_name_never_starts_a_formula_and_a_negative_number_stays_a_number() {
    let hostile = ["=1+1", "+a", "-a", "@a", "\ta", "\ra", " =a", "a=b\x1b"];
    let written = csv(&names(&hostile), None).unwrap();
    let records = csv::Reader::from_reader(written.as_bytes()).into_deserialize::<(String, i64)>();
    let (read, numbers): (Vec<_>, Vec<_>) = records.map(Result::unwrap).unzip();
    assert_eq!(read, ["'=1+1", "'+a", "'-a", "'@a", "'\ta", r"'\ra", "' =a", r"a=b\u{1b}"]);
    assert_eq!(numbers, [-1; 8]);
}

#[test]
fn a_heat_map_has_a_row_for_each_cell_that_ran() {
    let written = csv(&document(vec![Section::new("Heat", vec![heat_map()])]), None).unwrap();
    assert!(written.starts_with("Row,Column,Time (us)\nattention,a,10\n"), "{written}");
    assert!(written.ends_with("attention,d,100\nmlp,a,8\nmlp,a,8\nmlp,d,1\n"), "{written}");
}
