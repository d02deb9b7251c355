//! Finds how much work has changed between two profiles, by peeling off the functions that changed.
//!
//! A vote of branches is misled by a function that every branch calls, such as a faster `sgemm`. With
//! whole stacks there is a better way: take out the one function that best splits them into those
//! that changed and those that did not, and again, until what is left moves together.

use super::functions::{Functions, Part};
use super::voters::{self, Ballot};

const FEWEST_STACKS: usize = 12;
const MOST_PEELED: usize = 6;
/// A function that holds more of the stacks than this is the work itself.
const LARGEST: f64 = 0.8;
/// One that accounts for less of their scatter is noise.
const LEAST_GAIN: f64 = 0.15;

struct Stack {
    call: usize,
    weight: f64,
    /// The logarithm of its cost after, over its cost before.
    change: f64,
}

/// The part whose stacks differ most from the rest, by least squares.
fn best_split(functions: &Functions, stacks: &[Stack]) -> Option<Part> {
    let total: f64 = stacks.iter().map(|stack| stack.weight).sum();
    let mean = stacks.iter().map(|stack| stack.weight * stack.change).sum::<f64>() / total;
    let scatter: f64 =
        stacks.iter().map(|stack| stack.weight * (stack.change - mean).powi(2)).sum();
    let by_part = |value: &dyn Fn(&Stack) -> f64| {
        let mut own = vec![0.0; functions.calls.len()];
        for stack in stacks {
            own[stack.call] = value(stack);
        }
        functions.add_up(&mut own);
        functions.by_part(&own)
    };
    let (weights, pulls) =
        (by_part(&|stack| stack.weight), by_part(&|stack| stack.weight * (stack.change - mean)));
    let gain = |at: usize| pulls[at].powi(2) * total / (weights[at] * (total - weights[at]));
    let parts =
        (0..weights.len()).filter(|at| weights[*at] > 0.0 && weights[*at] <= LARGEST * total);
    parts
        .max_by(|a, b| gain(*a).total_cmp(&gain(*b)))
        .filter(|at| gain(*at) > LEAST_GAIN * scatter)
        .map(Part)
}

/// `old` and `new` are each call's own cost, and those below `least` are too noisy to go by. `None`
/// if too few paths are on both sides, as after a rename near the root.
pub fn work_ratio(functions: &Functions, [old, new]: [&[f64]; 2], least: f64) -> Option<f64> {
    let sure = || {
        (0..old.len()).filter(|call| old[*call] > least && functions.calls[*call].role.is_none())
    };
    // Weights between counts and costs, so that neither one hot loop nor many rare paths decide.
    let stack = |call: usize| Stack {
        call,
        weight: old[call].sqrt(),
        change: (new[call] / old[call]).ln(),
    };
    let mut stacks: Vec<_> = sure().filter(|call| new[*call] > 0.0).map(stack).collect();
    (stacks.len() >= FEWEST_STACKS && 5 * stacks.len() >= 2 * sure().count()).then_some(())?;
    for _ in 0..MOST_PEELED {
        let Some(part) = best_split(functions, &stacks).filter(|_| stacks.len() >= FEWEST_STACKS)
        else {
            break;
        };
        let is_under = functions.under(&[part]);
        stacks.retain(|stack| !is_under[stack.call]);
    }
    voters::outcome(stacks.iter().map(|stack| Ballot {
        ratio: stack.change.exp(),
        votes: stack.weight,
        weight: stack.weight,
    }))
}
