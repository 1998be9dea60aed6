//! Follows threads from their first record to their last.

use offtrace_format::{EventKind, Exec, Fork, LastSeen, Nanos, Pid, Present, Text, Tid};
use rustc_hash::FxHashSet;

use super::counts::CounterSums;
use super::output::Output;
use super::scope::{Admit, Scope};
use super::table::{Process, Thread, ThreadTable};
use super::throttling::Throttling;
use super::turn::{Activity, Turn};
use crate::base::anomaly::AnomalyKind;
use crate::base::host::proc::Identity;
use crate::base::raw::Stamp;
use crate::inspect::code::JitMap;
use crate::inspect::{Inspector, Question};
use crate::source::verdicts::Verdict;

const EXEC_TO_DETACHING: Nanos = Nanos(100_000);

pub struct Lifecycle<'a, S> {
    pub table: &'a mut ThreadTable<S>,
    pub scope: &'a mut Scope,
    pub counters: &'a mut CounterSums,
    pub throttling: &'a mut Throttling,
    pub inspector: &'a mut dyn Inspector,
    pub output: &'a mut Output,
}

impl<S: Default> Lifecycle<'_, S> {
    /// Takes in a thread that exists already.
    pub fn introduce(&mut self, stamp: &Stamp, Identity { parent, comm, .. }: Identity) {
        let Stamp { pid, tid, time, .. } = *stamp;
        let process = self.table.processes.entry(pid).or_insert_with(|| Process::new(None, None));
        (process.parent, process.active_thread) = (process.parent.or(parent), Some(tid));
        let (parent, last) = (process.parent, LastSeen::Nothing);
        self.table.insert(tid, Thread::new(pid, comm.clone(), time));
        let present =
            Present { pid, parent, first_seen: time, comm, last, wakeup: None, probe: None };
        self.output
            .emit(&Stamp { cpu: Default::default(), ..*stamp }, EventKind::Present(present.into()));
        self.output.ask(pid, tid, Question::Thread);
        self.output.ask(pid, tid, Question::Quotas);
    }

    /// Threads enter and leave a cgroup without a record, even in their sleep.
    pub fn enrol(&mut self, stamp: &Stamp, since: Nanos, members: &[Tid]) {
        let listed: FxHashSet<Tid> = members.iter().copied().collect();
        let has_left =
            |(tid, thread): &(&Tid, &Thread<S>)| !listed.contains(tid) && thread.first_seen < since;
        let gone: Vec<Tid> =
            self.table.threads.iter().filter(has_left).map(|(&tid, _)| tid).collect();
        gone.into_iter().for_each(|tid| self.end_thread(&Stamp { tid, ..*stamp }));
        for &tid in members {
            if !self.table.threads.contains_key(&tid)
                && !self.table.has_exited(tid)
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
        match self.table.threads.get(&stamp.tid) {
            thread if stamp.pid == Pid(0) => thread.is_some(),
            Some(thread) if thread.pid == stamp.pid => true,
            _ => self.adopt(stamp, self.scope.is_filtered && self.scope.admit != Admit::Nothing),
        }
    }

    fn adopt(&mut self, stamp: &Stamp, is_vouched_for: bool) -> bool {
        // A thread of another process with this tid has ended unseen.
        self.end_thread(stamp);
        let awaits_exec = self.table.processes.get(&stamp.pid).is_some_and(|of| of.awaits_exec);
        if awaits_exec || self.table.has_exited(stamp.tid) {
            return false;
        } else if !is_vouched_for && !self.scope.admits(stamp.pid, self.table, self.inspector) {
            // The leader's id can pass to a thread that is recorded, by an exec.
            if stamp.tid != stamp.pid.leader() || !self.table.has_process(stamp.pid) {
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
        let is_repeat = self.table.threads.get(&tid).is_some_and(|thread| {
            thread.pid == pid && thread.last_switch.is_none() && thread.is_forked
        });
        if is_repeat {
            return self.output.anomalies.count(AnomalyKind::DuplicateRecord);
        }
        if pid != parent_pid && self.table.has_process(pid) {
            // The pid's last owner has ended unseen, or this is a process listed while attaching.
            for tid in self.table.threads_of(pid) {
                self.end_thread(&Stamp { tid, ..*stamp });
            }
        }
        self.counters.release(tid, time, self.output);
        self.end_thread(stamp);
        self.table.forget_exit(tid);
        let awaits_exec = self.table.processes.get(&pid).is_some_and(|of| of.awaits_exec);
        if awaits_exec || !self.scope.admits_child((pid, parent_pid), self.table, self.inspector) {
            return;
        }
        if pid != parent_pid {
            let parent = self.table.processes.get(&parent_pid).filter(|of| !of.is_space_stale);
            let space = parent.map(|parent| parent.space.clone());
            let mut process = Process::new((parent_pid.0 != 0).then_some(parent_pid), space);
            (process.born, process.jit) = (Some(time), self.inherit_jit_map(parent_pid, time));
            if let Some(parent) = self.table.processes.get(&parent_pid) {
                process.inherited_title = parent.stated_title().clone();
                process.inherited_cgroup = parent.stated_cgroup().clone();
            }
            self.table.processes.insert(pid, process);
        }
        let creator = self.table.threads.get(&parent_tid).filter(|creator| !creator.comm_is_stale);
        let comm = creator.map(|creator| creator.comm.clone());
        let comm = comm.unwrap_or_else(|| self.inspector.identify(tid).unwrap_or_default().comm);
        let mut thread = Thread::new(pid, comm.clone(), time);
        thread.is_forked = true;
        let inherited = self.table.threads.get(&parent_tid).map(|creator| creator.turn.clone());
        let (activity, cpu) = (Activity::Runnable(time), stamp.cpu);
        thread.turn = Turn { activity, cpu, is_listed: false, ..inherited.unwrap_or_default() };
        self.throttling.list(tid, &mut thread.turn);
        self.table.insert(tid, thread);
        self.output.emit(stamp, EventKind::Fork(Fork { pid, parent_pid, parent_tid, comm }.into()));
    }

    /// The parent's map is read now, because the parent may end, or reuse its addresses.
    fn inherit_jit_map(&mut self, parent_pid: Pid, time: Nanos) -> Option<Box<JitMap>> {
        let parent =
            self.table.processes.get_mut(&parent_pid).filter(|of| of.space.has_jit_code)?;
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
        let is_in_exec = self.table.processes.get(&stamp.pid).is_some_and(|process| {
            // Without mappings, only the time tells that the exec is still under way.
            let is_prompt = process.born.is_some_and(|exec| stamp.time < exec + EXEC_TO_DETACHING);
            process.is_loading && (self.inspector.is_live() || self.scope.has_mappings || is_prompt)
        });
        if is_in_exec && self.scope.events_outlast_setuid {
            // The exec may have failed after all.
            return self.output.ask(stamp.pid, stamp.tid, Question::Thread);
        } else if is_in_exec {
            self.output.anomalies.count(AnomalyKind::UntraceableExec);
        }
        self.exit(stamp);
    }

    /// The thread's `EXIT` record was lost, or came before its events did.
    pub fn gone(&mut self, stamp: &Stamp, since: Nanos) {
        let thread = self.table.threads.get(&stamp.tid);
        if thread.is_some_and(|thread| thread.pid == stamp.pid && thread.first_seen <= since) {
            self.exit(stamp);
        }
    }

    fn exit(&mut self, stamp: &Stamp) {
        let was_recorded = self.table.threads.contains_key(&stamp.tid);
        if was_recorded {
            self.counters.note_exiting(stamp);
        }
        self.end_thread(stamp);
        self.table.mark_exited(stamp.tid, stamp.time, was_recorded);
    }

    fn end_thread(&mut self, stamp: &Stamp) {
        let Some(pid) = self.table.threads.get(&stamp.tid).map(|thread| thread.pid) else { return };
        if let Some(process) = self.table.processes.get_mut(&pid) {
            process.descriptors.confirm(pid, stamp.time, self.output);
        }
        self.table.remove(stamp.tid);
        self.output.emit(stamp, EventKind::Exit);
    }

    pub fn exec(&mut self, stamp: &Stamp, comm: Text) {
        let mut former_tid = stamp.tid;
        if let Some(process) = self.table.processes.get_mut(&stamp.pid) {
            process.awaits_exec = false;
            // A thread that is not the leader takes the leader's tid, with no EXIT for its own.
            if !self.table.threads.contains_key(&stamp.tid)
                && let [survivor] = self.table.threads_of(stamp.pid)[..]
            {
                self.table.insert(stamp.tid, Thread::new(stamp.pid, comm.clone(), stamp.time));
                self.table.remove(survivor);
                former_tid = survivor;
            }
        }
        if !self.table.has_thread(stamp) && !self.adopt(stamp, false) {
            return;
        }
        if let Some(process) = self.table.processes.get_mut(&stamp.pid) {
            process.begin_program(stamp);
        }
        self.table.set_comm(stamp.tid, &comm);
        self.output.emit(stamp, EventKind::Exec(Exec { former_tid, comm }.into()));
    }
}
