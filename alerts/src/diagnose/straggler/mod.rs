//! A rank for which the others wait. Ranks in lockstep leave a collective together, so the last to
//! arrive is the one that waits least.

mod ranks;

use warpwatch_profile::{Frame, FrameKind, Profile, ProfileType, Selector};
use warpwatch_store::StoreError;

use self::ranks::Suspect;
use super::causes::{self, Growth, Scaled};
use super::feed::{self, Feed, RATE};
use super::gang::Gang;
use super::line::Line;
use super::look::{Look, picked};
use super::wording::{self, percent};
use super::{gpu_count, place};
use crate::roles::Role;
use crate::{Kind, Regression};

pub(super) async fn review(
    look: &mut Look<'_>,
    waits: &Feed,
    launches: &Feed,
) -> Result<(), StoreError> {
    let (Some(waits), clock) = (waits.lines(), look.clock) else { return Ok(()) };
    let launches = launches.lines().unwrap_or_default();
    let mut covered = Vec::new();
    for open in look.open(Kind::Straggler) {
        let slow = picked(waits, &open.after);
        let rest = open.before.as_ref().map(|side| picked(waits, side)).unwrap_or_default();
        let cleared = ranks::has_recovered(&slow, &rest, open.cost.unwrap_or_default(), clock);
        // Alone, it can no longer be compared.
        let needed = if rest.iter().any(|line| line.is_live(clock)) { &slow } else { &rest };
        look.settle(open, needed, cleared.then_some("it waits like the other ranks again"));
        covered.extend(slow);
    }
    let is_running = |line: &Line, step| {
        feed::find(launches, &line.labels).and_then(|line| line.at(RATE, step)) != Some(0.0)
    };
    for gang in Gang::all(waits.iter().filter(|line| line.is_live(clock))) {
        let mut ranks = gang.ranks();
        ranks.retain(|line| !covered.iter().any(|known| std::ptr::eq(*known, *line)));
        let Some(suspect) = ranks::find(&ranks, clock, is_running) else { continue };
        let subject = subject(&gang, &suspect.slow);
        let key = format!("{subject} {}", suspect.is_new);
        if look.is_known(Kind::Straggler, &subject)
            || look.is_put_off(Kind::Straggler, &key)
            || is_explained(look, &suspect.slow, &ranks)
        {
            continue;
        }
        match report(look, &gang, &suspect, subject).await? {
            Some(regression) => look.review.began.push(regression),
            None => look.put_off(Kind::Straggler, &key, clock.hold, 10 * clock.hold),
        }
    }
    Ok(())
}

fn subject(gang: &Gang, slow: &[&Line]) -> String {
    let (who, job) = (place::describe(slow), gang.name());
    if job.is_empty() { who } else { format!("{who} in {job}") }
}

/// Whether a quota or pinning has been reported for these ranks, and not for all.
fn is_explained(look: &Look, slow: &[&Line], ranks: &[&Line]) -> bool {
    look.current(Kind::CpuThrottling).chain(look.current(Kind::PinnedWorkers)).any(|other| {
        let selector: Selector = other.after.query.parse().unwrap_or_default();
        let has_all = |lines: &[&Line]| lines.iter().all(|line| selector.matches(&line.labels));
        has_all(slow) && !has_all(ranks)
    })
}

/// Whether a profile of collectives or launches shows that the ranks talk, and if so whether they
/// send to each other in pairs, as the stages of a pipeline do.
fn sends_in_pairs(profile: &Profile) -> Option<bool> {
    let is_nccl = |frame: &&Frame| frame.kind == FrameKind::Gpu && frame.name.starts_with("nccl");
    let is_pair = |frame: &Frame| {
        ["[send]", "[receive]"].contains(&frame.name.as_str())
            || (is_nccl(&frame) && frame.name.contains("SendRecv"))
    };
    let talks = match profile.profile_type {
        ProfileType::Collectives => profile.total().value > 0,
        _ => profile.stacks.frames().any(|frame| is_nccl(&frame)),
    };
    talks.then(|| profile.stacks.frames().any(is_pair))
}

/// `None` if the ranks do not work in lockstep, or if this one has a task of its own.
async fn report(
    look: &Look<'_>,
    gang: &Gang<'_>,
    suspect: &Suspect<'_>,
    subject: String,
) -> Result<Option<Regression>, StoreError> {
    let (steps, job) = (look.clock.holds(1), gang.selector(look.selector));
    let (names, size) = (place::values(&suspect.slow, "rank"), gang.ranks().len());
    let slow = place::one_of(&job, "rank", &names);
    let rest = place::none_of(&job.without("rank", ""), "rank", &names);

    let mut in_pairs =
        sends_in_pairs(&look.profile(ProfileType::Collectives, &slow, &steps).await?);
    if in_pairs.is_none() {
        in_pairs = sends_in_pairs(&look.profile(ProfileType::GpuLaunches, &slow, &steps).await?);
    }
    let Some(in_pairs) = in_pairs else { return Ok(None) };
    let is_pipeline = in_pairs || names.iter().any(|rank| rank.contains("PP"));
    // In a large job a stage has several ranks, so one that stands out alone is no stage.
    if is_pipeline && !suspect.is_new && (names.len() > 1 || size <= 8) {
        return Ok(None);
    }

    let [own, typical] = suspect.shares;
    let gap = typical - own;
    let seconds = |lines: &[&Line]| {
        let watched = lines.iter().flat_map(|line| line.values(feed::WATCHED, steps.clone()));
        watched.sum::<f64>().max(1.0) * 1e9
    };
    let slow_nanos = seconds(&suspect.slow);
    let rest_nanos = (seconds(&gang.ranks()) - slow_nanos).max(1.0);
    let (mut best, mut in_phase) = ((ProfileType::GpuWait, Growth::default()), 0.0);
    for profile_type in [ProfileType::Cpu, ProfileType::OffCpu] {
        let theirs = look.profile(profile_type, &rest, &steps).await?;
        let ours = look.profile(profile_type, &slow, &steps).await?;
        let growth = |counts: fn(&[&Frame]) -> bool| {
            causes::growth(Some(Scaled(&theirs, rest_nanos)), Scaled(&ours, slow_nanos), counts)
        };
        in_phase +=
            growth(|stack| Role::of_stack(stack.iter().copied()) == Some(Role::Phase)).amount;
        let work = growth(|stack| !stack.iter().any(|frame| frame.is_waiting_call()));
        // What accounts for little of the gap is sampling noise.
        if work.amount > best.1.amount.max(gap / 4.0) {
            best = (profile_type, work);
        }
    }
    if in_phase > gap / 2.0 {
        return Ok(None);
    }

    let (profile_type, growth) = best;
    let what = (profile_type, Kind::Straggler, subject);
    let mut regression = look.begin(what, suspect.onset, look.side(&slow, &steps));
    regression.before = Some(look.side(&rest, &steps));
    regression.separators = ["rank", "host", "job"]
        .iter()
        .flat_map(|name| place::separators(&suspect.slow, name))
        .collect();
    if let [only] = suspect.slow[..] {
        regression.separators.extend(place::separators(&[only], "gpu"));
    }
    let gpus = gpu_count(&look.runs(&job, &steps).await?);
    // Several threads can wait at once, and then the gap is no share of the job's time.
    regression.cost = Some(gap).filter(|_| typical <= 1.05);
    regression.gpu_hours_per_day =
        regression.cost.filter(|_| gpus > 0).map(|cost| cost * gpus as f64 * 24.0);
    describe(look, gang, suspect, growth, &mut regression);
    Ok(Some(regression))
}

fn describe(
    look: &Look,
    gang: &Gang,
    suspect: &Suspect,
    growth: Growth,
    regression: &mut Regression,
) {
    let [own, typical] = suspect.shares;
    let who = place::describe(&suspect.slow);
    let advice = match growth.causes.first() {
        Some(cause) => format!(
            "Cause: more time in {}. Even out that work, or move to another host if the work is the same.",
            wording::frame(&cause.frame)
        ),
        None => "No function accounts for it, so check the host, or move the job off it.".into(),
    };
    regression.summary = format!(
        "{} has been waiting for {who} {}, which takes up to {} of its time. {advice}",
        gang.title(look.service),
        look.since(regression),
        percent((typical - own).min(1.0)),
    );
    regression.evidence.push(format!(
        "In the last {}, {who} waited for the GPU {} of the time, and a typical one of the other ranks {}.",
        look.hold_text(),
        percent(own),
        percent(typical),
    ));
    if suspect.error > 0.0 {
        let margin = wording::number(196.0 * suspect.error);
        regression
            .evidence
            .push(format!("Sampling error is within {margin} points, at 95% confidence."));
    }
    if suspect.is_new {
        regression.evidence.push("Until then it waited as much as the others.".into());
    }
    let doing = if regression.r#type == ProfileType::Cpu { "on a CPU" } else { "blocked" };
    regression.evidence.extend(growth.causes.iter().take(3).map(|cause| {
        let more = wording::number(cause.explains * growth.amount);
        format!(
            "It spends {more} s of each second more than they do {doing} in {}.",
            wording::frame(&cause.frame)
        )
    }));
    regression.causes = growth.causes;
}
