//! Turns a verdict into a regression, with its evidence and what else changed.

use warpwatch_profile::time::Time;
use warpwatch_profile::{Frame, FrameKind, ProfileType};
use warpwatch_store::{Scope, StoreError};

use super::causes::{Culprit, causes};
use super::history::{History, range};
use super::judge::{Sides, TIMES, Verdict};
use super::kernels::{Launches, Pace};
use super::words::{deed, headline, measure, mention, percent};
use super::{PACE, Source, separators};
use crate::diagnose::gpu_count;
use crate::{Cause, Kind, Regression, Side};

/// A smaller change of pace is within its error.
const LEAST_SLOWDOWN: f64 = 0.01;

/// GPU time that is lost in a day when some GPUs spend a share of their time in vain.
pub fn gpu_hours(gpus: usize, wasted: f64) -> Option<f64> {
    (gpus > 0).then(|| 24.0 * gpus as f64 * wasted.clamp(0.0, 1.0))
}

fn growth(culprit: &Culprit, of: ProfileType) -> String {
    let Culprit { frame, before, credit, caller, .. } = culprit;
    let whole =
        if matches!(of, ProfileType::OffCpu | ProfileType::GpuWait) { "time" } else { measure(of) };
    let under =
        caller.as_ref().map(|(line, _)| format!(", under {},", mention(line))).unwrap_or_default();
    format!(
        "For the same work, {}{under} went from {} to {} of the job's earlier {whole}.",
        mention(frame),
        percent(*before),
        percent(before + credit)
    )
}

fn pace_evidence(Pace { marker, rates, .. }: &Pace) -> String {
    let [old, new] = rates.map(|rate| 1e3 / rate);
    format!(
        "A step took {old:.1} ms before and {new:.1} ms after, going by {}, which is launched once a step.",
        mention(marker)
    )
}

/// The Python function that gained most CPU time, which is what holds a GIL that others wait for.
fn gil_holder(history: &History, sides: &Sides) -> Option<Culprit> {
    let found = sides.contrast(history, ProfileType::Cpu, None)?.culprit(None, |_| true)?;
    match &found.caller {
        Some((line, _)) if found.frame.kind != FrameKind::Python => {
            Some(Culprit { frame: line.clone(), ..found })
        }
        _ => Some(found),
    }
}

/// What the launches add to a verdict. It may change its kind, and then says what the cause is.
fn add_launches(regression: &mut Regression, launches: &Launches<'_>, rate: f64) -> Option<String> {
    regression.evidence.extend(launches.total());
    let is_plain = regression.kind == Kind::CostlierFunction;
    if let Some(evidence) = launches.graph_fallback(rate) {
        regression.evidence.push(evidence);
        regression.kind = if is_plain { Kind::GraphFallback } else { regression.kind };
        return None;
    }
    let [old, new] = launches.replacement(rate)?;
    let replaced = format!("{} now runs in place of {}", mention(new), mention(old));
    regression.evidence.push(format!("About as often, {replaced}."));
    // Only a slower device can be put down to a kernel.
    (is_plain && matches!(regression.r#type, ProfileType::GpuWait | ProfileType::GpuTime))
        .then_some(())?;
    regression.kind = Kind::KernelReplaced;
    let (frame, first) = (new.to_string(), regression.causes[0].clone());
    if first.frame != frame {
        regression.causes.insert(
            0,
            Cause {
                frame,
                before: None,
                after: first.after - first.before.unwrap_or(0.0),
                ..first
            },
        );
    }
    Some(replaced)
}

/// `by_pace` says that it was found as a slower step, which is then what must return for it to end.
pub async fn report(
    history: &History,
    source: &impl Source,
    (service, started_at): (&str, Time),
    sides: &Sides,
    (verdict, by_pace): (&Verdict, bool),
) -> Result<Regression, StoreError> {
    // Runs are compared near the change, so that an earlier or later deploy is not blamed.
    let [before, after] = [0, 1]
        .map(|side| Scope { selector: sides.selectors[side].clone(), range: sides.ranges[side] });
    let near = history
        .holds(3)
        .max((after.range.to().unix_millis() - after.range.from().unix_millis()) / 2);
    let end = before.range.to().unix_millis();
    let lately = Scope {
        range: range(before.range.from().unix_millis().max(end - near), end),
        ..before.clone()
    };
    let (old_runs, new_runs) = (source.runs(&lately).await?, source.runs(&after).await?);
    let costs = source.series_sums(verdict.measured_in, &after, &verdict.stacks).await?;

    let (first, launches) = (&verdict.culprits[0], Launches::new(&history.functions, sides.both()));
    let has_gpu = sides.sums[1].total(ProfileType::GpuLaunches) > 0.0;
    let kind = if verdict.kind == Kind::StarvedGpu && !has_gpu {
        Kind::CostlierFunction
    } else {
        verdict.kind
    };
    let has_type = history.tracks.contains_key(&verdict.profile_type);
    let profile_type = if has_type { verdict.profile_type } else { verdict.measured_in };
    let subject = if by_pace { PACE.to_owned() } else { history.functions.name(first.part) };
    let mut found = Regression::new(
        service,
        (profile_type, kind, subject),
        started_at,
        Side::new(&after.selector, after.range),
    );
    found.before = Some(Side::new(&before.selector, before.range));
    (found.cost, found.causes) = (Some(verdict.cost()), causes(&verdict.culprits));
    found
        .evidence
        .extend(verdict.culprits.iter().map(|culprit| growth(culprit, verdict.measured_in)));

    let pace = sides.pace(history);
    found.evidence.extend(pace.as_ref().map(pace_evidence));
    found.slowdown =
        pace.as_ref().map(|pace| pace.slowdown).filter(|slowdown| *slowdown >= LEAST_SLOWDOWN);
    let by_cost = TIMES.contains(&verdict.measured_in).then(|| verdict.cost());
    let longer = pace.as_ref().map(|pace| pace.slowdown).or(by_cost);
    found.gpu_hours_per_day =
        longer.and_then(|longer| gpu_hours(gpu_count(&new_runs), longer / (1.0 + longer)));

    found.separators = separators::changes(&old_runs, &new_runs);
    for one in separators::concentration(&new_runs, &costs, verdict.usual) {
        if found.separators.iter().all(|known| known.name != one.name) {
            found.separators.push(one);
        }
    }
    // Windows see too little of a bursty job's launches for their rates to be evidence.
    let are_sure = history.tracks.get(&ProfileType::GpuLaunches).is_some_and(|track| {
        let points = track.index(started_at.unix_millis())..track.points.len();
        track.usual(points.clone(), |point| point.error) / (points.len() as f64).sqrt() < 0.05
    });
    let replaced = are_sure.then(|| add_launches(&mut found, &launches, verdict.rate)).flatten();
    let mut cause = replaced.unwrap_or_else(|| {
        let named = first
            .caller
            .as_ref()
            .filter(|(_, is_to_blame)| *is_to_blame || first.frame.kind == FrameKind::Marker);
        let frame: &Frame = named.map_or(&first.frame, |(line, _)| line);
        let is_new = named.is_none() && first.is_new && verdict.culprits.len() == 1;
        format!("{} {}", mention(frame), deed(found.kind, is_new, pace.is_some(), profile_type))
    });
    if let Some(holder) = gil_holder(history, sides).filter(|_| kind == Kind::GilContention) {
        cause = format!("{cause}, while {} takes more CPU time", mention(&holder.frame));
        found.evidence.push(growth(&holder, ProfileType::Cpu));
    }
    found.summary = format!("{} Cause: {cause}.", headline(&found, verdict.measured_in));
    Ok(found)
}
