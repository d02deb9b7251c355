//! GPUs whose clocks are held down by heat or power. A host's are one regression.

use std::cell::RefCell;
use std::collections::BTreeMap;

use warpwatch_profile::ProfileType;
use warpwatch_store::StoreError;

use super::clock::Clock;
use super::feed::Feed;
use super::line::{Line, mean, median};
use super::look::{Look, on_its_hosts};
use super::place::{self, Place};
use super::wording::percent;
use crate::{Kind, Regression};

/// The feed's columns. The reasons come first, the most telling before the rest.
pub const METRICS: [&str; 8] = [
    "gpu_throttle_hw_thermal_ratio",
    "gpu_throttle_sw_thermal_ratio",
    "gpu_throttle_power_brake_ratio",
    "gpu_throttle_hw_slowdown_ratio",
    "gpu_throttle_power_cap_ratio",
    "gpu_sm_clock_hertz",
    "gpu_utilization_ratio",
    "gpu_memory_total_bytes",
];
const POWER_CAP: usize = 4;
const CLOCK: usize = 5;
const UTILIZATION: usize = 6;
const MEMORY: usize = 7;

/// What each reason is called, and what to do about it.
const REASONS: [(&str, &str); 5] = [
    ("heat (the hardware's slowdown)", "Check the host's fans and airflow, or drain it."),
    ("heat", "Check the host's fans and airflow, or drain it."),
    ("the power brake", "Check the host's power supplies, or drain it."),
    ("a hardware slowdown", "Check the host's cooling and power supplies, or drain it."),
    ("a power cap", "Compare the power limit with other GPUs' (`nvidia-smi -q -d POWER`)."),
];

/// The share of readings with a fault, and the share of its peers' clock under a power cap.
#[derive(Clone, Copy)]
struct Limits(f64, f64);
const THROTTLED: Limits = Limits(0.2, 0.8);
const NOT_CLEAR: Limits = Limits(0.05, 0.9);

/// A service's GPUs, and the clock that each model holds under load.
struct Fleet<'a> {
    lines: &'a [Line],
    /// By model and step. It is filled as it is needed, which for most steps is never.
    clocks: RefCell<BTreeMap<(Model<'a>, i64), Option<f64>>>,
}

/// NVML's figures name no model, but the exact size of the memory tells models apart. Without
/// that, the GPUs of one host are taken to be alike.
type Model<'a> = Result<u64, &'a str>;

fn model(line: &Line, step: i64) -> Model<'_> {
    line.at(MEMORY, step)
        .map(|bytes| (bytes / 1e6).round() as u64)
        .ok_or_else(|| line.label("host"))
}

/// The largest share of readings with a reason other than the power cap.
fn fault(line: &Line, step: i64) -> Option<f64> {
    (0..POWER_CAP).filter_map(|reason| line.at(reason, step)).reduce(f64::max)
}

impl<'a> Fleet<'a> {
    fn new(lines: &'a [Line]) -> Self {
        Self { lines, clocks: RefCell::default() }
    }

    /// The median clock of the busy GPUs of this one's model that have no fault. An idle GPU is
    /// no measure, since it boosts higher than any can under load.
    fn usual_clock(&self, line: &'a Line, step: i64) -> Option<f64> {
        let own = model(line, step);
        let is_peer = |peer: &&Line| {
            model(peer, step) == own
                && peer.at(UTILIZATION, step).is_none_or(|share| share >= 0.5)
                && fault(peer, step).is_none_or(|share| share < THROTTLED.0)
        };
        let clocks = || self.lines.iter().filter(is_peer).filter_map(|peer| peer.at(CLOCK, step));
        *self.clocks.borrow_mut().entry((own, step)).or_insert_with(|| median(clocks()))
    }

    fn is_slow(&self, line: &'a Line, step: i64, limits: Limits) -> Option<bool> {
        let (fault, capped) = (fault(line, step), line.at(POWER_CAP, step));
        fault.or(capped)?;
        // Every busy GPU meets its power cap, so that counts only with a low clock.
        let is_behind = || Some(line.at(CLOCK, step)? < limits.1 * self.usual_clock(line, step)?);
        Some(
            fault.is_some_and(|share| share >= limits.0)
                || (capped.is_some_and(|share| share >= 0.5) && is_behind() == Some(true)),
        )
    }
}

/// One throttled GPU over the last hold.
struct Throttled<'a> {
    line: &'a Line,
    onset: i64,
    /// A column.
    reason: usize,
    /// Its clock, and that of its peers or else its own before the onset, if they clearly differ.
    clocks: Option<[f64; 2]>,
}

fn find(lines: &[Line], clock: Clock) -> Vec<Throttled<'_>> {
    let (fleet, steps) = (Fleet::new(lines), clock.holds(1));
    let throttled = lines.iter().filter_map(|line| {
        let onset = clock.lasted(|step| fleet.is_slow(line, step, THROTTLED))?;
        let share = |reason| line.mean(reason, steps.clone()).unwrap_or_default();
        let reason =
            (0..POWER_CAP).find(|reason| share(*reason) >= THROTTLED.0 / 2.0).unwrap_or(POWER_CAP);
        let usual = mean(steps.clone().filter_map(|step| fleet.usual_clock(line, step)))
            .or_else(|| median(line.values(CLOCK, onset - clock.hold..onset)));
        let clocks =
            line.mean(CLOCK, steps.clone()).zip(usual).filter(|(own, usual)| *own < 0.97 * usual);
        Some(Throttled { line, onset, reason, clocks: clocks.map(Into::into) })
    });
    throttled.collect()
}

fn has_cleared<'a>(lines: &'a [Line], of_host: &[&'a Line], clock: Clock) -> bool {
    let fleet = Fleet::new(lines);
    let is_clear =
        |step| of_host.iter().filter_map(|line| Some(!fleet.is_slow(line, step, NOT_CLEAR)?)).min();
    clock.lasted(is_clear).is_some()
}

pub(super) async fn review(look: &mut Look<'_>, devices: &Feed) -> Result<(), StoreError> {
    let (Some(lines), clock) = (devices.lines(), look.clock) else { return Ok(()) };
    for open in look.open(Kind::GpuThrottling) {
        let of_host = on_its_hosts(lines, open);
        let cleared = has_cleared(lines, &of_host, clock);
        look.settle(open, &of_host, cleared.then_some("the GPUs are no longer throttled"));
    }
    let mut hosts = BTreeMap::<_, Vec<_>>::new();
    for gpu in find(lines, clock) {
        hosts.entry(gpu.line.label("host")).or_default().push(gpu);
    }
    for (host, mut gpus) in hosts {
        let subject = format!("host {host}");
        if !look.is_known(Kind::GpuThrottling, &subject) {
            gpus.sort_by_key(|gpu| (gpu.reason, gpu.onset));
            let regression = report(look, lines, &gpus, subject).await?;
            look.review.began.push(regression);
        }
    }
    Ok(())
}

async fn report(
    look: &Look<'_>,
    lines: &[Line],
    gpus: &[Throttled<'_>],
    subject: String,
) -> Result<Regression, StoreError> {
    let steps = look.clock.holds(1);
    let faulty: Vec<_> = gpus.iter().map(|gpu| gpu.line).collect();
    let live: Vec<_> = lines.iter().filter(|line| line.is_live(look.clock)).collect();
    // A profile's `gpu` label need not be NVML's index, so the diff is by host.
    let mut place = Place::new(look.selector, &faulty, &live, &["host"]);
    place.separators =
        ["host", "gpu"].iter().flat_map(|name| place::separators(&faulty, name)).collect();
    let onset = gpus.iter().map(|gpu| gpu.onset).min().unwrap_or(steps.start);
    let what = (ProfileType::GpuWait, Kind::GpuThrottling, subject);
    let mut regression = look.begin_at(what, onset, place, &faulty);

    for gpu in gpus.iter().take(8) {
        let names = ["gpu_temperature_celsius", "gpu_power_limit_watts"];
        let [heat, limit] = look.device_means(gpu.line, names, &steps).await?;
        let figures = [
            gpu.line
                .mean(gpu.reason, steps.clone())
                .map(|share| format!("in {} of readings", percent(share))),
            gpu.clocks.map(|[own, usual]| {
                format!("at {:.0} MHz against a usual {:.0} MHz", own / 1e6, usual / 1e6)
            }),
            heat.map(|degrees| format!("at {degrees:.0} °C")),
            limit.map(|watts| format!("with a limit of {watts:.0} W")),
        ];
        let figures = figures.into_iter().flatten().collect::<Vec<_>>().join(", ");
        let (index, reason) = (gpu.line.label("gpu"), REASONS[gpu.reason].0);
        regression.evidence.push(format!("GPU {index} was held down by {reason} {figures}."));
    }
    let losses: Vec<_> =
        gpus.iter().filter_map(|gpu| gpu.clocks).map(|[own, usual]| 1.0 - own / usual).collect();
    let mut slower = String::new();
    if let Some(worst) = losses.iter().copied().reduce(f64::max) {
        let lost: f64 = losses.iter().sum();
        regression.cost = Some(lost / live.len().max(gpus.len()) as f64);
        regression.gpu_hours_per_day = Some(lost * 24.0);
        regression.evidence.push(
            "The cost counts only these GPUs' lost cycles. Ranks in lockstep with them lose time too.".into(),
        );
        let bound = if losses.len() > 1 { "up to " } else { "" };
        slower = format!(", to a clock {bound}{} below the usual", percent(worst));
    }
    let (reason, fix) = REASONS[gpus[0].reason];
    regression.summary = format!(
        "{}: {reason} has been throttling {} {}{slower}. {fix}",
        look.service,
        place::describe(&faulty),
        look.since(&regression),
    );
    Ok(regression)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Clock = Clock { step_millis: 60_000, hold: 12, end: 40 };

    /// Eight GPUs at their power cap, after a change to each one's figures at each step.
    fn host(change: impl Fn(u32, i64, &mut [f64; 8])) -> Vec<Line> {
        let mut random = fastrand::Rng::with_seed(3);
        let gpu = |gpu| {
            Line::drawn(&format!("host='a',gpu='{gpu}'"), 0..NOW.end, |step| {
                let mut figures = [0.0, 0.0, 0.0, 0.0, 0.9, 1.6e9 + 2e8 * random.f64(), 0.95, 85e9];
                change(gpu, step, &mut figures);
                figures
            })
        };
        (0..8).map(gpu).collect()
    }

    fn found(lines: &[Line]) -> Vec<(&str, i64, &str)> {
        find(lines, NOW)
            .iter()
            .map(|gpu| (gpu.line.label("gpu"), gpu.onset, METRICS[gpu.reason]))
            .collect()
    }

    #[test]
    fn heat_counts_by_itself_and_a_power_cap_with_a_low_clock() {
        let lines = host(|gpu, step, figures| match gpu {
            1 if step >= 20 => (figures[1], figures[CLOCK]) = (0.7, 0.85e9),
            2 => (figures[2], figures[3]) = (1.0, 1.0),
            6 => figures[CLOCK] = 1.1e9,
            _ => {}
        });
        assert_eq!(
            found(&lines),
            [("1", 20, METRICS[1]), ("2", 0, METRICS[2]), ("6", 0, METRICS[4])]
        );
        let [own, usual] = find(&lines, NOW)[0].clocks.unwrap();
        assert!((own / usual - 0.5).abs() < 0.02, "{own} {usual}");
    }

    #[test]
    fn look_alikes_stay_quiet() {
        type Change = fn(u32, i64, &mut [f64; 8]);
        let cases: [(&str, Change); 5] = [
            ("all at their cap", |_, _, _| {}),
            ("a hot moment", |_, step, figures| figures[1] = f64::from(step > 33)),
            ("idle", |gpu, _, figures| {
                if gpu == 0 {
                    (figures[POWER_CAP], figures[CLOCK]) = (0.0, 2e8);
                }
            }),
            ("another model", |gpu, _, figures| {
                if gpu == 0 {
                    (figures[MEMORY], figures[CLOCK]) = (42e9, 1e9);
                }
            }),
            ("the only busy one", |gpu, _, figures| {
                if gpu > 0 {
                    (figures[POWER_CAP], figures[UTILIZATION], figures[CLOCK]) = (0.0, 0.1, 2.4e9);
                }
            }),
        ];
        for (name, change) in cases {
            assert_eq!(found(&host(change)), [], "{name}");
        }
    }

    #[test]
    fn it_clears_only_well_below_the_limit_and_with_data() {
        for (later, cleared) in [(0.0, true), (0.1, false), (f64::NAN, false)] {
            let lines = host(|_, step, figures| {
                figures[..=POWER_CAP].fill(if step < 25 { 1.0 } else { later });
            });
            assert_eq!(has_cleared(&lines, &Vec::from_iter(&lines), NOW), cleared, "{later}");
        }
    }
}
