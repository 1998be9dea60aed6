//! Notes what the trace has said about each live thread, and repeats it at a segment's opening.

use offtrace_format::{
    Cpu, Event, EventKind, Holder, LastSeen, Loss, MarksLost, Nanos, Object, Origin, Pid, Present,
    Ring, Sample, StackId, State, Text, Tid,
};
use rustc_hash::FxHashMap;

use crate::threads::stated::Stated;
use crate::threads::table::ThreadTable;

#[derive(Default)]
pub struct Openings {
    /// What happened earlier is known, but was not recorded. `None` while attaching.
    pub recording_start: Option<Nanos>,
    lost_until: FxHashMap<Cpu, Nanos>,
    /// The latest of those.
    any_lost_until: Nanos,
    marks_lost_until: Nanos,
}

impl Openings {
    #[inline(always)]
    pub fn observe<S>(&mut self, event: &Event, table: &mut ThreadTable<S>) {
        let Event { time, cpu, tid, .. } = *event;
        // While one CPU's records are missing, only a thread that runs on another is accounted for.
        let is_lost = time < self.any_lost_until;
        if matches!(event.kind, EventKind::SocketCall(_) | EventKind::Ready(_)) {
            return;
        }
        match (&event.kind, table.threads.get_mut(&tid).map(|thread| &mut thread.stated)) {
            // While attaching, an exec can be seen before switches are. The thread may have stopped since.
            (EventKind::Exec(_), Some(stated))
                if self.recording_start.is_none()
                    && stated.probe.is_none()
                    && matches!(stated.last, LastSeen::Nothing | LastSeen::Forked) =>
            {
                stated.switch(LastSeen::Nothing)
            }
            (EventKind::SwitchIn | EventKind::Exec(_), Some(stated)) => {
                stated.switch(LastSeen::SwitchIn(cpu))
            }
            (
                EventKind::SwitchOut(_) | EventKind::Present(_) | EventKind::Fork(_),
                Some(stated),
            ) if is_lost => stated.switch(LastSeen::Lost),
            (EventKind::SwitchOut(out), Some(stated)) => {
                stated.switch(LastSeen::SwitchOut(time, *out))
            }
            (EventKind::Fork(_), Some(stated)) => stated.switch(LastSeen::Forked),
            (EventKind::Wakeup(wakeup), Some(stated))
                if !matches!(stated.last, LastSeen::SwitchIn(_) | LastSeen::Lost) =>
            {
                stated.wakeup.get_or_insert((time, *wakeup));
            }
            (EventKind::Probe(probe), Some(stated)) if probe.since >= self.any_lost_until => {
                note_probe(stated, probe.sample)
            }
            (EventKind::Holder(holder), Some(_)) if !is_lost => {
                let is_recorded = table.threads.contains_key(&holder.tid);
                table
                    .threads
                    .entry(tid)
                    .and_modify(|of| of.stated.holder = Some((*holder, is_recorded)));
            }
            (EventKind::MarksLost(lost), _) => {
                self.marks_lost_until = self.marks_lost_until.max(lost.until)
            }
            (EventKind::Loss(Loss { ring: Ring::Timeline, until, .. }), _) if *until > time => {
                self.lose(cpu, *until, table)
            }
            _ => {}
        }
    }

    fn lose<S>(&mut self, cpu: Cpu, until: Nanos, table: &mut ThreadTable<S>) {
        self.lost_until.insert(cpu, until);
        self.any_lost_until = self.any_lost_until.max(until);
        for stated in table.threads.values_mut().map(|thread| &mut thread.stated) {
            if !matches!(stated.last, LastSeen::SwitchIn(on) if on != cpu) {
                stated.switch(LastSeen::Lost);
            }
        }
    }

    /// The events that open a segment at `time`. `carry_over` gives a stack its new id.
    pub fn restate<S>(
        &self,
        time: Nanos,
        table: &mut ThreadTable<S>,
        mut carry_over: impl FnMut(StackId) -> StackId,
    ) -> Vec<Event> {
        let mut events = Vec::new();
        let mut push = |cpu, tid, kind| events.push(Event { time, cpu, tid, kind });

        table.threads.sort_unstable_keys();
        for (&tid, thread) in table.threads.iter_mut() {
            renumber_stacks(&mut thread.stated, &mut carry_over);
            let (Stated { last, wakeup, probe, .. }, pid) = (&thread.stated, thread.pid);
            let present = Present {
                pid,
                parent: table.processes.get(&pid).and_then(|process| process.parent),
                first_seen: thread.first_seen.max(self.recording_start.unwrap_or_default()),
                comm: thread.comm.clone(),
                last: *last,
                wakeup: *wakeup,
                probe: *probe,
            };
            push(Cpu(0), tid, EventKind::Present(present.into()));
        }
        let known = |text: &Text| Some(text.clone()).filter(|text| !text.as_bytes().is_empty());
        for (pid, process) in table.processes.iter() {
            let title = known(process.stated_title()).map(EventKind::Title);
            let cgroup = known(process.stated_cgroup()).map(EventKind::Cgroup);
            let container = process.container.clone().map(EventKind::Container);
            [title, cgroup, container, process.inner_pid.map(EventKind::InnerPid)]
                .into_iter()
                .flatten()
                .for_each(|kind| push(Cpu(0), pid.leader(), kind));
        }
        for (tid, holder) in living_holders(table) {
            push(Cpu(0), tid, EventKind::Holder(holder));
        }
        for (&cpu, &until) in self.lost_until.iter().filter(|(_, until)| **until > time) {
            push(cpu, Tid(0), EventKind::Loss(Loss { ring: Ring::Timeline, until, count: 0 }));
        }
        if self.marks_lost_until > time {
            let lost = MarksLost { until: self.marks_lost_until, count: 0 };
            push(Cpu(0), Tid(0), EventKind::MarksLost(lost));
        }
        events
    }
}

fn note_probe(stated: &mut Stated, sample: Sample) {
    // While attaching, a fork can be seen before switches are.
    if stated.last == LastSeen::Forked && sample.state != State::RUNNABLE {
        stated.last = LastSeen::Nothing;
    }
    // A stack that has replaced the switch's goes on doing so.
    stated.probe = Some(match stated.probe {
        Some(earlier)
            if earlier.origin == Origin::COMPLETED
                && earlier.state != State::RUNNABLE
                && sample.origin == Origin::PROC =>
        {
            Sample {
                origin: earlier.origin,
                stack: earlier.stack,
                state: if sample.state == State::RUNNABLE { earlier.state } else { sample.state },
                ..sample
            }
        }
        _ => sample,
    });
}

fn renumber_stacks(stated: &mut Stated, carry_over: &mut impl FnMut(StackId) -> StackId) {
    let switch = match &mut stated.last {
        LastSeen::SwitchOut(_, out) => out.sample.as_mut(),
        _ => None,
    };
    let sampled = switch.into_iter().chain(&mut stated.probe).map(|sample| &mut sample.stack);
    for stack in sampled.chain(stated.wakeup.as_mut().map(|(_, wakeup)| &mut wakeup.stack)) {
        *stack = stack.map(&mut *carry_over);
    }
}

/// Each thread that is blocked on a lock, with its holder.
pub fn living_holders<S>(table: &ThreadTable<S>) -> impl Iterator<Item = (Tid, Holder)> {
    table.threads.iter().filter_map(|(&waiter, thread)| {
        let (holder, was_recorded) = thread.stated.holder?;
        (!was_recorded || table.threads.contains_key(&holder.tid)).then_some((waiter, holder))
    })
}

/// What threads are blocked on.
pub fn awaited_objects<S>(table: &ThreadTable<S>) -> impl Iterator<Item = (Pid, Tid, Object)> {
    table.threads.iter().filter_map(|(&tid, thread)| {
        let sampled =
            if let LastSeen::SwitchOut(_, out) = thread.stated.last { out.sample } else { None };
        let object =
            sampled.into_iter().chain(thread.stated.probe).find_map(|sample| sample.object)?;
        Some((thread.pid, tid, object))
    })
}
