//! What bounds each operator, and the operators that should not be running at all.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::npu::{Kernel, Npu};
use crate::intervals::Intervals;
use crate::read::ascend::{Core, Pipelines};
use crate::{Finding, Nanos};

/// A pipeline is the bound if the next is at least this share of its time behind it.
const CLEAR_LEAD: f64 = 0.1;

/// The pipeline that limits a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    /// Matrix multiplication.
    Cube,
    /// Vector arithmetic.
    Vector,
    /// Moving data.
    Memory,
    /// Addresses, loops and the issue of instructions.
    Scalar,
    /// No pipeline leads by 10%.
    Mixed,
    /// The profile has no times of pipelines for it.
    Unknown,
}

impl Bound {
    fn of(pipelines: Option<Pipelines>) -> Self {
        let Some(Pipelines { cube, vector, memory, scalar }) = pipelines else {
            return Self::Unknown;
        };
        let mut times = [
            (cube, Self::Cube),
            (vector, Self::Vector),
            (memory, Self::Memory),
            (scalar, Self::Scalar),
        ];
        times.sort_unstable();
        let [.., (second, _), (first, bound)] = times;
        if (first - second).share_of(first) >= Some(CLEAR_LEAD) { bound } else { Self::Mixed }
    }

    /// Its name in a report.
    pub fn label(self) -> &'static str {
        match self {
            Self::Cube => "cube",
            Self::Vector => "vector",
            Self::Memory => "memory",
            Self::Scalar => "scalar",
            Self::Mixed => "mixed",
            Self::Unknown => "unknown",
        }
    }
}

/// One type of operator on one kind of core.
#[derive(Clone, Debug, Serialize)]
pub struct OperatorRow {
    /// The type, as `MatMulV2`.
    pub operator: String,
    /// Where it ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub core: Option<Core>,
    /// How often it ran.
    pub launches: u64,
    /// The sum of its durations.
    #[serde(rename = "time_us")]
    pub time: Nanos,
    /// Its share of all operators' time, without collectives.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share: Option<f64>,
    /// The bound of `pipelines`.
    pub bound: Bound,
    /// The pipelines' times, summed over the launches.
    #[serde(flatten)]
    pub pipelines: Option<Pipelines>,
}

/// The launches that have one bound.
#[derive(Clone, Debug, Serialize)]
pub struct BoundTime {
    /// The bound.
    pub bound: Bound,
    /// How many have it.
    pub launches: u64,
    /// The sum of their durations.
    #[serde(rename = "time_us")]
    pub time: Nanos,
}

/// Work on the AI CPU.
#[derive(Clone, Debug, Serialize)]
pub struct AiCpu {
    /// How many kernels ran there.
    pub launches: usize,
    /// The sum of their durations.
    #[serde(rename = "time_us")]
    pub time: Nanos,
    /// The time in which they ran and no other kernel did.
    #[serde(rename = "exposed_us", skip_serializing_if = "Option::is_none")]
    pub exposed: Option<Nanos>,
}

fn computing<'a>(npu: &'a Npu) -> impl Iterator<Item = &'a Kernel<'a>> {
    npu.kernels.iter().filter(|kernel| !kernel.is_collective())
}

pub(super) fn table(npu: &Npu) -> Vec<OperatorRow> {
    let mut sums = FxHashMap::<_, (u64, Nanos, Option<Pipelines>)>::default();
    for kernel in computing(npu) {
        let (launches, time, all) =
            sums.entry((npu.operator(kernel), kernel.facts.core)).or_default();
        *launches += 1;
        *time += kernel.work.span.length();
        if let Some(own) = kernel.facts.pipelines {
            let all = all.get_or_insert_default();
            all.cube += own.cube;
            all.vector += own.vector;
            all.memory += own.memory;
            all.scalar += own.scalar;
        }
    }
    for row in npu.extras.statistics.iter().filter(|_| npu.kernels.is_empty()) {
        let (launches, time, _) = sums.entry((&row.operator, row.core)).or_default();
        *launches = launches.saturating_add(row.launches);
        *time += row.time;
    }
    let total = sums.values().map(|(_, time, _)| *time).sum();
    let mut rows: Vec<_> = (sums.into_iter())
        .map(|((operator, core), (launches, time, pipelines))| OperatorRow {
            operator: operator.to_owned(),
            core,
            launches,
            time,
            share: time.share_of(total),
            bound: Bound::of(pipelines),
            pipelines,
        })
        .collect();
    rows.sort_by(|a, b| (b.time, &a.operator, a.core).cmp(&(a.time, &b.operator, b.core)));
    rows
}

pub(super) fn bounds(npu: &Npu) -> Vec<BoundTime> {
    let mut rows = BTreeMap::new();
    for kernel in computing(npu) {
        let bound = Bound::of(kernel.facts.pipelines);
        let row = rows.entry(bound).or_insert(BoundTime { bound, launches: 0, time: Nanos::ZERO });
        row.launches += 1;
        row.time += kernel.work.span.length();
    }
    let mut rows: Vec<_> = rows.into_values().collect();
    rows.sort_by_key(|row| Reverse(row.time));
    rows
}

/// None where the profile does not say on which core any kernel ran.
pub(super) fn ai_cpu(npu: &Npu, findings: &mut Vec<Finding>) -> Option<AiCpu> {
    npu.kernels.iter().find_map(|kernel| kernel.facts.core)?;
    let mut own: Vec<_> = computing(npu).filter(|k| k.facts.core == Some(Core::AiCpu)).collect();
    let mut spans = BTreeMap::<_, Vec<_>>::new();
    for kernel in &own {
        spans.entry(kernel.work.device).or_default().push(kernel.work.span);
    }
    let exposed = spans.into_iter().map(|(device, spans)| {
        let set: Intervals = spans.into_iter().collect();
        let others = &npu.busy.get(&device)?.off_ai_cpu;
        Some(set.spans().iter().map(|span| span.length() - others.within(*span)).sum::<Nanos>())
    });
    let exposed: Option<Nanos> = exposed.sum();
    own.sort_by_cached_key(|kernel| {
        let hidden =
            npu.busy.get(&kernel.work.device).map(|busy| busy.off_ai_cpu.within(kernel.work.span));
        Reverse(kernel.work.span.length() - hidden.unwrap_or_default())
    });
    if let Some(cost) = exposed.filter(|cost| *cost >= npu.material) {
        findings.push(Finding {
            kind: "ai_cpu",
            title: format!(
                "The device waits for operators on the AI CPU, longest for {}{}",
                npu.operator(own[0]),
                npu.at_line(own[0]),
            ),
            cost: Some(cost),
            cost_is_upper_bound: true,
            fix: "An operator falls back to the AI CPU when no AI Core kernel takes its data type or \
                  shape. Give it float16, bfloat16, float32 or int32 in place of int64, uint64 or \
                  float64, or use another operator, as torch.where for a masked assignment."
                .into(),
            evidence: own.iter().take(Finding::MOST_EVIDENCE).map(|kernel| npu.cite(kernel)).collect(),
        });
    }
    let time = own.iter().map(|kernel| kernel.work.span.length()).sum();
    Some(AiCpu { launches: own.len(), time, exposed })
}

/// `TransData` only changes a tensor between PyTorch's layout and one that the cube needs.
pub(super) fn conversions(npu: &Npu) -> Option<Finding> {
    let mut own: Vec<_> = computing(npu).filter(|k| npu.operator(k) == "TransData").collect();
    let cost: Nanos = own.iter().map(|kernel| kernel.work.span.length()).sum();
    own.sort_by_key(|kernel| Reverse(kernel.work.span.length()));
    (cost >= npu.material).then(|| Finding {
        kind: "layout_conversion",
        title: format!(
            "TransData converts tensors between layouts {} times, longest{}",
            own.len(),
            match npu.study.locations.operator(own[0].at).filter(|name| *name != "TransData") {
                Some(operator) => format!(" for {operator}{}", npu.at_line(own[0])),
                None => format!(" for {}", own[0].work.span.length()),
            },
        ),
        cost: Some(cost),
        cost_is_upper_bound: true,
        fix: "Keep tensors in one layout from operator to operator: compare runs with \
              torch.npu.config.allow_internal_format on and off, and convert weights once with \
              torch_npu.npu_format_cast."
            .into(),
        evidence: own.iter().take(Finding::MOST_EVIDENCE).map(|kernel| npu.cite(kernel)).collect(),
    })
}
