//! Tells which of a service's processes work together.

use std::collections::{BTreeMap, HashSet};

use warpwatch_profile::Selector;

use super::line::Line;

/// The labels that say where to look.
const PLACES: [&str; 4] = ["job", "host", "pod", "gpu"];

/// The processes of one job, or one process that works alone.
pub struct Gang<'a> {
    /// The labels that tell it from the service's other gangs.
    pub key: Vec<(&'a str, &'a str)>,
    pub lines: Vec<&'a Line>,
}

fn split<'a>(lines: &[&'a Line], name: &str) -> BTreeMap<&'a str, Vec<&'a Line>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for line in lines {
        groups.entry(line.label(name)).or_default().push(*line);
    }
    groups
}

fn has_each_rank_once(lines: &[&Line]) -> bool {
    let mut seen = HashSet::new();
    lines.iter().map(|line| line.label("rank")).all(|rank| rank.is_empty() || seen.insert(rank))
}

impl<'a> Gang<'a> {
    /// Splits by `job`, and where a rank is there twice by whatever tells the replicas apart.
    pub fn all(lines: impl IntoIterator<Item = &'a Line>) -> Vec<Self> {
        let (together, alone): (Vec<_>, Vec<_>) = (lines.into_iter())
            .partition(|line| !line.label("job").is_empty() || !line.label("rank").is_empty());
        let mut gangs: Vec<_> = alone.into_iter().map(Self::alone).collect();
        let jobs = split(&together, "job");
        let has_others = jobs.len() > 1;
        for (job, lines) in jobs {
            let key = Vec::from_iter((has_others || !job.is_empty()).then_some(("job", job)));
            if has_each_rank_once(&lines) {
                gangs.push(Self { key, lines });
                continue;
            }
            let replicas = ["version", "namespace", "pod", "container", "host"]
                .into_iter()
                .map(|name| (name, split(&lines, name)))
                .find(|(_, groups)| groups.values().all(|group| has_each_rank_once(group)));
            // With nothing to tell them apart, who waits for whom is unknown.
            let Some((name, groups)) = replicas else {
                gangs.push(Self { key, lines });
                continue;
            };
            gangs.extend(
                groups.into_iter().map(|(value, lines)| Self {
                    key: [&key[..], &[(name, value)]].concat(),
                    lines,
                }),
            );
        }
        gangs
    }

    fn alone(line: &'a Line) -> Self {
        let key = line.labels.iter().filter(|(name, _)| *name != "service");
        Self { key: key.collect(), lines: vec![line] }
    }

    /// Its ranks, or none if one is there twice.
    pub fn ranks(&self) -> Vec<&'a Line> {
        let ranks = self.lines.iter().copied().filter(|line| !line.label("rank").is_empty());
        if has_each_rank_once(&self.lines) { ranks.collect() } else { Vec::new() }
    }

    pub fn selector(&self, service: &Selector) -> Selector {
        self.key.iter().fold(service.clone(), |selector, (name, value)| selector.with(name, value))
    }

    /// Such as `job 12`; empty for a service's only job.
    pub fn name(&self) -> String {
        let parts = self.key.iter().filter(|(_, value)| !value.is_empty());
        parts.map(|(name, value)| format!("{name} {value}")).collect::<Vec<_>>().join(", ")
    }

    /// The service's name, with its own in brackets.
    pub fn title(&self, service: &str) -> String {
        let shown =
            self.key.iter().filter(|(name, _)| self.key.len() == 1 || PLACES.contains(name));
        let name = Self { key: shown.copied().collect(), lines: Vec::new() }.name();
        if name.is_empty() { service.to_owned() } else { format!("{service} ({name})") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_replicas_and_lone_servers_are_kept_apart() {
        let lines = [
            "job='1',rank='0',host='a'",
            "job='1',rank='1',host='b'",
            "job='2',rank='0',host='a'",
            "pod='p',rank='0',host='c'",
            "pod='p',rank='1',host='c'",
            "pod='q',rank='0',host='c'",
            "host='d'",
        ]
        .map(|labels| Line::new(labels.parse().unwrap(), 0));
        let gangs: Vec<_> =
            Gang::all(&lines).iter().map(|gang| (gang.name(), gang.lines.len())).collect();
        let expected = [("host d", 1), ("pod p", 2), ("pod q", 1), ("job 1", 2), ("job 2", 1)];
        assert_eq!(gangs, expected.map(|(name, size)| (name.to_owned(), size)));
    }
}
