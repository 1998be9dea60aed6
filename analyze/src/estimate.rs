//! Sums one thread's waits by kind, and lends stacks to those that have none.
//!
//! A stackless wait borrows only from sampled waits of the same thread, with the same preempt flag
//! and the same power of two as their length. Borrowing moves time between stacks and never
//! changes a total.

use std::hash::{Hash, Hasher};
use std::ops::AddAssign;

use indexmap::IndexMap;
use offtrace_format::{Nanos, State};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::analysis::Needs;
use crate::index::{Position, StackIx};
use crate::timeline::{Cause, Detail, Object, Parts, Party, Wait};

/// From 34 ms on, whether `/proc` was read in time no longer depends on a wait's length. Below
/// that, the waits that were read are the longer ones, and say nothing about the rest.
const FIRST_FAIRLY_PROBED_CLASS: u8 = 25;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Activity {
    Waiting(Cause),
    Running,
    Lost,
}

/// What time is summed by. The fields that a view does not need stay empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub activity: Activity,
    pub stack: Option<StackIx>,
    pub state: State,
    pub object: Option<Object>,
    pub preemptor: Option<Party>,
    pub waker: Option<(Party, Option<StackIx>)>,
}

/// It is hashed once for every wait, and in most views only its stack and state differ.
impl Hash for Kind {
    #[inline(always)]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let stack = self.stack.map_or(0, |stack| stack.get() as u64 + 1);
        hasher.write_u64(stack << 8 | u64::from(self.state.0));
        if self.object.is_some() || self.preemptor.is_some() || self.waker.is_some() {
            (self.object, self.preemptor, self.waker).hash(hasher);
        }
    }
}

impl Kind {
    fn bare(activity: Activity, stack: Option<StackIx>) -> Self {
        Self { activity, stack, state: State::UNKNOWN, object: None, preemptor: None, waker: None }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sum {
    pub time: Nanos,
    pub count: u64,
    pub max: Nanos,
    /// The part of `time` that was borrowed.
    pub estimated: Nanos,
}

impl Sum {
    #[inline]
    pub fn add(&mut self, length: Nanos) {
        self.time += length;
        self.count += u64::from(length > Nanos::ZERO);
        self.max = self.max.max(length);
    }

    pub fn mean(&self) -> Option<Nanos> {
        self.time.0.checked_div(self.count).map(Nanos)
    }

    fn lend(&self, share: Share) -> Self {
        let time = Nanos(share.of(self.time.0));
        let max = if time > Nanos::ZERO { self.max } else { Nanos::ZERO };
        Self { time, count: share.of(self.count), max, estimated: time }
    }
}

impl AddAssign for Sum {
    fn add_assign(&mut self, other: Self) {
        self.time += other.time;
        self.count += other.count;
        self.max = self.max.max(other.max);
        self.estimated += other.estimated;
    }
}

/// Running and lost time have only `whole`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sums {
    pub whole: Sum,
    pub blocked: Sum,
    pub runnable: Sum,
}

impl Sums {
    #[inline]
    fn add(&mut self, wait: &Wait) {
        self.whole.add(wait.length());
        self.blocked.add(wait.blocked().length());
        self.runnable.add(wait.runnable().length());
    }

    pub fn mean_wait(&self) -> Option<Nanos> {
        let mean = Sum { time: self.blocked.time + self.runnable.time, ..self.whole }.mean();
        // Borrowed counts are rounded.
        Some(mean?.min(self.whole.max))
    }
}

impl AddAssign for Sums {
    fn add_assign(&mut self, other: Self) {
        self.whole += other.whole;
        self.blocked += other.blocked;
        self.runnable += other.runnable;
    }
}

/// The sampled waits of one kind and length class, as something to borrow from.
#[derive(Clone, Copy, Default)]
struct Stake {
    time: Nanos,
    /// The time of the unsampled waits that its samples were taken in place of.
    stands_for: Nanos,
    /// What of that turned up in `/proc` after all.
    probed: Nanos,
}

impl Stake {
    fn unseen(&self) -> Nanos {
        self.stands_for - self.probed
    }
}

struct Donor {
    kind: Kind,
    stake: Stake,
    /// What its samples in the next longer class stand for.
    next_unseen: Nanos,
}
type ByKind<T> = IndexMap<Kind, T, FxBuildHasher>;

/// Something for each length class, from the first that occurs to the last.
#[derive(Default)]
struct ByClass<T> {
    first: u8,
    items: Vec<T>,
}

impl<T: Default + Clone> ByClass<T> {
    #[inline]
    fn at(&mut self, class: u8) -> &mut T {
        if usize::from(class.wrapping_sub(self.first)) >= self.items.len() {
            self.widen(class);
        }
        &mut self.items[usize::from(class - self.first)]
    }

    #[cold]
    fn widen(&mut self, class: u8) {
        let first = if self.items.is_empty() { class } else { self.first };
        self.first = first.min(class);
        self.items.splice(..0, vec![T::default(); usize::from(first - self.first)]);
        self.items.resize(self.items.len().max(usize::from(class - self.first) + 1), T::default());
    }

    fn iter(&self) -> impl Iterator<Item = (u8, T)> {
        (self.first..).zip(self.items.iter().cloned())
    }
}

#[derive(Default)]
pub struct Ledger {
    /// Waits that keep the kind that they have.
    own: ByKind<(Sums, ByClass<Stake>)>,
    /// Waits without a sample, by kind and length class.
    unsampled: ByKind<ByClass<Sums>>,
    /// The sampled running time, and the number of samples.
    running: FxHashMap<Option<StackIx>, (Nanos, u64)>,
}

impl Ledger {
    #[inline]
    pub fn add_wait(&mut self, wait: &Wait, needs: Needs) {
        let kind = Kind {
            activity: Activity::Waiting(wait.cause),
            stack: wait.stack(),
            state: wait.state(),
            object: wait.detail.filter(|_| needs.objects).and_then(|detail| detail.object),
            preemptor: wait.detail.filter(|_| needs.preemptors).and_then(|detail| detail.preemptor),
            waker: wait.wake.filter(|_| needs.wakers).map(|wake| (wake.by, wake.stack)),
        };
        if let (None, Some(class)) = (wait.detail, wait.length_class) {
            return slot(&mut self.unsampled, &kind).at(class).add(wait);
        }
        let (sums, stakes) = slot(&mut self.own, &kind);
        sums.add(wait);
        // A wait whose sample has no stack has its own state, and so takes no part in borrowing.
        if let (Some(Detail { stack: Some(_), period, is_probed, .. }), Some(class)) =
            (wait.detail, wait.length_class)
        {
            let stake = stakes.at(class);
            if is_probed {
                stake.probed += wait.length();
            }
            if !is_probed || class >= FIRST_FAIRLY_PROBED_CLASS {
                stake.time += wait.length();
            }
            stake.stands_for +=
                Nanos(wait.length().0.saturating_mul(period.saturating_sub(1).into()));
        }
    }

    pub fn add_cpu_sample(&mut self, stack: Option<StackIx>, period: Nanos) {
        let (time, count) = self.running.entry(stack).or_default();
        *time += period;
        *count += 1;
    }

    /// Everything that the thread's observed time went to.
    pub fn close(self, parts: Parts, may_estimate: bool, mut emit: impl FnMut(Kind, Sums)) {
        let mut needed = FxHashMap::<(Activity, u8), Nanos>::default();
        for (kind, classes) in self.unsampled.iter().filter(|_| may_estimate) {
            for (class, sums) in classes.iter() {
                *needed.entry((kind.activity, class)).or_default() += sums.whole.time;
            }
        }
        let mut donors = FxHashMap::<(Activity, u8), Vec<Donor>>::default();
        for (kind, (sums, stakes)) in self.own {
            emit(kind, sums);
            for (at, (class, stake)) in stakes.iter().enumerate() {
                if stake.time > Nanos::ZERO && needed.contains_key(&(kind.activity, class)) {
                    let next_unseen = stakes.items.get(at + 1).map_or(Nanos::ZERO, Stake::unseen);
                    let donor = Donor { kind, stake, next_unseen };
                    donors.entry((kind.activity, class)).or_default().push(donor);
                }
            }
        }
        donors.iter_mut().for_each(|(class, donors)| make_up_for_shift(donors, needed[class]));

        for (kind, classes) in self.unsampled {
            for (class, sums) in classes.iter() {
                match donors.get(&(kind.activity, class)) {
                    Some(donors) => borrow(kind, sums, donors, &mut emit),
                    None => emit(kind, sums),
                }
            }
        }

        let only_whole =
            |time, count| Sums { whole: Sum { time, count, ..Sum::default() }, ..Sums::default() };
        // Samples tell where the running time went; how much there was is known exactly.
        let mut running: Vec<_> = self.running.into_iter().collect();
        running.sort_unstable();
        if running.is_empty() {
            running.push((None, (Nanos::ZERO, 0)));
        }
        for (share, (stack, (_, count))) in
            shares(running.iter().map(|(_, (time, _))| *time)).zip(&running)
        {
            let time = Nanos(share.of(parts.on_cpu.0));
            emit(Kind::bare(Activity::Running, *stack), only_whole(time, *count));
        }
        emit(Kind::bare(Activity::Lost, None), only_whole(parts.unknown, 0));
    }
}

/// `entry` would copy the key, which costs as much as the look-up.
#[inline(always)]
fn slot<'a, T: Default>(map: &'a mut ByKind<T>, kind: &Kind) -> &'a mut T {
    let at = map.get_index_of(kind).unwrap_or_else(|| map.insert_full(*kind, T::default()).0);
    &mut map[at]
}

/// Being sampled makes a wait a little longer. Where most waits lie just under a class's end, their
/// samples land in the next, and the few that stay would decide alone how the class is divided.
fn make_up_for_shift(donors: &mut [Donor], needed: Nanos) {
    let covered: Nanos = donors.iter().map(|donor| donor.stake.unseen()).sum();
    let next: Vec<Nanos> = donors.iter().map(|donor| donor.next_unseen).collect();
    if covered + covered < needed && next.iter().any(|&time| time > Nanos::ZERO) {
        for (share, donor) in shares(next.iter().copied()).zip(donors) {
            donor.stake.stands_for += Nanos(share.of((needed - covered).0));
        }
    }
}

fn borrow(own: Kind, sums: Sums, donors: &[Donor], emit: &mut impl FnMut(Kind, Sums)) {
    // A sample taken while every switch was sampled stands for no other. Only where samples were
    // lost, and none was thinned, are those all there is to go by.
    let any_thinned = donors.iter().any(|donor| donor.stake.unseen() > Nanos::ZERO);
    let weight =
        |Donor { stake, .. }: &Donor| if any_thinned { stake.unseen() } else { stake.time };
    for (share, donor) in shares(donors.iter().map(weight)).zip(donors) {
        let (blocked, runnable) = (sums.blocked.lend(share), sums.runnable.lend(share));
        let time = blocked.time + runnable.time;
        let whole = Sum { time, estimated: time, ..sums.whole.lend(share) };
        emit(Kind { waker: own.waker, ..donor.kind }, Sums { whole, blocked, runnable });
    }
}

/// One of several consecutive slices of a whole. Rounding at their borders loses nothing.
#[derive(Clone, Copy)]
struct Share {
    from: u64,
    to: u64,
    total: u64,
}

impl Share {
    fn of(self, amount: u64) -> u64 {
        let up_to = |border: u64| {
            (u128::from(amount) * u128::from(border) + u128::from(self.total / 2))
                / u128::from(self.total)
        };
        (up_to(self.to) - up_to(self.from)) as u64
    }
}

fn shares(weights: impl Iterator<Item = Nanos> + Clone) -> impl Iterator<Item = Share> {
    let is_even = weights.clone().all(|weight| weight == Nanos::ZERO);
    let weights = weights.map(move |weight| if is_even { Nanos(1) } else { weight });
    let total = weights.clone().sum::<Nanos>().0;
    weights.scan(Nanos::ZERO, move |border, weight| {
        let from = std::mem::replace(border, *border + weight);
        Some(Share { from: from.0, to: border.0, total })
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::index::ThreadIx;

    /// Each wait is its length, and its stack and period if it was sampled. Period 0 is a probe.
    fn time_by_stack(
        waits: &[(u64, Option<(usize, u32)>)],
        may_estimate: bool,
    ) -> Vec<(Option<usize>, u64)> {
        let mut ledger = Ledger::default();
        for &(length, sample) in waits {
            let detail = sample.map(|(stack, period)| Detail {
                state: State::SLEEPING,
                stack: Some(StackIx::new(stack)),
                period: period.max(1),
                is_probed: period == 0,
                object: None,
                preemptor: None,
            });
            let wait = Wait {
                thread: ThreadIx::default(),
                start: Nanos::ZERO,
                ready: Nanos(length),
                end: Nanos(length),
                cause: Cause::Slept,
                detail,
                wake: None,
                length_class: Some(length.ilog2() as u8),
                is_cut_at_start: false,
                is_cut_at_end: false,
            };
            ledger.add_wait(&wait, Needs::default());
        }
        let mut times = std::collections::BTreeMap::new();
        ledger.close(Parts::default(), may_estimate, |kind, sums| {
            *times.entry(kind.stack.map(Position::get)).or_default() += sums.whole.time.0;
        });
        times.into_iter().filter(|&(_, time)| time > 0).collect()
    }

    #[test]
    fn a_wait_borrows_only_from_its_own_length() {
        let waits = [(100, Some((0, 5))), (101, None), (5000, None)];
        assert_eq!(time_by_stack(&waits, true), [(None, 5000), (Some(0), 201)]);
        assert_eq!(time_by_stack(&waits, false), [(None, 5101), (Some(0), 100)]);
    }

    #[test]
    fn a_probe_lends_only_where_every_length_had_the_same_chance() {
        const MS: u64 = 1_000_000;
        let waits = [(32 * MS, Some((0, 0))), (18 * MS, None)];
        assert_eq!(time_by_stack(&waits, true), [(None, 18 * MS), (Some(0), 32 * MS)]);
        let waits = [(60 * MS, Some((0, 0))), (40 * MS, None)];
        assert_eq!(time_by_stack(&waits, true), [(Some(0), 100 * MS)]);
    }

    #[test]
    fn a_sample_does_not_stand_for_waits_that_were_probed() {
        let waits = [(120, Some((0, 2))), (120, Some((0, 0))), (70, Some((1, 2))), (70, None)];
        assert_eq!(time_by_stack(&waits, true), [(Some(0), 240), (Some(1), 140)]);
    }

    #[test]
    fn a_class_whose_samples_slid_into_the_next_is_divided_like_that() {
        let stayed = [(100, Some((0, 2))), (100, Some((0, 2))), (100, Some((1, 2)))];
        let slid = [(130, Some((0, 2))), (130, Some((1, 2))), (130, Some((2, 2)))];
        let waits = [&stayed[..], &slid, &[(100, None); 23]].concat();
        // A stack that was never seen in the class still gets nothing of it.
        let expected = [(Some(0), 330 + 1200), (Some(1), 230 + 1100), (Some(2), 130)];
        assert_eq!(time_by_stack(&waits, true), expected);
    }

    #[test]
    fn a_sample_from_before_the_storm_lends_nothing_to_it() {
        let waits = [(100, Some((0, 1))), (100, Some((1, 4))), (100, Some((2, 2))), (100, None)];
        assert_eq!(time_by_stack(&waits, true), [(Some(0), 100), (Some(1), 175), (Some(2), 125)]);
    }
}
