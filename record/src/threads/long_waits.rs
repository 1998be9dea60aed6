//! Has each long wait asked who could end it, and writes the answers.
//!
//! A party that is not recorded is asked in turn, so that a chain goes on through it.

use offtrace_format::{Blockers, EventKind, Holder, LastSeen, Nanos, Origin, Pid, StackId, Tid};
use rustc_hash::FxHashMap;

use super::output::Output;
use super::outsiders::Outsiders;
use super::table::{Thread, ThreadTable};
use super::turn::Activity;
use crate::base::raw::{LockedFile, Stamp};
use crate::inspect::{BlockedThread, Inspector, Request};

const MIN_AGE: Nanos = Nanos::from_millis(200);
/// A wait of this age is read even in a place where the last one had nobody to name.
const SURE_AGE: Nanos = Nanos::from_millis(2000);
/// The pause between two readings doubles up to this.
const MAX_PAUSE: Nanos = Nanos::from_millis(10_000);
/// The same for a thread that polls, whose lock can change hands unseen.
const MAX_POLLING_PAUSE: Nanos = Nanos::from_millis(1000);
const MIN_ROUND: Nanos = Nanos::from_millis(50);
const ROUND_FOR_EACH_THREAD: Nanos = Nanos(50_000);
/// A thread that sleeps so soon after a refusal does it in order to try again.
const MAX_REFUSAL_TO_SLEEP: Nanos = Nanos::from_millis(20);
const MAX_OUTSIDERS: usize = 256;
const MAX_FOLLOWED_PARTIES: usize = 4;

/// Tries for one file lock, each after a sleep.
#[derive(Clone, Copy)]
struct Polling {
    file: LockedFile,
    since: Nanos,
    last_refusal: Nanos,
    sleeps: u32,
    /// It has slept since the last refusal.
    has_slept: bool,
}

#[derive(Default)]
struct Watch {
    /// When the wait, or the polling, began.
    began: Nanos,
    /// `None` once there is nobody to name.
    due: Option<Nanos>,
    pause: Nanos,
    stated: Option<Box<Blockers>>,
    polling: Option<Polling>,
    /// In this segment, a wait with this stack had nobody to name.
    plain_stack: Option<StackId>,
}

struct OutsiderWatch {
    asked_at: Nanos,
    stated: Option<Box<Blockers>>,
}

#[derive(Default)]
pub struct LongWaits {
    watches: FxHashMap<Tid, Watch>,
    outsiders: FxHashMap<Tid, OutsiderWatch>,
    last_recorded_reading: Nanos,
    next_round: Nanos,
}

/// The stack that tells the thread's wait from others.
fn whole_stack<S>(thread: &Thread<S>) -> Option<StackId> {
    let LastSeen::SwitchOut(_, out) = thread.stated.last else { return None };
    out.sample.filter(|sample| sample.origin != Origin::NATIVE_ONLY)?.stack
}

impl Watch {
    fn restart(&mut self, began: Nanos) {
        if self.began != began || self.pause == Nanos::ZERO {
            (self.began, self.due, self.pause, self.stated) =
                (began, Some(Nanos::ZERO), MIN_AGE, None);
        }
    }

    /// Whether it is of the wait that the thread is in.
    fn is_current<S>(&self, thread: &Thread<S>) -> bool {
        thread.is_polling_lock || thread.last_switch.unwrap_or_default() == self.began
    }
}

impl LongWaits {
    pub fn tick<S>(&mut self, now: Nanos, table: &ThreadTable<S>, output: &mut Output) {
        if now < self.next_round {
            return;
        }
        self.next_round =
            now + MIN_ROUND.max(Nanos(ROUND_FOR_EACH_THREAD.0 * table.threads.len() as u64));
        self.watches.retain(|tid, _| table.threads.contains_key(tid));
        self.outsiders.retain(|_, watch| now < watch.asked_at + MAX_PAUSE + MAX_PAUSE);
        for (&tid, thread) in
            table.threads.iter().filter(|(_, of)| of.turn.activity == Activity::Blocked)
        {
            let began = thread.last_switch.unwrap_or_default();
            let polling = thread.is_polling_lock.then(|| self.watches.get(&tid)?.polling).flatten();
            let polling = polling.filter(|polling| polling.sleeps > 1);
            if polling.is_none() && now - began < MIN_AGE {
                continue;
            }
            let watch = self.watches.entry(tid).or_default();
            watch.restart(polling.map_or(began, |polling| polling.since));
            let is_plain =
                watch.plain_stack.is_some_and(|plain| whole_stack(thread) == Some(plain));
            if watch.due.is_some_and(|due| due <= now) && (!is_plain || now - began >= SURE_AGE) {
                watch.due = Some(now + watch.pause);
                watch.pause = (watch.pause + watch.pause).min(if polling.is_some() {
                    MAX_POLLING_PAUSE
                } else {
                    MAX_PAUSE
                });
                let (pid, since, polled) =
                    (thread.pid, watch.began.max(Nanos(1)), polling.map(|of| of.file));
                output.requests.push(Request::FindBlockers(
                    BlockedThread { pid, tid, since, polled, is_recorded: true }.into(),
                ));
            }
        }
    }

    pub fn note_refusal<S>(&mut self, stamp: &Stamp, file: LockedFile, table: &mut ThreadTable<S>) {
        let Some(thread) = table.threads.get_mut(&stamp.tid) else { return };
        let (watch, time) = (self.watches.entry(stamp.tid).or_default(), stamp.time);
        let goes_on = std::mem::replace(&mut thread.is_polling_lock, true);
        let first = Polling { file, since: time, last_refusal: time, sleeps: 0, has_slept: false };
        let earlier = watch.polling.filter(|polling| goes_on && polling.file == file);
        watch.polling =
            Some(Polling { last_refusal: time, has_slept: false, ..earlier.unwrap_or(first) });
    }

    /// A thread that has been refused a lock blocks. Returns whether it surely does so in order to
    /// try again, which only the second time shows.
    #[cold]
    pub fn note_sleep<S>(&mut self, stamp: &Stamp, thread: &mut Thread<S>) -> bool {
        let polling = self.watches.get_mut(&stamp.tid).and_then(|watch| watch.polling.as_mut());
        let polling = polling
            .filter(|of| !of.has_slept && stamp.time - of.last_refusal <= MAX_REFUSAL_TO_SLEEP);
        thread.is_polling_lock = polling.is_some();
        polling.is_some_and(|polling| {
            (polling.has_slept, polling.sleeps) = (true, polling.sleeps.saturating_add(1));
            polling.sleeps > 1
        })
    }

    /// The reading from `since` on has found nobody to name.
    pub fn note_nobody<S>(
        &mut self,
        stamp: &Stamp,
        since: Nanos,
        is_final: bool,
        table: &ThreadTable<S>,
    ) {
        if let (Some(watch), Some(thread)) =
            (self.watches.get_mut(&stamp.tid), table.threads.get(&stamp.tid))
            && table.held_still(stamp, since)
            && !thread.is_polling_lock
        {
            (watch.due, watch.stated) = (None, None);
            watch.plain_stack = whole_stack(thread).filter(|_| is_final).or(watch.plain_stack);
        }
    }

    /// Returns whether the reading holds, which it does not if the thread has moved on meanwhile.
    fn keep<S>(&mut self, stamp: &Stamp, found: &Blockers, table: &ThreadTable<S>) -> bool {
        let slot = match table.threads.get(&stamp.tid) {
            None => self.outsiders.get_mut(&stamp.tid).map(|watch| &mut watch.stated),
            Some(thread) => {
                let holds = |watch: &&mut Watch| match thread.is_polling_lock {
                    true => watch.polling.is_some_and(|polling| polling.since <= found.since),
                    false => table.held_still(stamp, found.since),
                };
                self.watches.get_mut(&stamp.tid).filter(holds).map(|watch| &mut watch.stated)
            }
        };
        slot.map(|slot| *slot = Some(found.clone().into())).is_some()
    }

    fn follow_outsiders<S>(
        &mut self,
        now: Nanos,
        found: &Blockers,
        table: &ThreadTable<S>,
        output: &mut Output,
    ) {
        if found.sighting.is_none() {
            self.last_recorded_reading = now;
        }
        let outside = found
            .parties
            .iter()
            .filter(|party| !party.is_gone && !table.threads.contains_key(&party.tid));
        for party in outside.take(MAX_FOLLOWED_PARTIES) {
            let is_due = match self.outsiders.get(&party.tid) {
                // Otherwise a cycle of them would be asked for ever.
                Some(watch) => watch.asked_at + MIN_ROUND < self.last_recorded_reading,
                None => self.outsiders.len() < MAX_OUTSIDERS,
            };
            if is_due {
                self.outsiders
                    .entry(party.tid)
                    .or_insert(OutsiderWatch { asked_at: now, stated: None })
                    .asked_at = now;
                // It may have begun its wait after the last search, but is not worth one of its own.
                let (pid, tid, since) = (party.pid, party.tid, (now - MAX_PAUSE).max(Nanos(1)));
                output.requests.push(Request::FindBlockers(
                    BlockedThread { pid, tid, since, polled: None, is_recorded: false }.into(),
                ));
            }
        }
    }
}

/// Writes readings, with the names of the threads in them that are not recorded.
pub struct BlockerWriter<'a, S> {
    pub long_waits: &'a mut LongWaits,
    pub table: &'a ThreadTable<S>,
    pub outsiders: &'a mut Outsiders,
    pub inspector: &'a mut dyn Inspector,
    pub output: &'a mut Output,
}

impl<S> BlockerWriter<'_, S> {
    pub fn take(&mut self, stamp: &Stamp, found: Box<Blockers>) {
        if self.long_waits.keep(stamp, &found, self.table) {
            self.long_waits.follow_outsiders(stamp.time, &found, self.table, self.output);
            self.write(stamp, found);
        }
    }

    /// A segment repeats the readings of the waits that are under way.
    pub fn restate(&mut self, time: Nanos) {
        let LongWaits { watches, outsiders, .. } = &mut *self.long_waits;
        watches.values_mut().for_each(|watch| watch.plain_stack = None);
        let is_current = |(tid, watch): &(&Tid, &Watch)| {
            self.table.threads.get(tid).is_some_and(|of| watch.is_current(of))
        };
        let recorded = watches.iter().filter(is_current).map(|(&tid, watch)| (tid, &watch.stated));
        let all = recorded.chain(outsiders.iter().map(|(&tid, watch)| (tid, &watch.stated)));
        let mut all = Vec::from_iter(all.filter_map(|(tid, stated)| Some((tid, stated.clone()?))));
        all.sort_by_key(|&(tid, _)| tid);
        for (tid, found) in all {
            self.write(&Stamp { time, pid: Pid(0), tid, ..Stamp::default() }, found);
        }
    }

    fn write(&mut self, stamp: &Stamp, found: Box<Blockers>) {
        let living = found.parties.iter().filter(|party| !party.is_gone).map(|party| party.tid);
        for tid in living.chain([stamp.tid]) {
            self.outsiders.name(
                &Stamp { tid, ..*stamp },
                None,
                self.table,
                self.inspector,
                self.output,
            );
        }
        // No other reading tells the holder of a lock that is polled.
        let is_polling =
            self.table.threads.get(&stamp.tid).is_some_and(|thread| thread.is_polling_lock);
        if let Some(party) = found.parties.first().filter(|_| is_polling) {
            self.output.emit(stamp, EventKind::Holder(Holder { tid: party.tid, is_process: true }));
        }
        self.output.emit(stamp, EventKind::Blockers(found));
    }
}
