//! Names the functions behind a fault, from its stacks.

use std::collections::BTreeMap;

use warpwatch_profile::{Frame, FrameKind, Profile};

use crate::Cause;
use crate::roles::is_own_code;

const MOST_CAUSES: usize = 5;
/// A function that accounts for less of the change is noise.
const SMALLEST: f64 = 0.05;

/// Each stack of a profile, root first, and its value.
pub fn stacks(profile: &Profile) -> impl Iterator<Item = (Vec<&Frame>, f64)> {
    profile.weights.iter().map(|(node, weight)| (profile.stacks.path(*node), weight.value as f64))
}

/// The frame that an engineer would look at: the innermost of the job's own code, or else of Python.
pub fn culprit<'a>(stack: &[&'a Frame]) -> Option<&'a Frame> {
    let innermost =
        |test: fn(&Frame) -> bool| stack.iter().rev().copied().find(|frame| test(frame));
    innermost(is_own_code)
        .or_else(|| innermost(|frame| frame.kind == FrameKind::Python))
        .or_else(|| innermost(|frame| !matches!(frame.kind, FrameKind::Marker | FrameKind::Linux)))
}

/// A profile, and what to divide its values by to compare it with another.
#[derive(Clone, Copy)]
pub struct Scaled<'a>(pub &'a Profile, pub f64);

/// The functions that cost more on one side than on another.
#[derive(Debug, Default)]
pub struct Growth {
    /// The largest first.
    pub causes: Vec<Cause>,
    /// The sum over all that grew, once scaled.
    pub amount: f64,
}

/// Compares the stacks that pass a test. With no baseline, all of a function's cost is growth.
pub fn growth(before: Option<Scaled>, after: Scaled, counts: impl Fn(&[&Frame]) -> bool) -> Growth {
    // By function and then by line: the cost before and after.
    let mut functions = BTreeMap::<_, BTreeMap<&Frame, [f64; 2]>>::new();
    for (side, Scaled(profile, scale)) in before.map(|one| (0, one)).into_iter().chain([(1, after)])
    {
        for (stack, value) in stacks(profile).filter(|(stack, _)| counts(stack)) {
            let Some(frame) = culprit(&stack) else { continue };
            let lines = functions.entry((&frame.name, &frame.file)).or_default();
            lines.entry(frame).or_default()[side] += value / scale;
        }
    }
    let rise = |[before, after]: [f64; 2]| after - before;
    let mut grown: Vec<_> = (functions.values())
        .filter_map(|lines| {
            let (frame, _) = lines.iter().max_by(|a, b| rise(*a.1).total_cmp(&rise(*b.1)))?;
            let costs = [0, 1].map(|side| lines.values().map(|costs| costs[side]).sum());
            (rise(costs) > 0.0).then_some((*frame, costs))
        })
        .collect();
    grown.sort_by(|a, b| rise(b.1).total_cmp(&rise(a.1)));
    let amount: f64 = grown.iter().map(|(_, costs)| rise(*costs)).sum();
    let total = |Scaled(profile, scale): Scaled| profile.total().value as f64 / scale;
    let baseline = before.map(total).filter(|total| *total > 0.0);
    let whole = baseline.unwrap_or_else(|| total(after));
    let causes = grown.into_iter().take(MOST_CAUSES).map(|(frame, costs)| Cause {
        frame: frame.to_string(),
        before: baseline.map(|_| costs[0] / whole),
        after: costs[1] / whole,
        explains: rise(costs) / amount,
    });
    let causes = causes.enumerate().filter(|(at, cause)| *at == 0 || cause.explains >= SMALLEST);
    Growth { causes: causes.map(|(_, cause)| cause).collect(), amount }
}

/// The largest functions of a profile that has no baseline.
pub fn largest(profile: &Profile) -> Vec<Cause> {
    growth(None, Scaled(profile, 1.0), |_| true).causes
}

/// A function that a rule names, at its costliest line.
pub fn function(profile: &Profile, name: &str) -> Option<Cause> {
    let is_named = |frame: &Frame| {
        let scope = frame.name.strip_suffix(name);
        scope.is_some_and(|scope| scope.is_empty() || scope.ends_with('.') || scope.ends_with("::"))
    };
    let mut lines = BTreeMap::<_, f64>::new();
    for (stack, value) in stacks(profile) {
        if let Some(frame) = stack.into_iter().rfind(|frame| is_named(frame)) {
            *lines.entry(frame).or_default() += value;
        }
    }
    let (frame, _) = lines.iter().max_by(|a, b| a.1.total_cmp(b.1))?;
    let after = lines.values().sum::<f64>() / profile.total().value.max(1) as f64;
    Some(Cause { frame: frame.to_string(), before: None, after, explains: 1.0 })
}

/// A profile from folded stacks and their seconds.
#[cfg(test)]
pub fn folded(stacks: &[(&str, f64)]) -> Profile {
    let mut profile = Profile::new(warpwatch_profile::ProfileType::Cpu);
    for (stack, seconds) in stacks {
        let frames: Vec<_> = stack.split(';').map(Frame::parse).collect();
        profile.add(
            &frames,
            warpwatch_profile::Weight { value: (seconds * 1e9) as u64, observations: 1 },
        );
    }
    profile
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_goes_to_the_innermost_own_function_and_not_to_a_line_that_only_moved() {
        let before = folded(&[
            ("main (/a.py:1);step (/a.py:10)", 24.0),
            ("main (/a.py:1);load (/a.py:20)", 8.0),
        ]);
        let after = folded(&[
            ("main (/a.py:1);step (/a.py:11)", 6.0),
            ("main (/a.py:1);load (/a.py:20)", 2.0),
            (
                "main (/a.py:1);load (/a.py:22);open (/env/site-packages/PIL/Image.py:3);read (libc.so.6)",
                4.0,
            ),
        ]);
        let growth = growth(Some(Scaled(&before, 4.0)), Scaled(&after, 1.0), |_| true);
        let frame = "load (/a.py:22)".into();
        assert_eq!(
            growth.causes,
            [Cause { frame, before: Some(0.25), after: 0.75, explains: 1.0 }]
        );
    }
}
