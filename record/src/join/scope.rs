//! Decides whether a thread that turns up is one of the targets.

use offtrace_format::Pid;
use rustc_hash::FxHashSet;

use super::tasks::Tasks;
use crate::host::proc;

/// The set of known outsiders starts afresh at this size.
const MAX_STRANGERS: usize = 1 << 16;
/// How many ancestors may be missing from the records.
const MAX_UNSEEN_ANCESTORS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admit {
    /// Only the threads that were named.
    Nothing,
    /// Threads of a recorded process.
    Threads,
    /// Those, and its descendants. The events see other processes too.
    Descendants,
    /// Whatever the events see.
    Everything,
}

pub struct Scope {
    admit: Admit,
    own_pid: Pid,
    strangers: FxHashSet<Pid>,
}

impl Scope {
    pub fn new(admit: Admit, own_pid: Pid) -> Self {
        Self { admit, own_pid, strangers: FxHashSet::default() }
    }

    /// For a thread of `pid` that was just created by a thread of `parent`.
    pub fn admits_child(&mut self, pid: Pid, parent: Pid, tasks: &Tasks) -> bool {
        if self.admit != Admit::Descendants {
            return self.admits(pid, tasks);
        }
        let admitted = self.admits(parent, tasks);
        if !admitted {
            self.remember_stranger(pid);
        }
        admitted
    }

    /// For a thread of `pid` whose creation was not seen.
    pub fn admits(&mut self, pid: Pid, tasks: &Tasks) -> bool {
        match self.admit {
            _ if pid == self.own_pid => false,
            Admit::Nothing => false,
            Admit::Threads => tasks.has_process(pid),
            Admit::Descendants => tasks.has_process(pid) || self.descends_from_target(pid, tasks),
            Admit::Everything => true,
        }
    }

    /// After a loss, a pid may have passed to another process unseen.
    pub fn forget_strangers(&mut self) {
        self.strangers.clear();
    }

    fn descends_from_target(&mut self, pid: Pid, tasks: &Tasks) -> bool {
        if self.strangers.contains(&pid) {
            return false;
        }
        let parent_of = |pid: &Pid| proc::status(pid.leader())?.parent;
        let ancestors =
            std::iter::successors(parent_of(&pid), parent_of).take(MAX_UNSEEN_ANCESTORS);
        let found =
            ancestors.take_while(|&pid| pid != self.own_pid).any(|pid| tasks.has_process(pid));
        if !found {
            self.remember_stranger(pid);
        }
        found
    }

    fn remember_stranger(&mut self, pid: Pid) {
        if self.strangers.len() >= MAX_STRANGERS {
            self.strangers.clear();
        }
        self.strangers.insert(pid);
    }
}
