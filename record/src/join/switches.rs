//! Joins switches with their samples, and keeps the wake-ups of recorded threads.

use offtrace_format::{
    CpuSample, EventKind, Nanos, Object, Origin, Sample, State, SwitchOut, Text, Tid, Waker, Wakeup,
};

use super::{Joiner, Source};
use crate::anomaly::Oddity;
use crate::code::{AddressSpace, Code, JitMap};
use crate::host::patience::Lock;
use crate::host::proc;
use crate::intern::Interned;
use crate::raw::{Capture, GlobalTid, RawWaker, Stamp, SwitchFields, SwitchSample};

/// How long an outsider's name is trusted. Its renaming and its exit are not seen.
const OUTSIDER_NAME_LIFE: Nanos = Nanos::from_millis(1000);

impl Joiner {
    pub(super) fn switch_in(&mut self, stamp: &Stamp) {
        if self.note_switch(stamp, true) {
            self.emit(stamp, EventKind::SwitchIn);
        }
    }

    pub(super) fn switch_out(&mut self, stamp: &Stamp, preempted: bool) {
        let cpu = self.cpu(stamp);
        let lost_until = cpu.lost_until;
        let sample =
            cpu.sample.take().filter(|(of, _)| of.tid == stamp.tid && of.time >= lost_until);
        if self.note_switch(stamp, false) {
            let sample = sample.map(|(_, sample)| self.resolve(stamp, &sample, preempted));
            if sample.is_none() && !preempted {
                self.schedule.watch(stamp);
            }
            self.emit(stamp, EventKind::SwitchOut(SwitchOut { preempted, sample }));
        }
    }

    pub(super) fn running(&mut self, stamp: &Stamp, period: Nanos, capture: &Capture) {
        if self.is_recording && self.is_recorded(stamp) {
            let stack = self.intern(stamp, capture, &[]).stack;
            self.emit(stamp, EventKind::CpuSample(CpuSample { period, stack }));
        }
    }

    /// Returns whether the switch belongs in the trace.
    fn note_switch(&mut self, stamp: &Stamp, is_in: bool) -> bool {
        let this = Some((stamp.tid, is_in));
        let is_repeat = std::mem::replace(&mut self.cpu(stamp).last_switch, this) == this;
        if !self.is_recording || !self.is_recorded(stamp) {
            return false;
        }
        if is_repeat {
            self.oddities.count(Oddity::DuplicateRecord);
        } else if let Some(thread) = self.tasks.threads.get_mut(&stamp.tid) {
            thread.last_switch = Some(stamp.time);
        }
        if is_in && let Some(process) = self.tasks.processes.get_mut(&stamp.pid) {
            process.active_thread = Some(stamp.tid);
        }
        !is_repeat
    }

    fn resolve(&mut self, stamp: &Stamp, raw: &SwitchSample, preempted: bool) -> Sample {
        let Interned { stack, object } = self.intern(stamp, &raw.stack, &[]);
        let mut sample = Sample {
            origin: Origin::SOFTWARE,
            period: raw.period,
            state: if preempted { State::RUNNABLE } else { State::UNKNOWN },
            raw_state: 0,
            priority: 0,
            next: None,
            stack,
            object: None,
        };
        if let Some(fields) = &raw.fields {
            self.apply_fields(stamp, fields, &mut sample);
        }
        if !preempted && sample.state != State::RUNNABLE {
            sample.object = object;
        }
        if let Some(Object::Descriptor(number)) = sample.object {
            self.ask_about_descriptor(stamp, number);
        }
        sample
    }

    fn apply_fields(&mut self, stamp: &Stamp, fields: &SwitchFields, sample: &mut Sample) {
        self.tasks.learn_global(stamp.tid, fields.prev);
        if self.tasks.threads.get(&stamp.tid).is_some_and(|thread| thread.comm_is_stale) {
            self.rename(stamp, Text::new(fields.prev_comm.as_bytes()));
        }
        sample.origin = Origin::TRACEPOINT;
        (sample.state, sample.raw_state) = (fields.state, fields.raw_state);
        sample.priority = fields.priority;
        sample.next = self.tasks.local_tid(fields.next);
        if let Some(next) = sample.next.filter(|_| fields.state == State::RUNNABLE) {
            self.name_outsider(stamp, next, |_| Some(Text::new(fields.next_comm.as_bytes())));
        }
    }

    /// Unwinds and interns a stack of a recorded thread.
    pub(super) fn intern(&mut self, stamp: &Stamp, capture: &Capture, names: &[Text]) -> Interned {
        self.ensure_space(stamp.pid, stamp.tid);
        self.refresh_jit_map(stamp);
        let (process, nothing) = (self.tasks.processes.get(&stamp.pid), AddressSpace::default());
        let space = process.and_then(|process| process.space.as_ref()).unwrap_or(&nothing);
        let jit = process.and_then(|process| process.jit.as_deref());
        self.interner.intern(capture, names, Some(Code { space, jit, time: stamp.time }))
    }

    #[inline]
    fn refresh_jit_map(&mut self, &Stamp { pid, time, .. }: &Stamp) {
        let process = self.tasks.processes.get_mut(&pid);
        let Some(process) =
            process.filter(|of| of.space.as_ref().is_some_and(|space| space.has_jit_code))
        else {
            return;
        };
        if let Source::Import { is_of_this_host } = self.source {
            process.jit.get_or_insert_with(|| {
                Box::new(if is_of_this_host { JitMap::left_by(pid) } else { JitMap::default() })
            });
            return;
        }
        let born = *process.born.get_or_insert_with(|| {
            let start = self.patience.run(Lock::Exec(pid), move || proc::start_time(pid));
            start.ok().flatten().unwrap_or_default()
        });
        let map = process.jit.get_or_insert_default();
        let was_refused = map.is_refused;
        map.refresh(pid, born, time);
        if map.is_refused && !was_refused {
            self.oddities.count(Oddity::UnreadableJitMap);
        }
    }

    /// The stamp names the task that ran on the waker's CPU.
    pub(super) fn wake(
        &mut self,
        stamp: &Stamp,
        wakee: GlobalTid,
        waker: RawWaker,
        stack: Option<Box<Capture>>,
    ) {
        let wakee = self.tasks.local_tid(wakee).filter(|tid| self.tasks.threads.contains_key(tid));
        let Some(wakee) = wakee.filter(|_| self.is_recording) else { return };
        let waker = match waker {
            RawWaker::Known(waker) => waker,
            RawWaker::Reaped(global) => {
                self.tasks.former_tid(global).map_or(Waker::Invisible, Waker::Thread)
            }
        };
        let mut waker_is_recorded = false;
        if let Waker::Thread(tid) = waker {
            waker_is_recorded = self.tasks.threads.contains_key(&tid);
            self.name_outsider(stamp, tid, |source| source.comm(tid));
        }
        // The user stack of an outsider, or of a task that was merely interrupted, is not ours.
        let stack = stack.and_then(|capture| match waker_is_recorded {
            true => self.intern(stamp, &capture, &[]).stack,
            false => self.interner.intern(&capture, &[], None).stack,
        });
        self.emit(&Stamp { tid: wakee, ..*stamp }, EventKind::Wakeup(Wakeup { waker, stack }));
    }

    fn name_outsider(
        &mut self,
        stamp: &Stamp,
        tid: Tid,
        name: impl FnOnce(&Source) -> Option<Text>,
    ) {
        let is_fresh = |(_, named): &(Text, Nanos)| stamp.time < *named + OUTSIDER_NAME_LIFE;
        // The trace still has the name of a recorded thread that is exiting.
        if self.tasks.threads.contains_key(&tid)
            || self.tasks.has_exited(tid)
            || self.outsiders.get(&tid).is_some_and(is_fresh)
        {
            return;
        }
        let name = name(&self.source).unwrap_or_default();
        let before = self.outsiders.insert(tid, (name.clone(), stamp.time));
        if before.is_none_or(|(before, _)| before != name) {
            self.emit(&Stamp { tid, ..*stamp }, EventKind::Outsider(name));
        }
    }
}
