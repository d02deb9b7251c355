//! The comparison of ranks as people read it.

use super::{RankRow, Ranks};
use crate::Nanos;
use crate::document::{Axis, Block, Cell, Chart, Section, Series, Table};

impl Ranks {
    /// Its part of the document.
    pub fn section(&self) -> Section {
        let name = |base: &str| match &self.recording {
            Some(recording) => format!("{base} ({recording})"),
            None => base.to_owned(),
        };
        let mut blocks = vec![Block::Text(self.verdict())];
        blocks.extend(self.notes.iter().cloned().map(Block::Text));
        blocks.extend([Block::Table(self.rank_table(name("Ranks"))), Block::Chart(self.chart())]);
        if !self.collectives.is_empty() {
            blocks.push(Block::Text(
                "Transfer is a collective's time on the rank that arrived last. Waiting is how \
                 much longer it took on the others, on average."
                    .into(),
            ));
            blocks.push(Block::Table(self.collective_table(name("Collectives across ranks"))));
        }
        Section::new(name("Across ranks"), blocks)
    }

    fn verdict(&self) -> String {
        let late = self.stragglers.iter().map(|straggler| {
            format!("The other ranks each wait {} for rank {}.", straggler.wait, straggler.rank)
        });
        let mut sentences: Vec<_> = late.collect();
        if self.collectives.is_empty() {
            sentences.push("No collective was matched, so no rank can be called late.".into());
        } else if sentences.is_empty() {
            sentences.push("No rank is consistently and materially late.".into());
        }
        sentences.push(match self.unequal_work.first() {
            Some(most) => format!("Rank {} {}.", most.rank, most.describe()),
            None => "No rank computes materially longer than the median rank.".into(),
        });
        sentences.join(" ")
    }

    fn rank_table(&self, name: String) -> Table {
        let rows = self.per_rank.iter().map(|row| {
            [
                Cell::count(row.rank),
                Cell::Time(row.compute),
                Cell::Time(row.communication),
                Cell::Time(row.idle),
                Cell::maybe(row.arrivals, |own| Cell::count(own.matched_count)),
                Cell::maybe(row.arrivals, |own| Cell::count(own.last_count)),
                Cell::maybe(row.arrivals, |own| Cell::Time(own.waited)),
                Cell::maybe(row.arrivals, |own| Cell::Time(own.caused_wait)),
            ]
        });
        let columns = [
            "Rank",
            "Compute",
            "Communication",
            "Idle",
            "Collectives",
            "Arrived last",
            "Waited",
            "Made others wait",
        ];
        Table::new(name, columns, rows)
    }

    fn chart(&self) -> Chart {
        let series = |name: &str, time: fn(&RankRow) -> Nanos| Series {
            name: name.into(),
            values: self.per_rank.iter().map(|row| time(row).micros()).collect(),
        };
        Chart::Bars {
            title: "Kernel time by rank".into(),
            labels: self.per_rank.iter().map(|row| format!("rank {}", row.rank)).collect(),
            y: Axis::Micros,
            series: vec![
                series("compute", |row| row.compute),
                series("communication", |row| row.communication),
            ],
        }
    }

    fn collective_table(&self, name: String) -> Table {
        let rows = self.collectives.iter().map(|row| {
            [
                Cell::code(&row.operation),
                Cell::maybe(row.group.as_ref(), Cell::code),
                Cell::maybe(row.size_bytes, Cell::bytes),
                Cell::count(row.count),
                Cell::Time(row.transfer),
                Cell::Time(row.wait),
                Cell::Time(row.transfer_p50),
                Cell::Time(row.transfer_max),
                Cell::maybe(row.bytes_per_second, Cell::Bandwidth),
                Cell::maybe(row.bus_bytes_per_second, Cell::Bandwidth),
            ]
        });
        let columns = [
            "Operation",
            "Group",
            "Size",
            "Count",
            "Transfer",
            "Waiting",
            "Transfer p50",
            "Longest transfer",
            "Bandwidth",
            "Bus bandwidth",
        ];
        Table::new(name, columns, rows)
    }
}
