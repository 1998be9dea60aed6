//! Decides when `/proc` is asked, and keeps the answers that still hold when they arrive.

use offtrace_format::{Descriptor, EventKind, Nanos, Origin, Pid, Probe, Sample, State, Text, Tid};
use rustc_hash::FxHashMap;

use super::Joiner;
use crate::host::clock;
use crate::intern::Interned;
use crate::probe::Request;
use crate::raw::{Probed, Stamp};

const TITLE_ROUND: Nanos = Nanos::from_millis(10);
/// A server sets its title soon after the fork, so a young process is asked more often.
const TITLE_PAUSES: std::ops::RangeInclusive<Nanos> =
    Nanos::from_millis(50)..=Nanos::from_millis(5000);
const SWEEP_PAUSE: Nanos = Nanos::from_millis(1000);
const MEMBERS_PAUSE: Nanos = Nanos::from_millis(250);
/// Each reading of a long wait has this much time to itself, with some saved up for a burst.
const READING_PAUSE: Nanos = Nanos(500_000);
const READING_BURST: Nanos = Nanos::from_millis(100);
const MAX_DESCRIPTORS_ASKED: usize = 4096;

#[derive(Default)]
pub struct Schedule {
    next_title_round: Nanos,
    sweep_due: Option<Nanos>,
    last_sweep: Nanos,
    next_members: Nanos,
    /// When each thread last began a wait that has no sample.
    unsampled: FxHashMap<Tid, Nanos>,
    /// The readings of long waits have used up their time until then.
    readings_until: Nanos,
}

impl Schedule {
    #[inline]
    pub fn watch(&mut self, switch_out: &Stamp) {
        self.unsampled.insert(switch_out.tid, switch_out.time);
    }

    /// A thread that sleeps through a loss writes no record that would end its unknown time.
    pub fn sweep_after(&mut self, time: Nanos) {
        self.sweep_due = self.sweep_due.max(Some(time.max(self.last_sweep + SWEEP_PAUSE)));
    }
}

impl Joiner {
    pub(super) fn ask_what_is_due(&mut self, now: Nanos) {
        self.ask_about_long_waits(now);
        if now >= self.schedule.next_members {
            self.schedule.next_members = now + MEMBERS_PAUSE;
            self.source.request(Pid(0), Tid(0), Request::Members);
        }
        if self.schedule.sweep_due.take_if(|due| *due <= now).is_some() {
            self.schedule.last_sweep = now;
            for (&tid, thread) in &self.tasks.threads {
                self.source.request(thread.pid, tid, Request::Thread);
            }
        }
        if now < self.schedule.next_title_round {
            return;
        }
        self.schedule.next_title_round = now + TITLE_ROUND;
        for (&pid, process) in &mut self.tasks.processes {
            let (due, pause) = process.title_schedule;
            if let Some(tid) = process.active_thread.take_if(|_| due <= now) {
                let pause =
                    (pause + pause + pause).clamp(*TITLE_PAUSES.start(), *TITLE_PAUSES.end());
                process.title_schedule = (now + pause, pause);
                self.source.request(pid, tid, Request::Title);
                self.source.request(pid, tid, Request::Cgroup);
            }
        }
    }

    /// These threads' waits are over, although the join has not come that far.
    pub fn foresee_switch_ins(&mut self, tids: impl Iterator<Item = Tid>) {
        for tid in tids {
            self.schedule.unsampled.remove(&tid);
        }
    }

    /// The join runs 10 to 20 ms behind the clock, so a wait that is still open is that long.
    fn ask_about_long_waits(&mut self, now: Nanos) {
        let Schedule { unsampled, readings_until, .. } = &mut self.schedule;
        *readings_until = (*readings_until).max(now - READING_BURST);
        unsampled.retain(|&tid, &mut began| {
            let waiting =
                self.tasks.threads.get(&tid).filter(|thread| thread.last_switch == Some(began));
            let is_due = *readings_until < now;
            if let Some(thread) = waiting.filter(|_| is_due) {
                *readings_until += READING_PAUSE;
                self.source.request(thread.pid, tid, Request::Thread);
            }
            waiting.is_some() && !is_due
        });
    }

    /// One reading after a wait covers every wait before it, so a busy descriptor is not read often.
    pub(super) fn ask_about_descriptor(&mut self, stamp: &Stamp, number: u32) {
        let Some(process) = self.tasks.processes.get_mut(&stamp.pid) else { return };
        let asked = &mut process.descriptors_asked;
        if asked.get(&number).is_none_or(|&time| time < stamp.time) {
            if asked.len() >= MAX_DESCRIPTORS_ASKED {
                asked.clear();
            }
            asked.insert(number, clock::now());
            self.source.request(stamp.pid, stamp.tid, Request::Descriptor(number));
        }
    }

    pub(super) fn probed(&mut self, stamp: &Stamp, probed: &Probed) {
        let Probed { since, state, .. } = *probed;
        let held_still = self.tasks.threads.get(&stamp.tid).is_some_and(|thread| {
            thread.pid == stamp.pid
                && thread.first_seen <= since
                && thread.last_switch < Some(since)
        });
        if !held_still {
            return;
        }
        let Interned { stack, object } = match state {
            State::RUNNABLE => Interned::default(),
            _ => self.intern(stamp, &probed.stack, &probed.kernel_names),
        };
        if let Some(offtrace_format::Object::Descriptor(number)) = object {
            self.ask_about_descriptor(stamp, number);
        }
        let origin = Origin::PROC;
        let sample = Sample {
            origin,
            period: 1,
            state,
            raw_state: 0,
            priority: 0,
            next: None,
            stack,
            object,
        };
        self.emit(stamp, EventKind::Probe(Probe { since, sample }.into()));
    }

    /// The thread's `EXIT` record was lost, or came before its events did.
    pub(super) fn gone(&mut self, stamp: &Stamp, since: Nanos) {
        let thread = self.tasks.threads.get(&stamp.tid);
        if thread.is_some_and(|thread| thread.pid == stamp.pid && thread.first_seen <= since) {
            self.exit(stamp);
        }
    }

    pub(super) fn titled(&mut self, stamp: &Stamp, title: Text) {
        let process = self.tasks.processes.get_mut(&stamp.pid);
        if let Some(process) = process.filter(|process| process.title != title) {
            process.title = title.clone();
            self.emit(&Stamp { tid: stamp.pid.leader(), ..*stamp }, EventKind::Title(title));
        }
    }

    pub(super) fn placed(&mut self, stamp: &Stamp, cgroup: Text) {
        let process = self.tasks.processes.get_mut(&stamp.pid);
        if let Some(process) = process.filter(|process| process.cgroup != cgroup) {
            process.cgroup = cgroup.clone();
            self.emit(&Stamp { tid: stamp.pid.leader(), ..*stamp }, EventKind::Cgroup(cgroup));
        }
    }

    pub(super) fn described(&mut self, stamp: &Stamp, descriptor: Box<Descriptor>) {
        if self.tasks.has_process(stamp.pid) {
            self.emit(
                &Stamp { tid: stamp.pid.leader(), ..*stamp },
                EventKind::Descriptor(descriptor),
            );
        }
    }
}
