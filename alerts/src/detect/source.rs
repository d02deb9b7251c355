//! Where the detector reads from.

use std::collections::HashMap;

use warpwatch_profile::time::Range;
use warpwatch_profile::{Node, ProfileType, Selector, Stacks};
use warpwatch_store::{Costs, MetricsWanted, Run, Scope, StackSum, Store, StoreError, Watched};

/// What a [`Source`] answers with.
pub trait Answer<T>: Future<Output = Result<T, StoreError>> + Send {}

impl<T, F: Future<Output = Result<T, StoreError>> + Send> Answer<T> for F {}

/// A history of profiles. Each method but the last is [`Store`]'s of the same name.
#[allow(missing_docs, reason = "see `Store`")]
pub trait Source: Sync {
    fn watched(&self, scope: &Scope, step_millis: i64) -> impl Answer<Vec<Watched>>;
    fn costs(&self, scope: &Scope, step_millis: i64) -> impl Answer<Vec<Costs>>;
    fn stacks(&self, ids: &[u64], tree: &mut Stacks) -> impl Answer<Vec<Node>>;
    fn stack_sums(&self, selector: &Selector, ranges: &[Range]) -> impl Answer<Vec<StackSum>>;
    fn series_sums(
        &self,
        of: ProfileType,
        scope: &Scope,
        stacks: &[u64],
    ) -> impl Answer<HashMap<u64, f64>>;
    fn runs(&self, scope: &Scope) -> impl Answer<Vec<Run>>;
    /// The mean utilization of the scope's GPUs, if NVML gave any.
    fn gpu_utilization(&self, scope: &Scope) -> impl Answer<Option<f64>>;
}

impl Source for Store {
    fn watched(&self, scope: &Scope, step_millis: i64) -> impl Answer<Vec<Watched>> {
        self.watched(scope, step_millis)
    }

    fn costs(&self, scope: &Scope, step_millis: i64) -> impl Answer<Vec<Costs>> {
        self.costs(scope, step_millis)
    }

    fn stacks(&self, ids: &[u64], tree: &mut Stacks) -> impl Answer<Vec<Node>> {
        self.stacks(ids, tree)
    }

    fn stack_sums(&self, selector: &Selector, ranges: &[Range]) -> impl Answer<Vec<StackSum>> {
        self.stack_sums(selector, ranges)
    }

    fn series_sums(
        &self,
        of: ProfileType,
        scope: &Scope,
        stacks: &[u64],
    ) -> impl Answer<HashMap<u64, f64>> {
        self.series_sums(of, scope, stacks)
    }

    fn runs(&self, scope: &Scope) -> impl Answer<Vec<Run>> {
        self.runs(scope)
    }

    fn gpu_utilization(&self, scope: &Scope) -> impl Answer<Option<f64>> {
        let wanted = MetricsWanted {
            names: vec!["gpu_utilization_ratio".into()],
            step_millis: i64::MAX,
            // A device's series has no service, so all fall in one group.
            group_by: Some("service".into()),
            most_lines: 16,
        };
        async move {
            let lines = self.metrics(scope, &wanted).await?;
            Ok(lines.first().and_then(|line| line.points.first()).map(|(_, mean)| *mean))
        }
    }
}
