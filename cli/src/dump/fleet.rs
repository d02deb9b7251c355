//! `warpwatch dump SELECTOR`: a job's ranks, grouped by where they are.

use anyhow::Result;
use console::style;
use serde_json::json;
use warpwatch_alerts::capture::{Capture, Group, Rank, Standing, Step, Threads};
use warpwatch_profile::{Frame, FrameKind};

use super::{Args, Format};
use crate::client::conclude;
use crate::output::{self, printable};

fn drop_native_frames(Threads { frames, .. }: &mut Threads) {
    let is = |frame: &String, kind| Frame::parse(frame).kind == kind;
    if frames.iter().any(|frame| is(frame, FrameKind::Python)) {
        frames.retain(|frame| !is(frame, FrameKind::Native));
    }
}

/// Such as `0-2, 5`.
fn ranges(mut numbers: Vec<u32>) -> String {
    numbers.sort_unstable();
    numbers.dedup();
    let range = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    numbers.chunk_by(|a, b| a + 1 == *b).map(range).collect::<Vec<_>>().join(", ")
}

fn describe(group: &Group, ranks: &[Rank], lines: &mut Vec<String>) {
    let heading = style(printable(&group.line()));
    lines.push(match group.standing {
        Standing::Odd => format!("{} {}", style("ODD ONE OUT").red().bold(), heading.bold()),
        Standing::Helper => format!("Beside the ranks, {heading}"),
        Standing::Usual | Standing::Unknown => heading.bold().to_string(),
    });
    if group.standing == Standing::Helper {
        return;
    }
    let members = ranks.iter().filter(|rank| rank.group.as_ref() == Some(&group.id));
    let numbers: Vec<_> = members.filter_map(|rank| rank.label("rank").parse().ok()).collect();
    if numbers.len() > 4 {
        lines.push(format!("  Ranks {}", ranges(numbers)));
    }
    let of = group.pid.map(|pid| format!(" of process {pid}")).unwrap_or_default();
    let (working, idle): (Vec<_>, Vec<_>) = group.threads.iter().partition(|it| it.working);
    for Threads { name, count, state, holds_gil, frames, .. } in working {
        let who = if *count == 1 { "Thread".to_owned() } else { format!("{count} threads like") };
        let gil = if *holds_gil { ", holds the GIL" } else { "" };
        lines.push(printable(&format!("  {who} {name:?}{of}: {state}{gil}")));
        lines.extend(frames.iter().rev().map(|frame| format!("      {}", printable(frame))));
    }
    let idle: usize = idle.iter().map(|threads| threads.count).sum();
    if idle > 0 {
        lines.push(format!("  Idle or background threads: {idle}. --format json has them."));
    }
}

fn text(Capture { details, .. }: &Capture) -> String {
    let mut lines = Vec::new();
    if !details.groups.is_empty() {
        lines.push("Stacks have the most recent call first.".to_owned());
    }
    // A rank that cannot be dumped may be the very one that the others wait for.
    for rank in details.ranks.iter().filter(|rank| rank.state != Step::Done) {
        lines.push(printable(&format!("No dump of {}: {}", Rank::describe(&[rank]), rank.message)));
    }
    for group in &details.groups {
        lines.push(String::new());
        describe(group, &details.ranks, &mut lines);
    }
    lines.into_iter().map(|line| line + "\n").collect()
}

/// Has the server take the dump, and prints it.
pub fn run(args: &Args, selector: &str) -> Result<()> {
    let mut capture = args.client.capture(&json!({"kind": "dump", "query": selector}))?;
    if args.python_only {
        let groups = capture.details.groups.iter_mut();
        groups.flat_map(|group| &mut group.threads).for_each(drop_native_frames);
    }
    output::print(match args.format {
        Format::Text => text(&capture),
        Format::Json => format!("{}\n", json!(capture)),
    })?;
    conclude(&capture)
}

#[cfg(test)]
mod tests {
    #[test]
    fn many_ranks_are_written_as_ranges() {
        assert_eq!(super::ranges(vec![10, 2, 0, 1, 9, 5, 1]), "0-2, 5, 9-10");
    }
}
