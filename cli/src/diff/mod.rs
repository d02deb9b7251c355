//! `warpwatch diff`: compares two stored profiles.

mod report;

use std::io::IsTerminal;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::Value;
use warpwatch_profile::time::{Range, Time};
use warpwatch_profile::top::Column;
use warpwatch_profile::{ProfileType, Selector};

use self::report::{Explanation, Reply};
use crate::client;
use crate::output::{self, usage};
use crate::query::Format;

/// The options of a comparison.
#[derive(clap::Args)]
pub struct Args {
    /// Which series to look at, such as '{service="train", version="41"}'
    #[arg(default_value = "{}")]
    selector: String,
    /// The profile type
    #[arg(long = "type", value_name = "TYPE", default_value = "cpu")]
    profile_type: ProfileType,
    /// The start: RFC 3339, Unix seconds or milliseconds, or relative to now
    #[arg(long, value_name = "TIME", default_value = "now-1h")]
    from: String,
    /// The end, which is excluded
    #[arg(long, value_name = "TIME", default_value = "now")]
    to: String,
    /// Which series to compare with [default: the same]
    #[arg(long, value_name = "SELECTOR")]
    baseline: Option<String>,
    /// The baseline's start [default: the same range if the selectors differ, else the one just before]
    #[arg(long, value_name = "TIME")]
    baseline_from: Option<String>,
    /// The baseline's end [default: that of a range as long as the other]
    #[arg(long, value_name = "TIME")]
    baseline_to: Option<String>,
    /// What to divide each side by: its total, each second that a process was watched, or nothing
    #[arg(long, default_value = "total", value_parser = ["total", "second", "none"])]
    normalize: String,
    /// How to match Python frames
    #[arg(long, default_value = "function", value_parser = ["function", "line"])]
    by: String,
    /// The figure to compare in the table: with callees, or without
    #[arg(long, default_value = "total", value_parser = ["total", "self"])]
    sort: String,
    /// What to print
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
    /// The most rows of what grew, and of what shrank
    #[arg(long, value_name = "ROWS", default_value_t = 15, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Also ask the server's language model what the difference means
    #[arg(long)]
    explain: bool,
    #[command(flatten)]
    client: client::Args,
}

impl Args {
    fn check(&self) -> Result<()> {
        let now = Time::now();
        self.selector.parse::<Selector>().map_err(usage)?;
        Range::parse(&self.from, &self.to, now).map_err(usage)?;
        if let Some(selector) = &self.baseline {
            selector.parse::<Selector>().map_err(|error| usage(format!("--baseline: {error}")))?;
        }
        for (end, time) in [("from", &self.baseline_from), ("to", &self.baseline_to)] {
            if let Some(Err(error)) = time.as_ref().map(|time| Time::parse(time, now)) {
                return Err(usage(format!("--baseline-{end}: {error}")));
            }
        }
        if self.explain && matches!(self.format, Format::Folded | Format::Pprof) {
            return Err(usage("--explain has no place in that format; use --format table or json"));
        }
        if self.format == Format::Pprof && std::io::stdout().is_terminal() {
            return Err(usage("pprof is binary; redirect it to a file, as in `> diff.pb.gz`"));
        }
        Ok(())
    }

    /// Asks about the times that the server resolved, since `now` has moved on.
    fn explanation(&self, reply: &Reply) -> Result<Value> {
        let Reply { baseline, current, .. } = reply;
        let parameters = [
            ("type", self.profile_type.name()),
            ("query", &current.query),
            ("from", &current.from),
            ("to", &current.to),
            ("baseline_query", &baseline.query),
            ("baseline_from", &baseline.from),
            ("baseline_to", &baseline.to),
            ("normalize", &self.normalize),
            ("by", &self.by),
            ("sort", &self.sort),
        ];
        let query =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
        let body = self.client.post(&format!("explain?{query}"))?;
        serde_json::from_slice(&body).context("the server's reply is not an explanation")
    }
}

/// Asks the server, and prints its answer.
pub fn run(args: &Args) -> Result<()> {
    args.check()?;
    // The table draws no tree.
    let max_nodes = if args.format == Format::Json { u32::MAX } else { 1 };
    let body = args.client.get(
        "diff",
        &[
            ("type", args.profile_type.name()),
            ("query", &args.selector),
            ("from", &args.from),
            ("to", &args.to),
            ("baseline_query", args.baseline.as_deref().unwrap_or_default()),
            ("baseline_from", args.baseline_from.as_deref().unwrap_or_default()),
            ("baseline_to", args.baseline_to.as_deref().unwrap_or_default()),
            ("normalize", &args.normalize),
            ("by", &args.by),
            ("sort", &args.sort),
            ("limit", &args.limit.to_string()),
            ("max_nodes", &max_nodes.to_string()),
            ("format", args.format.parameter()),
        ],
    )?;
    if matches!(args.format, Format::Folded | Format::Pprof) {
        return output::print(body);
    }
    let reply: Reply = serde_json::from_slice(&body)
        .context("the server's reply is not a diff; check --server")?;
    if let Some(note) = &reply.note {
        bail!("{note} (baseline: {}; current: {})", reply.baseline, reply.current);
    }
    if args.format == Format::Json {
        if !args.explain {
            return output::print([body, vec![b'\n']].concat());
        }
        let mut json: Value = serde_json::from_slice(&body)?;
        json["explanation"] = args.explanation(&reply)?;
        return output::print(format!("{json}\n"));
    }
    // The table comes first, since a model may be slow, or fail.
    output::print(reply.render(if args.sort == "self" { Column::Own } else { Column::Total }))?;
    if args.explain {
        let explanation = Explanation::deserialize(args.explanation(&reply)?)
            .context("the server's reply is not an explanation")?;
        output::print(explanation.render())?;
    }
    Ok(())
}
