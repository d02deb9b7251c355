//! `warpwatch regressions`: lists regressions, and sets their states.

use std::fmt::Write;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use warpwatch_alerts::watch::{self, Item};
use warpwatch_profile::time::Time;

use crate::client;
use crate::output::{self, printable, usage};

/// What to do, and to which regression.
#[derive(clap::Args)]
pub struct Args {
    #[arg(value_enum, default_value_t = Action::List)]
    action: Action,
    /// The regression's id, as the list shows it
    id: Option<String>,
    /// List only these: open, acknowledged, muted or resolved, with commas between
    #[arg(long, value_name = "STATES")]
    state: Option<String>,
    /// List only this service's
    #[arg(long, value_name = "NAME")]
    service: Option<String>,
    /// What to print
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
    #[command(flatten)]
    client: client::Args,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Action {
    /// Those that have not ended, or ended in the last 30 days; the costliest first
    List,
    /// One, with its causes and evidence
    Show,
    /// Mark one as being looked into; its alert still fires
    Acknowledge,
    /// Send nothing more about one
    Mute,
    /// Close one; it is not raised again while it lasts
    Resolve,
    /// Undo any of those
    Reopen,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

#[derive(Deserialize)]
struct List {
    regressions: Vec<Item>,
}

/// Asks the server, and prints its answer.
pub fn run(args: &Args) -> Result<()> {
    let route = || match args.id.as_deref() {
        Some(id) if !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_alphanumeric()) => {
            Ok(format!("regressions/{id}"))
        }
        _ => Err(usage(
            "give a regression's id after the action; `warpwatch regressions` lists them",
        )),
    };
    let act = |action: watch::Action| args.client.post(&format!("{}/{}", route()?, action.name()));
    let mut body = match args.action {
        Action::List if args.id.is_some() => Err(usage("`list` takes no id; use `show`")),
        Action::List => {
            let [state, service] =
                [&args.state, &args.service].map(|given| given.as_deref().unwrap_or_default());
            args.client.get("regressions", &[("state", state), ("service", service)])
        }
        Action::Show => args.client.get(&route()?, &[]),
        Action::Acknowledge => act(watch::Action::Acknowledge),
        Action::Mute => act(watch::Action::Mute),
        Action::Resolve => act(watch::Action::Resolve),
        Action::Reopen => act(watch::Action::Reopen),
    }?;
    if args.format == Format::Json {
        body.push(b'\n');
        return output::print(body);
    }
    output::print(match args.action {
        Action::List => table(&read::<List>(&body)?.regressions),
        Action::Show => details(&read(&body)?),
        _ => {
            let item: Item = read(&body)?;
            format!("{} is {}.\n", printable(&item.regression.id), item.state.name())
        }
    })
}

fn read<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body)
        .context("the server's reply is not about regressions; check --server")
}

fn to_the_second(time: Time) -> String {
    time.plus_millis(-(time.unix_millis() % 1000)).to_string()
}

fn table(items: &[Item]) -> String {
    if items.is_empty() {
        eprintln!("There are no regressions to list.");
        return String::new();
    }
    let row = |[id, state, since, hours, summary]: [&str; 5]| {
        printable(&format!("{id:16}  {state:12}  {since:20}  {hours:>9}  {summary}")) + "\n"
    };
    let mut text = row(["ID", "STATE", "SINCE", "GPU-H/DAY", "SUMMARY"]);
    for Item { regression, state, .. } in items {
        let hours = regression.gpu_hours_per_day.map_or("-".into(), |hours| format!("{hours:.1}"));
        let since = to_the_second(regression.started_at);
        text += &row([&regression.id, state.name(), &since, &hours, &regression.summary]);
    }
    text
}

fn details(item: &Item) -> String {
    let regression = &item.regression;
    let percent = |share: f64| format!("{:.1}%", 100.0 * share);
    let kind = serde_json::json!(regression.kind);
    let mut facts = vec![
        ("Id", Some(regression.id.clone())),
        ("Service", Some(regression.service.clone())),
        ("Kind", kind.as_str().map(|kind| format!("{kind}, in {}", regression.r#type))),
        ("State", Some(item.state.name().into())),
        ("Resolution", item.resolution.clone()),
        ("Started", Some(to_the_second(regression.started_at))),
        ("Detected", Some(to_the_second(regression.detected_at))),
        ("Ended", item.ended_at.map(to_the_second)),
        ("Slowdown", regression.slowdown.map(percent)),
        ("Cost", regression.cost.map(percent)),
        ("GPU-hours", regression.gpu_hours_per_day.map(|hours| format!("about {hours:.1} a day"))),
    ];
    facts.extend(regression.separators.iter().map(|separator| {
        let was = separator.before.as_ref().map(|before| format!(", was {before}"));
        let text = format!("{} {}{}", separator.name, separator.after, was.unwrap_or_default());
        ("Slow with", Some(text))
    }));
    let mut lines = vec![regression.summary.clone(), String::new()];
    lines
        .extend(facts.into_iter().filter_map(|(name, text)| Some(format!("{name:10}  {}", text?))));
    if !regression.causes.is_empty() {
        lines.extend([String::new(), "EXPLAINS   BEFORE    AFTER  CAUSE".into()]);
    }
    lines.extend(regression.causes.iter().map(|cause| {
        let (explains, after) = (percent(cause.explains), percent(cause.after));
        let before = cause.before.map_or("-".into(), percent);
        format!("{explains:>8}  {before:>7}  {after:>7}  {}", cause.frame)
    }));
    if !regression.evidence.is_empty() {
        lines.push(String::new());
    }
    lines.extend(regression.evidence.iter().map(|sentence| format!("- {sentence}")));
    for capture in &item.captures {
        lines.push(String::new());
        lines.extend(capture.lines());
    }
    lines.iter().fold(String::new(), |mut text, line| {
        let _ = writeln!(text, "{}", printable(line));
        text
    })
}
