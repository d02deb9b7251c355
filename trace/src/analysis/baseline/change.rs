//! One figure in both runs.

use serde::Serialize;

use super::digest::{Key, Measure, PARTS};
use super::noise::Test;
use crate::Nanos;
use crate::analysis::time::CauseKind;
use crate::study::Class;

/// Launches explain a change if they alone would give this share of it.
const EXPLAINED_SHARE: f64 = 0.5;

/// What a figure measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    /// A step, or all its kernels.
    Total,
    /// A part of the time breakdown.
    Part,
    /// The kernels of one class.
    Class,
    /// Idle time with one cause.
    Idle,
    /// One kernel.
    Kernel,
    /// One kind of copy or memset.
    Copy,
}

/// What became of a figure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// The difference is too small to matter.
    NoChange,
    /// The difference would matter, but the steps vary by as much.
    WithinNoise,
    /// It takes longer.
    Slower,
    /// It takes less time.
    Faster,
    /// It takes longer because it runs more often.
    MoreLaunches,
    /// It takes less time because it runs less often.
    FewerLaunches,
    /// Only this run has it.
    New,
    /// Only the baseline has it.
    Gone,
}

impl Verdict {
    /// Whether it is more than noise.
    pub fn is_change(self) -> bool {
        !matches!(self, Self::NoChange | Self::WithinNoise)
    }

    /// Its name in a report.
    pub fn label(self) -> &'static str {
        match self {
            Self::NoChange => "no change",
            Self::WithinNoise => "within noise",
            Self::Slower => "longer",
            Self::Faster => "shorter",
            Self::MoreLaunches => "more launches",
            Self::FewerLaunches => "fewer launches",
            Self::New => "new",
            Self::Gone => "gone",
        }
    }
}

/// A time per step in both runs.
#[derive(Clone, Debug, Serialize)]
pub struct Change {
    /// What it measures.
    pub kind: Subject,
    /// The kernel, cause, class or part.
    pub name: String,
    /// The kind of an idle cause.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<CauseKind>,
    /// The class of a kernel.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<Class>,
    /// The line of model code behind it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
    /// What became of it.
    pub verdict: Verdict,
    /// Its time in the baseline.
    #[serde(rename = "before_us")]
    pub before: Nanos,
    /// Its time in this run.
    #[serde(rename = "after_us")]
    pub after: Nanos,
    /// The second less the first.
    #[serde(rename = "change_us")]
    pub change: Nanos,
    /// That as a share of the baseline's time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub change_share: Option<f64>,
    /// How large a difference the steps' own variation explains. None without steps to tell.
    #[serde(rename = "noise_us", skip_serializing_if = "Option::is_none")]
    pub noise: Option<Nanos>,
    /// Its launches a step in the baseline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launches_before: Option<f64>,
    /// Its launches a step in this run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launches_after: Option<f64>,
}

impl Change {
    /// Compares what the baseline and this run have under a key.
    pub(super) fn new(key: &Key, sides: [Option<&Measure>; 2], test: Test) -> Self {
        let known = sides[1].or(sides[0]);
        let shown =
            |name: &String| known.and_then(|own| own.short_name.as_ref()).unwrap_or(name).clone();
        let (kind, name) = match key {
            Key::Step => (Subject::Total, "step time".into()),
            Key::KernelTime => (Subject::Total, "kernel time".into()),
            Key::Part(at) => (Subject::Part, PARTS[*at].label().into()),
            Key::Class(class) => (Subject::Class, class.label().into()),
            Key::Idle(_, name) => (Subject::Idle, name.clone()),
            Key::Kernel(name) => (Subject::Kernel, shown(name)),
            Key::Copy(name) => (Subject::Copy, shown(name)),
        };
        let times = sides.map(|side| side.map(|own| own.time).unwrap_or_default());
        let launches = sides.map(|side| side.map_or(0.0, |own| own.launches));
        let is_launched = launches.iter().any(|count| *count > 0.0);
        let (difference, noise) = (times[1].mean - times[0].mean, test.noise(times));
        let is_single = matches!(kind, Subject::Kernel | Subject::Copy);
        let is_recount = is_single
            && (launches[1] / launches[0] - 1.0) * times[0].mean / difference >= EXPLAINED_SHARE;
        let verdict = match sides {
            _ if !test.is_material(times) => Verdict::NoChange,
            _ if noise.is_some_and(|noise| difference.abs() <= noise) => Verdict::WithinNoise,
            [None, _] => Verdict::New,
            [_, None] => Verdict::Gone,
            _ if is_recount && difference > 0.0 => Verdict::MoreLaunches,
            _ if is_recount => Verdict::FewerLaunches,
            _ if difference > 0.0 => Verdict::Slower,
            _ => Verdict::Faster,
        };
        let [before, after] = times.map(|time| Nanos::from_f64(time.mean));
        Self {
            kind,
            name,
            cause: if let Key::Idle(cause, _) = key { Some(*cause) } else { None },
            class: known.and_then(|own| own.class),
            location: sides.iter().rev().find_map(|side| side.as_ref()?.line.clone()),
            verdict,
            before,
            after,
            change: after - before,
            change_share: (after - before).share_of(before),
            noise: noise.map(Nanos::from_f64),
            launches_before: is_launched.then_some(launches[0]),
            launches_after: is_launched.then_some(launches[1]),
        }
    }

    /// How far it moved, either way.
    pub(super) fn size(&self) -> Nanos {
        self.change.max(-self.change)
    }
}
