//! Two profiles of one type side by side, scaled to the same amount of work.

use warpwatch_profile::time::Range;
use warpwatch_profile::{Node, ProfileType, Selector};
use warpwatch_store::{Run, Scope, StackSum, StoreError};

use super::Source;
use super::functions::{Functions, Part};
use super::view::scale;
use super::{peel, voters};
use crate::roles::Role;

/// A function with fewer samples on a side is too noisy to measure work by.
const FEWEST_SAMPLES: f64 = 100.0;
/// A cost that grew or shrank by this factor has appeared or gone, and may only have moved.
const SHARPLY: f64 = 1.5;

/// Every type's stacks in one selection.
pub struct Sums {
    pub stacks: Vec<StackSum>,
    /// For how long series were watched, summed over them.
    pub seconds: f64,
    /// The same for those that launched kernels.
    pub gpu_seconds: f64,
}

impl Sums {
    pub async fn read(
        source: &impl Source,
        functions: &mut Functions,
        (selector, ranges): (&Selector, &[Range]),
        [seconds, gpu_seconds]: [f64; 2],
    ) -> Result<Self, StoreError> {
        let stacks = source.stack_sums(selector, ranges).await?;
        let unknown = functions.unknown(stacks.iter().map(|sum| sum.stack));
        functions.learn(source, unknown).await?;
        Ok(Self { stacks, seconds, gpu_seconds })
    }

    /// Reads all of a scope, whose runs are known.
    pub async fn of_runs(
        source: &impl Source,
        functions: &mut Functions,
        scope: &Scope,
        runs: &[Run],
    ) -> Result<Self, StoreError> {
        let seconds = [false, true].map(|only_gpus| {
            runs.iter().filter(|run| run.uses_gpu || !only_gpus).map(|run| run.seconds).sum()
        });
        Self::read(source, functions, (&scope.selector, &[scope.range]), seconds).await
    }

    pub fn of(&self, profile_type: ProfileType) -> impl Iterator<Item = &StackSum> + Clone {
        self.stacks.iter().filter(move |sum| sum.profile_type == profile_type)
    }

    pub fn total(&self, profile_type: ProfileType) -> f64 {
        self.of(profile_type).map(|sum| sum.value).sum()
    }

    /// The share of the job's time that went to starting up, evaluating and checkpoints.
    pub fn phase_share(&self, functions: &Functions) -> f64 {
        let in_phase = |sum: &&StackSum| {
            functions.calls[functions.stack(sum.stack).1].role == Some(Role::Phase)
        };
        let of_type =
            |one| self.of(one).filter(in_phase).map(|sum| sum.value).sum::<f64>() / self.total(one);
        of_type(ProfileType::Cpu).max(0.0)
    }

    /// Each call's own value.
    fn own(&self, functions: &Functions, profile_type: ProfileType) -> Vec<f64> {
        let mut own = vec![0.0; functions.calls.len()];
        for sum in self.of(profile_type) {
            own[functions.stack(sum.stack).1] += sum.value;
        }
        own
    }
}

/// How many times as much work the second side did, by what most functions of one type cost. `None`
/// if much of the first side's work has stopped, as it does for an evaluation or a checkpoint.
pub fn work_ratio(
    functions: &Functions,
    [before, after]: [&Sums; 2],
    by: ProfileType,
) -> Option<f64> {
    let [old, new] = [before, after].map(|sums| sums.own(functions, by));
    let [old_samples, new_samples] =
        [before, after].map(|sums| sums.of(by).map(|sum| sum.observations).sum::<f64>());
    let sure_share =
        if new_samples > 0.0 { FEWEST_SAMPLES / old_samples.min(new_samples) } else { 0.0 };
    let voters =
        voters::choose(functions, &old, before.total(by) * sure_share.max(voters::LEAST_SHARE));
    let mut totals = new.clone();
    functions.add_up(&mut totals);
    let totals = functions.by_part(&totals);
    let ballots = voters.iter().map(|voter| voter.ballot(totals[voter.part.0]));
    if voters.len() >= voters::FEWEST {
        let by_vote = voters::outcome(ballots)?;
        return peel::work_ratio(functions, [&old, &new], before.total(by) * sure_share)
            .or(Some(by_vote));
    }
    // Too few to vote: work is all that has no role, and is on both sides.
    let plain = || (0..old.len()).filter(|call| functions.calls[*call].role.is_none());
    let shared = plain().filter(|call| old[*call] > 0.0 && new[*call] > 0.0);
    let (old_shared, new_shared) =
        shared.fold((0.0, 0.0), |sum, call| (sum.0 + old[call], sum.1 + new[call]));
    let has_enough = old_shared > 0.3 * plain().map(|call| old[call]).sum::<f64>();
    Some(if has_enough { new_shared / old_shared } else { after.total(by) / before.total(by) })
}

/// One recorded stack.
#[derive(Clone, Copy)]
pub struct Stack {
    pub id: u64,
    pub node: Node,
    pub call: usize,
    pub after: f64,
    /// Whether its path of functions had no cost before.
    pub is_new: bool,
    /// Its part of what its path of functions gained or lost.
    pub excess: f64,
}

/// Each part's totals.
pub struct Totals {
    pub before: Vec<f64>,
    pub after: Vec<f64>,
}

impl Totals {
    pub fn excess(&self, part: Part) -> f64 {
        self.after[part.0] - self.before[part.0]
    }
}

/// Values are shares of what the type would cost after, had nothing changed.
#[derive(Clone)]
pub struct Contrast<'a> {
    pub profile_type: ProfileType,
    pub functions: &'a Functions,
    pub stacks: Vec<Stack>,
    /// Each call's own value.
    before: Vec<f64>,
    after: Vec<f64>,
    /// What a share of 1 is, in the type's unit for one second of one series.
    pub unit: f64,
    /// How many times as much work is done in such a second.
    pub rate: f64,
    /// Whether work was counted in steps, and not judged by the functions themselves.
    pub is_by_pace: bool,
    /// For each part, whether the first side has it in any type.
    pub existed: Vec<bool>,
    /// What one observation adds, on each side.
    quanta: [f64; 2],
}

impl<'a> Contrast<'a> {
    /// `work` is how many times as much the second side did. `None` if there is nothing to compare.
    pub fn new(
        functions: &'a Functions,
        sides: [&Sums; 2],
        profile_type: ProfileType,
        work: f64,
    ) -> Option<Self> {
        let is_busy = |sum: &&StackSum| {
            functions.calls[functions.stack(sum.stack).1].role != Some(Role::Idle)
        };
        let [old, new] = sides.map(|sums| sums.of(profile_type).filter(is_busy));
        let whole = work
            * sides[0].seconds
            * scale(profile_type, old.clone().map(|sum| sum.value).sum::<f64>() / sides[0].seconds);
        (whole.is_finite() && whole > 0.0).then_some(())?;
        let (mut before, mut after) =
            (vec![0.0; functions.calls.len()], vec![0.0; functions.calls.len()]);
        let mut by_stack = std::collections::BTreeMap::<u64, [f64; 2]>::new();
        let mut quanta = [0.0; 2];
        for (side, (sums, factor)) in
            [(old, work / whole), (new, 1.0 / whole)].into_iter().enumerate()
        {
            let (mut value, mut observations) = (0.0, 0.0);
            for sum in sums {
                by_stack.entry(sum.stack).or_default()[side] = sum.value * factor;
                [&mut before, &mut after][side][functions.stack(sum.stack).1] += sum.value * factor;
                (value, observations) =
                    (value + sum.value * factor, observations + sum.observations);
            }
            quanta[side] = if observations > 0.0 { value / observations } else { 0.0 };
        }
        // A path's change goes to those of its stacks that grew. So where lines have shifted it is
        // spread over the new ones, and where they have not it goes to the right one.
        let mut grown = vec![0.0; functions.calls.len()];
        for (id, [old, new]) in &by_stack {
            grown[functions.stack(*id).1] += (new - old).max(0.0);
        }
        let stack = |(id, [old, new]): (u64, [f64; 2])| {
            let (node, call) = functions.stack(id);
            let share = if grown[call] > 0.0 {
                (new - old).max(0.0) / grown[call]
            } else {
                old / before[call]
            };
            Stack {
                id,
                node,
                call,
                after: new,
                is_new: before[call] == 0.0,
                excess: if share > 0.0 { share * (after[call] - before[call]) } else { 0.0 },
            }
        };
        let stacks = by_stack.into_iter().map(stack).collect();
        let (unit, rate) = (whole / sides[1].seconds, work * sides[0].seconds / sides[1].seconds);
        let mut seen = vec![0.0; functions.calls.len()];
        for sum in &sides[0].stacks {
            seen[functions.stack(sum.stack).1] = 1.0;
        }
        functions.add_up(&mut seen);
        let existed = functions.by_part(&seen).into_iter().map(|stacks| stacks > 0.0).collect();
        Some(Self {
            existed,
            profile_type,
            functions,
            stacks,
            before,
            after,
            unit,
            rate,
            is_by_pace: false,
            quanta,
        })
    }

    /// Takes the change out of the stacks that pass through some parts, since it is accounted for.
    pub fn explain(&mut self, parts: &[Part]) {
        let is_under = self.functions.under(parts);
        for call in (0..is_under.len()).filter(|call| is_under[*call]) {
            self.after[call] = self.before[call];
        }
        self.stacks
            .iter_mut()
            .filter(|stack| is_under[stack.call])
            .for_each(|stack| stack.excess = 0.0);
    }

    /// Whether some function elsewhere has lost much of its cost, and just what a part has gained.
    pub fn has_moved_to(&self, totals: &Totals, part: Part) -> bool {
        let (within, gained) = (self.totals(Some(part)), totals.excess(part));
        (0..totals.before.len()).map(Part).any(|other| {
            let lost = within.excess(other) - totals.excess(other);
            (0.75 * gained..1.33 * gained).contains(&lost)
                && lost >= 0.25 * (totals.before[other.0] - within.before[other.0])
        })
    }

    fn added_up(&self, is_wanted: impl Fn(usize) -> bool) -> [Vec<f64>; 2] {
        [&self.before, &self.after].map(|own| {
            let mut totals: Vec<_> = own
                .iter()
                .enumerate()
                .map(|(call, value)| if is_wanted(call) { *value } else { 0.0 })
                .collect();
            self.functions.add_up(&mut totals);
            totals
        })
    }

    /// Over the stacks that pass through a part, or over all.
    pub fn totals(&self, within: Option<Part>) -> Totals {
        let is_under = within.map(|part| self.functions.under(&[part]));
        let totals = self.added_up(|call| is_under.as_ref().is_none_or(|is_under| is_under[call]));
        let [before, after] = totals.map(|totals| self.functions.by_part(&totals));
        Totals { before, after }
    }

    /// The sampling error of a part's excess.
    pub fn error(&self, totals: &Totals, part: Part) -> f64 {
        (totals.before[part.0] * self.quanta[0] + totals.after[part.0] * self.quanta[1]).sqrt()
    }

    /// Each part's excess, less what only moved to it: what its callers' other callees lost.
    pub fn credits(&self, totals: &Totals) -> Vec<f64> {
        let ([before, after], calls) = (self.added_up(|_| true), &self.functions.calls);
        let sharp = |more: f64, less: f64| if more > SHARPLY * less { more - less } else { 0.0 };
        let (mut gained, mut lost) = (vec![0.0; calls.len()], vec![0.0; calls.len()]);
        for (at, call) in calls.iter().enumerate().skip(1) {
            gained[call.parent] += sharp(after[at], before[at]);
            lost[call.parent] += sharp(before[at], after[at]);
        }
        let (mut moved_share, mut moved) = (vec![0.0_f64; calls.len()], vec![0.0; calls.len()]);
        for (at, call) in calls.iter().enumerate().skip(1) {
            let gain = sharp(after[at], before[at]);
            if gain > 0.0 {
                // Below a renamed caller, everything is new.
                moved_share[at] = (lost[call.parent] / gained[call.parent])
                    .min(1.0)
                    .max(moved_share[call.parent]);
            }
            // What it lost on its own old paths is not in its excess to begin with.
            moved[at] = moved_share[at] * gain - sharp(before[at], after[at]);
        }
        let moved = self.functions.by_part(&moved);
        let credit = |at: usize| {
            let is_new = totals.after[at] > SHARPLY * totals.before[at];
            totals.excess(Part(at)) - if is_new { moved[at].max(0.0) } else { 0.0 }
        };
        (0..moved.len()).map(credit).collect()
    }

    /// The stacks that pass through a part.
    pub fn through(&self, part: Part) -> impl Iterator<Item = &Stack> {
        let is_under = self.functions.under(&[part]);
        self.stacks.iter().filter(move |stack| is_under[stack.call])
    }

    /// The share of what a part gained that is on some of its stacks.
    pub fn share_of_gain(&self, part: Part, is_wanted: impl Fn(&Stack) -> bool) -> f64 {
        let gains = self.through(part).map(|stack| (stack.excess.max(0.0), is_wanted(stack)));
        let (wanted, all) = gains.fold((0.0, 0.0), |sum, (gain, is_wanted)| {
            (sum.0 + if is_wanted { gain } else { 0.0 }, sum.1 + gain)
        });
        wanted / all
    }

    /// The same for the stacks with a role.
    pub fn share_in_role(&self, part: Part, role: Role) -> f64 {
        self.share_of_gain(part, |stack| self.functions.calls[stack.call].role == Some(role))
    }
}
