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
    /// Those of all its cgroups, where the kernel tells them.
    pub cgroups: Option<Rc<[u64]>>,
    /// The recorder's mounts do not show all of them.
    pub has_hidden_cgroups: bool,
    pub quotas_asked_at: Nanos,
    /// It is among the threads that are looked at when a quota is refilled.
    pub is_listed: bool,
}

impl Turn {
    pub fn is_under(&self, cgroup_id: u64) -> bool {
        let mut ids = self.quotas.iter().chain(&self.cgroups);
        !self.is_real_time && ids.any(|ids| ids.contains(&cgroup_id))
    }

    /// The thread's own cgroup comes first, and is 0 for the root.
    pub fn add_cgroup(&mut self, cgroup_id: u64, is_own: bool) {
        let inner = self.cgroups.take().filter(|_| !is_own).unwrap_or_default();
        let ids = inner.iter().copied().chain([cgroup_id]);
        self.cgroups = (cgroup_id != 0).then(|| ids.collect());
    }
}
