//! The options for alerts, and `warpwatch test-alert`.

use anyhow::{Result, bail};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use warpwatch_alerts::Tuning;
use warpwatch_alerts::notify::{self, Destination, ExternalUrl};
use warpwatch_alerts::watch::{self, Schedule};
use warpwatch_store::Store;

use crate::detect::TuningArgs;
use crate::output::{self, usage};
use crate::server::DEFAULT_LISTEN;

/// When to look for regressions, and whom to tell.
#[derive(Clone, clap::Args)]
#[group(id = "alerting-options")]
pub struct Args {
    /// When to look for regressions: a cron expression in UTC, whose seconds are optional, or `off`
    // By 15 s past the minute, the last minute's batches have arrived.
    #[arg(long, value_name = "CRON", default_value = "15 * * * * *")]
    detect_schedule: String,
    #[command(flatten)]
    tuning: TuningArgs,
    #[command(flatten)]
    destinations: DestinationArgs,
}

/// These are plain text to clap, which would repeat a secret in its error.
#[derive(Clone, clap::Args)]
#[group(id = "destination-options")]
struct DestinationArgs {
    /// An Alertmanager to send alerts to, such as http://127.0.0.1:9093; may be repeated
    #[arg(long, value_name = "URL")]
    #[expect(clippy::doc_markdown, reason = "this is help for a terminal")]
    alertmanager_url: Vec<String>,
    /// A Slack incoming webhook to send alerts to; may be repeated
    #[arg(long, value_name = "URL")]
    slack_webhook_url: Vec<String>,
    /// A URL to post signed alerts to; may be repeated
    #[arg(long, value_name = "URL")]
    webhook_url: Vec<String>,
    /// The key that signs them: one for all webhooks, or one for each in order
    #[arg(long, value_name = "SECRET", allow_hyphen_values = true)]
    webhook_secret: Vec<String>,
    /// Where people reach the UI, for the links in alerts [default: the --listen address]
    #[arg(long, value_name = "URL")]
    external_url: Option<String>,
}

fn links(url: &str, option: &str) -> Result<ExternalUrl> {
    url.parse().map_err(|problem| usage(format!("{option} {problem}")))
}

impl DestinationArgs {
    fn read(&self) -> Result<(Vec<Destination>, Option<ExternalUrl>)> {
        let settings = notify::Settings {
            alertmanager_urls: &self.alertmanager_url,
            slack_webhook_urls: &self.slack_webhook_url,
            webhook_urls: &self.webhook_url,
            webhook_secrets: &self.webhook_secret,
        };
        let links = self.external_url.as_deref().map(|url| links(url, "--external-url"));
        Ok((settings.destinations().map_err(usage)?, links.transpose()?))
    }
}

/// The options, checked before the database starts.
pub struct Settings {
    schedule: Option<Schedule>,
    tuning: Tuning,
    destinations: Vec<Destination>,
    links: Option<ExternalUrl>,
}

impl Args {
    pub fn settings(&self) -> Result<Settings> {
        let text = &self.detect_schedule;
        let schedule = (text != "off").then(|| text.parse()).transpose();
        let schedule =
            schedule.map_err(|problem| usage(format!("--detect-schedule {text:?}: {problem}")))?;
        let (destinations, links) = self.destinations.read()?;
        Ok(Settings { schedule, tuning: self.tuning.tuning()?, destinations, links })
    }
}

impl Settings {
    /// The step of detection.
    pub fn step_millis(&self) -> i64 {
        self.tuning.step_millis()
    }

    /// Starts detection and delivery. After `shutdown`, the tasks release their leases and end.
    pub fn start(
        self,
        store: &Store,
        own_url: &str,
        shutdown: &CancellationToken,
    ) -> Result<JoinSet<()>> {
        let mut tasks = JoinSet::new();
        if let Some(schedule) = self.schedule {
            tasks.spawn(watch::run(store.clone(), schedule, self.tuning, shutdown.clone()));
        }
        if self.destinations.is_empty() {
            return Ok(tasks);
        }
        if self.links.is_none() {
            tracing::info!("alerts will link to {own_url}; --external-url sets another address");
        }
        let links = self.links.map_or_else(|| links(own_url, "--listen"), Ok)?;
        for destination in self.destinations {
            tasks.spawn(notify::run(store.clone(), destination, links.clone(), shutdown.clone()));
        }
        Ok(tasks)
    }
}

/// The options of a test, which are the server's.
#[derive(clap::Args)]
pub struct TestArgs {
    #[command(flatten)]
    destinations: DestinationArgs,
    /// The server's address, which the message links to unless there is an --external-url
    #[arg(long, value_name = "HOST:PORT", default_value = DEFAULT_LISTEN)]
    listen: String,
}

/// Sends to every destination at once, with no server, and fails if any does.
pub async fn send_test(args: TestArgs) -> Result<()> {
    let (destinations, given) = args.destinations.read()?;
    if destinations.is_empty() {
        return Err(usage(
            "there is no destination; give --alertmanager-url, --slack-webhook-url or \
             --webhook-url, or the server's --config",
        ));
    }
    let links = given.map_or_else(|| links(&format!("http://{}", args.listen), "--listen"), Ok)?;
    let send = |destination: Destination| {
        let links = links.clone();
        tokio::spawn(async move { (notify::send_test(&destination, &links).await, destination) })
    };
    let mut failures = Vec::new();
    for attempt in destinations.into_iter().map(send).collect::<Vec<_>>() {
        match attempt.await? {
            (Ok(()), destination) => output::print(format!("{destination} accepted the test.\n"))?,
            (Err(reason), destination) => failures.push(format!("{destination} failed: {reason}")),
        }
    }
    if !failures.is_empty() {
        bail!("{}", failures.join(". "));
    }
    Ok(())
}
