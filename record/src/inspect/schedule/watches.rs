//! Has the waits read that a later stage has found lacking, for as long as they last.

use std::ops::RangeInclusive;

use offtrace_format::{Nanos, Pid, Tid};
use rustc_hash::FxHashMap;

use super::budget::{self, Budget, Tariff};
use crate::inspect::request::{Asked, Need, Question, Reach};

/// A lock changes hands while others wait. The pause between two readings of its holder doubles
/// from the first to the last.
const HOLDER_PAUSES: RangeInclusive<Nanos> = Nanos::from_millis(40)..=Nanos::from_millis(1000);
/// Thousands of threads can wait for locks, so they are not looked at in every round.
const ROUND: Nanos = Nanos::from_millis(10);

#[derive(Clone, Copy)]
struct StackWatch {
    question: Question,
    tariff: Tariff,
    due: Nanos,
}

#[derive(Clone, Copy)]
struct HolderWatch {
    /// `None` until it has been read once.
    due: Option<Nanos>,
    pause: Nanos,
}

struct WatchedWait {
    pid: Pid,
    /// The switch-out, or 0 if that was before the recording.
    began: Nanos,
    stack: Option<StackWatch>,
    holder: Option<HolderWatch>,
}

pub struct Watches {
    waits: FxHashMap<Tid, WatchedWait>,
    /// The age at which a wait's borrowed stack is confirmed.
    confirmation_age: Nanos,
    next_round: Nanos,
}

impl Watches {
    pub fn new(confirmation_age: Nanos) -> Self {
        Self { waits: FxHashMap::default(), confirmation_age, next_round: Nanos::ZERO }
    }

    pub fn add(&mut self, (pid, tid): (Pid, Tid), began: Nanos, need: Need) {
        let new = || WatchedWait { pid, began, stack: None, holder: None };
        let wait = self.waits.entry(tid).or_insert_with(new);
        if wait.began != began {
            *wait = new();
        }
        let (pause, due) = (*HOLDER_PAUSES.start(), began + self.confirmation_age);
        match need {
            Need::Stack(question) => {
                wait.stack =
                    Some(StackWatch { question, tariff: budget::MISSING_STACK, due: began })
            }
            Need::Confirmation => {
                let question = Question::Stack(Reach::Near);
                wait.stack = Some(StackWatch { question, tariff: budget::CONFIRMATION, due });
            }
            Need::Holder { read_at } => {
                wait.holder.get_or_insert(HolderWatch { due: read_at.map(|at| at + pause), pause });
            }
            Need::NoStack => wait.stack = None,
            Need::NoHolder => wait.holder = None,
        }
        self.next_round = Nanos::ZERO;
    }

    /// Ends the watch of a wait that began before the thread's switch at `time`.
    pub fn note_switch(&mut self, tid: Tid, time: Nanos) {
        if self.waits.get(&tid).is_some_and(|wait| wait.began < time) {
            self.waits.remove(&tid);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.waits.is_empty()
    }

    /// Adds the readings that are due to `due`.
    pub fn choose_readings(&mut self, now: Nanos, budget: &mut Budget, due: &mut Vec<Asked>) {
        if now < self.next_round {
            return;
        }
        self.next_round = now + ROUND;
        self.waits.retain(|&tid, wait| {
            if let Some(stack) =
                wait.stack.take_if(|of| of.due <= now && budget.spend(of.tariff, now))
            {
                due.push((wait.pid, tid, stack.question));
            }
            if let Some(holder) = wait.holder.as_mut().filter(|of| of.due <= Some(now))
                && budget
                    .spend(holder.due.map_or(budget::FIRST_HOLDER, |_| budget::HOLDER_AGAIN), now)
            {
                holder.due = Some(now + holder.pause);
                holder.pause = (holder.pause + holder.pause).min(*HOLDER_PAUSES.end());
                due.push((wait.pid, tid, Question::Holder));
            }
            wait.stack.is_some() || wait.holder.is_some()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The milliseconds at which a wait that began at 100 is read, if its thread switches at `ends`.
    fn readings(need: Need, ends: u64) -> Vec<u64> {
        let (mut watches, mut budget) = (Watches::new(Nanos::from_millis(250)), Budget::default());
        watches.add((Pid(1), Tid(1)), Nanos::from_millis(100), need);
        let is_read = |&millis: &u64| {
            let mut due = Vec::new();
            watches
                .note_switch(Tid(1), Nanos::from_millis(if millis >= ends { ends } else { 100 }));
            watches.choose_readings(Nanos::from_millis(millis), &mut budget, &mut due);
            !due.is_empty()
        };
        (110..1000).step_by(10).filter(is_read).collect()
    }

    #[test]
    fn a_stack_is_read_once_and_a_holder_ever_more_rarely_until_the_wait_ends() {
        assert_eq!(readings(Need::Stack(Question::Thread), 900), [110]);
        assert_eq!(readings(Need::Holder { read_at: None }, 500), [110, 150, 230, 390]);
        assert_eq!(readings(Need::Confirmation, 900), [350]);
        assert_eq!(readings(Need::Confirmation, 300), [0; 0]);
    }
}
