//! The options that every command that places probes has.

use std::path::PathBuf;

use clap::builder::RangedI64ValueParser;
use warpwatch_agent::{LinkKind, Options, Scope};

/// How probes are placed.
#[derive(Clone, clap::Args)]
#[group(id = "probing-options")]
pub struct Args {
    /// How to attach uprobes [default: multi where the kernel has it]
    #[arg(long, value_enum, value_name = "KIND")]
    uprobe_links: Option<Links>,
    /// Run on Linux 5.19 to 6.3.9, having checked that it has the fix for their sampling deadlock
    #[arg(long)]
    trust_kernel: bool,
}

/// Which CUPTI a burst loads.
#[derive(Clone, clap::Args)]
pub struct Cupti {
    /// The libcupti for a job that has loaded none, as the job sees it [default: searched for]
    #[arg(id = "cupti", long = "cupti", value_name = "FILE", value_parser = absolute)]
    pub path: Option<PathBuf>,
}

/// The job has a working directory of its own.
fn absolute(text: &str) -> std::io::Result<PathBuf> {
    std::path::absolute(text)
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Links {
    Multi,
    PerfEvent,
}

impl Args {
    pub fn options(&self, scope: Scope) -> Options {
        let links = self.uprobe_links.map(|links| match links {
            Links::Multi => LinkKind::Multi,
            Links::PerfEvent => LinkKind::PerfEvent,
        });
        Options { links, trust_kernel: self.trust_kernel, ..Options::new(scope) }
    }
}

/// Sampling rates. At a thousand, taking stacks already costs a job a few percent.
pub fn hz() -> RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=5000)
}
