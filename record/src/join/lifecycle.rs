//! Follows threads from their first record to their last.

use offtrace_format::{EventKind, Exec, Fork, LastSeen, Nanos, Pid, Present, Text, Tid};
use rustc_hash::FxHashSet;

use super::counts::CounterSums;
use super::output::Output;
use super::scope::{Admit, Scope};
use super::tasks::{Process, Tasks, Thread};
use super::throttling::Throttling;
use super::turn::{Activity, Turn};
use crate::anomaly::AnomalyKind;
use crate::code::JitMap;
use crate::host::proc::Identity;
use crate::probe::{Inspector, Request};
use crate::raw::Stamp;
use crate::verdicts::Verdict;

const EXEC_TO_DETACHING: Nanos = Nanos(100_000);

pub struct Lifecycle<'a> {
    pub tasks: &'a mut Tasks,
    pub scope: &'a mut Scope,
    pub counters: &'a mut CounterSums,
    pub throttling: &'a mut Throttling,
    pub inspector: &'a mut dyn Inspector,
    pub output: &'a mut Output,
}

impl Lifecycle<'_> {
    /// Takes in a thread that exists already.
    pub fn introduce(&mut self, stamp: &Stamp, Identity { parent, comm, .. }: Identity) {
        let Stamp { pid, tid, time, .. } = *stamp;
        let process = self.tasks.processes.entry(pid).or_insert_with(|| Process::new(None, None));
        (process.parent, process.active_thread) = (process.parent.or(parent), Some(tid));
        let (parent, last) = (process.parent, LastSeen::Nothing);
        self.tasks.insert(tid, Thread::new(pid, comm.clone(), time));
        let present =
            Present { pid, parent, first_seen: time, comm, last, wakeup: None, probe: None };
        self.output
            .emit(&Stamp { cpu: Default::default(), ..*stamp }, EventKind::Present(present.into()));
        self.inspector.request(pid, tid, Request::Thread);
        self.inspector.request(pid, tid, Request::Quotas);
    }

    /// Threads enter and leave a cgroup without a record, even in their sleep.
    pub fn enrol(&mut self, stamp: &Stamp, since: Nanos, members: &[Tid]) {
        let listed: FxHashSet<Tid> = members.iter().copied().collect();
        let has_left =
            |(tid, thread): &(&Tid, &Thread)| !listed.contains(tid) && thread.first_seen < since;
        let gone: Vec<Tid> =
            self.tasks.threads.iter().filter(has_left).map(|(&tid, _)| tid).collect();
        gone.into_iter().for_each(|tid| self.end_thread(&Stamp { tid, ..*stamp }));
        for &tid in members {
            if !self.tasks.threads.contains_key(&tid)
                && !self.tasks.has_exited(tid)
                && let Some(identity) = self.inspector.identify(tid)
                && identity.pid != self.scope.own_pid
            {
                self.introduce(&Stamp { pid: identity.pid, tid, ..*stamp }, identity);
            }
        }
    }

    /// Whether the thread of a switch or a sample is recorded. One whose creation was not seen is
    /// taken in here.
    #[inline]
    pub fn is_traced(&mut self, stamp: &Stamp) -> bool {
        match self.tasks.threads.get(&stamp.tid) {
            thread if stamp.pid == Pid(0) => thread.is_some(),
            Some(thread) if thread.pid == stamp.pid => true,
            _ => self.adopt(stamp, self.scope.is_filtered && self.scope.admit != Admit::Nothing),
        }
    }

    fn adopt(&mut self, stamp: &Stamp, is_vouched_for: bool) -> bool {
        // A thread of another process with this tid has ended unseen.
        self.end_thread(stamp);
        let awaits_exec = self.tasks.processes.get(&stamp.pid).is_some_and(|of| of.awaits_exec);
        if awaits_exec || self.tasks.has_exited(stamp.tid) {
            return false;
        } else if !is_vouched_for && !self.scope.admits(stamp.pid, self.tasks, self.inspector) {
            // The leader's id can pass to a thread that is recorded, by an exec.
            if stamp.tid != stamp.pid.leader() || !self.tasks.has_process(stamp.pid) {
                self.scope.verdicts.set(stamp.tid, Verdict::Outsider);
            }
            return false;
        }
        let identity = self.inspector.identify(stamp.tid).unwrap_or_default();
        self.introduce(stamp, identity);
        true
    }

    pub fn fork(&mut self, stamp: &Stamp, parent_pid: Pid, parent_tid: Tid) {
        let Stamp { pid, tid, time, .. } = *stamp;
        let is_repeat = self.tasks.threads.get(&tid).is_some_and(|thread| {
            thread.pid == pid && thread.last_switch.is_none() && thread.is_forked
        });
        if is_repeat {
            return self.output.anomalies.count(AnomalyKind::DuplicateRecord);
        }
        if pid != parent_pid && self.tasks.has_process(pid) {
            // The pid's last owner has ended unseen, or this is a process listed while attaching.
            for tid in self.tasks.threads_of(pid) {
                self.end_thread(&Stamp { tid, ..*stamp });
            }
        }
        self.counters.release(tid, time, self.output);
        self.end_thread(stamp);
        self.tasks.forget_exit(tid);
        let awaits_exec = self.tasks.processes.get(&pid).is_some_and(|of| of.awaits_exec);
        if awaits_exec || !self.scope.admits_child((pid, parent_pid), self.tasks, self.inspector) {
            return;
        }
        if pid != parent_pid {
            let parent = self.tasks.processes.get(&parent_pid).filter(|of| !of.is_space_stale);
            let space = parent.map(|parent| parent.space.clone());
            let mut process = Process::new((parent_pid.0 != 0).then_some(parent_pid), space);
            (process.born, process.jit) = (Some(time), self.inherit_jit_map(parent_pid, time));
            self.tasks.processes.insert(pid, process);
        }
        let creator = self.tasks.threads.get(&parent_tid).filter(|creator| !creator.comm_is_stale);
        let comm = creator.map(|creator| creator.comm.clone());
        let comm = comm.unwrap_or_else(|| self.inspector.identify(tid).unwrap_or_default().comm);
        let mut thread = Thread::new(pid, comm.clone(), time);
        thread.is_forked = true;
        let inherited = self.tasks.threads.get(&parent_tid).map(|creator| creator.turn.clone());
        let (activity, cpu) = (Activity::Runnable(time), stamp.cpu);
        thread.turn = Turn { activity, cpu, is_listed: false, ..inherited.unwrap_or_default() };
        self.throttling.list(tid, &mut thread.turn);
        self.tasks.insert(tid, thread);
        self.output.emit(stamp, EventKind::Fork(Fork { pid, parent_pid, parent_tid, comm }.into()));
    }

    /// The parent's map is read now, because the parent may end, or reuse its addresses.
    fn inherit_jit_map(&mut self, parent_pid: Pid, time: Nanos) -> Option<Box<JitMap>> {
        let parent =
            self.tasks.processes.get_mut(&parent_pid).filter(|of| of.space.has_jit_code)?;
        let was_refused = parent.jit.as_ref().is_some_and(|map| map.is_refused);
        self.inspector.refresh_jit_map(parent_pid, &mut parent.born, &mut parent.jit, time);
        let map = parent.jit.as_mut()?;
        let inherited = map.fork(time);
        if inherited.is_refused || map.is_refused && !was_refused {
            self.output.anomalies.count(AnomalyKind::UnreadableJitMap);
        }
        Some(inherited.into())
    }

    /// In the middle of an exec, an `EXIT` record says that the program is a privileged one.
    pub fn exit_recorded(&mut self, stamp: &Stamp) {
        let is_in_exec = self.tasks.processes.get(&stamp.pid).is_some_and(|process| {
            // Without mappings, only the time tells that the exec is still under way.
            let is_prompt = process.born.is_some_and(|exec| stamp.time < exec + EXEC_TO_DETACHING);
            process.is_loading && (self.inspector.is_live() || self.scope.has_mappings || is_prompt)
        });
        if is_in_exec && self.scope.events_outlast_setuid {
            // The exec may have failed after all.
            return self.inspector.request(stamp.pid, stamp.tid, Request::Thread);
        } else if is_in_exec {
            self.output.anomalies.count(AnomalyKind::UntraceableExec);
        }
        self.exit(stamp);
    }

    /// The thread's `EXIT` record was lost, or came before its events did.
    pub fn gone(&mut self, stamp: &Stamp, since: Nanos) {
        let thread = self.tasks.threads.get(&stamp.tid);
        if thread.is_some_and(|thread| thread.pid == stamp.pid && thread.first_seen <= since) {
            self.exit(stamp);
        }
    }

    fn exit(&mut self, stamp: &Stamp) {
        let was_recorded = self.tasks.threads.contains_key(&stamp.tid);
        if was_recorded {
            self.counters.note_exiting(stamp);
        }
        self.end_thread(stamp);
        self.tasks.mark_exited(stamp.tid, stamp.time, was_recorded);
    }

    fn end_thread(&mut self, stamp: &Stamp) {
        let Some(pid) = self.tasks.threads.get(&stamp.tid).map(|thread| thread.pid) else { return };
        if let Some(process) = self.tasks.processes.get_mut(&pid) {
            process.descriptors.confirm(pid, stamp.time, self.output);
        }
        self.tasks.remove(stamp.tid);
        self.output.emit(stamp, EventKind::Exit);
    }

    pub fn exec(&mut self, stamp: &Stamp, comm: Text) {
        let mut former_tid = stamp.tid;
        if let Some(process) = self.tasks.processes.get_mut(&stamp.pid) {
            process.awaits_exec = false;
            // A thread that is not the leader takes the leader's tid, with no EXIT for its own.
            if !self.tasks.threads.contains_key(&stamp.tid)
                && let [survivor] = self.tasks.threads_of(stamp.pid)[..]
            {
                self.tasks.insert(stamp.tid, Thread::new(stamp.pid, comm.clone(), stamp.time));
                self.tasks.remove(survivor);
                former_tid = survivor;
            }
        }
        if !self.tasks.has_thread(stamp) && !self.adopt(stamp, false) {
            return;
        }
        if let Some(process) = self.tasks.processes.get_mut(&stamp.pid) {
            process.begin_program(stamp);
        }
        self.tasks.set_comm(stamp.tid, &comm);
        self.output.emit(stamp, EventKind::Exec(Exec { former_tid, comm }.into()));
    }
}
