//! Token latency as people read it.

use super::{Spread, Token, Tokens};
use crate::Nanos;
use crate::document::{Axis, Block, Cell, Chart, HeatMap, Section, Series, Table};

impl Tokens {
    /// Its part of the document.
    pub fn sections(&self) -> Vec<Section> {
        let (title, noun) =
            if self.are_steps { ("Decode steps", "step") } else { ("Tokens", "token") };
        let mut blocks = vec![Block::Table(self.spreads(noun))];
        if self.count > 1 {
            blocks.push(Block::Chart(self.chart(noun)));
        }
        if !self.slowest.is_empty() {
            blocks.push(Block::Table(self.slowest_table(noun)));
        }
        let heat = &self.heat_map;
        if heat.tokens_per_column > 1 {
            let text = format!("Each column is the mean of {} {noun}s.", heat.tokens_per_column);
            blocks.push(Block::Text(text));
        }
        blocks.push(Block::HeatMap(HeatMap {
            name: format!("Operations by {noun}"),
            rows: heat.rows.iter().map(|row| row.operation.clone()).collect(),
            columns: heat.columns.clone(),
            cells: heat.rows.iter().map(|row| row.cells.clone()).collect(),
        }));
        vec![Section::new(title, blocks)]
    }

    fn spreads(&self, noun: &str) -> Table {
        let row = |label: String, Spread { mean, p50, p90, p99, max }| {
            let [mean, p50, p90, p99, max] = [mean, p50, p90, p99, max].map(Cell::Time);
            [Cell::Text(label), mean, p50, p90, p99, max]
        };
        let plural = if self.count == 1 { "" } else { "s" };
        let latency = row(format!("Latency of {} {noun}{plural}", self.count), self.latency);
        let idle = row("Of which idle".to_owned(), self.idle);
        let interval = self.interval.map(|spread| row(format!("Interval between {noun}s"), spread));
        let columns = ["Figure", "Mean", "p50", "p90", "p99", "Max"];
        Table::new(
            format!("Latency per {noun}"),
            columns,
            [latency, idle].into_iter().chain(interval),
        )
    }

    #[allow(clippy::cast_precision_loss, reason = "positions are far below 2^52")]
    fn chart(&self, noun: &str) -> Chart {
        let line = |name: &str, time: fn(&Token) -> Nanos| Series {
            name: name.to_owned(),
            values: self.list.iter().map(|token| time(token).micros()).collect(),
        };
        Chart::Lines {
            title: format!("Latency by {noun}"),
            x: Axis::Count,
            at: self.list.iter().map(|token| token.position as f64).collect(),
            y: Axis::Micros,
            series: vec![line("latency", |token| token.latency), line("idle", |token| token.idle)],
        }
    }

    fn slowest_table(&self, noun: &str) -> Table {
        let [first, second] = if self.are_steps { ["Step", "Requests"] } else { ["Token", "Text"] };
        let rows = self.slowest.iter().map(|slow| {
            let requests = Cell::maybe(slow.token.requests, Cell::count);
            [
                Cell::Text(slow.token.label()),
                slow.token.text.clone().map_or(requests, Cell::Code),
                Cell::Time(slow.token.latency),
                Cell::Time(slow.excess),
                Cell::code(slow.cause()),
                Cell::Time(slow.cause_excess),
            ]
        });
        let columns = [first, second, "Latency", "Above the median", "Grew most", "By"];
        Table::new(format!("Slowest {noun}s"), columns, rows)
    }
}
