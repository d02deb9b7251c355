//! One profile type's recent history: a series for each function that matters.
//!
//! A step in which nothing was watched has no point, so a gap is never taken for a zero.

use std::collections::BTreeMap;
use std::ops::Range;

use warpwatch_store::Watched;

use super::functions::{Functions, Part};
use super::robust::{median, thinned};
use crate::roles::Role;

/// A function gets a series once it has had this share of one step.
const TRACKED_FROM: f64 = 0.001;
const MOST_SERIES: usize = 4000;

/// One step. Costs are for each second that one series was watched.
#[derive(Clone, Copy, Default)]
pub struct Point {
    /// In Unix milliseconds.
    pub start: i64,
    pub seconds: f64,
    /// Without a server's waits for requests, as is every series.
    pub total: f64,
    /// Of stacks with no role.
    pub plain: f64,
    pub by_role: [f64; Role::COUNT],
    /// The mean value of one observation; 0 where the data does not say.
    pub quantum: f64,
    /// The total's relative error.
    pub error: f64,
}

#[derive(Clone, Default)]
pub struct Track {
    pub points: Vec<Point>,
    /// Each is as long as `points`.
    pub series: BTreeMap<Part, Vec<f32>>,
    /// Each call's own cost, summed over the last hundred steps or so.
    pub lately: Vec<f64>,
}

impl Track {
    /// Adds a step. With `every_leaf`, even the rarest kernel has a series.
    pub fn push(
        &mut self,
        functions: &Functions,
        watched: &Watched,
        stacks: &[(u64, f32)],
        every_leaf: bool,
    ) {
        let mut point =
            Point { start: watched.start, seconds: watched.seconds, ..Point::default() };
        let mut values = vec![0.0; functions.calls.len()];
        for (id, value) in stacks {
            let (call, value) = (functions.stack(*id).1, f64::from(*value) / watched.seconds);
            let role = functions.calls[call].role;
            match role {
                Some(role) => point.by_role[role as usize] += value,
                None => point.plain += value,
            }
            values[call] += if role == Some(Role::Idle) { 0.0 } else { value };
        }
        self.lately.resize(values.len(), 0.0);
        self.lately
            .iter_mut()
            .zip(&values)
            .for_each(|(lately, value)| *lately = 0.99 * *lately + value);
        functions.add_up(&mut values);
        point.total = values[0];
        if watched.total > 0.0 {
            point.error = watched.variance.sqrt() / watched.total;
        }
        if watched.observations > 0.0 {
            point.quantum = watched.total / watched.observations / watched.seconds;
        }

        let mut parts = functions.by_part(&values);
        for (part, series) in &mut self.series {
            series.push(std::mem::take(&mut parts[part.0]) as f32);
        }
        for (at, value) in parts.into_iter().enumerate().filter(|(_, value)| *value > 0.0) {
            let matters =
                value >= TRACKED_FROM * point.total || every_leaf && Part(at).is_own_time();
            if matters && self.series.len() < MOST_SERIES {
                let mut series = vec![0.0; self.points.len()];
                series.push(value as f32);
                self.series.insert(Part(at), series);
            }
        }
        self.points.push(point);
    }

    /// Forgets the points before a time, and the series that no longer matter.
    pub fn forget_before(&mut self, time: i64) {
        let count = self.index(time);
        self.points.drain(..count);
        // When there is no room, only the last points decide.
        let from =
            if self.series.len() < MOST_SERIES { 0 } else { self.points.len().saturating_sub(10) };
        self.series.retain(|_, series| {
            series.drain(..count);
            series[from..].iter().any(|value| *value > 0.0)
        });
    }

    /// The first point at or after a time.
    pub fn index(&self, time: i64) -> usize {
        self.points.partition_point(|point| point.start < time)
    }

    /// The median of a figure over some points.
    pub fn usual(&self, points: Range<usize>, figure: impl Fn(&Point) -> f64) -> f64 {
        median(thinned(points, 31).map(|at| figure(&self.points[at])))
    }

    /// Whether a part has had most of the cost in nearly all of the last `count` points.
    pub fn is_mostly(&self, part: Part, count: usize) -> bool {
        let (Some(series), Some(from)) =
            (self.series.get(&part), self.points.len().checked_sub(count))
        else {
            return false;
        };
        let has_most = |at: &usize| f64::from(series[*at]) > self.points[*at].total / 2.0;
        10 * (from..self.points.len()).filter(has_most).count() >= 9 * count
    }

    /// Those of some points that are like most of them: not a checkpoint, a restart or a spike.
    pub fn ordinary(&self, points: Range<usize>) -> Vec<usize> {
        let share = |series: &[f32], at: usize| {
            f64::from(series[at]) / self.points[at].total.max(f64::MIN_POSITIVE)
        };
        // A step in which processes began or ended has less cost in each second than it seems to.
        let total = self.usual(points.clone(), |point| point.total);
        let by_total = |point: &Point| (point.total / total - 1.0).abs().max(0.0) / 4.0;
        let mut distances: Vec<_> = self.points[points.clone()].iter().map(by_total).collect();
        for series in self.series.values() {
            let usual = median(thinned(points.clone(), 15).map(|at| share(series, at)));
            for (distance, at) in distances.iter_mut().zip(points.clone()) {
                *distance = distance.max((share(series, at) - usual).abs());
            }
        }
        let farthest = 3.0 * median(distances.iter().copied());
        points
            .zip(distances)
            .filter(|(_, distance)| *distance <= farthest)
            .map(|(at, _)| at)
            .collect()
    }
}
