//! Decides when the holder is read for a wait that lasts. A lock changes hands while others wait.

use std::ops::RangeInclusive;

use offtrace_format::{Nanos, Tid};
use rustc_hash::FxHashMap;

use super::tasks::Tasks;
use crate::probe::{Inspector, Request};

/// The pause between two readings of one wait doubles from the first to the last.
const PAUSES: RangeInclusive<Nanos> = Nanos::from_millis(40)..=Nanos::from_millis(1000);
/// Each reading has this much time to itself, with some saved up for a burst.
const READING_PAUSE: Nanos = Nanos::from_millis(5);
const READING_BURST: Nanos = Nanos::from_millis(1000);

struct LockWait {
    /// The switch-out, unless that was before the recording.
    began: Option<Nanos>,
    due: Nanos,
    pause: Nanos,
}

#[derive(Default)]
pub struct LockWaits {
    waits: FxHashMap<Tid, LockWait>,
    /// The readings have used up their time until then.
    spent_until: Nanos,
}

impl LockWaits {
    /// The holder of a wait that is new here was last read at `read_at`.
    #[inline]
    pub fn watch(&mut self, tid: Tid, began: Option<Nanos>, read_at: Option<Nanos>) {
        let pause = *PAUSES.start();
        let new = || LockWait { began, due: read_at.map_or(Nanos::ZERO, |at| at + pause), pause };
        let wait = self.waits.entry(tid).or_insert_with(new);
        if wait.began != began {
            *wait = new();
        }
    }

    pub fn forget(&mut self, tid: Tid) {
        if !self.waits.is_empty() {
            self.waits.remove(&tid);
        }
    }

    pub fn ask(&mut self, now: Nanos, tasks: &Tasks, inspector: &mut dyn Inspector) {
        let Self { waits, spent_until } = self;
        *spent_until = (*spent_until).max(now - READING_BURST);
        waits.retain(|tid, wait| {
            tasks.threads.get(tid).is_some_and(|of| of.last_switch == wait.began)
        });
        // A crowd that has waited for long must not use up the turn of a wait that was never read.
        for is_first in [true, false] {
            for (&tid, wait) in
                waits.iter_mut().filter(|(_, wait)| (wait.due == Nanos::ZERO) == is_first)
            {
                if wait.due <= now
                    && *spent_until < now
                    && let Some(thread) = tasks.threads.get(&tid)
                {
                    *spent_until += READING_PAUSE;
                    wait.due = now + wait.pause;
                    wait.pause = (wait.pause + wait.pause).min(*PAUSES.end());
                    inspector.request(thread.pid, tid, Request::Holder);
                }
            }
        }
    }
}
