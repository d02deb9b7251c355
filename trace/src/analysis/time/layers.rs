//! A model's repeating layers, found from the order of its kernels alone.
//!
//! A layer nearly always has a kernel that it runs only once. Cutting a stream at each run of that
//! kernel gives pieces that are mostly equal, and the unequal ones do not hide the rest.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use serde::Serialize;

use super::steps::by_stage;
use super::{Listed, StepTime};
use crate::Nanos;
use crate::study::{Stage, Study, short_name};
use crate::timeline::{Name, Work, WorkKind};

const FEWEST_REPEATS: usize = 3;
const FEWEST_KERNELS: usize = 2;
/// Of the stream's kernel time.
const LEAST_SHARE: f64 = 0.1;
/// Of that time, for the patterns together. Less is a loop somewhere, such as the optimizer's.
const LEAST_TOTAL_SHARE: f64 = 0.5;
/// Forward, backward, and one more.
const MOST_PATTERNS: usize = 3;
/// A layer is odd if its kernels take this many times the median.
const SLOW: f64 = 1.25;
/// Where layers of several kinds take turns, the period is up to this many of them.
const MOST_KINDS: usize = 4;
const MOST_ODD: usize = 10;
const MOST_NAMES: usize = 64;

/// A sequence of kernels that repeats on one stream.
#[derive(Clone, Debug, Serialize)]
pub struct Layers {
    /// The stage of the step that it was found in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<Stage>,
    /// That step's position: the median one of its stage. None in a trace without steps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<usize>,
    /// How many kernels a layer has.
    pub period: usize,
    /// How many layers there are, odd ones included.
    pub count: usize,
    /// The median over the layers of the sum of their kernels' durations.
    #[serde(rename = "kernel_time_p50_us")]
    pub kernel_time: Nanos,
    /// The median time from a layer's first kernel to the end of its last.
    #[serde(rename = "span_p50_us")]
    pub span: Nanos,
    /// The layers' share of the kernel time on their stream in the step.
    pub share: f64,
    /// The kernel that takes the most of a layer.
    pub longest_kernel: String,
    /// A layer's kernels, in order.
    pub kernels: Listed<String>,
    /// The layers that are slow or run other kernels, longest first.
    pub odd: Listed<OddLayer>,
}

/// A layer that is unlike the others.
#[derive(Clone, Debug, Serialize)]
pub struct OddLayer {
    /// Its position among the layers, from 0.
    pub index: usize,
    /// When it began.
    #[serde(rename = "start_us")]
    pub start: Nanos,
    /// How many kernels it has.
    pub kernel_count: usize,
    /// The sum of their durations.
    #[serde(rename = "kernel_time_us")]
    pub kernel_time: Nanos,
    /// Whether they are the usual ones.
    pub same_kernels: bool,
}

/// The repeating layers of each stage's median step, or of the whole trace if it has no steps.
pub(super) fn find(study: &Study, steps: &[StepTime]) -> Vec<Layers> {
    let mut samples: Vec<_> = (by_stage(steps).into_iter())
        .map(|(stage, steps)| (stage, Some(steps[steps.len() / 2].index)))
        .collect();
    if samples.is_empty() {
        samples.push((None, None));
    }
    let mut found = Vec::new();
    for (stage, step) in samples {
        let mut streams = BTreeMap::<_, Vec<_>>::new();
        for (at, work) in study.timeline.work.iter().enumerate() {
            if work.kind == WorkKind::Kernel && study.steps.of(at) == step {
                streams.entry((work.device, work.stream)).or_default().push(work);
            }
        }
        let Some(kernels) = streams.into_values().max_by_key(Vec::len) else { continue };
        let stream = Stream::new(kernels);
        let patterns = stream.patterns();
        let layers = patterns.iter().flat_map(|pattern| &pattern.layers);
        if stream.share(layers.map(|layer| stream.time(layer)).sum()) < Some(LEAST_TOTAL_SHARE) {
            continue;
        }
        found.extend(
            patterns.iter().filter_map(|pattern| stream.describe(study, pattern, stage, step)),
        );
    }
    found
}

/// A stream's kernels, with running sums that tell any range's time and identity at once.
struct Stream<'a> {
    kernels: Vec<&'a Work>,
    times: Vec<Nanos>,
    hashes: Vec<u64>,
}

/// The pieces between the runs of one kernel.
struct Pattern {
    cuts: Vec<usize>,
    usual: Range<usize>,
    layers: Vec<Range<usize>>,
    /// The kernel time of the pieces that equal the usual one.
    matched: Nanos,
}

impl<'a> Stream<'a> {
    fn new(kernels: Vec<&'a Work>) -> Self {
        let (mut times, mut hashes) = (vec![Nanos::ZERO], vec![0_u64]);
        for (at, kernel) in kernels.iter().enumerate() {
            times.push(times[at] + kernel.span.length());
            let hash = xxhash_rust::xxh3::xxh3_64(&kernel.name.index().to_le_bytes());
            hashes.push(hashes[at].wrapping_add(hash));
        }
        Self { kernels, times, hashes }
    }

    fn time(&self, range: &Range<usize>) -> Nanos {
        self.times[range.end] - self.times[range.start]
    }

    /// The same for ranges with the same kernels, in any order.
    fn identity(&self, range: &Range<usize>) -> u64 {
        self.hashes[range.end].wrapping_sub(self.hashes[range.start])
    }

    fn share(&self, time: Nanos) -> Option<f64> {
        time.share_of(self.time(&(0..self.kernels.len())))
    }

    /// The best pattern, then the best of what lies before and after it, in the stream's order.
    fn patterns(&self) -> Vec<Pattern> {
        let mut found = Vec::new();
        let mut left = Vec::new();
        left.push(0..self.kernels.len());
        while let Some(range) = left.pop().filter(|_| found.len() < MOST_PATTERNS) {
            let Some(pattern) = self.best(&range) else { continue };
            left.push(range.start..pattern.layers[0].start);
            left.push(pattern.layers[pattern.layers.len() - 1].end..range.end);
            found.push(pattern);
        }
        found.sort_by_key(|pattern| pattern.usual.start);
        found
    }

    fn best(&self, range: &Range<usize>) -> Option<Pattern> {
        let mut runs = IndexMap::<Name, Vec<_>, FxBuildHasher>::default();
        for at in range.clone() {
            runs.entry(self.kernels[at].name).or_default().push(at);
        }
        let mut patterns: Vec<_> = (runs.values())
            .filter(|cuts| cuts.len() >= FEWEST_REPEATS)
            .filter_map(|cuts| {
                let every = |stride| cuts.iter().copied().step_by(stride).collect();
                (1..=MOST_KINDS).find_map(|stride| self.cut(every(stride), range.end))
            })
            .filter(|pattern| self.share(pattern.matched) >= Some(LEAST_SHARE))
            .collect();
        patterns.sort_by_key(|pattern| Reverse(pattern.matched));
        // A loop around the model, such as denoising, repeats too. Its layers are inside it.
        let best = patterns.into_iter().reduce(|best, next| {
            let inside = next.usual.len() * FEWEST_REPEATS <= best.usual.len()
                && next.layers.len() >= best.layers.len() * FEWEST_REPEATS
                && next.matched >= best.matched.per(2);
            if inside { next } else { best }
        })?;
        Some(self.align(best, range))
    }

    /// Moves the cuts back to where the repetition begins, if that makes the last layer whole.
    fn align(&self, pattern: Pattern, range: &Range<usize>) -> Pattern {
        let first = &pattern.layers[0];
        let name = |at: usize| self.kernels[at].name;
        let shift = (1..first.len().min(first.start - range.start + 1))
            .take_while(|back| name(first.start - back) == name(first.end - back))
            .count();
        let cuts = pattern.cuts.iter().filter_map(|cut| cut.checked_sub(shift));
        let moved = self.cut(cuts.filter(|cut| *cut >= range.start).collect(), range.end);
        let moved = moved.map(|moved| self.with_short_last(moved, range.end));
        moved.filter(|moved| moved.layers.len() > pattern.layers.len()).unwrap_or(pattern)
    }

    /// Adds a last layer that stops in its final quarter. A compiler moves each layer's opening
    /// kernels to the end of the one before, so the last has none.
    fn with_short_last(&self, mut pattern: Pattern, end: usize) -> Pattern {
        let start = pattern.layers[pattern.layers.len() - 1].end;
        let same = (pattern.usual.clone().zip(start..end))
            .take_while(|(usual, own)| self.kernels[*usual].name == self.kernels[*own].name)
            .count();
        if same * 4 >= pattern.usual.len() * 3 {
            pattern.layers.push(start..start + same);
        }
        pattern
    }

    fn cut(&self, cuts: Vec<usize>, end: usize) -> Option<Pattern> {
        let mut pieces: Vec<_> = cuts.windows(2).map(|pair| pair[0]..pair[1]).collect();
        let mut kinds = IndexMap::<_, (usize, Range<usize>), FxBuildHasher>::default();
        for piece in pieces.iter().filter(|piece| piece.len() >= FEWEST_KERNELS) {
            kinds.entry(self.identity(piece)).or_insert((0, piece.clone())).0 += 1;
        }
        let (identity, (_, usual)) =
            kinds.into_iter().max_by_key(|(_, (count, piece))| (*count, piece.len()))?;
        let last = *cuts.last()?;
        pieces.push(last..end);
        // What follows a model's last layer is not part of it.
        for (at, piece) in pieces.iter_mut().enumerate() {
            let head = piece.start..piece.end.min(piece.start + usual.len());
            let trails = at + 1 == cuts.len() || piece.len() > 2 * usual.len();
            if trails && self.identity(&head) == identity {
                *piece = head;
            }
        }
        let is_usual = |piece: &Range<usize>| self.identity(piece) == identity;
        let (first, last) = (pieces.iter().position(is_usual)?, pieces.iter().rposition(is_usual)?);
        let similar = usual.len().div_ceil(2)..=2 * usual.len();
        let layers: Vec<_> =
            pieces.drain(first..=last).filter(|piece| similar.contains(&piece.len())).collect();
        let same = || layers.iter().filter(|piece| is_usual(piece));
        let repeats = same().count();
        let matched = same().map(|piece| self.time(piece)).sum();
        (repeats >= FEWEST_REPEATS && repeats * 3 >= layers.len() * 2).then_some(Pattern {
            cuts,
            usual,
            layers,
            matched,
        })
    }

    fn describe(
        &self,
        study: &Study,
        Pattern { usual, layers, .. }: &Pattern,
        stage: Option<Stage>,
        step: Option<usize>,
    ) -> Option<Layers> {
        let name = |name: Name| short_name(&study.timeline.names[name]);
        let median = |measure: &dyn Fn(&Range<usize>) -> Nanos| {
            let mut times: Vec<_> = layers.iter().map(measure).collect();
            times.sort_unstable();
            Nanos::percentile(&times, 50)
        };
        let kernel_time = median(&|layer| self.time(layer))?;
        let mut odd: Vec<_> = (layers.iter().enumerate())
            .map(|(index, layer)| OddLayer {
                index,
                start: self.kernels[layer.start].span.start,
                kernel_count: layer.len(),
                kernel_time: self.time(layer),
                same_kernels: self.identity(layer) == self.identity(usual),
            })
            .filter(|odd| !odd.same_kernels || odd.kernel_time.share_of(kernel_time) > Some(SLOW))
            .collect();
        odd.sort_by_key(|odd| Reverse(odd.kernel_time));
        let mut times = BTreeMap::<_, Nanos>::new();
        for kernel in layers.iter().flat_map(|layer| &self.kernels[layer.clone()]) {
            *times.entry(kernel.name).or_default() += kernel.span.length();
        }
        let kernels = self.kernels[usual.clone()].iter().map(|kernel| name(kernel.name));
        Some(Layers {
            stage,
            step,
            period: usual.len(),
            count: layers.len(),
            kernel_time,
            span: median(&|layer| {
                self.kernels[layer.end - 1].span.end - self.kernels[layer.start].span.start
            })?,
            share: self.share(times.values().copied().sum())?,
            longest_kernel: name(times.into_iter().max_by_key(|(_, time)| *time)?.0),
            kernels: Listed::first(MOST_NAMES, kernels),
            odd: Listed::first(MOST_ODD, odd.into_iter()),
        })
    }
}
