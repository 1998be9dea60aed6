//! Gives a stack to each wait that was not sampled, once for all views.
//!
//! It takes the state, stack and object of the nearest sampled wait of its class, within its
//! segment. Nearness keeps a program's phases apart, and each sample so stands for the waits that
//! it was taken in place of. A wait with a site has its own state and object, and takes a stack only
//! from that site. No time changes by this.

use std::collections::{BTreeMap, VecDeque};

use offtrace_format::Nanos;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::base::ids::{StackIx, ThreadIx};
use crate::ingest::slice::{Cause, Evidence, IdMap, Site, Wait};

/// From 34 ms on, whether `/proc` was read in time no longer depends on a wait's length. Below
/// that, the waits that were read are the longer ones, and say nothing about the rest.
const FIRST_FAIRLY_PROBED_POWER: u8 = 25;

/// `/proc` is not read for a thread that has been blocked for less.
const SHORTEST_PROBED: Nanos = Nanos(500_000);
/// Blocked times that agree in so many leading bits, which is within an eighth, had the same chance
/// of being read.
const EQUAL_CHANCE_BITS: u32 = 4;

/// Taking a stack adds tens of microseconds to a wait, so at a site all below 66 µs are one class.
const LEAST_POWER_AT_SITE: u8 = 15;

/// Waits that may stand for each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Class {
    thread: ThreadIx,
    cause: Cause,
    site: Option<Site>,
    /// The power of two of their length.
    power: u8,
}

impl Class {
    /// Only a wait of which both switches were seen has a known length.
    #[inline]
    fn of(wait: &Wait) -> Option<Self> {
        let Wait { thread, cause, site, .. } = *wait;
        let is_comparable = !wait.is_cut() && site != Some(Site::UNKNOWN);
        is_comparable.then(|| Self { thread, cause, site, power: power(wait) })
    }
}

#[inline]
fn power(wait: &Wait) -> u8 {
    let power = (wait.length().0 | 1).ilog2() as u8;
    if wait.site.is_some() { power.max(LEAST_POWER_AT_SITE) } else { power }
}

/// How much unsampled time the samples of one stack and class stand for.
#[derive(Clone, Copy, Default)]
struct Coverage {
    stands_for: Nanos,
    /// What of that turned up in `/proc` after all.
    probed: Nanos,
}

impl Coverage {
    fn unseen(self) -> Nanos {
        self.stands_for - self.probed
    }
}

#[derive(Default)]
struct Samples {
    /// Positions among the waits, in time order.
    waits: Vec<u32>,
    coverage: FxHashMap<Option<StackIx>, Coverage>,
    /// The time of the class's unsampled waits.
    needed: Nanos,
}

/// The first donor of each class, for the waits that end just after the segment's start.
#[derive(Default)]
pub struct EarlyDonors(Vec<(Class, Wait)>);

impl EarlyDonors {
    /// `waits` are in the model's terms, and the donors in those of their segment.
    pub fn lend(&self, ids: &IdMap, waits: &mut [Wait]) {
        let translate = |(class, donor): &(Class, Wait)| {
            (Class { thread: ids.thread(class.thread), ..*class }, ids.wait(donor))
        };
        let donors: FxHashMap<Class, Wait> = self.0.iter().map(translate).collect();
        for wait in waits.iter_mut().filter(|wait| wait.evidence == Evidence::None) {
            if let Some(donor) = Class::of(wait).and_then(|class| donors.get(&class)) {
                lend(donor, wait);
            }
        }
    }
}

/// `also_for` are threads whose first wait in the segment may need a donor too.
pub fn estimate(waits: &mut [Wait], also_for: impl Iterator<Item = ThreadIx>) -> EarlyDonors {
    let is_unsampled = |wait: &Wait| wait.evidence == Evidence::None && wait.cause != Cause::Queued;
    lend_probes(waits);
    let mut classes = FxHashMap::<Class, Samples>::default();
    for wait in waits.iter().filter(|wait| is_unsampled(wait)) {
        if let Some(class) = Class::of(wait) {
            classes.entry(class).or_default().needed += wait.length();
        }
    }
    let threads: FxHashSet<ThreadIx> = classes.keys().map(|of| of.thread).chain(also_for).collect();
    if threads.is_empty() {
        lend_across_lengths(waits);
        return EarlyDonors::default();
    }
    for (position, wait) in (0..).zip(&*waits) {
        if let Some(class) = Class::of(wait).filter(|_| can_lend(wait))
            && threads.contains(&wait.thread)
        {
            classes.entry(class).or_default().add(position, wait, class);
        }
    }

    let choose = |(&class, samples): (&Class, &Samples)| {
        let longer = classes.get(&Class { power: class.power + 1, ..class });
        (class, (samples.donors(longer, waits), 0))
    };
    let mut donors: FxHashMap<Class, (Vec<u32>, usize)> = classes.iter().map(choose).collect();
    for position in 0..waits.len() {
        let wait = &waits[position];
        let class = is_unsampled(wait).then(|| Class::of(wait)).flatten();
        let Some((donors, nearest)) = class.and_then(|class| donors.get_mut(&class)) else {
            continue;
        };
        let distance = |donor: u32| waits[donor as usize].start.0.abs_diff(wait.start.0);
        while donors
            .get(*nearest + 1)
            .is_some_and(|&next| distance(next) <= distance(donors[*nearest]))
        {
            *nearest += 1;
        }
        if let Some(donor) = donors.get(*nearest).map(|&donor| waits[donor as usize]) {
            lend(&donor, &mut waits[position]);
        }
    }
    lend_across_lengths(waits);
    let first = |(class, (donors, _)): (Class, (Vec<u32>, usize))| {
        Some((class, waits[*donors.first()? as usize]))
    };
    EarlyDonors(donors.into_iter().filter_map(first).collect())
}

/// A sample of switches finds few of the rare waits, and `/proc` most. So one that was not read takes
/// the stack of the nearest of its class that was, and that blocked for as long.
fn lend_probes(waits: &mut [Wait]) {
    let group_of = |wait: &Wait| {
        let blocked = wait.blocked().length();
        let class = (blocked >= SHORTEST_PROBED).then(|| Class::of(wait))??;
        let shift = blocked.0.ilog2() + 1 - EQUAL_CHANCE_BITS;
        Some((class, blocked.0 >> shift << shift))
    };
    let mut groups = FxHashMap::<_, Vec<Wait>>::default();
    for wait in waits.iter().filter(|wait| wait.evidence == Evidence::Probed && can_lend(wait)) {
        if let Some(group) = group_of(wait) {
            groups.entry(group).or_default().push(*wait);
        }
    }
    if groups.is_empty() {
        return;
    }
    for wait in waits.iter_mut().filter(|wait| wait.evidence == Evidence::None) {
        let Some(probes) = group_of(wait).and_then(|group| groups.get(&group)) else { continue };
        let next = probes.partition_point(|probe| probe.start < wait.start);
        let neighbours = probes[next.saturating_sub(1)..].iter().take(2);
        if let Some(donor) = neighbours.min_by_key(|probe| probe.start.0.abs_diff(wait.start.0)) {
            lend(donor, wait);
        }
    }
}

/// A long wait whose callers were not confirmed comes with its site's stack, which is an estimate too.
pub fn withhold_estimates(waits: &mut [Wait]) {
    for wait in waits.iter_mut().filter(|wait| wait.evidence == Evidence::Estimated) {
        (wait.stack, wait.evidence) = (None, Evidence::None);
    }
}

/// A site says more than a length. So a wait whose class has no donor takes, in turn, the stacks of
/// its site's waits of the nearest length, however those were seen.
fn lend_across_lengths(waits: &mut [Wait]) {
    let site_of =
        |wait: &Wait| Some((wait.thread, wait.site.filter(|&site| site != Site::UNKNOWN)?));
    let needy = waits.iter().filter(|wait| wait.evidence == Evidence::None).filter_map(site_of);
    let mut donors: FxHashMap<_, BTreeMap<u8, VecDeque<usize>>> =
        needy.map(|site| (site, BTreeMap::new())).collect();
    if donors.is_empty() {
        return;
    }
    for (position, wait) in waits.iter().enumerate() {
        if let Some(own) =
            site_of(wait).filter(|_| can_lend(wait)).and_then(|site| donors.get_mut(&site))
        {
            own.entry(power(wait)).or_default().push_back(position);
        }
    }
    for position in 0..waits.len() {
        let wait = waits[position];
        let own = site_of(&wait).filter(|_| wait.evidence == Evidence::None);
        let classes = own.and_then(|site| donors.get_mut(&site)).into_iter().flatten();
        if let Some((_, turns)) = classes.min_by_key(|(own, _)| own.abs_diff(power(&wait))) {
            turns.rotate_left(1);
            let donor = waits[turns[0]];
            lend(&donor, &mut waits[position]);
        }
    }
}

impl Samples {
    fn add(&mut self, position: u32, wait: &Wait, class: Class) {
        let is_probed = wait.evidence == Evidence::Probed;
        let coverage = self.coverage.entry(wait.stack).or_default();
        coverage.stands_for +=
            Nanos(wait.length().0.saturating_mul(wait.period.saturating_sub(1).into()));
        if is_probed {
            coverage.probed += wait.length();
        }
        if !is_probed || class.power >= FIRST_FAIRLY_PROBED_POWER {
            self.waits.push(position);
        }
    }

    fn stands_for_others(&self, wait: &Wait) -> bool {
        wait.period > 1 && self.coverage[&wait.stack].unseen() > Nanos::ZERO
    }

    fn donors(&self, longer: Option<&Self>, waits: &[Wait]) -> Vec<u32> {
        let wait = |position: &u32| &waits[*position as usize];
        let mut donors = self.waits.clone();
        donors.retain(|position| self.stands_for_others(wait(position)));
        // Being sampled makes a wait a little longer. Where most waits lie just under a class's
        // end, their samples land in the next, and the few that stay would decide alone.
        let covered: Nanos = self.coverage.values().map(|coverage| coverage.unseen()).sum();
        if let Some(longer) = longer.filter(|_| covered + covered < self.needed) {
            let stacks: FxHashSet<_> = self.waits.iter().map(|own| wait(own).stack).collect();
            let has_slid = |position: &&u32| {
                longer.stands_for_others(wait(position)) && stacks.contains(&wait(position).stack)
            };
            donors.extend(longer.waits.iter().filter(has_slid));
            donors.sort_unstable();
        }
        // A sample taken while every switch was sampled stands for no other. Only where samples
        // were lost, and none was rate-limited, are those all there is to go by.
        if donors.is_empty() { self.waits.clone() } else { donors }
    }
}

#[inline]
fn can_lend(wait: &Wait) -> bool {
    wait.stack.is_some() && matches!(wait.evidence, Evidence::Sampled | Evidence::Probed)
}

fn lend(donor: &Wait, wait: &mut Wait) {
    (wait.stack, wait.evidence) = (donor.stack, Evidence::Estimated);
    if wait.site.is_none() {
        (wait.state, wait.object) = (donor.state, donor.object);
        wait.actor = donor.preemptor().or(wait.actor);
    }
}

#[cfg(test)]
mod tests {
    use offtrace_format::{SiteId, State};

    use super::*;
    use crate::base::ids::Position;

    type Given = (u64, Option<(usize, u8)>);

    /// Each wait is its length, and its stack and period if it was sampled. Period 0 is a probe.
    /// The result has each wait's stack, or `-`.
    fn stacks(given: &[Given]) -> String {
        stacks_at(given, &[])
    }

    /// The same, with the first waits' sites.
    fn stacks_at(given: &[Given], sites: &[u32]) -> String {
        let wait = |(turn, &(length, sample)): (u64, &Given)| {
            let (start, end) = (Nanos(turn << 30), Nanos((turn << 30) + length));
            Wait {
                start,
                ready: end,
                end,
                thread: ThreadIx::new(0),
                cause: Cause::Slept,
                cpu: None,
                is_throttled: false,
                state: State::SLEEPING,
                stack: sample.map(|(stack, _)| StackIx::new(stack)),
                object: None,
                evidence: match sample {
                    None => Evidence::None,
                    Some((_, 0)) => Evidence::Probed,
                    Some(_) => Evidence::Sampled,
                },
                period: sample.map_or(1, |(_, period)| period.max(1)),
                site: sites.get(turn as usize).map(|&id| Site::new(SiteId(id))),
                actor: None,
                waker_stack: None,
                is_cut_at_start: false,
                is_cut_at_end: false,
            }
        };
        let mut waits: Vec<Wait> = (0..).zip(given).map(wait).collect();
        estimate(&mut waits, std::iter::empty());
        for (wait, (_, sample)) in waits.iter().zip(given) {
            assert_eq!(
                wait.evidence == Evidence::Estimated,
                wait.stack.is_some() && sample.is_none()
            );
        }
        waits.iter().map(|wait| wait.stack.map_or("-".into(), |of| of.get().to_string())).collect()
    }

    #[test]
    fn a_wait_borrows_only_from_its_own_length() {
        assert_eq!(stacks(&[(100, Some((0, 5))), (101, None), (5000, None)]), "00-");
    }

    #[test]
    fn a_wait_with_a_site_borrows_from_that_site_alone_and_at_any_length() {
        let (one, other) = ((100, Some((0, 5))), (900_000, Some((1, 0))));
        let waits = [one, other, (100, None), (500_000, None), (100, None), (100, None)];
        assert_eq!(stacks_at(&waits, &[7, 8, 8, 7, 9, 70_000]), "0110--");
    }

    #[test]
    fn the_phases_of_a_program_stay_apart() {
        let phase = |stack| [(100, None), (100, Some((stack, 3))), (100, None)];
        assert_eq!(stacks(&[phase(0), phase(0), phase(1)].concat()), "000000111");
    }

    #[test]
    fn a_probe_lends_only_where_every_length_had_the_same_chance() {
        const MS: u64 = 1_000_000;
        assert_eq!(stacks(&[(32 * MS, Some((0, 0))), (18 * MS, None)]), "0-");
        assert_eq!(stacks(&[(60 * MS, Some((0, 0))), (40 * MS, None)]), "00");
    }

    #[test]
    fn a_probe_of_the_same_length_says_more_than_a_sample_of_the_class() {
        const MS: u64 = 1_000_000;
        let known = [(6 * MS, Some((0, 0))), (8 * MS, Some((1, 0))), (7 * MS, Some((2, 40)))];
        let unread = [(8 * MS + 50_000, None), (6 * MS + 50_000, None), (5 * MS, None)];
        assert_eq!(stacks(&[known, unread].concat()), "012102");
    }

    #[test]
    fn a_sample_does_not_stand_for_waits_that_were_probed() {
        let waits = [(70, Some((1, 2))), (120, Some((0, 0))), (120, Some((0, 2))), (70, None)];
        assert_eq!(stacks(&waits), "1001");
    }

    #[test]
    fn a_class_whose_samples_slid_into_the_next_borrows_from_those() {
        let stayed = [(100, Some((0, 2))), (100, Some((1, 2)))];
        let slid = |stack| [(100, None), (130, Some((stack, 2))), (100, None)];
        // A stack that was never seen in the class still gets nothing of it.
        assert_eq!(stacks(&[&stayed[..], &slid(1), &slid(0), &slid(2)].concat()), "01111000020");
    }

    #[test]
    fn a_sample_from_before_the_rate_limit_lends_nothing() {
        assert_eq!(stacks(&[(100, None), (100, Some((0, 1))), (100, Some((1, 4)))]), "101");
    }
}
