//! The functions by which work is measured, and how their changes are put to the vote.
//!
//! With a fixed number of cores, "forward got cheaper" and "everything else got costlier" look alike.
//! The simpler story is taken: the one that changes fewer branches of the call tree. So no branch
//! has a majority, however costly it is and however many functions it has.

use super::functions::{Functions, Part};

/// With fewer voters there is no majority.
pub const FEWEST: usize = 3;
/// The least share of the cost that a voter has.
pub const LEAST_SHARE: f64 = 0.003;
/// A voter has this much of its cost in one place, so that it speaks for one branch.
const PURITY: f64 = 0.9;

/// A branch gets votes for this many of its voters at most. So the main loop outvotes a thread that
/// polls and one that reports health, and yet the three parts of a step are equals.
const LARGEST_CLAIM: f64 = 8.0;

#[derive(Clone, Copy)]
pub struct Voter {
    pub part: Part,
    /// Its cost, on the scale of those that it was chosen by.
    pub cost: f64,
    pub votes: f64,
}

/// Functions that do not overlap, have no role, and cost at least `least`. `own` is each call's own cost.
pub fn choose(functions: &Functions, own: &[f64], least: f64) -> Vec<Voter> {
    let calls = &functions.calls[..own.len()];
    let mut plain: Vec<_> = own
        .iter()
        .zip(calls)
        .map(|(cost, call)| if call.role.is_none() { *cost } else { 0.0 })
        .collect();
    let mut all = own.to_vec();
    functions.add_up(&mut plain);
    functions.add_up(&mut all);
    let parts = functions.by_part(&all);

    // For each call: the voters below it, and the sum of its callees' claims to its votes.
    let (mut counts, mut claims, mut is_voter) =
        (vec![0.0_f64; own.len()], vec![0.0; own.len()], vec![false; own.len()]);
    for (at, call) in calls.iter().enumerate().skip(1).rev() {
        is_voter[at] = counts[at] < 2.0 && plain[at] > least.max(PURITY * parts[call.part.0]);
        counts[at] = if is_voter[at] { 1.0 } else { counts[at] };
        counts[call.parent] += counts[at];
        claims[call.parent] += counts[at].min(LARGEST_CLAIM);
    }
    let (mut votes, mut voters) = (vec![1.0; own.len()], Vec::new());
    for (at, call) in calls.iter().enumerate().skip(1).filter(|(at, _)| counts[*at] > 0.0) {
        votes[at] = votes[call.parent] * counts[at].min(LARGEST_CLAIM) / claims[call.parent];
        if is_voter[at] && votes[at] > 0.0 {
            voters.push(Voter {
                part: call.part,
                cost: parts[call.part.0],
                votes: std::mem::take(&mut votes[at]),
            });
        }
    }
    voters
}

/// The value below which a share of the votes lie.
fn quantile(mut ballots: Vec<(f64, f64)>, share: f64) -> f64 {
    ballots.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let mut left = share * ballots.iter().map(|(_, votes)| votes).sum::<f64>();
    let reached = ballots.into_iter().find(|(_, votes)| {
        left -= votes;
        left <= 0.0
    });
    reached.map_or(f64::NAN, |(value, _)| value)
}

/// One voter's say.
#[derive(Clone, Copy)]
pub struct Ballot {
    /// Its cost, over its usual cost.
    pub ratio: f64,
    pub votes: f64,
    /// How much it counts in the mean of those that agree.
    pub weight: f64,
}

impl Voter {
    pub fn ballot(&self, cost: f64) -> Ballot {
        Ballot { ratio: cost / self.cost, votes: self.votes, weight: self.cost.sqrt() }
    }
}

/// The factor by which most costs have changed: the mean of those that agree with the majority.
/// `None` if much of the work has stopped, as it does for an evaluation or a checkpoint.
pub fn outcome(ballots: impl Iterator<Item = Ballot>) -> Option<f64> {
    let (ballots, gone): (Vec<_>, Vec<_>) = ballots.partition(|ballot| ballot.ratio > 0.0);
    // A rename takes one voter away.
    (!ballots.is_empty() && (gone.len() <= 1 || 5 * gone.len() < 2 * ballots.len()))
        .then_some(())?;
    let centre = quantile(ballots.iter().map(|ballot| (ballot.ratio, ballot.votes)).collect(), 0.5);
    // Two fifths of a normal distribution lie within half a standard deviation.
    let distances = ballots.iter().map(|ballot| ((ballot.ratio - centre).abs(), ballot.votes));
    let reach = 6.0 * quantile(distances.collect(), 0.4);
    let agreeing = || ballots.iter().filter(|ballot| (ballot.ratio - centre).abs() <= reach);
    let sum: f64 = agreeing().map(|ballot| ballot.ratio * ballot.weight).sum();
    Some(sum / agreeing().map(|ballot| ballot.weight).sum::<f64>())
}
