//! Measures regression detection. The exit status is 1 on a missed target.

#![allow(
    clippy::cast_precision_loss,
    clippy::cast_possible_truncation,
    clippy::cast_possible_wrap,
    clippy::cast_sign_loss,
    reason = "counts are small"
)]

mod labelled;
mod noise;
mod program;
mod service;
mod source;
mod trials;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use crate::program::Program;
use crate::trials::{BANDS, Found, Outcome, SHIFTS, Trial};

/// Measures regression detection on a simulated service, and its change-point test on labelled series.
#[derive(Parser)]
#[command(name = "scripts/bench detection")]
struct Options {
    /// The first service's seed. Those below 1,000 are for tuning, and no figure is reported from them.
    #[arg(long, default_value_t = 1000)]
    seed: u64,
    #[arg(long, default_value_t = 20)]
    services: u64,
    /// How long each service is followed
    #[arg(long, default_value_t = 5)]
    days: usize,
    /// At how many moments of each service regressions are planted
    #[arg(long, default_value_t = 3)]
    moments: usize,
    /// Multiplies all noise but that of sampling
    #[arg(long, default_value_t = 1.0)]
    noise: f64,
    /// A folder that holds changepoint/rtt
    #[arg(long, env = "WARPWATCH_CORPUS")]
    corpus: Option<PathBuf>,
    /// Print each trial that went wrong
    #[arg(long)]
    verbose: bool,
}

/// The percentage of some trials that have a property.
fn percent<'a>(trials: impl Iterator<Item = &'a Trial>, has: impl Fn(&Found) -> bool) -> f64 {
    let trials: Vec<_> = trials.collect();
    100.0 * trials.iter().filter(|trial| trial.found.as_ref().is_some_and(&has)).count() as f64
        / trials.len() as f64
}

fn verdict(what: &str, is_met: bool) -> bool {
    println!("{what}: {}", if is_met { "met" } else { "MISSED" });
    is_met
}

fn report(Outcome { false_alerts, trials }: &Outcome, days: usize) -> bool {
    let of_shift = |which: usize| {
        trials.iter().filter(move |trial| trial.shift.total_cmp(&SHIFTS[which]).is_eq())
    };
    println!(
        "Found within six hours, of {} trials in each cell, by the share that the function held",
        of_shift(0).count() / BANDS.len()
    );
    println!("shift      new  0.1-2%    2-8%   8-20%     all  median minutes  true cause first");
    for (which, shift) in SHIFTS.iter().enumerate() {
        print!("{:4.1}% ", 100.0 * shift);
        (0..BANDS.len()).for_each(|band| {
            print!(
                "{:7.1}%",
                percent(of_shift(which).filter(|trial| trial.band == band), |_| true)
            );
        });
        let mut minutes: Vec<_> =
            of_shift(which).filter_map(|trial| Some(trial.found.as_ref()?.minutes)).collect();
        minutes.sort_unstable();
        let right =
            percent(of_shift(which).filter(|trial| trial.found.is_some()), |found| found.is_right);
        println!(
            "{:7.1}%{:16}{right:17.1}%",
            percent(of_shift(which), |_| true),
            minutes.get(minutes.len() / 2).unwrap_or(&0)
        );
    }
    let [cyclic, even] = [true, false]
        .map(|is| percent(of_shift(2).filter(|trial| trial.is_cyclic == is), |_| true));
    println!(
        "0.5% shifts found in functions with a daily cycle of their own: {cyclic:.1}%; in others: {even:.1}%"
    );
    for alert in false_alerts {
        println!("False: {alert}");
    }
    let found = || trials.iter().filter(|trial| trial.found.is_some());
    let (right, exact) =
        (percent(found(), |found| found.is_right), percent(found(), |found| found.is_exact));
    let [quickly, quickly_of_all] = [true, false].map(|only_working| {
        percent(of_shift(0).filter(|trial| trial.was_working || !only_working), |found| {
            found.minutes <= 15
        })
    });
    let [two, half] = [1, 2].map(|which| percent(of_shift(which), |_| true));
    let verdicts = [
        verdict(&format!("2% shifts found: {two:.1}% (target 95%)"), two >= 95.0),
        verdict(&format!("0.5% shifts found: {half:.1}% (target 80%)"), half >= 80.0),
        verdict(
            &format!(
                "True cause first: {right:.1}%, and {exact:.1}% by its very name (target 90%)"
            ),
            right >= 90.0,
        ),
        verdict(
            &format!(
                "5% shifts found within 15 minutes: {quickly:.1}% where the service worked throughout them, {quickly_of_all:.1}% of all (target 95% of the first)"
            ),
            quickly >= 95.0,
        ),
        verdict(
            &format!(
                "False alerts: {} in {days} quiet service-days (target 1 in 100)",
                false_alerts.len()
            ),
            100 * false_alerts.len() <= days,
        ),
    ];
    !verdicts.contains(&false)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<ExitCode> {
    let options = Options::parse();
    for hold in [3, 12] {
        let Some(corpus) = &options.corpus else { continue };
        let labelled::Score { labelled, found, matched } =
            labelled::score(&corpus.join("changepoint/rtt"), hold)?;
        let [precision, recall] = [found, labelled].map(|all| 100.0 * matched as f64 / all as f64);
        println!(
            "Labelled latencies, hold {hold}: {found} changes found of {labelled}; precision {precision:.1}%, recall {recall:.1}%"
        );
    }
    let (programs, mut all) = ([true, false].map(Program::new), Outcome::default());
    for seed in options.seed..options.seed + options.services {
        let outcome = trials::run(
            &programs[(seed % 2) as usize],
            seed,
            (options.days, options.moments),
            options.noise,
        )
        .await;
        for Trial { shift, band, planted, found, was_working, .. } in
            outcome.trials.iter().filter(|_| options.verbose)
        {
            match found {
                Some(found)
                    if found.is_right && (*shift < 0.05 || found.minutes <= 15 || !was_working) => {
                }
                Some(found) => println!(
                    "seed {seed}, {shift} in band {band}: {:.70} {} as {:.90} after {}",
                    planted.0, planted.1, found.first_cause, found.minutes
                ),
                None => println!("seed {seed}, {shift} in band {band}: missed {:.70}", planted.0),
            }
        }
        all.false_alerts.extend(outcome.false_alerts);
        all.trials.extend(outcome.trials);
    }
    Ok(if report(&all, options.services as usize * options.days) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
