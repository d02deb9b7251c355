//! Lays a report out for reading: the findings first, then what they rest on.

use warpwatch_profile::flame::Flame;

use super::{Report, TraceReport};
use crate::analysis::ascend::Ascend;
use crate::analysis::baseline::Baseline;
use crate::analysis::memory::Memory;
use crate::analysis::ranks::Ranks;
use crate::analysis::tokens::Tokens;
use crate::document::{Block, Cell, Document, FindingEntry, Section, Table};
use crate::timeline::Format;
use crate::{Evidence, Finding};

/// The nodes of all of a report's flame graphs, and the fewest that one graph gets.
const FLAME_NODES: usize = 2 * Flame::DEFAULT_MAX_NODES;
const LEAST_FLAME_NODES: usize = 1000;

impl Report {
    /// The report as people read it.
    pub fn document(&self) -> Document {
        let mut sections = vec![self.findings_section()];
        sections.extend(self.baseline.iter().map(Baseline::section));
        sections.push(self.input_section());
        sections.extend(self.for_each_trace(|trace| {
            [vec![trace.summary.section()], trace.tables.sections(), trace.time.sections()].concat()
        }));
        sections.extend(self.ranks.iter().map(Ranks::section));
        let nodes = (FLAME_NODES / self.traces.len().max(1))
            .clamp(LEAST_FLAME_NODES, Flame::DEFAULT_MAX_NODES);
        sections.extend(self.for_each_trace(|trace| {
            (trace.tokens.iter().flat_map(Tokens::sections))
                .chain(trace.memory.iter().flat_map(Memory::sections))
                .chain(trace.ascend.iter().flat_map(Ascend::sections))
                .chain(trace.flame_section(nodes))
                .collect()
        }));
        let labels = super::labels::of_snapshots(&self.snapshots, self.traces.len());
        for (snapshot, label) in self.snapshots.iter().zip(labels) {
            let own = snapshot.memory.sections().into_iter();
            sections.extend(own.map(|own| Section { trace: label.clone(), ..own }));
        }
        Document { title: format!("Analysis of {}", self.name), sections }
    }

    fn for_each_trace(&self, sections: impl Fn(&TraceReport) -> Vec<Section>) -> Vec<Section> {
        let labelled = self.traces.iter().zip(&self.labels).flat_map(|(trace, label)| {
            let label = (self.traces.len() > 1).then_some(label);
            sections(trace).into_iter().map(move |own| Section { trace: label.cloned(), ..own })
        });
        labelled.collect()
    }

    fn findings_section(&self) -> Section {
        let warnings = self.damaged.iter().map(|trace| {
            Block::Text(format!("Warning: this report lacks {}: {}", trace.name, trace.error))
        });
        let shares = self.shares.iter().copied().chain(std::iter::repeat(None));
        let entries: Vec<_> = self.findings.iter().zip(shares).map(entry).collect();
        let findings = if entries.is_empty() {
            Block::Text("Nothing material was found.".into())
        } else {
            Block::Findings(entries)
        };
        Section::new("Findings", warnings.chain([findings]).collect())
    }

    fn input_section(&self) -> Section {
        let files: Vec<_> = self.traces.iter().map(|trace| &*trace.source.name).collect();
        let files = super::labels::short_names(&files);
        let rows =
            self.traces.iter().zip(files).map(|(TraceReport { source, summary, .. }, file)| {
                let format = match source.format {
                    Format::Kineto => "Kineto",
                    Format::Ascend => "Ascend",
                    Format::Tokens => "token trace",
                };
                let [kernels, _, busy, span] = summary.cells();
                [
                    Cell::code(file),
                    Cell::text(format),
                    Cell::maybe(source.rank, Cell::count),
                    kernels,
                    busy,
                    span,
                    Cell::count(source.repaired_events),
                    Cell::count(source.skipped_events),
                ]
            });
        let columns =
            ["File", "Format", "Rank", "Kernels", "Busy", "Span", "Events repaired", "Skipped"];
        let mut blocks = Vec::new();
        if !self.traces.is_empty() {
            blocks.push(Block::Table(Table::new("Traces", columns, rows)));
        }
        let snapshots = self.snapshots.iter().map(|snapshot| &snapshot.name);
        blocks.extend(snapshots.map(|name| Block::Text(format!("A memory snapshot: {name}"))));
        blocks.extend(self.source_notes().chain(self.notes.iter().cloned()).map(Block::Text));
        Section::new("What was read", blocks)
    }

    /// The readers' notes. One that several traces have is given once.
    fn source_notes(&self) -> impl Iterator<Item = String> {
        let mut notes: indexmap::IndexMap<&str, Vec<&str>> = indexmap::IndexMap::new();
        for (trace, label) in self.traces.iter().zip(&self.labels) {
            for note in &trace.source.notes {
                notes.entry(note).or_default().push(label);
            }
        }
        notes.into_iter().map(|(note, labels)| match labels[..] {
            _ if labels.len() == self.traces.len() => note.to_owned(),
            [only] => format!("{only}: {note}"),
            _ => format!("{} and {} more: {note}", labels[0], labels.len() - 1),
        })
    }
}

impl TraceReport {
    fn flame_section(&self, nodes: usize) -> Option<Section> {
        let flame = Flame::new(&self.gpu_time, nodes);
        (flame.total > 0).then(|| Section::new("Flame graph", vec![Block::Flame(Box::new(flame))]))
    }
}

fn entry((finding, share): (&Finding, Option<f64>)) -> FindingEntry {
    FindingEntry {
        title: finding.title.clone(),
        cost: finding.cost,
        cost_is_upper_bound: finding.cost_is_upper_bound,
        share,
        fix: finding.fix.clone(),
        evidence: finding.evidence.iter().map(Evidence::to_string).collect(),
    }
}
