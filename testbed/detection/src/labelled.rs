//! Scores the change-point test on network latencies whose changes other people labelled.

use std::io::Read;
use std::path::Path;

use warpwatch_alerts::detect::Test;

/// A change that is found this near a label is that label's.
const TOLERANCE: usize = 5;
/// How much of the past the test sees.
const MEMORY: usize = 400;

#[derive(Debug, Default)]
pub struct Score {
    pub labelled: usize,
    pub found: usize,
    pub matched: usize,
}

/// The latencies of a file, less the pings that were lost, and the points that are labelled.
fn read(path: &Path) -> std::io::Result<(Vec<f64>, Vec<usize>)> {
    let mut text = String::new();
    flate2::read::GzDecoder::new(std::fs::File::open(path)?).read_to_string(&mut text)?;
    let (mut values, mut labels) = (Vec::new(), Vec::new());
    for line in text.lines().skip(1) {
        let numbers: Vec<f64> = line
            .split(';')
            .skip(1)
            .filter_map(|field| field.trim().replace(',', ".").parse().ok())
            .collect();
        let [value, label] = numbers[..] else {
            return Err(std::io::Error::other(format!("{}: bad line {line:?}", path.display())));
        };
        labels.extend((label > 0.0).then_some(values.len()));
        values.extend((value > 0.0).then_some(value));
    }
    Ok((values, labels))
}

/// Runs the test at every point, in both directions, forgetting what came before each change.
fn changes(values: &[f64], hold: usize) -> Vec<usize> {
    let (negated, mut found): (Vec<_>, Vec<usize>) =
        (values.iter().map(|value| -value).collect(), Vec::new());
    for end in 1..=values.len() {
        let from = end.saturating_sub(MEMORY).max(found.last().copied().unwrap_or(0));
        // The risk is the detector's own for a service with one series, and the least is its 2% for a pace.
        let test = Test {
            hold,
            least: 0.02 * values[from],
            quantum: 0.0,
            coverage_error: 0.0,
            risk: 1e-4,
        };
        let lags = || test.lags().take(4);
        let rise = [values, &negated]
            .into_iter()
            .find_map(|series| lags().find_map(|lag| test.rise(&series[from..end], lag)));
        found.extend(rise.map(|rise| from + rise.start));
    }
    found
}

pub fn score(folder: &Path, hold: usize) -> std::io::Result<Score> {
    let mut score = Score::default();
    for entry in std::fs::read_dir(folder)? {
        let (values, mut labels) = read(&entry?.path())?;
        let found = changes(&values, hold);
        (score.labelled, score.found) = (score.labelled + labels.len(), score.found + found.len());
        for change in found {
            if let Some(at) = labels.iter().position(|label| label.abs_diff(change) <= TOLERANCE) {
                labels.remove(at);
                score.matched += 1;
            }
        }
    }
    Ok(score)
}
