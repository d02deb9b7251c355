//! Finds changes in what functions and kernels cost, and names their cause.
//!
//! It goes in two stages. The first tests a series for each function, as cost for the same work
//! (`history`, `work`, `screen`, `changepoint`, `nuisance`). For the few that rose, the second reads
//! the stacks before and after, sets aside what only moved, and picks the function that best accounts
//! for the rest (`judge`, `contrast`, `causes`). All of it is deterministic.

#![allow(
    clippy::cast_precision_loss,
    clippy::cast_possible_truncation,
    clippy::cast_possible_wrap,
    clippy::cast_sign_loss,
    reason = "counts of points are small, and statistics need few digits"
)]

mod causes;
mod changepoint;
mod contrast;
mod endings;
mod functions;
mod history;
mod judge;
mod kernels;
mod nuisance;
mod peel;
mod report;
mod robust;
mod screen;
mod separators;
mod source;
mod standing;
mod track;
mod versions;
mod view;
mod voters;
mod words;
mod work;

use warpwatch_profile::time::Time;
use warpwatch_profile::{ProfileType, Selector};
use warpwatch_store::StoreError;

pub use self::changepoint::{Rise, Test};
use self::functions::Part;
use self::history::{History, range};
use self::judge::{Sides, is_sudden, judge};
use self::screen::{Screen, Suspect};
pub use self::source::{Answer, Source};
use self::versions::Pair;
use crate::{Ending, Kind, Known, Regression, Review, Tuning, diagnose};

/// The subject of a regression that was found as a slower step.
const PACE: &str = "[pace]";
/// Past this many nodes of stacks, the history is read afresh, which drops those no longer in use.
const MOST_NODES: usize = 3_000_000;
/// How many suspects' stacks are read in one review.
const MOST_JUDGED: usize = 40;

/// Follows one service's costs.
#[derive(Clone)]
pub struct Detector {
    service: String,
    tuning: Tuning,
    history: History,
    screen: Screen,
    /// The versions that were last compared, and when to do so again.
    compared: Option<(Pair, i64)>,
    /// When endings and standing costs were last looked for, and when the history began to be read.
    checked: i64,
    read_since: Option<i64>,
    /// Since when reviews have found no recent data.
    silent_since: Option<i64>,
}

impl Detector {
    /// `selector` picks the service's series, or some of them.
    pub fn new(service: &str, selector: &Selector, tuning: &Tuning) -> Self {
        Self {
            service: service.to_owned(),
            tuning: tuning.clone(),
            history: History::new(selector, tuning),
            screen: Screen::default(),
            compared: None,
            checked: 0,
            read_since: None,
            silent_since: None,
        }
    }

    /// Looks at the whole steps before `now`. It may read ahead, as far as `last`.
    pub async fn review(
        &mut self,
        source: &impl Source,
        [now, last]: [Time; 2],
        known: &[Known],
    ) -> Result<Review, StoreError> {
        let age = now.unix_millis() - *self.read_since.get_or_insert(now.unix_millis());
        if self.history.functions.lines.node_count() > MOST_NODES
            && age > self.history.holds(history::HOLDS_KEPT / 3)
        {
            *self = Self::new(&self.service, &self.history.selector, &self.tuning);
        }
        self.history.advance(source, now, last).await?;
        let mut review = Review::default();
        self.find_changes(source, known, &mut review).await?;
        self.compare_versions(source, known, &mut review).await?;
        if self.history.end - self.checked >= self.history.holds(1) / 4 {
            self.checked = self.history.end;
            let open: Vec<_> = known.iter().filter(|one| one.ended_at.is_none()).collect();
            standing::review(&mut self.history, source, &self.service, &open, &mut review).await?;
            let has_ended = self.has_job_ended();
            for Known { regression, .. } in open {
                if diagnose::KINDS.contains(&regression.kind) {
                    continue;
                }
                let reason = if has_ended {
                    Some("the job has ended")
                } else {
                    endings::reason(&mut self.history, source, regression).await?
                };
                review.ended.extend(
                    reason
                        .map(|reason| Ending { id: regression.id.clone(), reason: reason.into() }),
                );
            }
        }
        Ok(review)
    }

    /// It waits a hold more than the data says, in which agents can send what an outage held up.
    fn has_job_ended(&mut self) -> bool {
        let (history, end) = (&self.history, self.history.end);
        let is_silent = history.latest() < Some(end - history.holds(history::PHASE_HOLDS - 1));
        self.silent_since = is_silent.then(|| self.silent_since.unwrap_or(end));
        self.silent_since.is_some_and(|since| end - since >= history.holds(1))
    }

    /// The parts that regressions found since a time account for, whose changes are no news.
    fn explained<'a>(
        &self,
        regressions: impl Iterator<Item = &'a Regression>,
        since: i64,
    ) -> Vec<Part> {
        let recent = regressions.filter(|one| {
            !diagnose::KINDS.contains(&one.kind)
                && (one.detected_at.unix_millis() > since || one.is_side_by_side())
        });
        // The first cause may be only the line that calls the subject.
        let names = recent.flat_map(|one| {
            let causes = one.causes.iter().skip(usize::from(one.subject != PACE));
            causes.map(|cause| &cause.frame).chain([&one.subject])
        });
        names.filter_map(|name| self.history.functions.find(name)).collect()
    }

    /// Whether a rise is another face of something that began at the same time.
    fn is_known<'a>(
        &self,
        mut regressions: impl Iterator<Item = &'a Regression>,
        suspect: &Suspect,
    ) -> bool {
        let is_in_bursts = suspect.series.is_some_and(|(of, _)| of == ProfileType::GpuTime);
        // What a burst shows began at some time since the burst before.
        let previous = self.history.point_before(ProfileType::GpuTime, suspect.start);
        let earliest =
            previous.filter(|_| is_in_bursts).map_or(suspect.start, |at| at + self.history.step);
        regressions.any(|one| {
            // A longer wait for the device does not say which kernel got slower, so that is news.
            let is_wait = (one.r#type, one.kind) == (ProfileType::GpuWait, Kind::CostlierFunction);
            // In one type, a second cause can be told from the first by its stacks.
            let is_apart = one.subject != PACE
                && one.before.is_some()
                && suspect.series.is_some_and(|(of, _)| of == one.r#type);
            let steps = self.history.hold.max(if is_apart { 0 } else { suspect.lag }) / 2;
            let reach = steps as i64 * self.history.step;
            one.kind != Kind::Rule
                && !(is_in_bursts && is_wait)
                && (earliest - reach..=suspect.start + reach)
                    .contains(&one.started_at.unix_millis())
        })
    }

    async fn find_changes(
        &mut self,
        source: &impl Source,
        known: &[Known],
        review: &mut Review,
    ) -> Result<(), StoreError> {
        // One that is still open is the usual level by now.
        let regressed: Vec<_> = (known.iter().filter(|one| one.regression.kind != Kind::Rule))
            .filter_map(|one| {
                Some((one.regression.started_at.unix_millis(), one.ended_at?.unix_millis()))
            })
            .collect();
        let mut suspects = self.screen.look(&self.history, &regressed);
        suspects.truncate(MOST_JUDGED);
        let open: Vec<_> =
            known.iter().filter(|one| one.ended_at.is_none()).map(|one| &one.regression).collect();

        while let Some(lead) = suspects.first().copied() {
            // Those that began together are one event, judged on the same two sides.
            let reach = (lead.lag / 4) as i64 * self.history.step;
            let event: Vec<_> =
                suspects.extract_if(.., |one| (one.start - lead.start).abs() <= reach).collect();
            for one in &event {
                self.screen.clear(&self.history, one);
            }
            let news: Vec<_> = event
                .into_iter()
                .filter(|one| !self.is_known(open.iter().copied().chain(&review.began), one))
                .collect();
            let Some(lead) = news.first() else { continue };
            let starts = news.iter().map(|one| one.start);
            let (first, last) = starts
                .fold((lead.start, lead.start), |(first, last), at| (first.min(at), last.max(at)));
            let ranges = [range(lead.baseline, first), range(last, self.history.end)];
            let of = lead.series.map_or(ProfileType::GpuLaunches, |(of, _)| of);
            let sides = Sides::read(&mut self.history, source, of, ranges).await?;
            let explained =
                self.explained(open.iter().copied().chain(&review.began), lead.baseline);

            let Some((verdict, by_pace)) = judge(&self.history, &sides, &news, &explained) else {
                continue;
            };
            if by_pace || is_sudden(&mut self.history, source, &sides, &verdict).await? {
                // One that was ended by a pause in the job, and is still there, begins anew.
                let ends = regressed
                    .iter()
                    .filter(|(from, _)| (from - lead.start).abs() <= self.history.holds(1));
                let start = ends.map(|(_, end)| *end).fold(lead.start, i64::max);
                let event = (self.service.as_str(), Time::saturating(start));
                let found =
                    report::report(&self.history, source, event, &sides, (&verdict, by_pace))
                        .await?;
                review.began.push(found);
            }
        }
        Ok(())
    }

    async fn compare_versions(
        &mut self,
        source: &impl Source,
        known: &[Known],
        review: &mut Review,
    ) -> Result<(), StoreError> {
        let (Some(pair), end) = (Pair::find(&self.history), self.history.end) else {
            return Ok(());
        };
        if self.compared.as_ref().is_some_and(|(last, again)| *last == pair && *again > end) {
            return Ok(());
        }
        // Ever more rarely, for two versions that run together for good.
        self.compared = Some((pair.clone(), end + (end - pair.since.unix_millis()) / 2));
        let open = known.iter().filter(|one| one.ended_at.is_none()).map(|one| &one.regression);
        let open: Vec<_> = open.chain(&review.began).collect();
        let is_reported = |one: &Regression| {
            one.separators
                .iter()
                .any(|separator| separator.name == "version" && separator.after == pair.versions[1])
        };
        if open.iter().copied().any(is_reported) {
            return Ok(());
        }
        let explained = self.explained(open.into_iter(), pair.since.unix_millis());
        if let Some((sides, verdict)) = pair.compare(&mut self.history, source, &explained).await? {
            let event = (self.service.as_str(), pair.since);
            review.began.push(
                report::report(&self.history, source, event, &sides, (&verdict, false)).await?,
            );
        }
        Ok(())
    }
}
