//! Compares versions that run side by side, which finds a canary's regression before it is rolled out.

use warpwatch_profile::time::{Range, Time};
use warpwatch_profile::{ProfileType, Selector};
use warpwatch_store::{Scope, StoreError};

use super::Source;
use super::contrast::{Contrast, Sums};
use super::functions::Part;
use super::history::{History, range};
use super::judge::{Sides, TIMES, Verdict, verdict};

/// Versions run on different hosts and may get different requests, so a small difference is no proof.
const LEAST_COST: f64 = 0.02;
/// A difference must show in each of this many stretches, of half a hold each.
const STRETCHES: i64 = 4;

/// An older version and a newer one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pair {
    pub versions: [String; 2],
    /// Since when both have run.
    pub since: Time,
}

impl Pair {
    /// The two newest versions, if both have run for all the stretches.
    pub fn find(history: &History) -> Option<Self> {
        let (_, last) =
            history.versions.range(..history.end).next_back().filter(|(_, last)| last.len() > 1)?;
        let since = |version: &String| {
            history.versions.iter().find(|(_, all)| all.contains(version)).map(|(start, _)| *start)
        };
        let mut by_age: Vec<_> =
            last.iter().map(|version| (since(version), version.clone())).collect();
        by_age.sort();
        // Of two that were first seen together, neither is known to be the change.
        let [(old_since, old), (new_since, new)] = by_age.last_chunk::<2>()?.clone();
        let steps = history.versions.range(history.end - history.holds(2)..history.end);
        let shared = steps.filter(|(_, all)| all.contains(&old) && all.contains(&new)).count();
        (old_since < new_since && shared == 2 * history.hold)
            .then_some(Self { versions: [old, new], since: Time::saturating(new_since?) })
    }

    /// What the newer version costs more, if it does so throughout.
    pub async fn compare(
        &self,
        history: &mut History,
        source: &impl Source,
        explained: &[Part],
    ) -> Result<Option<(Sides, Verdict)>, StoreError> {
        let selectors =
            self.versions.each_ref().map(|version| history.selector.with("version", version));
        let (end, length) = (history.end, history.hold as i64 / 2 * history.step);
        let whole =
            read(history, source, selectors.clone(), [range(end - STRETCHES * length, end); 2])
                .await?;
        let verdicts = TIMES.into_iter().filter_map(|profile_type| {
            let mut contrast = whole.contrast(history, profile_type, None)?;
            contrast.explain(explained);
            let first = contrast.culprit(None, |_| true)?;
            Some(verdict(contrast, first, |_| true))
        });
        let is_faster = whole.pace(history).is_some_and(|pace| pace.slowdown < -0.02);
        let is_due = |found: &Verdict| {
            // The version with less traffic waits more, and has more fixed costs for its work.
            let is_like_traffic = found.culprits[0].before * (1.5 / found.rate - 1.5)
                >= found.culprits[0].credit
                || found.measured_in == ProfileType::OffCpu
                    && found.culprits[0].before > 0.1 * found.culprits[0].credit
                    && found.kind == crate::Kind::CostlierFunction;
            found.culprits[0].credit >= LEAST_COST.max(0.2 * found.culprits[0].before)
                && found.in_phase < 0.5
                && !is_faster
                && !is_like_traffic
        };
        let Some(found) = verdicts.filter(is_due).max_by(|a, b| a.score.total_cmp(&b.score)) else {
            return Ok(None);
        };
        for stretch in 0..STRETCHES {
            let ranges = [range(end - (stretch + 1) * length, end - stretch * length); 2];
            let sides = read(history, source, selectors.clone(), ranges).await?;
            if credit(history, &sides, found.measured_in, found.culprits[0].part)
                < Some(found.culprits[0].credit / 2.0)
            {
                return Ok(None);
            }
        }
        Ok(Some((whole, found)))
    }
}

async fn read_side(
    history: &mut History,
    source: &impl Source,
    scope: Scope,
) -> Result<Sums, StoreError> {
    let runs = source.runs(&scope).await?;
    Sums::of_runs(source, &mut history.functions, &scope, &runs).await
}

/// Reads two selections whole.
pub async fn read(
    history: &mut History,
    source: &impl Source,
    selectors: [Selector; 2],
    ranges: [Range; 2],
) -> Result<Sides, StoreError> {
    let [before, after] =
        [0, 1].map(|side| Scope { selector: selectors[side].clone(), range: ranges[side] });
    let sums =
        [read_side(history, source, before).await?, read_side(history, source, after).await?];
    Ok(Sides { sums, ranges, selectors })
}

/// `None` if either side was not doing its usual work.
pub fn usual_contrast<'a>(
    history: &'a History,
    sides: &Sides,
    of: ProfileType,
) -> Option<Contrast<'a>> {
    let is_usual = |sums: &Sums| sums.seconds > 0.0 && sums.phase_share(&history.functions) < 0.25;
    sides.sums.iter().all(is_usual).then(|| sides.contrast(history, of, None))?
}

/// What a part costs more on the second side.
pub fn credit(history: &History, sides: &Sides, of: ProfileType, part: Part) -> Option<f64> {
    let contrast = usual_contrast(history, sides, of)?;
    Some(contrast.credits(&contrast.totals(None))[part.0])
}
