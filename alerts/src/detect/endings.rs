//! Finds that a regression's cost has returned.

use warpwatch_profile::time::Range;
use warpwatch_profile::{ProfileType, Selector};
use warpwatch_store::StoreError;

use super::history::{History, range};
use super::judge::Sides;
use super::screen::step_times;
use super::view::View;
use super::{PACE, Source, versions};
use crate::{Regression, Side};

const RETURNED: &str = "the cost has returned";

fn span(side: &Side) -> Range {
    Range::between(side.from, side.to)
}

/// A regression's series, with its test and the start of each point.
fn series(
    history: &History,
    regression: &Regression,
) -> Option<(super::changepoint::Test, Vec<i64>, Vec<f64>)> {
    if regression.subject == PACE {
        return step_times(history);
    }
    let view = View::new(history, regression.r#type)?;
    let values = view.series(history.functions.find(&regression.subject)?)?;
    Some((view.test, view.times(), values))
}

/// The ranges in which the cost was high and is now low again, if its series says so.
fn fall(history: &History, regression: &Regression, before: &Side) -> Option<[Range; 2]> {
    let (test, times, values) = series(history, regression)?;
    let points = |side: &Side| {
        let [from, to] = [side.from, side.to]
            .map(|time| times.partition_point(|start| *start < time.unix_millis()));
        from..to
    };
    // It must stay down for as long as it took to be sure that it was up.
    let length = ((regression.after.to.unix_millis() - regression.after.from.unix_millis())
        / history.step) as usize;
    let raised = points(&regression.after);
    // Bursts are minutes apart, so there that is a number of them.
    let is_in_bursts = regression.r#type == ProfileType::GpuTime;
    let length = if is_in_bursts { raised.len() } else { length }.max(history.hold);
    let raised = if raised.len() < history.hold / 2 { 0..length.min(values.len()) } else { raised };
    let recent = values.len().checked_sub(length).filter(|recent| *recent >= raised.end)?;
    let (high, usual) = (test.level(&values[raised.clone()]).0, points(before));
    let low = if usual.len() >= history.hold {
        test.level(&values[usual]).0
    } else if regression.subject == PACE {
        high / (1.0 + regression.slowdown?)
    } else {
        // The baseline is too old to be remembered, but its ratio is on record.
        let cause = regression.causes.iter().find(|cause| cause.before.is_some())?;
        high * cause.before? / cause.after
    };
    let is_low = |part: &[f64]| test.level(part).0 < low + (high - low) / 3.0;
    let ranges = [(recent, values.len() - 1), (raised.start, raised.end - 1)];
    values[recent..]
        .chunks(length.div_ceil(2))
        .all(is_low)
        .then(|| ranges.map(|(first, last)| range(times[first], times[last] + history.step)))
}

/// Whether the cost has returned, by the recorded baseline against the last holds' stacks.
async fn is_gone_from_stacks(
    history: &mut History,
    source: &impl Source,
    regression: &Regression,
    before: &Side,
) -> Result<bool, StoreError> {
    let (Ok(old), Ok(new)) = (before.query.parse::<Selector>(), regression.after.query.parse())
    else {
        return Ok(false);
    };
    let ranges = [span(before), range(history.end - history.holds(2), history.end)];
    let mut sides = versions::read(history, source, [old.clone(), new], ranges).await?;
    if sides.sums[1].seconds == 0.0 {
        // That version has gone, but the next may be as slow.
        sides = versions::read(history, source, [old, history.selector.clone()], ranges).await?;
    }
    let grown =
        regression.causes.first().map_or(0.0, |cause| cause.after - cause.before.unwrap_or(0.0));
    let contrast = versions::usual_contrast(history, &sides, regression.r#type);
    // By any function, since the cause may have been renamed.
    Ok(contrast.is_some_and(|contrast| {
        contrast.culprit(None, |_| true).is_none_or(|left| left.credit < grown / 3.0)
    }))
}

/// Why a regression is over, if it is.
pub async fn reason(
    history: &mut History,
    source: &impl Source,
    regression: &Regression,
) -> Result<Option<&'static str>, StoreError> {
    let Some(before) = &regression.before else { return Ok(None) };
    let part = history.functions.find(&regression.subject);
    let has_series = || {
        part.zip(history.tracks.get(&regression.r#type))
            .is_some_and(|(part, track)| track.series.contains_key(&part))
    };
    if regression.is_side_by_side() || regression.subject != PACE && !has_series() {
        return Ok(is_gone_from_stacks(history, source, regression, before)
            .await?
            .then_some(RETURNED));
    }
    let Some(ranges) = fall(history, regression, before) else { return Ok(None) };
    // Seen backward, the raised side must look like a regression: it is not enough for the function
    // to have been renamed, or for the job to be evaluating.
    let sides = Sides::read(history, source, regression.r#type, ranges).await?;
    let is_back = match part {
        Some(part) => {
            versions::credit(history, &sides, regression.r#type, part).is_some_and(|credit| {
                credit > 0.0 && !is_renamed(history, &sides, regression.r#type, part, credit)
            })
        }
        None => regression.subject == PACE && sides.sums[0].phase_share(&history.functions) < 0.25,
    };
    Ok(is_back.then_some(RETURNED))
}

fn is_renamed(
    history: &History,
    sides: &Sides,
    of: ProfileType,
    part: super::functions::Part,
    credit: f64,
) -> bool {
    sides
        .contrast(history, of, None)
        .is_none_or(|contrast| credit < contrast.totals(None).excess(part) / 3.0)
}
