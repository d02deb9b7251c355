//! How a function's cost varies, besides sampling.

use std::f64::consts::TAU;
use std::sync::LazyLock;

use fastrand::Rng;

/// Relative standard deviations. Each stack is moved by two independent sets of these: its leaf
/// function's, and its innermost Python function's.
const EACH_NODE_MINUTE: f64 = 0.05;
const EACH_NODE_RESTART: f64 = 0.02;
/// With the minutes over which each is forgotten.
const EACH_NODE_DRIFT: (f64, f64) = (0.03, 60.0);
const WHOLE_SERVICE_DRIFT: (f64, f64) = (0.01, 30.0);

static NORMALS: LazyLock<Vec<f64>> = LazyLock::new(|| {
    let mut random = Rng::with_seed(1);
    let half = (0..1 << 15)
        .map(|_| (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (TAU * random.f64()).cos());
    half.flat_map(|draw| [draw, -draw]).collect()
});

pub fn normal(random: &mut Rng) -> f64 {
    NORMALS[usize::from(random.u16(..))]
}

pub fn poisson(random: &mut Rng, mean: f64) -> f64 {
    if mean > 12.0 {
        return (mean + mean.sqrt() * normal(random)).round().max(0.0);
    }
    let (mut count, mut product, floor) = (0.0, random.f64(), (-mean).exp());
    while product > floor {
        (count, product) = (count + 1.0, product * random.f64());
    }
    count
}

#[derive(Clone)]
pub struct Noise {
    /// Multiplies every deviation.
    level: f64,
    /// For each source, in standard deviations: its two drifts, and its offset since the last restart.
    states: Vec<[f64; 3]>,
}

impl Noise {
    pub fn new(random: &mut Rng, sources: usize, level: f64) -> Self {
        Self { level, states: (0..sources).map(|_| [(); 3].map(|()| normal(random))).collect() }
    }

    pub fn restart(&mut self, random: &mut Rng) {
        self.states.iter_mut().for_each(|state| state[2] = normal(random));
    }

    /// Each source's factor for the next minute, averaged over some nodes.
    pub fn next(&mut self, random: &mut Rng, nodes: f64) -> Vec<f64> {
        let kept =
            [EACH_NODE_DRIFT, WHOLE_SERVICE_DRIFT].map(|(_, minutes)| (-1.0 / minutes).exp());
        let fresh = kept.map(|kept| (1.0 - kept * kept).sqrt());
        let factor = |state: &mut [f64; 3]| {
            for at in 0..2 {
                state[at] = kept[at] * state[at] + fresh[at] * normal(random);
            }
            let of_nodes = EACH_NODE_MINUTE * normal(random)
                + EACH_NODE_DRIFT.0 * state[0]
                + EACH_NODE_RESTART * state[2];
            1.0 + self.level * (of_nodes / nodes.sqrt() + WHOLE_SERVICE_DRIFT.0 * state[1])
        };
        self.states.iter_mut().map(factor).collect()
    }
}
