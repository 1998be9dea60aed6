//! Where a thread stands with the scheduler.

use std::rc::Rc;

use offtrace_format::{Cpu, Nanos};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Activity {
    /// Or not known.
    #[default]
    Blocked,
    /// The time is where the part of the wait begins that no quota explains so far.
    Runnable(Nanos),
    Running,
}

#[derive(Clone, Default)]
pub struct Turn {
    pub activity: Activity,
    /// The CPU whose queue it is on, as far as that is known.
    pub cpu: Cpu,
    /// No quota applies to a real-time thread.
    pub is_real_time: bool,
    /// The ids of the cgroups whose quotas it is under.
    pub quotas: Option<Rc<[u64]>>,
    pub quotas_asked_at: Nanos,
    /// It is among the threads that are looked at when a quota is refilled.
    pub is_listed: bool,
}

impl Turn {
    pub fn is_under(&self, cgroup_id: u64) -> bool {
        !self.is_real_time && self.quotas.as_ref().is_some_and(|ids| ids.contains(&cgroup_id))
    }
}
