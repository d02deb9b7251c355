//! The message that an engineer reads.

use warpwatch_profile::time::Time;
use warpwatch_profile::{Frame, FrameKind, ProfileType};

use crate::{Kind, Regression, Separator};

const LONGEST_NAME: usize = 120;

/// A share as a percentage, with a decimal only where it matters.
pub fn percent(share: f64) -> String {
    format!("{:.*}%", usize::from(share.abs() < 0.0995), 100.0 * share)
}

/// The time of day, and the date too if that is not the day of `now`.
pub fn clock(time: Time, now: Time) -> String {
    let (text, today) = (time.to_string(), now.to_string());
    let date = if text[..10] == today[..10] { String::new() } else { format!("{} ", &text[..10]) };
    format!("{date}{} UTC", &text[11..16])
}

/// A frame as prose has it: `log_metrics` (trainer.py:212).
pub fn mention(frame: &Frame) -> String {
    let mut name: String = frame.name.chars().take(LONGEST_NAME).collect();
    if name.len() < frame.name.len() {
        name.push('…');
    }
    let file = frame.file.rsplit('/').next().unwrap_or_default();
    match (frame.kind, frame.line) {
        (FrameKind::Gpu, _) => format!("the kernel `{name}`"),
        _ if file.is_empty() => format!("`{name}`"),
        (_, 0) => format!("`{name}` ({file})"),
        (_, line) => format!("`{name}` ({file}:{line})"),
    }
}

/// What a type measures, to follow "more" or a percentage.
pub fn measure(profile_type: ProfileType) -> &'static str {
    match profile_type {
        ProfileType::Cpu => "CPU time",
        ProfileType::OffCpu => "blocked time",
        ProfileType::GpuWait => "time waiting for the GPU",
        ProfileType::GpuTime => "GPU time",
        ProfileType::GpuLaunches => "kernel launches",
        ProfileType::GpuCopy => "copied bytes",
        ProfileType::GpuAlloc => "allocated device memory",
        ProfileType::Collectives => "collective traffic",
    }
}

fn circumstance(separator: &Separator) -> String {
    match (separator.name.as_str(), &separator.before, separator.after.as_str()) {
        ("version", Some(_), after) => format!(", when version {after} rolled out"),
        (name, Some(_), "") => format!(", when {name} was unset"),
        (name, Some(before), after) => format!(", when {name} changed from {before} to {after}"),
        (name, None, after) => format!(", where {name} is {after}"),
    }
}

/// What the first cause does, to follow its name.
pub fn deed(kind: Kind, is_new: bool, has_pace: bool, profile_type: ProfileType) -> String {
    match kind {
        Kind::NewSync if has_pace => "now waits on the GPU every step".into(),
        Kind::NewSync => "now waits on the GPU".into(),
        Kind::StarvedGpu => "leaves the GPU waiting for the data loader".into(),
        Kind::GilContention => "waits for the GIL".into(),
        Kind::GarbageCollection => "pauses for garbage collection".into(),
        Kind::GraphFallback => {
            "costs more, since graph replay has fallen back to eager launches".into()
        }
        _ if is_new => "is new".into(),
        _ => format!("accounts for more {}", measure(profile_type)),
    }
}

/// How much worse, since when, and what else changed then. `measured_in` is what `cost` is a share of.
pub fn headline(regression: &Regression, measured_in: ProfileType) -> String {
    let Regression { service, separators, slowdown, .. } = regression;
    let cost = percent(regression.cost.unwrap_or(0.0));
    let worse = match (slowdown, measured_in) {
        (Some(slowdown), _) => format!("has been {} slower", percent(*slowdown)),
        (None, ProfileType::OffCpu | ProfileType::GpuWait) => {
            format!("has lost another {cost} of its time to waiting")
        }
        (None, _) => format!("has used {cost} more {} for the same work", measure(measured_in)),
    };
    let since = clock(regression.started_at, regression.detected_at);
    match separators.first() {
        Some(Separator { before: Some(old), after, .. }) if regression.is_side_by_side() => {
            format!("Version {after} of {service} {worse} beside version {old} since {since}.")
        }
        first => format!(
            "{service} {worse} since {since}{}.",
            first.map(circumstance).unwrap_or_default()
        ),
    }
}
