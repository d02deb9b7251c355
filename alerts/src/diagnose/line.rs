//! One series' figures, step by step.

use std::ops::Range;

use warpwatch_profile::Labels;

use super::clock::Clock;

/// A few columns of figures under one set of labels. Its feed says what each column is.
#[derive(Clone, Debug, Default)]
pub struct Line {
    pub labels: Labels,
    first: i64,
    /// Each starts at `first`, and has NaN for a step with no figure.
    columns: Vec<Vec<f64>>,
}

impl Line {
    /// An empty one, for steps from `first` on.
    pub fn new(labels: Labels, first: i64) -> Self {
        Self { labels, first, columns: Vec::new() }
    }

    /// Empty where it has none.
    pub fn label(&self, name: &str) -> &str {
        self.labels.get(name).unwrap_or_default()
    }

    pub fn set(&mut self, column: usize, step: i64, value: f64) {
        let Ok(at) = usize::try_from(step - self.first) else { return };
        self.columns.resize(self.columns.len().max(column + 1), Vec::new());
        let values = &mut self.columns[column];
        values.resize(values.len().max(at + 1), f64::NAN);
        values[at] = value;
    }

    /// Forgets the steps before `first`, and says whether any figure is left.
    pub fn trim(&mut self, first: i64) -> bool {
        if let Ok(count) = usize::try_from(first - self.first) {
            for values in &mut self.columns {
                values.drain(..count.min(values.len()));
                if values.capacity() > 4 * values.len() {
                    values.shrink_to_fit();
                }
            }
            self.first = first;
        }
        self.columns.iter().any(|values| !values.is_empty())
    }

    pub fn at(&self, column: usize, step: i64) -> Option<f64> {
        let value = *self.columns.get(column)?.get(usize::try_from(step - self.first).ok()?)?;
        value.is_finite().then_some(value)
    }

    /// The figures that there are.
    pub fn values(&self, column: usize, steps: Range<i64>) -> impl DoubleEndedIterator<Item = f64> {
        steps.filter_map(move |step| self.at(column, step))
    }

    pub fn mean(&self, column: usize, steps: Range<i64>) -> Option<f64> {
        mean(self.values(column, steps))
    }

    pub fn has_any(&self, steps: Range<i64>) -> bool {
        steps.rev().any(|step| (0..self.columns.len()).any(|at| self.at(at, step).is_some()))
    }

    /// Whether data still comes.
    pub fn is_live(&self, clock: Clock) -> bool {
        self.has_any(clock.lately())
    }
}

pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.into_iter().fold((0.0, 0), |(sum, n), value| (sum + value, n + 1));
    (count > 0).then(|| sum / f64::from(count))
}

/// Of an even number of values, the higher of the middle two.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    let middle = values.len().checked_sub(1)?.div_ceil(2);
    Some(*values.select_nth_unstable_by(middle, f64::total_cmp).1)
}

/// Whether every line that has a figure at a step passes; `None` if none has one.
pub fn all(lines: &[&Line], test: impl Fn(&Line) -> Option<bool>) -> Option<bool> {
    lines.iter().filter_map(|line| test(line)).min()
}

#[cfg(test)]
impl Line {
    /// A line whose columns at each step are given, with NaN for a missing figure.
    pub fn drawn<const N: usize>(
        labels: &str,
        steps: Range<i64>,
        mut figures: impl FnMut(i64) -> [f64; N],
    ) -> Self {
        let mut line = Self::new(labels.parse().unwrap(), steps.start);
        for step in steps {
            for (column, value) in figures(step).into_iter().enumerate() {
                line.set(column, step, value);
            }
        }
        line
    }
}
