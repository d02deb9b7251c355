//! The options that every command that places probes has.

use clap::builder::RangedI64ValueParser;
use warpwatch_agent::{LinkKind, Options, Scope};

/// How probes are placed.
#[derive(Clone, clap::Args)]
#[group(id = "probing-options")]
pub struct Args {
    /// How to attach uprobes [default: multi where the kernel has it]
    #[arg(long, value_enum, value_name = "KIND")]
    uprobe_links: Option<Links>,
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
        Options { links, ..Options::new(scope) }
    }
}

/// Sampling rates. Above a thousand, taking stacks would cost a job several percent.
pub fn hz() -> RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=1000)
}
