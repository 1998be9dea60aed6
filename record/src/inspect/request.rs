//! What the later stages ask of the earlier ones. Nothing else flows backwards.

use std::sync::Arc;

use offtrace_format::{Nanos, Pid, Tid};

use super::runtime::language::ProcessRuntimes;
use crate::base::raw::{LockedFile, SiteRequest};
use crate::base::socket::SocketEnds;

#[derive(Clone)]
pub enum Request {
    /// For the source.
    Site(SiteRequest),
    Ask(Asked),
    /// The same, if the budget allows.
    Recheck(Asked),
    /// The wait is to be read if it still lasts. `began` is 0 if it did so before the recording.
    Watch {
        pid: Pid,
        tid: Tid,
        began: Nanos,
        need: Need,
    },
    FindPeer(Box<AwaitedSocket>),
    FindBlockers(Box<BlockedThread>),
    ReadLoad(Box<LoadQuestion>),
    ReadTasks(Box<TaskQuestion>),
}

#[derive(Clone)]
pub struct TaskQuestion {
    /// All that can have tasks, each with the time at which it last ran.
    pub processes: Vec<(Pid, Arc<ProcessRuntimes>, Nanos)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoadQuestion {
    /// Those that have run since the last, each with whether it has waited for a disk.
    pub processes: Vec<(Pid, bool)>,
}

/// A thread in a long wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockedThread {
    pub pid: Pid,
    pub tid: Tid,
    /// What was read of the host before this time may lack its pipe or its children.
    pub since: Nanos,
    /// It polls for a lock on this file.
    pub polled: Option<LockedFile>,
    pub is_recorded: bool,
}

/// What a wait lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// All or part of its stack, which this question gets.
    Stack(Question),
    /// It has borrowed its site's stack, and its callers were not checked.
    Confirmation,
    /// Who holds its lock, which was last read at this time.
    Holder { read_at: Option<Nanos> },
    /// A reading has made the watch for its stack needless.
    NoStack,
    /// It is for no lock that keeps its owner.
    NoHolder,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AwaitedSocket {
    pub pid: Pid,
    pub tid: Tid,
    pub inode: u64,
    /// Without them, they are looked up too.
    pub ends: Option<SocketEnds>,
}

pub type Asked = (Pid, Tid, Question);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    /// The thread's state and stack, and the holder of the lock that it is blocked on.
    Thread,
    /// The state and stack alone.
    Stack(Reach),
    /// The interpreted functions of a thread that runs.
    Running,
    /// The same, for its sample of this time.
    Sampled(Nanos),
    /// The holder alone.
    Holder,
    /// The state and stack of each of the process's threads.
    Threads,
    /// Whether the version 1 freezer holds the process.
    Freezer,
    /// What the process itself calls its threads.
    InnerTids,
    /// The process's command line.
    Title,
    /// The process's cgroup and its container.
    Cgroup,
    /// The CPU quotas that the thread is under.
    Quotas,
    /// What a descriptor refers to.
    Descriptor(u32),
    /// The same, with the inode number of its file.
    File(u32),
    /// The threads of the recorded cgroup, if there is one.
    Members,
}

/// How much of a user stack is read. A coroutine's has no end in sight, so more costs more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Near,
    Far,
    /// Near, and from this address in another part of the stack.
    AlsoFrom(u64),
}
