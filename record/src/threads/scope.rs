//! Decides whether a thread that turns up is one of the targets.

use offtrace_format::Pid;
use rustc_hash::FxHashSet;

use super::table::ThreadTable;
use crate::inspect::Inspector;
use crate::source::verdicts::Verdicts;

/// A set of pids starts afresh at this size.
const MAX_PIDS: usize = 1 << 16;
/// How many ancestors may be missing from the records.
const MAX_UNSEEN_ANCESTORS: usize = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Admit {
    /// Only the threads that were named.
    Nothing,
    /// Threads of a recorded process.
    Threads,
    /// Those, and its descendants. The events see other processes too.
    Descendants,
    /// Whatever the events see.
    #[default]
    Everything,
}

#[derive(Default)]
pub struct Scope {
    pub admit: Admit,
    pub own_pid: Pid,
    /// The kernel passes on only the targets' switches and samples.
    pub is_filtered: bool,
    /// The ids in tracepoints' payloads are not those of the records' own PID namespace.
    pub has_global_ids: bool,
    /// The kernel takes a task's own events away when it starts a setuid program, but not a CPU's.
    pub events_outlast_setuid: bool,
    /// An imported recording tells what each program maps.
    pub has_mappings: bool,
    pub has_socket_calls: bool,
    pub is_cgroup: bool,
    pub verdicts: Verdicts,
    /// Children of targets whose forks have not been joined yet.
    foreseen: FxHashSet<Pid>,
    /// Once a fork may have been lost: the processes that are known not to descend from a target.
    strangers: Option<FxHashSet<Pid>>,
}

impl Scope {
    pub fn new(admit: Admit, own_pid: Pid) -> Self {
        Self { admit, own_pid, ..Self::default() }
    }

    /// The ids in payloads must have been translated to those of the records' own namespace.
    pub fn of_import() -> Self {
        Self::default()
    }

    pub fn foresee_fork<S>(&mut self, pid: Pid, parent: Pid, table: &ThreadTable<S>) {
        if self.admit == Admit::Descendants && pid != parent && self.is_likely(parent, table) {
            remember(&mut self.foreseen, pid);
        }
    }

    /// Whether the process is a target, or will be once the records so far are joined.
    pub fn is_likely<S>(&self, pid: Pid, table: &ThreadTable<S>) -> bool {
        let is_anyone = self.admit == Admit::Everything && pid != self.own_pid;
        is_anyone || table.has_process(pid) || self.foreseen.contains(&pid)
    }

    /// For a thread of `pid` that was just created by a thread of `parent`.
    pub fn admits_child<S>(
        &mut self,
        (pid, parent): (Pid, Pid),
        table: &ThreadTable<S>,
        inspector: &mut dyn Inspector,
    ) -> bool {
        if self.admit != Admit::Descendants {
            return self.admits(pid, table, inspector);
        }
        self.foreseen.remove(&pid);
        let is_admitted = self.admits(parent, table, inspector);
        if let Some(strangers) = self.strangers.as_mut().filter(|_| !is_admitted) {
            remember(strangers, pid);
        }
        is_admitted
    }

    /// For a thread of `pid` whose creation was not seen.
    pub fn admits<S>(
        &mut self,
        pid: Pid,
        table: &ThreadTable<S>,
        inspector: &mut dyn Inspector,
    ) -> bool {
        match self.admit {
            _ if pid == self.own_pid => false,
            Admit::Nothing => false,
            Admit::Threads => table.has_process(pid),
            Admit::Descendants => {
                table.has_process(pid) || self.descends_unseen(pid, table, inspector)
            }
            Admit::Everything => true,
        }
    }

    /// Forks may have been lost, and a pid may have passed to another process unseen.
    pub fn distrust(&mut self) {
        self.strangers = (!self.is_filtered).then(FxHashSet::default);
        self.verdicts.forget_outsiders();
    }

    fn descends_unseen<S>(
        &mut self,
        pid: Pid,
        table: &ThreadTable<S>,
        inspector: &mut dyn Inspector,
    ) -> bool {
        let Some(strangers) = self.strangers.as_mut().filter(|known| !known.contains(&pid)) else {
            return false;
        };
        let parent_of = |pid: &Pid| inspector.identify(pid.leader())?.parent;
        let ancestors = std::iter::successors(Some(pid), parent_of).take(MAX_UNSEEN_ANCESTORS);
        let found =
            ancestors.take_while(|&pid| pid != self.own_pid).any(|pid| table.has_process(pid));
        if !found {
            remember(strangers, pid);
        }
        found
    }
}

fn remember(pids: &mut FxHashSet<Pid>, pid: Pid) {
    if pids.len() >= MAX_PIDS {
        pids.clear();
    }
    pids.insert(pid);
}
