//! Sums one thread's waits by kind, and lends stacks to those that have none.
//!
//! A stackless wait borrows only from sampled waits of the same thread, with the same preempt flag
//! and the same power of two as their length. Borrowing moves time between stacks and never
//! changes a total.

use std::ops::AddAssign;

use offtrace_format::{Nanos, State};
use rustc_hash::FxHashMap;

use crate::analysis::Needs;
use crate::index::StackIx;
use crate::timeline::{Cause, Object, Parts, Party, Wait};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Activity {
    Waiting(Cause),
    Running,
    Lost,
}

/// What time is summed by. The fields that a view does not need stay empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    pub activity: Activity,
    pub stack: Option<StackIx>,
    pub state: State,
    pub object: Option<Object>,
    pub preemptor: Option<Party>,
    pub waker: Option<(Party, Option<StackIx>)>,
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
    /// Of the waits that have their own stack.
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
        Self { time, count: share.of(self.count), max: Nanos::ZERO, estimated: time }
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
    pub fn mean_wait(&self) -> Option<Nanos> {
        Sum { time: self.blocked.time + self.runnable.time, ..self.whole }.mean()
    }
}

impl AddAssign for Sums {
    fn add_assign(&mut self, other: Self) {
        self.whole += other.whole;
        self.blocked += other.blocked;
        self.runnable += other.runnable;
    }
}

#[derive(Default)]
struct Cell {
    sums: Sums,
    /// The time of the unsampled waits that its samples were taken in place of.
    stands_for: Nanos,
}

#[derive(Default)]
pub struct Ledger {
    /// By kind and length class.
    cells: FxHashMap<(Kind, Option<u8>), Cell>,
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
        // A wait whose sample has no stack has its own state, and so takes no part in borrowing.
        let class = wait.length_class.filter(|_| wait.detail.is_none() || kind.stack.is_some());
        let cell = self.cells.entry((kind, class)).or_default();
        cell.sums.whole.add(wait.length());
        cell.sums.blocked.add(wait.blocked().length());
        cell.sums.runnable.add(wait.runnable().length());
        let others = wait.detail.map_or(0, |detail| detail.period.saturating_sub(1));
        cell.stands_for += Nanos(wait.length().0.saturating_mul(others.into()));
    }

    pub fn add_cpu_sample(&mut self, stack: Option<StackIx>, period: Nanos) {
        let (time, count) = self.running.entry(stack).or_default();
        *time += period;
        *count += 1;
    }

    /// Everything that the thread's observed time went to.
    pub fn close(self, parts: Parts, may_estimate: bool, mut emit: impl FnMut(Kind, Sums)) {
        let mut cells: Vec<_> = self.cells.into_iter().collect();
        cells.sort_unstable_by_key(|&((kind, class), _)| (class, kind));
        let is_alike = |a: &((Kind, _), Cell), b: &((Kind, _), Cell)| {
            (a.0.1, a.0.0.activity) == (b.0.1, b.0.0.activity)
        };
        for alike in cells.chunk_by(is_alike) {
            let (stackless, donors) =
                alike.split_at(alike.partition_point(|of| of.0.0.stack.is_none()));
            donors.iter().for_each(|((kind, _), cell)| emit(*kind, cell.sums));
            for &((kind, class), ref cell) in stackless {
                if may_estimate && class.is_some() && !donors.is_empty() {
                    borrow(kind, cell.sums, donors, &mut emit);
                } else {
                    emit(kind, cell.sums);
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

fn borrow(
    own: Kind,
    sums: Sums,
    donors: &[((Kind, Option<u8>), Cell)],
    emit: &mut impl FnMut(Kind, Sums),
) {
    // A sample taken while every switch was sampled stands for no other. Only where samples were
    // lost, and none was thinned, are those all there is to go by.
    let any_thinned = donors.iter().any(|(_, cell)| cell.stands_for > Nanos::ZERO);
    let weight = |cell: &Cell| if any_thinned { cell.stands_for } else { cell.sums.whole.time };
    for (share, ((donor, _), _)) in shares(donors.iter().map(|(_, cell)| weight(cell))).zip(donors)
    {
        let (blocked, runnable) = (sums.blocked.lend(share), sums.runnable.lend(share));
        let time = blocked.time + runnable.time;
        let whole = Sum { time, estimated: time, ..sums.whole.lend(share) };
        emit(Kind { waker: own.waker, ..*donor }, Sums { whole, blocked, runnable });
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
    use crate::index::{Position, ThreadIx};
    use crate::timeline::Detail;

    /// Each wait is its length, and its stack and period if it was sampled.
    fn time_by_stack(
        waits: &[(u64, Option<(usize, u32)>)],
        may_estimate: bool,
    ) -> Vec<(Option<usize>, u64)> {
        let mut ledger = Ledger::default();
        for &(length, sample) in waits {
            let detail = sample.map(|(stack, period)| Detail {
                state: State::SLEEPING,
                stack: Some(StackIx::new(stack)),
                period,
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
    fn a_sample_from_before_the_storm_lends_nothing_to_it() {
        let waits = [(100, Some((0, 1))), (100, Some((1, 4))), (100, Some((2, 2))), (100, None)];
        assert_eq!(time_by_stack(&waits, true), [(Some(0), 100), (Some(1), 175), (Some(2), 125)]);
    }
}
