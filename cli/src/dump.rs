//! `warpwatch dump`: every thread's stack, now.

mod fleet;

use std::fmt::Write;

use anyhow::Result;
use warpwatch_agent::ThreadDump;
use warpwatch_profile::FrameKind;

use crate::client;
use crate::output::{self, printable, usage};

/// The options of a dump.
#[derive(clap::Args)]
pub struct Args {
    /// Dump the fleet's processes that match this, such as '{service="train"}', and group them
    #[arg(conflicts_with = "pid")]
    selector: Option<String>,
    /// Dump this process and its descendants. It is neither stopped nor signalled
    #[arg(long)]
    pid: Option<u32>,
    /// Leave out the native frames of threads that have Python frames
    #[arg(long)]
    python_only: bool,
    /// Run on Linux 5.19 to 6.3.9, having checked that it has the fix for their sampling deadlock
    #[arg(long)]
    trust_kernel: bool,
    /// What to print
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    #[command(flatten)]
    client: client::Args,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

/// Threads with the same stack are shown once, in the order of the first of each.
fn text(threads: &[ThreadDump]) -> String {
    let mut groups: Vec<Vec<&ThreadDump>> = Vec::new();
    for thread in threads {
        let is_same = |first: &ThreadDump| {
            (first.state, first.holds_gil, &first.frames)
                == (thread.state, thread.holds_gil, &thread.frames)
        };
        match groups.iter_mut().find(|group| is_same(group[0])) {
            Some(group) => group.push(thread),
            None => groups.push(vec![thread]),
        }
    }
    let mut text = String::new();
    for process in threads.chunk_by(|one, other| one.pid == other.pid) {
        let python = process[0]
            .python
            .as_ref()
            .map(|version| format!(", Python {version}"))
            .unwrap_or_default();
        let plural = if process.len() == 1 { "" } else { "s" };
        let _ =
            writeln!(text, "Process {}{python}: {} thread{plural}", process[0].pid, process.len());
    }
    text.push_str("Stacks have the most recent call first.\n");
    for group in groups {
        let names: Vec<_> =
            group.iter().map(|thread| format!("{} {:?}", thread.tid, thread.name)).collect();
        let heading =
            if group.len() == 1 { "Thread".to_owned() } else { format!("{} threads", group.len()) };
        let gil = if group[0].holds_gil { ", holds the GIL" } else { "" };
        let _ = writeln!(text, "\n{heading} {}: {}{gil}", names.join(", "), group[0].state.words());
        for frame in group[0].frames.iter().rev() {
            let _ = writeln!(text, "    {}", printable(&frame.to_string()));
        }
    }
    text
}

/// Takes the dump, and prints it.
pub fn run(args: &Args) -> Result<()> {
    let pid = match (&args.selector, args.pid) {
        (Some(selector), _) => return fleet::run(args, selector),
        (None, Some(pid)) => pid,
        (None, None) => return Err(usage("give --pid <PID> or a selector; see --help")),
    };
    let mut threads = warpwatch_agent::dump(pid, args.trust_kernel)?;
    for ThreadDump { frames, .. } in &mut threads {
        if args.python_only && frames.iter().any(|frame| frame.kind == FrameKind::Python) {
            frames.retain(|frame| frame.kind != FrameKind::Native);
        }
    }
    output::print(match args.format {
        Format::Text => text(&threads),
        Format::Json => ThreadDump::json(&threads),
    })
}
