//! Sets of time, in which work that runs at once counts once.

use crate::Nanos;

/// The time from `start` up to, and without, `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    /// Its first moment.
    pub start: Nanos,
    /// The first moment after it. Never before `start`.
    pub end: Nanos,
}

impl Span {
    /// A span of this length. A negative length counts as none.
    pub fn lasting(start: Nanos, length: Nanos) -> Self {
        Self { start, end: start + length.max(Nanos::ZERO) }
    }

    /// How long it lasts.
    pub fn length(self) -> Nanos {
        self.end - self.start
    }

    /// Whether a moment lies in it.
    pub fn contains(self, time: Nanos) -> bool {
        self.start <= time && time < self.end
    }

    /// How much time it shares with another.
    pub fn overlap(self, other: Self) -> Nanos {
        (self.end.min(other.end) - self.start.max(other.start)).max(Nanos::ZERO)
    }

    /// The shortest span that holds both.
    #[must_use]
    pub fn hull(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }
}

/// Sorted spans that neither touch nor are empty. Collecting any spans gives their union.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Intervals(Vec<Span>);

impl FromIterator<Span> for Intervals {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let mut spans: Vec<_> = spans.into_iter().filter(|span| span.start < span.end).collect();
        spans.sort();
        spans.dedup_by(|next, last| {
            let touches = next.start <= last.end;
            if touches {
                last.end = last.end.max(next.end);
            }
            touches
        });
        Self(spans)
    }
}

impl Intervals {
    /// The spans, in order.
    pub fn spans(&self) -> &[Span] {
        &self.0
    }

    /// All the time in the set.
    pub fn length(&self) -> Nanos {
        self.0.iter().map(|span| span.length()).sum()
    }

    /// The parts of the set that lie in a span.
    pub fn within(&self, span: Span) -> impl Iterator<Item = Span> {
        self.0[self.0.partition_point(|own| own.end <= span.start)..]
            .iter()
            .take_while(move |own| own.start < span.end)
            .map(move |own| Span { start: own.start.max(span.start), end: own.end.min(span.end) })
    }

    /// The time that is in either set.
    #[must_use]
    pub fn union(&self, other: &Self) -> Self {
        self.0.iter().chain(&other.0).copied().collect()
    }

    /// The time that is in both sets.
    #[must_use]
    pub fn intersection(&self, other: &Self) -> Self {
        self.0.iter().flat_map(|span| other.within(*span)).collect()
    }

    /// The time that is in this set and not in the other.
    #[must_use]
    pub fn without(&self, other: &Self) -> Self {
        let mut left = Vec::new();
        for span in &self.0 {
            let mut start = span.start;
            for cut in other.within(*span) {
                left.push(Span { start, end: cut.start });
                start = cut.end;
            }
            left.push(Span { start, end: span.end });
        }
        left.into_iter().collect()
    }

    /// The spans between those of the set.
    pub fn gaps(&self) -> impl Iterator<Item = Span> {
        self.0.windows(2).map(|pair| Span { start: pair[0].end, end: pair[1].start })
    }
}

/// Tells how much of some spans lies in any other span, in logarithmic time. Unlike in
/// [`Intervals`], time that several spans share counts once for each.
#[derive(Clone, Debug, Default)]
pub struct Coverage(Vec<Edge>);

/// A moment at which a span starts or ends.
#[derive(Clone, Copy, Debug)]
struct Edge {
    time: Nanos,
    covered: Nanos,
    open: i64,
}

impl Edge {
    fn covered_by(self, time: Nanos) -> Nanos {
        self.covered + Nanos((time - self.time).0.saturating_mul(self.open))
    }
}

impl FromIterator<Span> for Coverage {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let mut changes: Vec<_> =
            spans.into_iter().flat_map(|span| [(span.start, 1), (span.end, -1)]).collect();
        changes.sort_by_key(|(time, _)| *time);
        let none = Edge { time: Nanos::ZERO, covered: Nanos::ZERO, open: 0 };
        let edges = changes.into_iter().scan(none, |edge, (time, change)| {
            *edge = Edge { time, covered: edge.covered_by(time), open: edge.open + change };
            Some(*edge)
        });
        Self(edges.collect())
    }
}

impl Coverage {
    /// The time covered before a moment.
    pub fn before(&self, time: Nanos) -> Nanos {
        let passed = &self.0[..self.0.partition_point(|edge| edge.time <= time)];
        passed.last().map_or(Nanos::ZERO, |edge| edge.covered_by(time))
    }

    /// The time covered in a span.
    pub fn within(&self, span: Span) -> Nanos {
        self.before(span.end) - self.before(span.start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn set_operations_agree_with_counting_each_nanosecond() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let [(a, a_bits), (b, b_bits)] = [(); 2].map(|()| {
                let spans: Vec<_> = (0..random.u8(..6))
                    .map(|_| Span::lasting(Nanos(random.i64(0..50)), Nanos(random.i64(-2..12))))
                    .collect();
                let ticks = spans.iter().flat_map(|span| span.start.0..span.end.0);
                let bits = ticks.fold(0_u64, |bits, tick| bits | 1 << tick);
                (spans.into_iter().collect::<Intervals>(), bits)
            });
            for (set, bits) in [
                (a.union(&b), a_bits | b_bits),
                (a.intersection(&b), a_bits & b_bits),
                (a.without(&b), a_bits & !b_bits),
            ] {
                assert_eq!(set.length(), Nanos(bits.count_ones().into()));
            }
        }
    }

    #[test]
    fn coverage_counts_shared_time_once_for_each_span() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut span = || Span::lasting(Nanos(random.i64(-20..30)), Nanos(random.i64(0..20)));
        for _ in 0..500 {
            let (spans, asked) = ([(); 5].map(|()| span()), span());
            let expected: Nanos = spans.iter().map(|own| own.overlap(asked)).sum();
            assert_eq!(spans.into_iter().collect::<Coverage>().within(asked), expected);
        }
    }
}
