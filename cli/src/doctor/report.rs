//! The report: one line for each check, under the title of its section.

use std::fmt::{Display, Write};

use anyhow::{Result, bail};

use crate::output::{self, printable};

/// Where a list is wrapped.
const WIDTH: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Works,
    /// Something is missing, but the rest can be used.
    Limited,
    Broken,
}

#[derive(Default)]
pub struct Report {
    text: String,
    broken: usize,
}

impl Report {
    pub fn section(&mut self, title: &str) {
        let _ = writeln!(self.text, "{}{title}", if self.text.is_empty() { "" } else { "\n" });
    }

    pub fn line(&mut self, verdict: Verdict, subject: impl Display, finding: impl Display) {
        self.broken += usize::from(verdict == Verdict::Broken);
        let word = match verdict {
            Verdict::Works => "ok",
            Verdict::Limited => "warn",
            Verdict::Broken => "FAIL",
        };
        let _ = writeln!(self.text, "  {word:<5}{}", printable(&format!("{subject}: {finding}")));
    }

    /// Adds a check that either works or is broken, and returns whether it works.
    pub fn outcome(&mut self, subject: &str, outcome: Result<String>) -> bool {
        let works = outcome.is_ok();
        match outcome {
            Ok(finding) => self.line(Verdict::Works, subject, finding),
            Err(error) => self.line(Verdict::Broken, subject, error),
        }
        works
    }

    /// Lists names under the last line.
    pub fn detail(&mut self, lead: &str, names: &[&str]) {
        let mut line = format!("{:9}{lead}", "");
        for name in names {
            if line.len() + name.len() >= WIDTH {
                let _ = writeln!(self.text, "{line}");
                line = " ".repeat(10);
            }
            line.extend([" ", &printable(name)]);
        }
        let _ = writeln!(self.text, "{line}");
    }

    /// Prints the report, and fails if anything is broken.
    pub fn finish(self) -> Result<()> {
        output::print(&self.text)?;
        if self.broken > 0 {
            bail!("{} of the checks failed; see each line marked FAIL", self.broken);
        }
        Ok(())
    }
}
