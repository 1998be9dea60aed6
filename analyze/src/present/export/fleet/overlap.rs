//! Divides what overlapping dumps both hold, by rules that do not depend on which came first.
//!
//! A dump's share only shrinks as others are added, so it is never needed again.

use std::cmp::Reverse;

use offtrace_format::Nanos;

use super::entry::{DumpEntry, FindingEntry, StallEntry};
use crate::base::interval::Interval;

/// What the tables hold of the times that touch one dump.
pub struct Neighbours {
    pub dumps: Vec<DumpEntry>,
    /// The times of files that have no entry. They stay as they are.
    pub fixed: Vec<Interval>,
}

/// What a dump adds of one of its findings.
pub struct FindingShare<'a> {
    pub finding: &'a FindingEntry,
    pub cost: Nanos,
    pub count: u64,
    pub longest: StallEntry,
}

/// A stall, and the part of it that no other dump counts.
#[derive(Clone, Copy)]
struct StallShare {
    stall: StallEntry,
    part: Interval,
    is_counted: bool,
}

/// Of two dumps that hold one moment, the lower gets it.
pub fn rank(dump: &DumpEntry) -> impl Ord + Copy + use<> {
    let Interval { start, end } = dump.name.time();
    (dump.is_damaged, start, if dump.is_damaged { Nanos::MAX - end } else { end })
}

impl Neighbours {
    /// The waits in these times are the dump's, and so are the spans that end there.
    pub fn own_times(&self, dump: &DumpEntry) -> Vec<Interval> {
        let better = self.dumps.iter().filter(|other| rank(other) < rank(dump));
        let taken = better.map(|other| other.name.time()).chain(self.fixed.iter().copied());
        without(dump.name.time(), taken.collect())
    }

    pub fn findings<'a>(&self, dump: &'a DumpEntry) -> Vec<FindingShare<'a>> {
        let share = |(finding, stalls): (&'a FindingEntry, Vec<StallShare>)| {
            let whole = FindingShare {
                finding,
                cost: finding.cost,
                count: finding.count,
                longest: finding.longest,
            };
            if stalls.len() == finding.stalls.len() && stalls.iter().all(|it| it.is_counted) {
                return Some(whole);
            }
            let size = |it: &&StallShare| {
                (it.is_counted, it.stall.time.length(), Reverse(it.stall.time.start))
            };
            let Some(longest) = stalls.iter().max_by_key(size).map(|it| it.stall) else {
                // That a trigger fired is known from this dump alone.
                let stays = finding.is_triggered && !dump.is_damaged;
                return stays.then_some(FindingShare { cost: Nanos::ZERO, count: 0, ..whole });
            };
            let own = covered(stalls.iter().map(|it| it.part).collect());
            let all = covered(finding.stalls.iter().map(|it| it.time).collect());
            // The cost is the covered time, except that of a quota, which sums its CPUs.
            let cost = u128::from(finding.cost.0) * u128::from(own.0) / u128::from(all.0.max(1));
            let count = stalls.iter().filter(|it| it.is_counted).count() as u64;
            Some(FindingShare { finding, cost: Nanos(cost as u64), count, longest })
        };
        dump.findings.iter().zip(self.stall_shares(dump)).filter_map(share).collect()
    }

    /// A stall counts in the dump that saw it begin first, and then in the one that saw it go on
    /// longest. Another dump adds only what it saw after that. One list for each finding.
    fn stall_shares(&self, dump: &DumpEntry) -> Vec<Vec<StallShare>> {
        let others = self.dumps.iter().filter(|other| dump.is_damaged || !other.is_damaged);
        let mut stalls = Vec::new();
        for holder in others.chain([dump]) {
            for (position, finding) in holder.findings.iter().enumerate() {
                stalls.extend(finding.stalls.iter().map(|&stall| (stall, holder, position)));
            }
        }
        stalls.sort_by_key(|&(stall, holder, _)| {
            (stall.tid, stall.time.start, Reverse(stall.time.end), rank(holder))
        });
        let mut shares = vec![Vec::new(); dump.findings.len()];
        let own_times = match dump.is_damaged {
            true => self.own_times(dump),
            false => without(dump.name.time(), self.fixed.clone()),
        };
        for of_thread in stalls.chunk_by(|one, other| one.0.tid == other.0.tid) {
            let (mut seen_until, mut cut_at) = (Nanos::ZERO, None);
            for &(stall, holder, position) in of_thread {
                let Interval { start, end } = stall.time;
                if holder.name != dump.name {
                    seen_until = seen_until.max(end);
                    cut_at = cut_at.max((end == holder.name.end).then_some(end));
                } else if end > seen_until && ends_within(stall.time, &own_times) {
                    let part = Interval { start: start.max(seen_until), end };
                    let is_counted = start >= seen_until && cut_at != Some(start);
                    shares[position].push(StallShare { stall, part, is_counted });
                }
            }
        }
        shares
    }
}

/// A stall that a border cuts off belongs to the time before it.
fn ends_within(stall: Interval, times: &[Interval]) -> bool {
    times.iter().any(|time| time.contains(stall.end - Nanos(1)))
}

/// An event at a border is in the segment after it, so only a dump with that segment saw the span end.
pub fn holds_end_of(span: Interval, times: &[Interval]) -> bool {
    times.iter().any(|time| time.contains(span.end))
}

pub fn without(time: Interval, mut taken: Vec<Interval>) -> Vec<Interval> {
    taken.sort_by_key(|it| it.start);
    let (mut gaps, mut since) = (Vec::new(), time.start);
    for Interval { start, end } in taken {
        gaps.push(Interval { start: since, end: start }.within(time));
        since = since.max(end);
    }
    gaps.push(Interval { start: since, end: time.end });
    gaps.retain(|gap| !gap.is_empty());
    gaps
}

/// Times that overlap count once.
fn covered(times: Vec<Interval>) -> Nanos {
    let always = Interval { start: Nanos::ZERO, end: Nanos::MAX };
    Nanos::MAX - without(always, times).into_iter().map(Interval::length).sum()
}
