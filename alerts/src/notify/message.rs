//! What is said, before any destination's format.

use warpwatch_profile::time::Time;

use super::ExternalUrl;
use crate::Cause;
use crate::capture::Attachment;
use crate::watch::Item;

const MOST_CAUSES: usize = 5;
const MOST_EVIDENCE: usize = 10;
/// In characters. A C++ kernel's name can run to thousands.
const LONGEST_NAME: usize = 300;
const LONGEST_SENTENCE: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Status {
    Firing,
    Resolved,
    Test,
}

/// Its text has no control characters, but is not yet escaped.
pub(super) struct Message<'a> {
    /// The same for each attempt, on any server.
    pub id: String,
    pub status: Status,
    /// A test has none.
    pub item: Option<&'a Item>,
    pub summary: String,
    /// Why it is resolved.
    pub resolution: Option<String>,
    /// One line each, the likeliest first.
    pub causes: Vec<String>,
    pub evidence: Vec<String>,
    /// What its dumps and bursts show, one line each.
    pub captures: Vec<String>,
    /// A sentence on the GPU-hours, if they are known.
    pub cost: Option<String>,
    pub link: String,
}

impl<'a> Message<'a> {
    /// The message that follows `sent` others about a regression. Firing and resolved ones alternate.
    pub fn about(item: &'a Item, sent: u32, links: &ExternalUrl) -> Self {
        let regression = &item.regression;
        let is_firing = sent.is_multiple_of(2);
        let sentence = |text: &String| line(text, LONGEST_SENTENCE);
        let resolution = (item.resolution.as_ref().map(sentence))
            .or_else(|| item.muted.then(|| "muted by a user".into()));
        let cost = |hours| format!("It costs an estimated {} GPU-hours a day.", figure(hours));
        Self {
            id: format!("{}-{}", regression.id, u64::from(sent) + 1),
            status: if is_firing { Status::Firing } else { Status::Resolved },
            item: Some(item),
            summary: sentence(&regression.summary),
            resolution: resolution.filter(|_| !is_firing),
            causes: (1..).zip(regression.causes.iter().take(MOST_CAUSES)).map(cause).collect(),
            evidence: regression.evidence.iter().take(MOST_EVIDENCE).map(sentence).collect(),
            captures: item
                .captures
                .iter()
                .flat_map(Attachment::lines)
                .map(|it| sentence(&it))
                .collect(),
            cost: regression.gpu_hours_per_day.map(cost),
            link: links.regression(&regression.id),
        }
    }

    pub fn test(links: &ExternalUrl) -> Self {
        Self {
            id: format!("test-{}", Time::now().unix_millis()),
            status: Status::Test,
            item: None,
            summary: "This is a test from `warpwatch test-alert`. Alerts will arrive here.".into(),
            resolution: None,
            causes: Vec::new(),
            evidence: Vec::new(),
            captures: Vec::new(),
            cost: None,
            link: links.home(),
        }
    }

    /// The service's name, or nothing for a test.
    pub fn service(&self) -> String {
        self.item.map(|item| line(&item.regression.service, 1024)).unwrap_or_default()
    }

    /// All that follows the summary, as paragraphs.
    pub fn details(&self) -> Vec<String> {
        let list = |title: &str, lines: &[String]| {
            (!lines.is_empty()).then(|| format!("{title}:\n{}", lines.join("\n")))
        };
        let evidence: Vec<_> = self.evidence.iter().map(|line| format!("• {line}")).collect();
        let resolution = self.resolution.as_ref().map(|reason| format!("Resolved: {reason}"));
        [
            resolution,
            self.cost.clone(),
            list("Captures", &self.captures),
            list("Causes", &self.causes),
            list("Evidence", &evidence),
        ]
        .into_iter()
        .flatten()
        .collect()
    }
}

fn cause((rank, cause): (usize, &Cause)) -> String {
    let percent = |share: f64| format!("{}%", figure(100.0 * share));
    let frame = line(&cause.frame, LONGEST_NAME);
    match cause.before {
        Some(before) => format!(
            "{rank}. {frame}: from {} to {} of the earlier cost, which is {} of the change",
            percent(before),
            percent(cause.after),
            percent(cause.explains),
        ),
        None => format!("{rank}. {frame}: {} of the cost", percent(cause.after)),
    }
}

/// Two or more significant digits, so that a small cost does not read as none.
pub(super) fn figure(value: f64) -> String {
    let decimals = [10.0, 1.0, 0.1, 0.01].iter().take_while(|size| value.abs() < **size).count();
    if value == 0.0 { "0".into() } else { format!("{value:.decimals$}") }
}

/// Text on one line, with its middle cut out if it is too long. A frame ends in its file and line.
fn line(text: &str, most: usize) -> String {
    // These break a line, or reverse the text that follows them.
    let steers =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut kept: Vec<_> = text.chars().map(|c| if steers(c) { ' ' } else { c }).collect();
    if kept.len() > most {
        let tail = most / 3;
        kept.splice(most - tail - 1..kept.len() - tail, ['…']);
    }
    kept.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_keeps_both_ends_and_stays_on_one_line() {
        assert_eq!(line("gemm<é\n\u{202e}, 128, 64> (gpu)", 15), "gemm<é  ,…(gpu)");
        assert_eq!(line("123456789", 9), "123456789");
    }

    #[test]
    fn a_small_figure_is_not_rounded_to_nothing() {
        let figures = [1234.6, 7.26, 0.5, 0.0123, 0.0].map(figure);
        assert_eq!(figures, ["1235", "7.3", "0.50", "0.012", "0"]);
    }
}
