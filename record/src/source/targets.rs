//! Lists the threads that a target stands for right now.

use offtrace_format::{Pid, Tid};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::base::host::cgroup::Cgroup;
use crate::base::host::{path_text, proc};
use crate::{Error, Options, Target};

/// A thread that exists at attach time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task {
    pub pid: Pid,
    pub tid: Tid,
}

/// A target that was checked against `/proc`.
#[derive(Clone, Debug)]
pub enum Selection {
    Processes { roots: Vec<Pid>, children: bool },
    Threads(Vec<Task>),
    Cgroup(Cgroup),
    All,
}

impl Selection {
    /// `None` is a command, which has no threads yet.
    pub fn resolve(options: &Options) -> Result<Option<Self>, Error> {
        Ok(Some(match &options.target {
            Target::Command | Target::PerfData(_) => return Ok(None),
            Target::All => Self::All,
            Target::Cgroup(name) => Self::Cgroup(
                Cgroup::find(name).ok_or_else(|| Error::NoSuchCgroup(path_text(name)))?,
            ),
            Target::Processes(pids) => {
                pids.iter().try_for_each(|&pid| check_process(pid))?;
                Self::Processes { roots: pids.clone(), children: options.children }
            }
            Target::Threads(tids) => {
                let task = |&tid| live_task(tid).ok_or(Error::NoSuchThread(tid));
                Self::Threads(tids.iter().map(task).collect::<Result<_, _>>()?)
            }
        }))
    }

    pub fn cgroup(&self) -> Option<Cgroup> {
        match self {
            Self::Cgroup(cgroup) => Some(cgroup.clone()),
            _ => None,
        }
    }

    /// The threads whose waits are recorded.
    pub fn recorded_tasks(&self) -> Vec<Task> {
        match self {
            Self::Threads(tasks) => tasks.clone(),
            _ => self.watched_tasks(),
        }
    }

    /// The threads that need events. Any thread of a process can map code, so it is all of them.
    pub fn watched_tasks(&self) -> Vec<Task> {
        if let Self::Cgroup(cgroup) = self {
            let tasks = cgroup.threads().into_iter().flatten().filter_map(live_task);
            return tasks.filter(|task| task.pid != proc::own_pid()).collect();
        }
        let tasks_of = |pid| proc::threads(pid).into_iter().map(move |tid| Task { pid, tid });
        self.processes().into_iter().flat_map(tasks_of).collect()
    }

    pub fn processes(&self) -> Vec<Pid> {
        let mut pids = match self {
            Self::Processes { roots, children: true } => with_descendants(roots),
            Self::Processes { roots, children: false } => roots.clone(),
            Self::Threads(tasks) => tasks.iter().map(|task| task.pid).collect(),
            Self::All => proc::processes(),
            Self::Cgroup(_) => self.watched_tasks().iter().map(|task| task.pid).collect(),
        };
        pids.sort_unstable();
        pids.dedup();
        pids.retain(|&pid| pid != proc::own_pid());
        pids
    }
}

fn live_task(tid: Tid) -> Option<Task> {
    let status = proc::status(tid).filter(|status| !status.has_exited())?;
    Some(Task { pid: status.pid, tid })
}

fn check_process(pid: Pid) -> Result<(), Error> {
    // The leader may have ended before the other threads.
    match proc::threads(pid).into_iter().find_map(live_task) {
        None => Err(Error::NoSuchProcess(pid)),
        Some(task) if task.pid != pid => {
            Err(Error::NotAProcess { tid: pid.leader(), pid: task.pid })
        }
        Some(_) => Ok(()),
    }
}

fn with_descendants(roots: &[Pid]) -> Vec<Pid> {
    let mut children: FxHashMap<Pid, Vec<Pid>> = FxHashMap::default();
    for pid in proc::processes() {
        if let Some(parent) = proc::status(pid.leader()).and_then(|status| status.parent) {
            children.entry(parent).or_default().push(pid);
        }
    }
    let mut found = FxHashSet::default();
    let mut unvisited = roots.to_vec();
    while let Some(pid) = unvisited.pop() {
        if pid != proc::own_pid() && found.insert(pid) {
            unvisited.extend(children.remove(&pid).unwrap_or_default());
        }
    }
    found.into_iter().collect()
}
