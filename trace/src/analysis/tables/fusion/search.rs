//! Finds the sequences. Each is a stretch of one stream, in one step, with nothing else between.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::families::{CHAIN, FAMILIES, Family, LINK, Member};
use crate::Nanos;
use crate::analysis::tables::{Lanes, Part};
use crate::study::Study;
use crate::timeline::WorkKind;

/// Up to here a kernel's time is mostly the fixed cost of running one.
const SMALL: Nanos = Nanos::from_micros(20);
/// Longer runs, as an optimizer makes, are cut into the pieces that they repeat.
const LONGEST_CHAIN: usize = 16;
const LEAST_REPEATS: usize = 3;

/// All the occurrences, in one stage, of a family or of one chain.
pub(super) struct Found<'a> {
    pub stage: Part,
    pub family: &'static Family,
    /// Positions in the timeline's work.
    pub occurrences: Vec<&'a [usize]>,
}

/// A sequence whose members know, for each of the trace's kernels, whether it fits.
struct Pattern(Vec<(&'static Member, Vec<bool>)>);

impl Pattern {
    /// None if the trace lacks a kernel that the sequence needs.
    fn new(study: &Study, members: &'static [Member]) -> Option<Self> {
        let member = |member: &'static Member| {
            let fits: Vec<_> =
                study.classes.kernels().iter().map(|kernel| member.kind.fits(kernel)).collect();
            (member.least == 0 || fits.contains(&true)).then_some((member, fits))
        };
        members.iter().map(member).collect::<Option<_>>().map(Self)
    }

    /// How many of these kernels, from the first, the sequence takes.
    fn length(&self, study: &Study, work: &[usize]) -> Option<usize> {
        self.0.iter().try_fold(0, |taken, (member, fits)| {
            let next = work[taken..].iter().take(member.most);
            let count = next.take_while(|at| fits[study.classes.id(**at)]).count();
            (count >= member.least).then_some(taken + count)
        })
    }
}

pub(super) fn search<'a>(study: &Study, lanes: &'a Lanes, parts: &[Part]) -> Vec<Found<'a>> {
    let work = &study.timeline.work;
    // A copy within the device can be part of a sequence. Any other ends it.
    let on_device: Vec<_> =
        study.classes.kernels().iter().map(|copy| copy.words.has("memcpy+dtod")).collect();
    let may_join = |at: usize| work[at].kind == WorkKind::Kernel || on_device[study.classes.id(at)];
    let joined = |a: &usize, b: &usize| {
        may_join(*a) && may_join(*b) && study.steps.of(*a) == study.steps.of(*b)
    };
    let stretches: Vec<_> = (lanes.streams().flat_map(|stream| stream.chunk_by(joined)))
        .filter(|stretch| stretch.len() > 1)
        .collect();
    let mut in_family = vec![false; work.len()];
    let mut all = Vec::new();
    for family in FAMILIES {
        let mut occurrences = of_family(study, family, &stretches);
        occurrences.iter().copied().flatten().for_each(|at| in_family[*at] = true);
        occurrences.sort_by_key(|occurrence| parts[occurrence[0]]);
        let stages = occurrences.chunk_by(|a, b| parts[a[0]] == parts[b[0]]);
        all.extend(stages.map(|some| Found {
            stage: parts[some[0][0]],
            family,
            occurrences: some.to_vec(),
        }));
    }

    let links: Vec<_> = study.classes.kernels().iter().map(|kernel| LINK.fits(kernel)).collect();
    let is_link = |at: usize| {
        links[study.classes.id(at)] && !in_family[at] && work[at].span.length() <= SMALL
    };
    let mut chains = IndexMap::<_, Vec<_>, FxBuildHasher>::default();
    for run in stretches.iter().flat_map(|all| all.chunk_by(|a, b| is_link(*a) && is_link(*b))) {
        for chain in run.chunks(period(study, run)).filter(|chain| chain.len() > 1) {
            let kernels: Vec<_> = chain.iter().map(|at| study.classes.id(*at)).collect();
            chains.entry((parts[chain[0]], kernels)).or_default().push(chain);
        }
    }
    chains.retain(|_, occurrences| occurrences.len() >= LEAST_REPEATS);
    all.extend((chains.into_iter()).map(|((stage, _), occurrences)| Found {
        stage,
        family: &CHAIN,
        occurrences,
    }));
    all
}

fn of_family<'a>(study: &Study, family: &Family, stretches: &[&'a [usize]]) -> Vec<&'a [usize]> {
    let kernels = study.classes.kernels();
    let patterns: Vec<_> =
        family.sequences.iter().filter_map(|members| Pattern::new(study, members)).collect();
    let mut occurrences = Vec::new();
    if patterns.is_empty()
        || family.needs.is_some_and(|kind| !kernels.iter().any(|kernel| kind.fits(kernel)))
    {
        return occurrences;
    }
    for mut rest in stretches.iter().copied() {
        while !rest.is_empty() {
            let length = patterns.iter().find_map(|pattern| pattern.length(study, rest));
            occurrences.extend(length.map(|length| &rest[..length]));
            rest = &rest[length.unwrap_or(1)..];
        }
    }
    occurrences
}

/// The length of the pieces to cut a run into: the shift at which it best matches itself.
fn period(study: &Study, run: &[usize]) -> usize {
    let misses = |shift: usize| {
        let pairs = run.iter().zip(&run[shift..]);
        pairs.filter(|(a, b)| study.classes.id(**a) != study.classes.id(**b)).count()
    };
    if run.len() > LONGEST_CHAIN {
        let shifts = 2..=LONGEST_CHAIN.min(run.len() / 2);
        shifts
            .min_by_key(|shift| misses(*shift) * 100 / (run.len() - shift))
            .unwrap_or(LONGEST_CHAIN)
    } else {
        (2..=run.len() / 2).find(|shift| misses(*shift) == 0).unwrap_or(LONGEST_CHAIN)
    }
}
