//! Follows threads from their first record to their last.

use offtrace_format::{EventKind, Exec, Fork, LastSeen, Nanos, Pid, Present, Text, Tid};

use rustc_hash::FxHashSet;

use super::Joiner;
use super::tasks::{Process, Thread};
use crate::anomaly::Oddity;
use crate::capture::Task;
use crate::code::{AddressSpace, Mapping};
use crate::host::patience::Lock;
use crate::host::{clock, proc};
use crate::probe::Request;
use crate::raw::Stamp;

const EXEC_TO_DETACHING: Nanos = Nanos(100_000);

impl Joiner {
    /// Takes in the threads that existed before their events did.
    pub fn add_existing(&mut self, tasks: &[Task]) {
        for &Task { pid, tid } in tasks {
            if proc::status(tid).is_some_and(|status| !status.has_exited()) {
                self.add_thread(pid, tid, Nanos::ZERO);
                self.ensure_space(pid, tid);
            }
        }
    }

    /// The same for an imported recording.
    pub fn add_known(&mut self, pid: Pid, tid: Tid, parent: Option<Pid>, comm: Text) {
        let process = self
            .tasks
            .processes
            .entry(pid)
            .or_insert_with(|| Process::new(None, Some(AddressSpace::default())));
        process.parent = process.parent.or(parent);
        self.tasks.insert(tid, Thread::new(pid, comm, Nanos::ZERO));
    }

    /// Threads enter and leave a cgroup without a record, even in their sleep.
    pub(super) fn enrol(&mut self, stamp: &Stamp, since: Nanos, members: &[Tid]) {
        let listed: FxHashSet<Tid> = members.iter().copied().collect();
        let has_left =
            |(tid, thread): &(&Tid, &Thread)| !listed.contains(tid) && thread.first_seen < since;
        let gone: Vec<Tid> =
            self.tasks.threads.iter().filter(has_left).map(|(&tid, _)| tid).collect();
        gone.into_iter().for_each(|tid| self.end_thread(&Stamp { tid, ..*stamp }));
        for &tid in members {
            if !self.tasks.threads.contains_key(&tid)
                && !self.tasks.has_exited(tid)
                && let Some(status) = proc::status(tid)
                && !status.has_exited()
                && status.pid != proc::own_pid()
            {
                self.add_thread(status.pid, tid, stamp.time);
                self.introduce(tid, stamp.time);
            }
        }
    }

    /// Announces the launched command, whose first record is its exec.
    pub fn expect_process(&mut self, pid: Pid) {
        self.tasks.processes.insert(pid, Process::new(None, Some(AddressSpace::default())));
    }

    /// Whether the stamp's thread is recorded. One whose creation was not seen is taken in here.
    #[inline]
    pub(super) fn is_recorded(&mut self, stamp: &Stamp) -> bool {
        self.tasks.threads.get(&stamp.tid).is_some_and(|thread| thread.pid == stamp.pid)
            || self.adopt(stamp)
    }

    fn adopt(&mut self, stamp: &Stamp) -> bool {
        // A thread of another process with this tid has ended unseen.
        self.end_thread(stamp);
        if self.tasks.has_exited(stamp.tid) || !self.scope.admits(stamp.pid, &self.tasks) {
            return false;
        }
        self.add_thread(stamp.pid, stamp.tid, stamp.time);
        self.introduce(stamp.tid, stamp.time);
        true
    }

    fn add_thread(&mut self, pid: Pid, tid: Tid, time: Nanos) {
        let parent = || self.source.parent(tid);
        self.tasks.processes.entry(pid).or_insert_with(|| Process::new(parent(), None));
        self.tasks.insert(tid, Thread::new(pid, self.source.comm(tid).unwrap_or_default(), time));
    }

    pub(super) fn introduce(&mut self, tid: Tid, time: Nanos) {
        let Some(thread) = self.tasks.threads.get(&tid).filter(|_| self.is_recording) else {
            return;
        };
        let (pid, comm) = (thread.pid, thread.comm.clone());
        let Some(process) = self.tasks.processes.get_mut(&pid) else { return };
        process.active_thread = Some(tid);
        let (parent, last) = (process.parent, LastSeen::Nothing);
        let present =
            Present { pid, parent, first_seen: time, comm, last, wakeup: None, probe: None };
        self.emit(
            &Stamp { time, pid, tid, ..Stamp::default() },
            EventKind::Present(present.into()),
        );
        self.source.request(pid, tid, Request::Thread);
    }

    pub(super) fn fork(&mut self, stamp: &Stamp, parent_pid: Pid, parent_tid: Tid) {
        let Stamp { pid, tid, time, .. } = *stamp;
        let is_repeat = self.tasks.threads.get(&tid).is_some_and(|thread| {
            thread.pid == pid && thread.last_switch.is_none() && thread.is_forked
        });
        if is_repeat {
            return self.oddities.count(Oddity::DuplicateRecord);
        }
        if pid != parent_pid && self.tasks.has_process(pid) {
            // The pid's last owner has ended unseen, or this is a process listed while attaching.
            for tid in self.tasks.threads_of(pid) {
                self.end_thread(&Stamp { tid, ..*stamp });
            }
        }
        self.store_counts_of(tid, time);
        self.end_thread(stamp);
        if !self.scope.admits_child(pid, parent_pid, &self.tasks) {
            return;
        }
        if pid != parent_pid {
            let space =
                self.tasks.processes.get(&parent_pid).and_then(|parent| parent.space.clone());
            let parent = (parent_pid.0 != 0).then_some(parent_pid);
            let mut process = Process::new(parent, space);
            process.born = Some(time);
            self.tasks.processes.insert(pid, process);
        }
        let creator = self.tasks.threads.get(&parent_tid).filter(|creator| !creator.comm_is_stale);
        let comm = creator.map(|creator| creator.comm.clone()).or_else(|| self.source.comm(tid));
        let comm = comm.unwrap_or_default();
        let mut thread = Thread::new(pid, comm.clone(), time);
        thread.is_forked = true;
        self.tasks.insert(tid, thread);
        self.emit(stamp, EventKind::Fork(Fork { pid, parent_pid, parent_tid, comm }.into()));
    }

    /// In the middle of an exec, an `EXIT` record says that the program is a privileged one.
    pub(super) fn exit_recorded(&mut self, stamp: &Stamp) {
        let is_in_exec = self.tasks.processes.get(&stamp.pid).is_some_and(|process| {
            // An imported recording need not have mappings.
            let is_prompt = process.born.is_some_and(|exec| stamp.time < exec + EXEC_TO_DETACHING);
            process.is_loading && (self.source.is_live() || is_prompt)
        });
        if is_in_exec && self.events_outlast_setuid {
            // The exec may have failed after all.
            return self.source.request(stamp.pid, stamp.tid, Request::Thread);
        } else if is_in_exec {
            self.oddities.count(Oddity::UntraceableExec);
        }
        self.exit(stamp);
    }

    pub(super) fn exit(&mut self, stamp: &Stamp) {
        self.note_exiting(stamp);
        self.end_thread(stamp);
        self.tasks.mark_exited(stamp.tid, stamp.time);
        // Its last switch-out may not be seen, and its tid's next owner is no repeat.
        self.cpu(stamp).last_switch = None;
    }

    pub(super) fn end_thread(&mut self, stamp: &Stamp) {
        if self.tasks.remove(stamp.tid).is_some() {
            self.emit(stamp, EventKind::Exit);
        }
    }

    pub(super) fn exec(&mut self, stamp: &Stamp, comm: Text) {
        let mut former_tid = stamp.tid;
        // A thread that is not the leader takes the leader's tid, with no EXIT for its own.
        if !self.tasks.threads.contains_key(&stamp.tid)
            && let [survivor] = self.tasks.threads_of(stamp.pid)[..]
        {
            self.tasks.insert(stamp.tid, Thread::new(stamp.pid, comm.clone(), stamp.time));
            self.tasks.remove(survivor);
            former_tid = survivor;
        }
        if !self.is_recorded(stamp) {
            return;
        }
        if let Some(process) = self.tasks.processes.get_mut(&stamp.pid) {
            process.space = Some(AddressSpace::default());
            (process.jit, process.born) = (None, Some(stamp.time));
            (process.is_loading, process.title) = (true, Text::default());
            process.title_schedule = Default::default();
            process.active_thread = Some(stamp.tid);
        }
        self.set_comm(stamp.tid, &comm);
        self.emit(stamp, EventKind::Exec(Exec { former_tid, comm }.into()));
    }

    pub(super) fn rename(&mut self, stamp: &Stamp, comm: Text) {
        if self.set_comm(stamp.tid, &comm) {
            self.emit(stamp, EventKind::Comm(comm));
        }
    }

    /// Returns whether that is a change.
    fn set_comm(&mut self, tid: Tid, comm: &Text) -> bool {
        self.tasks.threads.get_mut(&tid).is_some_and(|thread| {
            thread.comm_is_stale = false;
            std::mem::replace(&mut thread.comm, comm.clone()) != *comm
        })
    }

    pub(super) fn map(&mut self, stamp: &Stamp, mapping: Mapping) {
        if let Some(Process { space: Some(space), is_loading, .. }) =
            self.tasks.processes.get_mut(&stamp.pid)
        {
            *is_loading = false;
            space.insert(mapping);
        }
    }

    /// Reads the process's mappings from `/proc` unless its records tell them.
    #[inline]
    pub(super) fn ensure_space(&mut self, pid: Pid, tid: Tid) {
        let Some(process @ Process { space: None, .. }) = self.tasks.processes.get_mut(&pid) else {
            return;
        };
        if !self.source.is_live() {
            return process.space = Some(AddressSpace::default());
        }
        let read = self.patience.run(Lock::Mmap(pid), move || proc::executable_mappings(tid));
        let Ok(files) = read else { return self.oddities.count(Oddity::ProcTimeout) };
        let read_by = Stamp { time: clock::now(), pid, tid, ..Stamp::default() };
        let space = process.space.insert(AddressSpace::default());
        files.iter().for_each(|file| space.insert(self.catalog.resolve(file, &read_by)));
    }
}
