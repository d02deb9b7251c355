//! A job that is still there, but has stopped launching kernels for no good reason.

mod halt;
mod silence;
mod threads;

use std::ops::Range;

use warpwatch_profile::{Frame, Profile, ProfileType, Selector};
use warpwatch_store::StoreError;

pub use self::halt::{Halt, halts};
use self::silence::Silence;
use self::threads::Threads;
use super::causes::{self, Scaled};
use super::clock::{Clock, HISTORY};
use super::feed::{self, Feed, RATE};
use super::gang::Gang;
use super::line::Line;
use super::look::{Look, picked};
use super::{gpu_count, place, wording};
use crate::roles::Role;
use crate::{Cause, Kind, Regression};

/// A checkpoint, an evaluation or an exit that launches nothing for this many holds has hung.
const PATIENCE: i64 = 5;
/// Each costs a few queries, and a service may have hundreds of replicas that fall idle together.
const MOST_CHECKS: usize = 4;

pub(super) async fn review(
    look: &mut Look<'_>,
    launches: &Feed,
    waits: &Feed,
) -> Result<(), StoreError> {
    let (Some(launches), clock) = (launches.lines(), look.clock) else { return Ok(()) };
    let waits = waits.lines().unwrap_or_default();
    let gangs = Gang::all(launches.iter().filter(|line| line.is_live(clock)));
    let mut covered = Vec::new();
    for open in look.open(Kind::Stall) {
        // A selector may also pick others, which have more labels and go on working.
        let gang = gangs.iter().find(|gang| subject(gang) == open.subject);
        let lines = gang.map_or_else(|| picked(launches, &open.after), |gang| gang.lines.clone());
        let resumed = clock.holding(clock.quarter()).lasted(|step| silence::launched(&lines, step));
        look.settle(open, &lines, resumed.map(|_| "it launches kernels again"));
        covered.extend(lines);
    }
    let mut checks = 0;
    for gang in gangs {
        let Some(silence) = silence::find(&gang.lines, clock) else { continue };
        let subject = subject(&gang);
        let key = format!("{subject} {}", silence.onset);
        if checks == MOST_CHECKS
            || gang.lines.iter().any(|line| covered.iter().any(|known| std::ptr::eq(*known, *line)))
            || look.is_known(Kind::Stall, &subject)
            || look.is_put_off(Kind::Stall, &key)
        {
            continue;
        }
        checks += 1;
        let suspect = Suspect { selector: gang.selector(look.selector), gang, silence, clock };
        let now = suspect.threads(look, &suspect.selector, &suspect.steps()).await?;
        let is_overdue = clock.end - suspect.silence.onset >= PATIENCE * clock.hold;
        if now.is_in_phase() && !is_overdue {
            look.put_off(Kind::Stall, &key, clock.hold, clock.hold);
            continue;
        }
        let before = suspect.threads(look, &suspect.selector, &suspect.earlier()).await?;
        if suspect.silence.is_habit && !is_overdue {
            look.put_off(Kind::Stall, &key, clock.quarter(), clock.hold);
        } else if now.waits_for_device() || now.is_stuck(&before) {
            let regression =
                suspect.report(look, subject, [launches, waits], [before, now]).await?;
            if look.current(Kind::Stall).any(|other| has_same_cause(other, &regression, clock)) {
                look.put_off(Kind::Stall, &key, clock.hold, HISTORY * clock.hold);
            } else {
                look.review.began.push(regression);
            }
        } else {
            look.put_off(Kind::Stall, &key, 4 * clock.hold, HISTORY * clock.hold);
        }
    }
    Ok(())
}

fn subject(gang: &Gang) -> String {
    Some(gang.name()).filter(|name| !name.is_empty()).unwrap_or_else(|| "the job".into())
}

/// Replicas that stop together in one place wait for one thing.
fn has_same_cause(a: &Regression, b: &Regression, clock: Clock) -> bool {
    let apart = (clock.step_of(a.started_at) - clock.step_of(b.started_at)).abs();
    let same_place =
        a.causes.first().zip(b.causes.first()).is_some_and(|(a, b)| a.frame == b.frame);
    same_place && apart <= clock.quarter()
}

struct Suspect<'a> {
    gang: Gang<'a>,
    selector: Selector,
    silence: Silence,
    clock: Clock,
}

impl<'a> Suspect<'a> {
    /// The end of the silence.
    fn steps(&self) -> Range<i64> {
        self.silence.onset.max(self.clock.end - self.clock.quarter() - 1)..self.clock.end
    }

    /// The work before it, less the step in which that stopped.
    fn earlier(&self) -> Range<i64> {
        self.silence.onset - 1 - self.clock.quarter()..self.silence.onset - 1
    }

    async fn threads(
        &self,
        look: &Look<'_>,
        selector: &Selector,
        steps: &Range<i64>,
    ) -> Result<Threads, StoreError> {
        let mut profiles = Vec::new();
        for profile_type in [ProfileType::Cpu, ProfileType::OffCpu] {
            profiles.push(look.profile(profile_type, selector, steps).await?);
        }
        // Its samples are among the others', unless those are not recorded.
        if profiles.iter().all(|profile| profile.weights.is_empty()) {
            profiles.push(look.profile(ProfileType::GpuWait, selector, steps).await?);
        }
        let watched = self
            .gang
            .lines
            .iter()
            .map(|line| line.values(feed::WATCHED, steps.clone()).sum::<f64>());
        Ok(Threads { profiles, nanos: watched.fold(1.0, f64::max) * 1e9 })
    }

    /// The few ranks that do not wait for the device, where most do: the others wait for them.
    fn absent(&self, waits: &[Line]) -> Vec<&'a Line> {
        let ranks = self.gang.ranks();
        let is_absent = |line: &&Line| {
            let share =
                feed::find(waits, &line.labels).and_then(|line| line.mean(RATE, self.steps()));
            share.is_some_and(|share| share < 0.2)
        };
        let absent: Vec<_> = ranks.iter().copied().filter(is_absent).collect();
        if absent.len() * 2 <= ranks.len() { absent } else { Vec::new() }
    }

    /// The ranks that launched until the stall, and have sent nothing since.
    fn vanished<'b>(&self, launches: &'b [Line]) -> Vec<&'b Line> {
        let ranks = place::values(&self.gang.lines, "rank");
        let has_vanished = |line: &&Line| {
            let rank = line.label("rank");
            !rank.is_empty()
                && !ranks.contains(&rank)
                && self.selector.matches(&line.labels)
                && line.has_any(self.earlier())
        };
        launches.iter().filter(has_vanished).collect()
    }

    async fn report(
        &self,
        look: &Look<'_>,
        subject: String,
        [launches, waits]: [&[Line]; 2],
        [mut before, mut now]: [Threads; 2],
    ) -> Result<Regression, StoreError> {
        let (absent, vanished) = (self.absent(waits), self.vanished(launches));
        let mut selector = self.selector.clone();
        if !absent.is_empty() {
            selector = place::one_of(&selector, "rank", &place::values(&absent, "rank"));
            before = self.threads(look, &selector, &self.earlier()).await?;
            now = self.threads(look, &selector, &self.steps()).await?;
        }
        let stuck = stuck_at(&before, &now);
        let profile_type =
            stuck.as_ref().map_or(ProfileType::OffCpu, |(profile, _)| profile.profile_type);
        let what = (profile_type, Kind::Stall, subject);
        let mut regression =
            look.begin(what, self.silence.onset, look.side(&selector, &self.steps()));
        regression.before = Some(look.side(&selector, &self.earlier()));
        let named = self.gang.key.iter().filter(|(_, value)| !value.is_empty());
        regression.separators = named.map(|(name, value)| place::separator(name, value)).collect();
        let odd = if vanished.is_empty() { &absent } else { &vanished };
        for name in ["rank", "host"]
            .into_iter()
            .filter(|name| self.gang.key.iter().all(|one| one.0 != *name))
        {
            regression.separators.extend(place::separators(odd, name));
        }
        let gpus = gpu_count(&look.runs(&self.selector, &self.earlier()).await?);
        regression.cost = Some(1.0);
        regression.gpu_hours_per_day = (gpus > 0).then_some(gpus as f64 * 24.0);

        regression.evidence.push(format!(
            "It launched {} kernels a second, and has launched none in the {} since. Its processes are still there.",
            wording::number(self.silence.rate),
            wording::duration(self.clock.seconds(self.clock.end - self.silence.onset)),
        ));
        let (mut place, mut fix) = (String::new(), "Run `warpwatch dump` on it, then restart it.");
        if let Some((profile, causes)) = stuck {
            let frame = wording::frame(&causes[0].frame);
            place = match place::describe(&absent) {
                who if who.is_empty() => format!(" It is stuck in {frame}."),
                who => format!(" The other ranks wait for {who}, stuck in {frame}."),
            };
            if let Some(stack) = heaviest(profile, &causes[0].frame) {
                let innermost = stack
                    .iter()
                    .rev()
                    .filter(|frame| !frame.name.starts_with("0x"))
                    .take(3)
                    .map(|frame| wording::frame(&frame.to_string()));
                let innermost = innermost.collect::<Vec<_>>().join(", under ");
                regression.evidence.push(format!("The stack ends in {innermost}."));
                fix = advice(&stack).unwrap_or(fix);
            }
            regression.causes = causes;
        }
        if !vanished.is_empty() {
            place = format!("{place} Nothing comes from {} any more.", place::describe(&vanished));
            fix = "Check whether that has crashed, then restart the job.";
        }
        let (title, since) = (self.gang.title(look.service), look.since(&regression));
        regression.summary =
            format!("{title} has stalled: it has launched no kernel {since}.{place} {fix}");
        Ok(regression)
    }
}

/// The profile that grew most, and its functions that did; there is at least one.
fn stuck_at<'a>(before: &Threads, now: &'a Threads) -> Option<(&'a Profile, Vec<Cause>)> {
    let is_work = |stack: &[&Frame]| Role::of_stack(stack.iter().copied()) != Some(Role::Idle);
    let growths = |has_baseline: bool| {
        now.profiles.iter().map(move |profile| {
            let earlier = before
                .profiles
                .iter()
                .find(|one| has_baseline && one.profile_type == profile.profile_type);
            let earlier = earlier.map(|earlier| Scaled(earlier, before.nanos));
            (profile, causes::growth(earlier, Scaled(profile, now.nanos), is_work))
        })
    };
    // Where nothing grew, it is stuck where it already spent its time.
    [(true, 0.1), (false, 0.0)].into_iter().find_map(|(has_baseline, least)| {
        let (profile, growth) =
            growths(has_baseline).max_by(|a, b| a.1.amount.total_cmp(&b.1.amount))?;
        (growth.amount > least).then_some((profile, growth.causes))
    })
}

/// The costliest stack that is put down to a frame.
fn heaviest<'a>(profile: &'a Profile, frame: &str) -> Option<Vec<&'a Frame>> {
    let stacks = causes::stacks(profile)
        .filter(|(stack, _)| causes::culprit(stack).is_some_and(|one| one.to_string() == frame));
    stacks.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(stack, _)| stack)
}

fn advice(stack: &[&Frame]) -> Option<&'static str> {
    Some(match Role::of_stack(stack.iter().copied())? {
        Role::DeviceWait => {
            "A kernel or a collective does not finish: check for Xid errors and a failed link, then restart it."
        }
        Role::Loader => {
            "Its data loader gives no batch: check the workers and the storage that they read."
        }
        Role::Phase => "That has taken too long to be routine: check the storage that it uses.",
        Role::Gil => "Another thread holds the GIL: `warpwatch dump` names it.",
        Role::Idle | Role::Collector => return None,
    })
}
