//! A comparison in a few sentences: what happened to the step, and what is to credit or blame.

use super::{Change, Comparison, Subject};
use crate::Nanos;
use crate::analysis::time::Part;
use crate::study::Class;

/// A time with its sign, as `+1.20 ms`.
fn signed(time: Nanos) -> String {
    if time > Nanos::ZERO { format!("+{time}") } else { time.to_string() }
}

impl Change {
    /// The part of the breakdown in which a kernel, copy or idle cause shows.
    fn part(&self) -> Part {
        match (self.kind, self.class) {
            (Subject::Idle, _) => Part::Idle,
            (Subject::Copy, _) => Part::Copies,
            (_, Some(Class::Communication)) => Part::Communication,
            _ => Part::Compute,
        }
    }

    fn describe(&self) -> String {
        let Self { name, change, verdict, .. } = self;
        let place = self.location.as_ref().map(|line| format!(" at {line}")).unwrap_or_default();
        match self.kind {
            Subject::Idle => format!("idle time caused by {name}{place} ({})", signed(*change)),
            _ => format!("{name}{place} ({}, {})", verdict.label(), signed(*change)),
        }
    }
}

impl Comparison {
    pub(super) fn sentences(&self) -> String {
        let Change { before, after, change, change_share, verdict, .. } = self.step_time;
        let subject = match (self.steps, self.stage) {
            (None, _) => "The trace".to_owned(),
            (_, None) => "A step".to_owned(),
            (_, Some(stage)) => format!("A {} step", stage.label()),
        };
        let mut sentences = Vec::new();
        if verdict.is_change() {
            let percent = change_share.map(|share| format!(", {:+.1}%", 100.0 * share));
            let (way, noun) =
                if change > Nanos::ZERO { ("slower", "loss") } else { ("faster", "gain") };
            sentences.push(format!(
                "{subject} is {way}: {after} against {before} ({}{}).",
                signed(change),
                percent.unwrap_or_default()
            ));
            sentences.push(match self.main_cause() {
                Some(cause) => format!("The largest part of the {noun} is {cause}."),
                None => format!("No one part accounts for the {noun}."),
            });
        } else {
            let verdict = verdict.label();
            sentences.push(format!("{subject} takes {after} against {before}: {verdict}."));
        }
        sentences.push(self.kernel_work());
        sentences.join(" ")
    }

    /// The part comes first: a kernel that only changed its name is a large loss and a large gain,
    /// and explains nothing.
    fn main_cause(&self) -> Option<String> {
        let agrees = |one: &&Change| {
            one.verdict.is_change() && one.change.0.signum() == self.step_time.change.0.signum()
        };
        let part = self.breakdown.iter().filter(agrees).max_by_key(|part| part.size());
        let is_in_part = |one: &&Change| part.is_none_or(|part| one.part().label() == part.name);
        let single = self.changes.iter().filter(agrees).find(is_in_part);
        match (part, single) {
            (Some(part), Some(single)) if single.size() < part.size().per(2) => Some(format!(
                "{} ({}), led by {}",
                part.name,
                signed(part.change),
                single.describe()
            )),
            (_, Some(single)) => Some(single.describe()),
            (part, None) => part.map(|part| format!("{} ({})", part.name, signed(part.change))),
        }
    }

    fn kernel_work(&self) -> String {
        let Change { before, after, verdict, .. } = self.kernel_time;
        let kernels = self.changes.iter().filter(|one| one.kind == Subject::Kernel).count();
        if !self.kernel_work_changed {
            format!("There is no change in kernel work: {after} against {before}.")
        } else if verdict.is_change() {
            format!("Kernel time went from {before} to {after}.")
        } else {
            let noun = if kernels == 1 { "kernel" } else { "kernels" };
            format!(
                "{kernels} {noun} changed, and all kernel time did not: {after} against {before}."
            )
        }
    }
}
