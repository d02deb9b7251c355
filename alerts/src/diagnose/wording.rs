//! Figures and names as a message gives them.

use std::collections::BTreeSet;

use warpwatch_profile::time::Time;
use warpwatch_profile::{Frame, FrameKind};

/// Such as `14:32 UTC`.
pub fn time(time: Time) -> String {
    format!("{} UTC", time.to_string().get(11..16).unwrap_or_default())
}

pub fn percent(share: f64) -> String {
    format!("{:.*}%", usize::from(share > 0.0 && share < 0.095), share * 100.0)
}

/// With three digits or more.
pub fn number(value: f64) -> String {
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 9.0) as usize;
    let text = format!("{value:.decimals$}");
    if decimals == 0 { text } else { text.trim_end_matches('0').trim_end_matches('.').to_owned() }
}

pub fn bytes(count: f64) -> String {
    match count / f64::from(1 << 20) {
        mebibytes if mebibytes < 1024.0 => format!("{mebibytes:.0} MiB"),
        mebibytes => format!("{:.1} GiB", mebibytes / 1024.0),
    }
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.0} minutes", seconds / 60.0),
        ..172_800.0 => format!("{:.0} hours", seconds / 3600.0),
        _ => format!("{:.0} days", seconds / 86_400.0),
    }
}

/// The distinct values that are not empty, with 9 before 10.
pub fn distinct<'a>(values: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let sorted: BTreeSet<_> = values.into_iter().map(|value| (value.len(), value)).collect();
    sorted.into_iter().filter(|(length, _)| *length > 0).map(|(_, value)| value).collect()
}

/// Such as `rank 3`, `ranks 3 and 4`, or `16 ranks`.
pub fn named(noun: &str, values: &[&str]) -> Option<String> {
    Some(match values {
        [] => return None,
        [one] => format!("{noun} {one}"),
        [rest @ .., last] if rest.len() < 4 => format!("{noun}s {} and {last}", rest.join(", ")),
        _ => format!("{} {noun}s", values.len()),
    })
}

/// A frame in its folded form, as `` `log_metrics` (trainer.py:212) ``.
pub fn frame(folded: &str) -> String {
    let frame = Frame::parse(folded);
    let file = frame.file.rsplit('/').next().unwrap_or_default();
    match frame.kind {
        FrameKind::Python if frame.line > 0 => format!("`{}` ({file}:{})", frame.name, frame.line),
        FrameKind::Python | FrameKind::Native => format!("`{}` ({file})", frame.name),
        _ => format!("`{}`", frame.name),
    }
}
