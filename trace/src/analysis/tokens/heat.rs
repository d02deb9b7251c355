//! Time by operation and token.

use std::cmp::Reverse;

use serde::Serialize;

use super::turns::{Turn, Turns};
use crate::Nanos;

const MOST_ROWS: usize = 24;
const MOST_COLUMNS: usize = 64;

/// Time by operation and token. Where a column has several tokens, a cell is their mean.
#[derive(Clone, Debug, Serialize)]
pub struct Heat {
    /// How many tokens each column has; the last may have fewer.
    pub tokens_per_column: usize,
    /// Each column's token, or its first and last.
    pub columns: Vec<String>,
    /// The operations with the most time, longest first, and then the rest as one row.
    pub rows: Vec<HeatRow>,
}

/// One operation's time.
#[derive(Clone, Debug, Serialize)]
pub struct HeatRow {
    /// Its name.
    pub operation: String,
    /// Its time in all the tokens.
    #[serde(rename = "time_us")]
    pub time: Nanos,
    /// Its time for each token of a column, or none where it did not run.
    #[serde(rename = "cells_us")]
    pub cells: Vec<Option<Nanos>>,
}

impl Heat {
    pub(super) fn new(turns: &Turns) -> Self {
        let mut totals = vec![None; turns.kernels.len()];
        for (kernel, time) in turns.list.iter().flat_map(|turn| &turn.times) {
            *totals[*kernel].get_or_insert(Nanos::ZERO) += *time;
        }
        let mut order: Vec<_> = (0..totals.len()).filter(|at| totals[*at].is_some()).collect();
        order.sort_by_key(|kernel| Reverse(totals[*kernel]));

        let tokens_per_column = turns.list.len().div_ceil(MOST_COLUMNS).max(1);
        let columns: Vec<_> = turns.list.chunks(tokens_per_column).collect();
        let mut names: Vec<_> =
            order.iter().take(MOST_ROWS).map(|at| turns.kernels[*at].short_name.clone()).collect();
        if order.len() > MOST_ROWS {
            names.push(format!("[{} more]", order.len() - MOST_ROWS));
        }
        let cells = vec![None; columns.len()];
        let row = |operation| HeatRow { operation, time: Nanos::ZERO, cells: cells.clone() };
        let mut rows: Vec<_> = names.into_iter().map(row).collect();
        let mut row_of = vec![MOST_ROWS; totals.len()];
        for (row, kernel) in order.iter().take(MOST_ROWS).enumerate() {
            row_of[*kernel] = row;
        }
        for (at, column) in columns.iter().enumerate() {
            for (kernel, time) in column.iter().flat_map(|turn| &turn.times) {
                let row = &mut rows[row_of[*kernel]];
                row.time += *time;
                *row.cells[at].get_or_insert(Nanos::ZERO) += *time;
            }
            for row in &mut rows {
                row.cells[at] = row.cells[at].map(|sum| sum.per(column.len()));
            }
        }
        Self { tokens_per_column, columns: columns.into_iter().map(label).collect(), rows }
    }
}

fn label(column: &[Turn]) -> String {
    match column {
        [first, .., last] => format!("{}–{}", first.token.label(), last.token.label()),
        _ => column.iter().map(|turn| turn.token.label()).collect(),
    }
}
