//! Writes a [`Document`](crate::document::Document) as Markdown, CSV or a workbook.
//!
//! Markdown is for reading, so it rounds figures and shows the first rows. CSV and XLSX hold every
//! row at full precision. In all three, a name from the input stays text.
//!
//! ```
//! use warpwatch_trace::document::{Block, Cell, Document, Section, Table};
//! use warpwatch_trace::{Nanos, render};
//!
//! let rows = [[Cell::code("gemm"), Cell::Time(Nanos(1_250_500))]];
//! let table = Block::Table(Table::new("Kernels", ["Kernel", "Time"], rows));
//! let document = Document { title: "run".into(), sections: vec![Section::new("Kernels", vec![table])] };
//! assert!(render::markdown(&document, &render::Options::default()).contains("| `gemm` | 1.25 ms |"));
//! assert_eq!(render::csv(&document, None)?, "Kernel,Time (us)\ngemm,1250.5\n");
//! # Ok::<(), render::RenderError>(())
//! ```

mod csv;
mod figure;
mod markdown;
mod sheet;
mod text;
mod xlsx;

pub use csv::csv;
pub use figure::show;
pub use markdown::{Options, markdown};
pub use xlsx::xlsx;

/// Why a document cannot be written.
#[derive(Debug, thiserror::Error)]
pub enum RenderError {
    /// No table has the name that was asked for.
    #[error("the report has no table named {asked:?}; it has: {}", known.join(", "))]
    NoSuchTable {
        /// The name that was asked for.
        asked: String,
        /// The names of the report's tables.
        known: Vec<String>,
    },
    /// The CSV writer failed.
    #[error("cannot write the CSV: {0}")]
    Csv(#[from] ::csv::Error),
    /// The workbook writer failed.
    #[error("cannot write the workbook: {0}")]
    Workbook(#[from] rust_xlsxwriter::XlsxError),
}
