//! The formats of a report, and the options that pick and shape one.

use std::io::{IsTerminal, stdout};
use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;
use warpwatch_trace::document::Document;
use warpwatch_trace::render::{self, RenderError};

use crate::output::usage;

/// Each name is also a file's ending.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[value(alias = "markdown")]
    Md,
    Json,
    #[value(alias = "htm")]
    Html,
    Csv,
    Xlsx,
}

#[derive(clap::Args)]
#[group(id = "format-options")]
pub struct Args {
    /// Write to this file, and not to standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    pub shape: Shape,
}

/// The options that do not say where a report goes.
#[derive(Clone, clap::Args)]
pub struct Shape {
    /// What to write [default: what the output's ending says, else md]
    #[arg(long, value_enum, ignore_case = true)]
    pub format: Option<Format>,
    /// In Markdown, the most rows of each table [default: 10]
    #[arg(long, value_name = "N")]
    rows: Option<NonZero<usize>>,
    /// In Markdown, show every rank in detail, and not only the first
    #[arg(long)]
    all_traces: bool,
    /// In CSV, write only this table, such as kernels, overlap or findings
    #[arg(long, value_name = "NAME")]
    pub table: Option<String>,
}

impl Args {
    pub fn new(shape: &Shape, output: Option<&Path>) -> Self {
        Self { output: output.map(Path::to_owned), shape: shape.clone() }
    }

    /// None for standard output.
    pub fn file(&self) -> Option<&Path> {
        self.output.as_deref().filter(|path| *path != "-" && *path != "/dev/stdout")
    }

    pub fn format(&self) -> Format {
        let of_ending = || Format::from_str(self.file()?.extension()?.to_str()?, true).ok();
        self.shape.format.or_else(of_ending).unwrap_or(Format::Md)
    }

    /// Whether only some traces are to be shown in detail.
    pub fn is_brief(&self) -> bool {
        self.format() == Format::Md && !self.shape.all_traces
    }

    pub fn check(&self) -> Result<()> {
        if self.format() == Format::Xlsx && self.file().is_none() && stdout().is_terminal() {
            return Err(usage("XLSX is binary; name a file, as in `-o report.xlsx`"));
        }
        if self.shape.table.is_some() && self.format() != Format::Csv {
            return Err(usage("--table picks from a CSV file; add --format csv"));
        }
        Ok(())
    }

    fn markdown_options(&self) -> render::Options {
        let usual = render::Options::default();
        let terminal = console::Term::stdout().size_checked().filter(|_| self.file().is_none());
        render::Options {
            rows: self.shape.rows.map_or(usual.rows, NonZero::get),
            all_traces: self.shape.all_traces,
            width: terminal.map_or(usual.width, |(_, columns)| columns.into()),
        }
    }

    /// The bytes of a report, which JSON takes as it is and the other formats as a document.
    pub fn write(
        &self,
        json: &impl Serialize,
        document: impl FnOnce() -> Document,
    ) -> Result<Vec<u8>> {
        Ok(match self.format() {
            Format::Json => (serde_json::to_string(json)? + "\n").into(),
            Format::Md => render::markdown(&document(), &self.markdown_options()).into(),
            Format::Html => {
                let document = document();
                warpwatch_web::analysis(&document.title, &serde_json::to_string(&document)?).into()
            }
            Format::Csv => match render::csv(&document(), self.shape.table.as_deref()) {
                Err(error @ RenderError::NoSuchTable { .. }) => return Err(usage(error)),
                written => written?.into(),
            },
            Format::Xlsx => render::xlsx(&document())?,
        })
    }
}
