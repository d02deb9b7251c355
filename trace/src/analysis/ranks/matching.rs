//! Finds each collective on all its ranks, by its order within its group. No clocks are compared.

use std::collections::BTreeMap;

use super::digest::{Call, Digest};
use crate::Nanos;

/// How many alignments are tried from each end, where one rank recorded fewer collectives.
const MOST_SHIFTS: usize = 64;
/// How many collectives an alignment is judged on.
const SAMPLE: usize = 512;

/// A group's collectives, as each of its ranks saw them.
pub(super) struct Group<'a> {
    pub name: Option<String>,
    /// How many ranks it has, where the trace says. Not all need be here.
    pub size: Option<u32>,
    /// Two or more, all with the same operations in the same order.
    pub members: Vec<Member<'a>>,
}

/// One rank of a group.
pub(super) struct Member<'a> {
    pub digest: &'a Digest,
    pub calls: Vec<Call>,
}

impl Member<'_> {
    pub fn rank(&self) -> u32 {
        self.digest.rank.unwrap_or(0)
    }

    fn operation(&self, at: usize) -> &str {
        &self.digest.operations[self.calls[at].operation]
    }
}

/// One collective on all the ranks of its group.
#[derive(Clone, Copy)]
pub(super) struct Meeting<'a> {
    pub group: &'a Group<'a>,
    at: usize,
    /// The position of the member whose part was shortest, and which so arrived last.
    pub last: usize,
    /// That member's part, in which nobody waited for any of these ranks.
    pub transfer: Nanos,
    /// How much longer the other members' parts were, on average.
    pub wait: Nanos,
}

impl<'a> Meeting<'a> {
    pub fn operation(&self) -> &'a str {
        self.group.members[0].operation(self.at)
    }

    pub fn call(&self, member: usize) -> &'a Call {
        &self.group.members[member].calls[self.at]
    }

    /// The most that any rank moved.
    pub fn bytes(&self) -> Option<u64> {
        self.group.members.iter().filter_map(|member| member.calls[self.at].bytes).max()
    }
}

impl<'a> Group<'a> {
    pub fn meetings(&'a self) -> impl Iterator<Item = Meeting<'a>> {
        (0..self.members[0].calls.len()).map(move |at| {
            let lengths = || self.members.iter().map(|member| member.calls[at].length);
            let (transfer, last) = lengths().zip(0..).min().unwrap_or_default();
            let wait = lengths().map(|length| length - transfer).sum::<Nanos>();
            Meeting { group: self, at, last, transfer, wait: wait.per(self.members.len() - 1) }
        })
    }
}

/// The groups that at least two of the ranks are in.
pub(super) fn groups<'a>(ranks: &[&'a Digest]) -> Vec<Group<'a>> {
    let mut named: BTreeMap<_, Group> = BTreeMap::new();
    for &digest in ranks {
        for sequence in &digest.sequences {
            let Some(key) = &sequence.group else { continue };
            let new = || Group { name: Some(key.0.clone()), size: sequence.size, members: vec![] };
            let member = Member { digest, calls: sequence.calls.clone() };
            named.entry(key).or_insert_with(new).members.push(member);
        }
    }
    let mut groups: Vec<_> = named.into_values().chain(unnamed(ranks)).collect();
    groups.retain_mut(|group| {
        align(&mut group.members);
        group.members.len() > 1 && !group.members[0].calls.is_empty()
    });
    groups
}

/// PyTorch gives each group a stream of its own, in the same order on every rank. Where the ranks
/// differ in their streams, all that is left is the order of each rank's collectives.
fn unnamed<'a>(ranks: &[&'a Digest]) -> Vec<Group<'a>> {
    let streams = |digest: &'a Digest| digest.sequences.iter().filter(|own| own.group.is_none());
    let ranks: Vec<_> = ranks.iter().filter(|digest| streams(digest).next().is_some()).collect();
    let count = ranks.first().map_or(0, |digest| streams(digest).count());
    let are_alike = ranks.iter().all(|digest| streams(digest).count() == count);
    let new = |_| Group { name: None, size: None, members: Vec::new() };
    let mut groups: Vec<_> = (0..if are_alike { count } else { 1 }).map(new).collect();
    for &digest in ranks {
        if are_alike {
            for (group, stream) in groups.iter_mut().zip(streams(digest)) {
                group.size = stream.size;
                group.members.push(Member { digest, calls: stream.calls.clone() });
            }
        } else {
            let mut calls: Vec<_> = streams(digest).flat_map(|own| own.calls.clone()).collect();
            calls.sort_by_key(|call| call.start);
            groups[0].members.push(Member { digest, calls });
        }
    }
    groups
}

/// Cuts the members' collectives to the stretch that all recorded, and on which all agree.
fn align(members: &mut Vec<Member>) {
    // One trace that was cut short must not take most of the evidence on the others with it.
    let mut counts: Vec<_> = members.iter().map(|member| member.calls.len()).collect();
    counts.sort_unstable();
    if counts.len() > 2 {
        members.retain(|member| 2 * member.calls.len() >= counts[counts.len() / 2]);
    }
    let Some(longest) = members.iter().max_by_key(|member| member.calls.len()) else { return };
    let shifts: Vec<_> = members.iter().map(|member| shift(longest, member)).collect();
    let start = shifts.iter().copied().max().unwrap_or(0);
    for (member, shift) in members.iter_mut().zip(shifts) {
        member.calls.drain(..(start - shift).min(member.calls.len()));
    }
    let shortest = members.iter().map(|member| member.calls.len()).min().unwrap_or(0);
    let agree = |at: &usize| members.iter().all(|m| m.operation(*at) == members[0].operation(*at));
    let agreed = (0..shortest).take_while(agree).count();
    for member in members {
        member.calls.truncate(agreed);
    }
}

/// How many of the longest member's collectives passed before another's recording began.
///
/// A collective ends on all its ranks at nearly one moment, so under the right shift the time
/// from each end to the next is the same on both, whatever their clocks say.
fn shift(longest: &Member, other: &Member) -> usize {
    let spare = longest.calls.len() - other.calls.len();
    let sample = other.calls.len().min(SAMPLE);
    let pace = |calls: &[Call], at: usize| {
        (calls[at].start + calls[at].length) - (calls[at - 1].start + calls[at - 1].length)
    };
    let misfit = |shift: &usize| {
        let differs = |at: &usize| longest.operation(at + shift) != other.operation(*at);
        let apart =
            |at| (pace(&longest.calls, at + shift) - pace(&other.calls, at)).0.unsigned_abs();
        ((0..sample).filter(differs).count(), (1..sample).map(apart).fold(0, u64::saturating_add))
    };
    let early = 0..=spare.min(MOST_SHIFTS);
    let late = spare.saturating_sub(MOST_SHIFTS).max(MOST_SHIFTS + 1)..=spare;
    early.chain(late).min_by_key(misfit).unwrap_or(0)
}
