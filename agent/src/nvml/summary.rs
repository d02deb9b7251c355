//! Turns an interval's readings into labelled metrics.

use std::collections::BTreeMap;

use warpwatch_profile::Labels;
use warpwatch_profile::wire::Metric;
use warpwatch_profile::wire::metric::Kind;

use super::message::Reading;

/// For each metric of a series: the sum of its values, and how many readings had one.
type Sums<'a> = BTreeMap<(&'a str, Kind), (f64, u32)>;

/// Averages each gauge over the readings that have it, and sums each delta. Processes that share
/// their labels and a device are added together within each reading.
pub fn summarize(
    readings: &[Reading],
    node: &Labels,
    labels_of: &dyn Fn(u32) -> Option<Labels>,
) -> Vec<(Labels, Vec<Metric>)> {
    let mut series: BTreeMap<Labels, Sums> = BTreeMap::new();
    for reading in readings {
        let device = [(Kind::Gauge, &reading.gauges), (Kind::Delta, &reading.deltas)];
        let device = device.map(|(kind, values)| (Some(node.clone()), kind, values));
        let processes =
            reading.processes.iter().map(|(pid, gauges)| (labels_of(*pid), Kind::Gauge, gauges));

        let mut now: BTreeMap<Labels, BTreeMap<_, f64>> = BTreeMap::new();
        for (labels, kind, values) in device.into_iter().chain(processes) {
            let Some(labels) = labels.and_then(|labels| on_gpu(labels, reading.gpu)) else {
                continue;
            };
            let totals = now.entry(labels).or_default();
            for (name, value) in values {
                *totals.entry((name.as_str(), kind)).or_default() += value;
            }
        }
        for (labels, totals) in now.into_iter().filter(|(_, totals)| !totals.is_empty()) {
            let sums = series.entry(labels).or_default();
            for (metric, value) in totals {
                let (sum, count) = sums.entry(metric).or_default();
                (*sum, *count) = (*sum + value, *count + 1);
            }
        }
    }
    series.into_iter().map(|(labels, sums)| (labels, metrics(sums))).collect()
}

/// `None` if there is no room for one more label.
fn on_gpu(mut labels: Labels, gpu: u32) -> Option<Labels> {
    labels.set("gpu", gpu.to_string()).ok().map(|()| labels)
}

fn metrics(sums: Sums) -> Vec<Metric> {
    let metric = |((name, kind), (sum, count)): ((&str, Kind), (f64, u32))| Metric {
        name: name.to_owned(),
        kind: kind.into(),
        value: if kind == Kind::Gauge { sum / f64::from(count) } else { sum },
    };
    sums.into_iter().map(metric).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(pairs: &[(&str, f64)]) -> BTreeMap<String, f64> {
        pairs.iter().map(|(name, value)| ((*name).to_owned(), *value)).collect()
    }

    fn lines(readings: &[Reading]) -> Vec<String> {
        let node = Labels::from_pairs([("host", "a")]).unwrap();
        let labels_of = |pid| match pid {
            1 | 2 => Labels::from_pairs([("service", "train"), ("gpu", "GPU-8a")]).ok(),
            3 => Some(node.clone()),
            _ => None,
        };
        let line = |(labels, metrics): (Labels, Vec<Metric>)| {
            let each = metrics.iter().map(|metric| format!("{}={}", metric.name, metric.value));
            format!("{labels} {}", each.collect::<Vec<_>>().join(" "))
        };
        summarize(readings, &node, &labels_of).into_iter().map(line).collect()
    }

    #[test]
    fn gauges_are_averaged_over_the_readings_that_have_them_and_deltas_are_summed() {
        let read = |gpu, gauges, deltas| Reading {
            gauges: values(gauges),
            deltas: values(deltas),
            ..Reading::of(gpu)
        };
        let readings = [
            read(0, &[("heat", 60.0), ("power", 100.0)], &[("errors", 2.0)]),
            read(0, &[("heat", 70.0)], &[("errors", 3.0)]),
            read(1, &[("heat", 30.0)], &[]),
            read(2, &[], &[]),
        ];
        assert_eq!(
            lines(&readings),
            [r#"{gpu="0", host="a"} errors=5 heat=65 power=100"#, r#"{gpu="1", host="a"} heat=30"#]
        );
    }

    #[test]
    fn processes_with_one_set_of_labels_add_up_and_unknown_ones_are_left_out() {
        let read = |processes: &[(u32, f64)]| Reading {
            gauges: values(&[("heat", 50.0)]),
            processes: processes.iter().map(|(pid, n)| (*pid, values(&[("bytes", *n)]))).collect(),
            ..Reading::of(4)
        };
        let readings = [read(&[(1, 10.0), (2, 30.0), (9, 500.0)]), read(&[(2, 20.0), (3, 7.0)])];
        assert_eq!(
            lines(&readings),
            [r#"{gpu="4", host="a"} bytes=7 heat=50"#, r#"{gpu="4", service="train"} bytes=30"#]
        );
    }
}
