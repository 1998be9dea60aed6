//! The recorded threads and processes that are alive.

use std::collections::VecDeque;

use offtrace_format::{Nanos, Pid, Text, Tid};
use rustc_hash::FxHashMap;

use crate::code::{AddressSpace, JitMap};
use crate::raw::GlobalTid;

/// A thread goes on switching after its `EXIT` record, while its memory is torn down.
const AFTERLIFE: Nanos = Nanos::from_millis(60_000);
const MAX_EXITED: usize = 1 << 16;
const MAX_FORMER_TIDS: usize = 1024;

#[derive(Default)]
pub struct Thread {
    pub pid: Pid,
    pub comm: Text,
    /// A change of name may have been lost.
    pub comm_is_stale: bool,
    pub first_seen: Nanos,
    /// Its creation was seen.
    pub is_forked: bool,
    pub last_switch: Option<Nanos>,
    global: Option<GlobalTid>,
}

#[derive(Default)]
pub struct Process {
    pub parent: Option<Pid>,
    /// `None` has to be read from `/proc`.
    pub space: Option<AddressSpace>,
    pub jit: Option<Box<JitMap>>,
    /// When it was forked or last called exec. `None` has to be read from `/proc`.
    pub born: Option<Nanos>,
    /// It has called exec, and mapped nothing yet.
    pub is_loading: bool,
    pub title: Text,
    pub cgroup: Text,
    /// When the title is due to be read again, and how long the last pause was.
    pub title_schedule: (Nanos, Nanos),
    /// A thread that has run since the title was read, and so may have changed it.
    pub active_thread: Option<Tid>,
    /// When each descriptor was last asked about.
    pub descriptors_asked: FxHashMap<u32, Nanos>,
    thread_count: usize,
}

pub struct Tasks {
    pub threads: FxHashMap<Tid, Thread>,
    pub processes: FxHashMap<Pid, Process>,
    exited: FxHashMap<Tid, Nanos>,
    exit_order: VecDeque<(Nanos, Tid)>,
    /// `None` in the initial PID namespace, where both ids are the same.
    local_tids: Option<FxHashMap<GlobalTid, Tid>>,
    /// What was last taken out of `local_tids`, newest first.
    former_tids: VecDeque<(GlobalTid, Tid)>,
}

impl Thread {
    pub fn new(pid: Pid, comm: Text, first_seen: Nanos) -> Self {
        Self { pid, comm_is_stale: comm.as_bytes().is_empty(), comm, first_seen, ..Self::default() }
    }
}

impl Process {
    pub fn new(parent: Option<Pid>, space: Option<AddressSpace>) -> Self {
        Self { parent, space, ..Self::default() }
    }
}

impl Tasks {
    pub fn new(in_initial_namespace: bool) -> Self {
        Self {
            threads: FxHashMap::default(),
            processes: FxHashMap::default(),
            exited: FxHashMap::default(),
            exit_order: VecDeque::new(),
            former_tids: VecDeque::new(),
            local_tids: (!in_initial_namespace).then(FxHashMap::default),
        }
    }

    pub fn has_process(&self, pid: Pid) -> bool {
        self.processes.contains_key(&pid)
    }

    /// Its process is created where it is not known.
    pub fn insert(&mut self, tid: Tid, thread: Thread) {
        self.processes.entry(thread.pid).or_default().thread_count += 1;
        self.remove(tid);
        self.exited.remove(&tid);
        self.threads.insert(tid, thread);
    }

    /// A process goes with its last thread.
    pub fn remove(&mut self, tid: Tid) -> Option<Thread> {
        let thread = self.threads.remove(&tid)?;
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

    pub fn mark_exited(&mut self, tid: Tid, now: Nanos) {
        self.exited.insert(tid, now);
        self.exit_order.push_back((now, tid));
        while let Some(&(time, tid)) = self.exit_order.front()
            && (time + AFTERLIFE < now || self.exit_order.len() > MAX_EXITED)
        {
            self.exit_order.pop_front();
            if self.exited.get(&tid) == Some(&time) {
                self.exited.remove(&tid);
            }
        }
    }

    pub fn has_exited(&self, tid: Tid) -> bool {
        self.exited.contains_key(&tid)
    }

    /// What a loss of forks, execs and mappings can have made wrong is read again when needed.
    pub fn distrust(&mut self, can_read_mappings: bool) {
        self.exited.clear();
        self.processes.values_mut().for_each(|process| process.is_loading = false);
        self.threads.values_mut().for_each(|thread| thread.comm_is_stale = true);
        self.processes
            .values_mut()
            .filter(|_| can_read_mappings)
            .for_each(|process| process.space = None);
    }

    /// A `sched_switch` sample has both ids of its thread.
    pub fn learn_global(&mut self, tid: Tid, global: GlobalTid) {
        if let Some(local_tids) = &mut self.local_tids
            && let Some(thread) = self.threads.get_mut(&tid)
            && thread.global.replace(global) != Some(global)
        {
            local_tids.insert(global, tid);
        }
    }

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
