//! Compares the ranks of one recording: stragglers, slow collectives and unequal work.

mod collectives;
mod digest;
mod matching;
mod sections;
mod stragglers;
mod work;

use std::cmp::Reverse;
use std::collections::BTreeMap;

pub use collectives::CollectiveRow;
pub(crate) use digest::Digest;
use matching::{Group, Meeting};
use serde::Serialize;
pub use stragglers::Straggler;
pub use work::Excess;

use crate::{Evidence, Finding, Nanos};

/// The advice on a wait that one rank's trace cannot explain.
pub(crate) const ASK_FOR_RANKS: &str = "Analyse all the ranks together to see whether one is late.";
/// What replaces it once ranks have been compared.
pub(crate) const SEE_RANKS: &str = "The comparison of ranks shows whether one of them is late.";

/// A cost is material from this part of the median rank's span.
pub(crate) const MATERIAL_PART: usize = 100;
const MOST_COLLECTIVE_ROWS: usize = 200;

/// The ranks of one recording, side by side.
#[derive(Clone, Debug, Serialize)]
pub struct Ranks {
    /// What tells the recording from the report's others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recording: Option<String>,
    /// How many ranks the job had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub world_size: Option<u32>,
    /// One row for each rank that is here.
    pub per_rank: Vec<RankRow>,
    /// The ranks that the others wait for, costliest first.
    pub stragglers: Vec<Straggler>,
    /// The ranks that compute longer than the median rank.
    pub unequal_work: Vec<Excess>,
    /// The collectives, by their time.
    pub collectives: Vec<CollectiveRow>,
    /// Sentences on what could not be compared.
    pub notes: Vec<String>,
    /// How much of each rank's communication the findings on collectives account for.
    #[serde(skip)]
    pub(crate) claims: BTreeMap<u32, Nanos>,
}

/// One rank beside the others.
#[derive(Clone, Debug, Serialize)]
pub struct RankRow {
    /// The rank.
    pub rank: u32,
    /// The time in which a compute kernel ran.
    #[serde(rename = "compute_us")]
    pub compute: Nanos,
    /// The time in which a communication kernel ran.
    #[serde(rename = "communication_us")]
    pub communication: Nanos,
    /// The time of its span in which nothing ran.
    #[serde(rename = "idle_us")]
    pub idle: Nanos,
    /// Its part in the collectives, if any were matched.
    #[serde(flatten)]
    pub arrivals: Option<Arrivals>,
}

/// How one rank waited, and was waited for.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Arrivals {
    /// How many of its collectives were found on other ranks.
    pub matched_count: usize,
    /// In how many it arrived last, and kept the others waiting.
    pub last_count: usize,
    /// How long it waited for the last rank.
    #[serde(rename = "waited_us")]
    pub waited: Nanos,
    /// How long each of the others waited for it, on average.
    #[serde(rename = "caused_wait_us")]
    pub caused_wait: Nanos,
}

impl Ranks {
    /// Compares traces of different ranks, and adds what it finds to `findings`. None for one.
    pub(crate) fn new(ranks: &[&Digest], findings: &mut Vec<Finding>) -> Option<Self> {
        if ranks.len() < 2 {
            return None;
        }
        let mut spans: Vec<_> = ranks.iter().map(|digest| digest.span).collect();
        spans.sort();
        let least = Nanos::percentile(&spans, 50)?.per(MATERIAL_PART).max(Nanos(1));
        let groups = matching::groups(ranks);
        let meetings: Vec<Vec<_>> = groups.iter().map(|group| group.meetings().collect()).collect();

        let stragglers = stragglers::find(&meetings, least);
        let unequal_work = work::find(ranks, least);
        let mut unexplained: Vec<_> = unequal_work.iter().collect();
        for straggler in &stragglers {
            // Work that explains half of a wait is its cause, and not a second loss.
            let explains = |excess: &&Excess| {
                excess.rank == straggler.rank && excess.time >= straggler.wait.per(2)
            };
            let cause = unexplained.iter().position(explains).map(|at| unexplained.remove(at));
            findings.push(straggler.finding(cause));
        }
        findings.extend(unexplained.first().map(|most| most.finding(unexplained.len() - 1)));

        let (mut collectives, mut claims) = (Vec::new(), BTreeMap::new());
        for (rank, wait) in stragglers.iter().flat_map(|straggler| &straggler.waits) {
            *claims.entry(*rank).or_default() += *wait;
        }
        for (group, own) in groups.iter().zip(&meetings) {
            let mut slow = Vec::new();
            collectives.extend(collectives::rows(own, least, &mut slow));
            let excess: Nanos = slow.iter().filter_map(|finding| finding.cost).sum();
            for member in &group.members {
                *claims.entry(member.rank()).or_default() += excess;
            }
            findings.extend(slow);
        }
        collectives.sort_by_key(|row| Reverse(row.transfer + row.wait));
        let mut notes = notes(ranks, &groups);
        if collectives.len() > MOST_COLLECTIVE_ROWS {
            let cut = collectives.drain(MOST_COLLECTIVE_ROWS..).count();
            notes.push(format!("The {cut} shortest kinds of collective are not listed."));
        }
        Some(Self {
            recording: None,
            world_size: ranks[0].world_size,
            per_rank: per_rank(ranks, &meetings),
            stragglers,
            unequal_work,
            collectives,
            notes,
            claims,
        })
    }

    /// How much of a rank's finding of this kind is claimed by a straggler or a slow collective.
    pub(crate) fn claimed(&self, rank: Option<u32>, kind: &str) -> Nanos {
        let rank = rank.filter(|_| kind == "exposed_communication");
        rank.and_then(|rank| self.claims.get(&rank).copied()).unwrap_or_default()
    }
}

fn per_rank(ranks: &[&Digest], meetings: &[Vec<Meeting>]) -> Vec<RankRow> {
    let mut arrivals: BTreeMap<u32, Arrivals> = BTreeMap::new();
    for meeting in meetings.iter().flatten() {
        for (at, member) in meeting.group.members.iter().enumerate() {
            let own = arrivals.entry(member.rank()).or_default();
            own.matched_count += 1;
            own.waited += meeting.call(at).length - meeting.transfer;
            if at == meeting.last && meeting.is_skewed() {
                own.last_count += 1;
                own.caused_wait += meeting.wait;
            }
        }
    }
    let row = |digest: &&Digest| {
        let rank = digest.rank?;
        Some(RankRow {
            rank,
            compute: digest.compute,
            communication: digest.communication,
            idle: digest.span - digest.busy,
            arrivals: arrivals.get(&rank).copied(),
        })
    };
    ranks.iter().filter_map(row).collect()
}

fn notes(ranks: &[&Digest], groups: &[Group]) -> Vec<String> {
    let mut notes = Vec::new();
    let (here, absent) = (ranks.len(), "A wait for an absent rank counts as transfer");
    match ranks[0].world_size {
        Some(all) if all as usize <= here => {}
        Some(all) => {
            notes.push(format!("Only {here} of the job's {all} ranks are here. {absent}."));
        }
        None if groups.is_empty() => {}
        None => notes.push(format!("The traces do not say how many ranks the job had. {absent}.")),
    }
    let sequences = ranks.iter().flat_map(|digest| &digest.sequences);
    let all: usize = sequences.map(|sequence| sequence.calls.len()).sum();
    let matched: usize = groups.iter().flat_map(|g| &g.members).map(|m| m.calls.len()).sum();
    if matched < all {
        notes.push(format!(
            "{} of the ranks' {all} collective kernels are left out, since the other ranks of \
             their group did not record the same operations in the same order.",
            all - matched
        ));
    }
    if groups.iter().any(|group| group.name.is_none()) {
        notes.push(
            "Collectives that name no process group are matched by their order on each stream, \
             as if all these ranks took part."
                .into(),
        );
    }
    let pairs: usize = ranks.iter().map(|digest| digest.pair_count).sum();
    if pairs > 0 {
        notes.push(format!("{pairs} sends and receives are not matched: each has only one peer."));
    }
    notes
}

/// Cites a collective on the rank that arrived last.
fn cite(meeting: &Meeting, text: String) -> Evidence {
    let call = meeting.call(meeting.last);
    Evidence {
        text,
        rank: Some(meeting.group.members[meeting.last].rank()),
        place: Some(call.place),
        start: Some(call.start),
        duration: Some(call.length),
    }
}
