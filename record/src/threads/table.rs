//! The recorded threads and processes that are alive.
//!
//! `S` is what the next stage keeps for each thread.

use std::collections::VecDeque;

use offtrace_format::{Container, EventKind, Nanos, Pid, Text, Tid};
use rustc_hash::FxHashMap;

use super::descriptors::Descriptors;
use super::freezer::FreezerWatch;
use super::locks::Locks;
use super::output::Output;
use super::stated::Stated;
use super::turn::Turn;
use crate::base::dense_map::DenseMap;
use crate::base::raw::{GlobalTid, Stamp};
use crate::inspect::code::{AddressSpace, JitMap, Mapping};
use crate::inspect::runtimes::Listing;
use crate::source::verdicts::{Verdict, Verdicts};

/// A thread goes on switching after its `EXIT` record, while its memory is torn down.
const AFTERLIFE: Nanos = Nanos::from_millis(60_000);
const MAX_EXITED: usize = 1 << 16;
const MAX_FORMER_TIDS: usize = 1024;

#[derive(Default)]
pub struct Thread<S> {
    pub pid: Pid,
    pub comm: Text,
    /// A change of name may have been lost.
    pub comm_is_stale: bool,
    pub first_seen: Nanos,
    /// Its creation was seen.
    pub is_forked: bool,
    pub last_switch: Option<Nanos>,
    /// It has been refused a file lock, and has only slept and tried again since.
    pub is_polling_lock: bool,
    pub turn: Turn,
    pub stated: Stated,
    pub stacks: S,
    global: Option<GlobalTid>,
}

#[derive(Default)]
pub struct Process {
    pub parent: Option<Pid>,
    pub space: AddressSpace,
    /// Records may be missing from `space`, so it has to be read from `/proc`.
    pub is_space_stale: bool,
    /// When an address last came to stand for other code.
    pub code_changed_at: Nanos,
    /// It is the command, and still the recorder's fork.
    pub awaits_exec: bool,
    pub jit: Option<Box<JitMap>>,
    /// Lets other threads read the runtime of `space`.
    pub listing: Option<Listing>,
    /// When it was forked or last called exec. `None` has to be read from `/proc`.
    pub born: Option<Nanos>,
    /// It has called exec, and mapped nothing yet.
    pub is_loading: bool,
    pub title: Text,
    pub cgroup: Text,
    /// What a reader of the trace takes those two to be until they are read: the parent's.
    pub inherited_title: Text,
    pub inherited_cgroup: Text,
    /// When the title is due to be read again, and how long the last pause was.
    pub title_schedule: (Nanos, Nanos),
    /// A thread that has run since the title was read, and so may have changed it.
    pub active_thread: Option<Tid>,
    pub container: Option<Box<Container>>,
    pub inner_pid: Option<Pid>,
    /// When one of its threads last began an uninterruptible wait.
    pub disk_wait_at: Option<Nanos>,
    pub descriptors: Descriptors,
    pub locks: Locks,
    pub freezer: FreezerWatch,
    thread_count: usize,
}

pub struct ThreadTable<S> {
    pub threads: DenseMap<Tid, Thread<S>>,
    pub processes: DenseMap<Pid, Process>,
    verdicts: Verdicts,
    /// When each thread exited, and whether it was recorded.
    exited: FxHashMap<Tid, (Nanos, bool)>,
    exit_order: VecDeque<(Nanos, Tid)>,
    /// `None` where both ids are the same.
    local_tids: Option<FxHashMap<GlobalTid, Tid>>,
    /// What was last taken out of `local_tids`, newest first.
    former_tids: VecDeque<(GlobalTid, Tid)>,
}

impl<S: Default> Thread<S> {
    pub fn new(pid: Pid, comm: Text, first_seen: Nanos) -> Self {
        Self { pid, comm_is_stale: comm.as_bytes().is_empty(), comm, first_seen, ..Self::default() }
    }
}

impl Process {
    /// Without `space`, that is read when it is first needed.
    pub fn new(parent: Option<Pid>, space: Option<AddressSpace>) -> Self {
        Self {
            parent,
            is_space_stale: space.is_none(),
            space: space.unwrap_or_default(),
            ..Self::default()
        }
    }

    pub fn stated_title(&self) -> &Text {
        if self.title.as_bytes().is_empty() { &self.inherited_title } else { &self.title }
    }

    pub fn stated_cgroup(&self) -> &Text {
        if self.cgroup.as_bytes().is_empty() { &self.inherited_cgroup } else { &self.cgroup }
    }

    /// The stamp's thread has called exec.
    pub fn begin_program(&mut self, stamp: &Stamp) {
        (self.space, self.is_space_stale, self.jit, self.listing) = Default::default();
        (self.title, self.inherited_title, self.title_schedule, self.locks) = Default::default();
        (self.born, self.code_changed_at) = (Some(stamp.time), stamp.time);
        (self.is_loading, self.active_thread) = (true, Some(stamp.tid));
    }
}

impl<S> ThreadTable<S> {
    pub fn new(has_global_ids: bool, verdicts: Verdicts) -> Self {
        Self {
            verdicts,
            threads: DenseMap::default(),
            processes: DenseMap::default(),
            exited: FxHashMap::default(),
            exit_order: VecDeque::new(),
            former_tids: VecDeque::new(),
            local_tids: has_global_ids.then(FxHashMap::default),
        }
    }

    pub fn has_process(&self, pid: Pid) -> bool {
        self.processes.contains_key(&pid)
    }

    #[inline]
    pub fn has_thread(&self, stamp: &Stamp) -> bool {
        self.threads.get(&stamp.tid).is_some_and(|thread| thread.pid == stamp.pid)
    }

    /// A reading of `/proc` holds only if the thread did not switch from `since` on.
    pub fn held_still(&self, stamp: &Stamp, since: Nanos) -> bool {
        self.threads.get(&stamp.tid).is_some_and(|thread| {
            thread.pid == stamp.pid
                && thread.first_seen <= since
                && thread.last_switch < Some(since)
        })
    }

    #[inline]
    pub fn get_mut(&mut self, tid: Tid) -> Option<(&mut Thread<S>, &mut Process)> {
        let thread = self.threads.get_mut(&tid)?;
        let process = self.processes.get_mut(&thread.pid)?;
        Some((thread, process))
    }

    /// The trace has the name of a recorded thread, also while that is exiting.
    #[inline]
    pub fn is_named(&self, tid: Tid) -> bool {
        self.threads.contains_key(&tid)
            || !self.exited.is_empty()
                && self.exited.get(&tid).is_some_and(|&(_, was_recorded)| was_recorded)
    }

    pub fn rename(&mut self, stamp: &Stamp, comm: Text, output: &mut Output) {
        if self.set_comm(stamp.tid, &comm) {
            output.emit(stamp, EventKind::Comm(comm));
        }
    }

    /// Returns whether that is a change.
    pub fn set_comm(&mut self, tid: Tid, comm: &Text) -> bool {
        self.threads.get_mut(&tid).is_some_and(|thread| {
            thread.comm_is_stale = false;
            std::mem::replace(&mut thread.comm, comm.clone()) != *comm
        })
    }

    pub fn map(&mut self, stamp: &Stamp, mapping: Mapping) {
        let Some(process) = self.processes.get_mut(&stamp.pid) else { return };
        process.is_loading = false;
        // Either a library has given way to JIT code, or its code was copied. `/proc` tells which.
        let covered = process.space.location(mapping.start, false);
        process.is_space_stale |=
            !mapping.binary.is_elf() && covered.is_some_and(|old| old.binary.is_elf());
        if process.space.insert(mapping) {
            process.locks.forget_names();
            process.code_changed_at = process.code_changed_at.max(stamp.time);
        }
    }

    /// Its process is created where it is not known.
    pub fn insert(&mut self, tid: Tid, thread: Thread<S>) {
        self.processes
            .entry(thread.pid)
            .or_insert_with(|| Process::new(None, None))
            .thread_count += 1;
        self.remove(tid);
        self.forget_exit(tid);
        self.verdicts.set(tid, Verdict::Target);
        self.threads.insert(tid, thread);
    }

    /// A process goes with its last thread.
    pub fn remove(&mut self, tid: Tid) -> Option<Thread<S>> {
        let thread = self.threads.remove(&tid)?;
        self.verdicts.set(tid, Verdict::Open);
        if let (Some(local_tids), Some(global)) = (&mut self.local_tids, thread.global) {
            local_tids.remove(&global);
            self.former_tids.truncate(MAX_FORMER_TIDS);
            self.former_tids.push_front((global, tid));
        }
        let process = self.processes.get_mut(&thread.pid)?;
        process.thread_count -= 1;
        if process.thread_count == 0 {
            self.processes.remove(&thread.pid);
        }
        Some(thread)
    }

    pub fn threads_of(&self, pid: Pid) -> Vec<Tid> {
        let of_process = self.threads.iter().filter(|(_, thread)| thread.pid == pid);
        of_process.map(|(&tid, _)| tid).collect()
    }

    pub fn mark_exited(&mut self, tid: Tid, now: Nanos, was_recorded: bool) {
        self.exited.insert(tid, (now, was_recorded));
        self.exit_order.push_back((now, tid));
        while let Some(&(time, tid)) = self.exit_order.front()
            && (time + AFTERLIFE < now || self.exit_order.len() > MAX_EXITED)
        {
            self.exit_order.pop_front();
            if self.exited.get(&tid).is_some_and(|&(exit, _)| exit == time) {
                self.exited.remove(&tid);
            }
        }
    }

    pub fn forget_exit(&mut self, tid: Tid) {
        self.exited.remove(&tid);
    }

    pub fn has_exited(&self, tid: Tid) -> bool {
        self.exited.contains_key(&tid)
    }

    /// What a loss of forks, execs and mappings can have made wrong is read again when needed.
    pub fn distrust(&mut self, until: Nanos, can_read_mappings: bool) {
        self.exited.clear();
        self.threads.values_mut().for_each(|thread| thread.comm_is_stale = true);
        for process in self.processes.values_mut() {
            (process.is_loading, process.awaits_exec) = (false, false);
            process.is_space_stale |= can_read_mappings;
            process.code_changed_at = process.code_changed_at.max(until);
        }
    }

    /// A `sched_switch` sample has both ids of its thread.
    #[inline]
    pub fn learn_global(&mut self, tid: Tid, global: GlobalTid) {
        if let Some(local_tids) = &mut self.local_tids
            && let Some(thread) = self.threads.get_mut(&tid)
            && thread.global.replace(global) != Some(global)
        {
            local_tids.insert(global, tid);
        }
    }

    #[inline]
    pub fn local_tid(&self, global: GlobalTid) -> Option<Tid> {
        match &self.local_tids {
            Some(local_tids) => local_tids.get(&global).copied(),
            None => (global.0 != 0).then_some(Tid(global.0)),
        }
    }

    /// The same for a thread that has just ended.
    pub fn former_tid(&self, global: GlobalTid) -> Option<Tid> {
        self.local_tid(global)
            .or_else(|| Some(self.former_tids.iter().find(|(of, _)| *of == global)?.1))
    }
}
