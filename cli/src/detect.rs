//! `warpwatch detect`: replays detection over stored history.

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: &Args) -> anyhow::Result<()> {
    todo!()
}

/// How closely and how patiently to look.
#[derive(Clone, clap::Args)]
#[group(id = "tuning-options")]
pub struct TuningArgs {
    /// The length of one point of the series that detection tests
    #[arg(long, value_name = "DURATION", default_value = "1m")]
    detect_step: String,
    /// How long a change must last before it is reported
    #[arg(long, value_name = "DURATION", default_value = "12m")]
    detect_hold: String,
    /// A threshold to alert on, such as 'gpu_temperature_celsius{service="train"} > 85 for 5m'
    #[arg(long = "rule", value_name = "RULE")]
    rules: Vec<String>,
}

impl TuningArgs {
    pub fn tuning(&self) -> anyhow::Result<warpwatch_alerts::Tuning> {
        let rules = self.rules.iter().map(String::as_str);
        warpwatch_alerts::Tuning::parse(&self.detect_step, &self.detect_hold, rules)
            .map_err(crate::output::usage)
    }
}
