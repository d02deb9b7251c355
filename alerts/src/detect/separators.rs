//! Finds the labels and facts that tell the slow side from the fast one.

use std::collections::{BTreeMap, HashMap};

use warpwatch_store::Run;

use crate::Separator;

const MOST: usize = 6;
/// Labels that change with every restart, and so say only that there was one.
const INCIDENTAL: [&str; 3] = ["pod", "container", "job"];

/// For each name, the share of some weight that each of its values has.
type Shares<'a> = BTreeMap<&'a str, BTreeMap<&'a str, f64>>;

fn shares(runs: &[Run], weight: impl Fn(&Run) -> f64) -> Shares<'_> {
    let (mut shares, total) = (Shares::new(), runs.iter().map(&weight).sum::<f64>());
    for run in runs {
        for (name, value) in run.labels.iter().chain(&run.facts) {
            *shares.entry(name).or_default().entry(value).or_default() += weight(run) / total;
        }
    }
    shares
}

/// The version leads, since it is what can be rolled back.
fn ordered(mut separators: Vec<Separator>) -> Vec<Separator> {
    let place =
        |name: &str| ["version", "host", "gpu", "rank"].iter().position(|first| *first == name);
    separators.retain(|one| !INCIDENTAL.contains(&one.name.as_str()));
    separators.sort_by_key(|one| place(&one.name).map_or(1, |at| if at == 0 { 0 } else { at + 1 }));
    separators.truncate(MOST);
    separators
}

/// What the runs after have that those before had not.
pub fn changes(before: &[Run], after: &[Run]) -> Vec<Separator> {
    let [old, new] = [before, after].map(|runs| shares(runs, |run| run.seconds));
    let (none, mut found) = (BTreeMap::new(), Vec::new());
    for (name, values) in &new {
        let olds = old.get(name).unwrap_or(&none);
        let arrived: Vec<_> = values
            .iter()
            .filter(|(value, _)| olds.get(*value).is_none_or(|share| *share < 0.01))
            .collect();
        let gain = |value: &str, of: &BTreeMap<&str, f64>, over: &BTreeMap<&str, f64>| {
            of[value] - over.get(value).unwrap_or(&0.0)
        };
        let Some(most_gained) =
            values.keys().max_by(|a, b| gain(a, values, olds).total_cmp(&gain(b, values, olds)))
        else {
            continue;
        };
        // A rollout that has only begun counts too, but not one of many new hosts.
        if gain(most_gained, values, olds) >= 0.5 || *name == "version" && arrived.len() == 1 {
            let most_lost =
                olds.keys().max_by(|a, b| gain(a, olds, values).total_cmp(&gain(b, olds, values)));
            found.push(Separator {
                name: (*name).to_owned(),
                before: most_lost
                    .filter(|value| gain(value, olds, values) > 0.0)
                    .map(|value| (*value).to_owned()),
                after: (*most_gained).to_owned(),
            });
        }
    }
    for (name, values) in old.iter().filter(|(name, _)| !new.contains_key(*name)) {
        let usual = values.iter().find(|(_, share)| **share >= 0.5);
        found.extend(usual.map(|(value, _)| Separator {
            name: (*name).to_owned(),
            before: Some((*value).to_owned()),
            after: String::new(),
        }));
    }
    ordered(found)
}

/// What the few runs have in common that bear nearly all of a cause's growth.
///
/// `costs` is what the cause cost each series after, and `usual` what it should cost in a second.
pub fn concentration(after: &[Run], costs: &HashMap<u64, f64>, usual: f64) -> Vec<Separator> {
    let excess = |run: &Run| costs.get(&run.series).unwrap_or(&0.0) - usual * run.seconds;
    if after.iter().map(excess).sum::<f64>() <= 0.0 {
        return Vec::new();
    }
    let (of_time, of_excess) = (shares(after, |run| run.seconds), shares(after, excess));
    let found = of_excess.iter().filter_map(|(name, values)| {
        let (value, share) = values.iter().max_by(|a, b| a.1.total_cmp(b.1))?;
        let others_are_quiet =
            values.iter().all(|(other, its)| other == value || its.abs() < share / 3.0);
        (*share >= 0.8 && others_are_quiet && of_time[name][value] <= 0.55).then(|| Separator {
            name: (*name).to_owned(),
            before: None,
            after: (*value).to_owned(),
        })
    });
    ordered(found.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs(version: &str, torch: &str) -> Vec<Run> {
        let run = |series: u64| Run {
            series,
            labels: [
                ("version", version.into()),
                ("host", format!("n{}", series / 2)),
                ("gpu", (series % 2).to_string()),
                ("pod", format!("{version}-{series}")),
            ]
            .map(|(name, value)| (name.to_owned(), value))
            .into(),
            facts: [("torch".into(), torch.into()), ("python".into(), "3.12".into())].into(),
            seconds: 100.0,
            uses_gpu: true,
            ..Run::default()
        };
        (0..8).map(run).collect()
    }

    fn text(separators: &[Separator]) -> Vec<String> {
        separators
            .iter()
            .map(|one| format!("{} {:?} {}", one.name, one.before, one.after))
            .collect()
    }

    #[test]
    fn a_new_version_and_its_library_are_named_and_what_stayed_is_not() {
        assert_eq!(
            text(&changes(&runs("40", "2.8"), &runs("41", "2.9"))),
            ["version Some(\"40\") 41", "torch Some(\"2.8\") 2.9"]
        );
        assert!(changes(&runs("40", "2.8"), &runs("40", "2.8")).is_empty());
    }

    #[test]
    fn growth_on_one_host_is_put_down_to_it_and_even_growth_to_none() {
        let costs = |cost: fn(u64) -> f64| (0..8).map(|series| (series, cost(series))).collect();
        let on_one = concentration(
            &runs("40", "2.8"),
            &costs(|series| if series / 2 == 3 { 50.0 } else { 10.0 }),
            0.1,
        );
        assert_eq!(text(&on_one), ["host None n3"]);
        assert!(concentration(&runs("40", "2.8"), &costs(|_| 20.0), 0.1).is_empty());
    }
}
