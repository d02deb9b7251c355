//! The options for a language model.

use std::time::Duration;

use anyhow::Result;
use clap::value_parser;
use tokio_util::sync::CancellationToken;
use warpwatch_alerts::explain::{Bounds, Model, Protocol, explain_new};
use warpwatch_profile::time::parse_duration;
use warpwatch_store::{Store, Token};

use crate::output::usage;

/// Which model explains regressions, if any.
#[derive(Clone, clap::Args)]
#[group(id = "llm-options")]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// The most requests to the model in a UTC day, from all servers together
    #[arg(long, value_name = "N", default_value_t = 200)]
    llm_calls_per_day: u32,
}

/// Which model to ask, and how much for one explanation.
#[derive(Clone, clap::Args)]
#[expect(clippy::struct_field_names, reason = "each name is an option's")]
pub struct ModelArgs {
    /// The endpoint of a language model that writes explanations. With none, nothing is sent
    #[arg(long, value_name = "URL")]
    llm_url: Option<String>,
    /// The language model's name
    #[arg(long, value_name = "NAME")]
    llm_model: Option<String>,
    /// openai or anthropic [default: anthropic if the URL says so, else openai]
    #[arg(long, value_name = "PROTOCOL")]
    llm_protocol: Option<Protocol>,
    /// The language model's API key
    #[arg(long, value_name = "KEY")]
    llm_api_key: Option<String>,
    /// Offer the model no tools, for one that cannot call them
    #[arg(long)]
    llm_single_prompt: bool,
    /// The most time for one explanation
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = parse_timeout)]
    llm_timeout: Duration,
    /// The most tokens in one reply of the model
    #[arg(long, value_name = "N", default_value_t = 2048, value_parser = value_parser!(u32).range(1..))]
    llm_max_tokens: u32,
    /// The most tokens read and written for one explanation
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = value_parser!(u32).range(1..))]
    llm_total_tokens: u32,
    /// The most rounds of tool calls for one explanation
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u32).range(0..=20))]
    llm_tool_rounds: u32,
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    let timeout = parse_duration(text).map_err(|error| error.to_string())?;
    let fits = (Duration::from_secs(1)..=Duration::from_hours(1)).contains(&timeout);
    fits.then_some(timeout).ok_or_else(|| "use a duration from 1s to 1h".into())
}

/// Checked before the database starts.
pub struct Settings(Option<Model>);

fn given(option: Option<&String>) -> Option<&str> {
    option.map(|text| text.trim()).filter(|text| !text.is_empty())
}

impl Args {
    pub fn settings(&self) -> Result<Settings> {
        self.model.model(self.llm_calls_per_day).map(Settings)
    }
}

impl ModelArgs {
    /// The URL and the key are parsed here, because clap would repeat a secret in its error.
    pub fn model(&self, calls_per_day: u32) -> Result<Option<Model>> {
        let (url, name) = match (given(self.llm_url.as_ref()), given(self.llm_model.as_ref())) {
            (Some(url), Some(name)) => (url, name),
            (None, None) => return Ok(None),
            (Some(_), None) => return Err(usage("--llm-url needs --llm-model; name the model")),
            (None, Some(_)) => return Err(usage("--llm-model needs --llm-url; give its endpoint")),
        };
        let key = given(self.llm_api_key.as_ref()).map(str::parse::<Token>).transpose();
        let key = key.map_err(|error| usage(format!("--llm-api-key: {error}")))?;
        if self.llm_total_tokens <= self.llm_max_tokens {
            return Err(usage("--llm-total-tokens must be above --llm-max-tokens; raise it"));
        }
        let bounds = Bounds {
            time: self.llm_timeout,
            reply_tokens: self.llm_max_tokens,
            total_tokens: self.llm_total_tokens.into(),
            tool_rounds: (!self.llm_single_prompt).then_some(self.llm_tool_rounds),
            calls_per_day,
        };
        Model::new(url, self.llm_protocol, name, key, bounds).map(Some).map_err(usage)
    }
}

/// The API's routes. With a model, it also starts explaining new regressions until `shutdown`.
pub fn router(
    settings: Settings,
    store: Store,
    token: Token,
    shutdown: &CancellationToken,
    tasks: &mut tokio::task::JoinSet<()>,
) -> axum::Router {
    let Some(model) = settings.0 else { return warpwatch_query_api::router(store, token) };
    let (router, explainer) = warpwatch_query_api::router_with_model(store, token, model);
    let shutdown = shutdown.clone();
    tasks.spawn(async move { explain_new(&explainer, &shutdown).await });
    router
}
