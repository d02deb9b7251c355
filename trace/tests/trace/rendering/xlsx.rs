use std::io::{Cursor, read_to_string};

use warpwatch_trace::Nanos;
use warpwatch_trace::document::{Block, Cell, Document, HeatMap, Section, Table};
use warpwatch_trace::render::xlsx;
use zip::ZipArchive;

use super::{document, heat_map, names, two_ranks};

struct Workbook(ZipArchive<Cursor<Vec<u8>>>);

/// Each piece of `text` that follows `open`, up to `close`.
fn between<'a>(text: &'a str, open: &str, close: &str) -> Vec<&'a str> {
    text.split(open).skip(1).map(|rest| rest.split_once(close).unwrap().0).collect()
}

impl Workbook {
    fn of(document: &Document) -> Self {
        Self(ZipArchive::new(Cursor::new(xlsx(document).unwrap())).unwrap())
    }

    fn part(&mut self, name: &str) -> String {
        read_to_string(self.0.by_name(&format!("xl/{name}.xml")).unwrap()).unwrap()
    }

    fn sheet_names(&mut self) -> Vec<String> {
        between(&self.part("workbook"), "<sheet name=\"", "\"")
            .into_iter()
            .map(Into::into)
            .collect()
    }

    /// A sheet's rows, with a `#` before each number.
    fn rows(&mut self, sheet: usize) -> Vec<Vec<String>> {
        let strings = self.part("sharedStrings").replace(" xml:space=\"preserve\"", "");
        let strings = between(&strings, "<t>", "</t>");
        let read = |cell: &str| match between(cell, "<v>", "</v>")[0] {
            index if cell.contains("t=\"s\"") => {
                strings[index.parse::<usize>().unwrap()].to_owned()
            }
            number => format!("#{number}"),
        };
        let sheet = self.part(&format!("worksheets/sheet{sheet}"));
        let rows = between(&sheet, "<row ", "</row>").into_iter();
        rows.map(|row| between(row, "<c ", "</c>").into_iter().map(read).collect()).collect()
    }
}

#[test]
fn findings_come_first_and_ranks_share_a_sheet_of_real_numbers() {
    let mut book = Workbook::of(&two_ranks());
    assert_eq!(
        book.sheet_names(),
        ["Findings", "Work", "Kernels (prefill)", "Kernels (decode)", "Notes"]
    );
    assert_eq!(book.rows(1)[1][..3], ["#1", "The GPU waits for the data loader", "#1500"]);
    let expected = [
        ["Trace", "Kernel", "Time (us)", "Share"],
        ["rank 0", "gemm", "#1.25", "#0.5"],
        ["rank 1", "gemm", "#1.251", "#0.5"],
    ];
    assert_eq!(book.rows(4), expected);
    let sheet = book.part("worksheets/sheet4");
    assert!(sheet.contains(r#"state="frozen""#) && sheet.contains(r#"<autoFilter ref="A1:D3""#));
    assert!(book.part("styles").contains(r#"formatCode="0.0%""#));
}

#[test]
fn a_name_is_never_a_formula_and_is_cut_to_what_a_cell_holds() {
    let long = "😀".repeat(20_000);
    let mut book = Workbook::of(&names(&["=1+1", "{=A1}", "a\0\u{ffff}", &long]));
    let read: Vec<_> = book.rows(1).into_iter().skip(1).map(|row| row[0].clone()).collect();
    assert_eq!(read, ["=1+1", "{=A1}", r"a\u{0}\u{ffff}", &("😀".repeat(16_383) + "…")]);
    assert!(!book.part("worksheets/sheet1").contains("<f"));
    assert!(book.part("styles").contains(r#"quotePrefix="1""#));
}

#[test]
fn sheet_names_are_valid_and_unique() {
    let long = "x".repeat(40);
    let asked = ["a/b[c]", "A B C", "'", "History", &long, &format!("{long}y")];
    let table = |name: &str| Block::Table(Table::new(name, ["n"], [[Cell::Count(1)]]));
    let mut book = Workbook::of(&document(vec![Section::new("All", asked.map(table).into())]));
    let cut = ["x".repeat(30) + "…", "x".repeat(28) + "… 2"];
    assert_eq!(book.sheet_names(), ["a b c", "A B C 2", "Table", "History 2", &cut[0], &cut[1]]);
}

#[test]
fn a_heat_map_is_a_coloured_grid_even_where_columns_share_a_name() {
    let mut book = Workbook::of(&document(vec![Section::new("Heat", vec![heat_map()])]));
    let expected = [
        ["Row", "a (us)", "b (us)", "a 2 (us)", "d (us)"],
        ["attention", "#10", "#40", "#70", "#100"],
    ];
    assert_eq!(book.rows(1)[..2], expected);
    assert!(book.part("worksheets/sheet1").contains(r#"<conditionalFormatting sqref="B2:E3">"#));
}

#[test]
fn what_does_not_fit_on_a_sheet_goes_on_in_the_next() {
    let map = HeatMap {
        name: "Heat".to_owned(),
        rows: vec!["mlp".to_owned()],
        columns: (1..=16_384).map(|column| column.to_string()).collect(),
        cells: vec![(1..=16_384).map(|micros| Some(Nanos::from_micros(micros))).collect()],
    };
    let mut book = Workbook::of(&document(vec![Section::new("Heat", vec![Block::HeatMap(map)])]));
    assert_eq!(book.sheet_names(), ["Heat", "Heat 2"]);
    assert_eq!(book.rows(2), [["16384 (us)"], ["#16384"]]);
}
