//! What the recorder learned about single waits, beyond their stacks and wakers.

use offtrace_format::{
    Blockers, Cpu, DiskLoad, HostLoad, IoLimit, KernelLock, ListenOverflow, Mark, MemoryLimit,
    Nanos, Pid, SocketAction, Tasks, TcpDelay, Text,
};

use super::slice::{Actor, IdMap, Wait};
use crate::base::ids::{StackIx, ThreadIx};
use crate::base::interval::Interval;

/// Something that was noted of a thread at an instant: inside one of its waits, but for a mark.
#[derive(Clone, Debug)]
pub struct Clue<T> {
    pub thread: ThreadIx,
    pub time: Nanos,
    pub fact: T,
}

/// The owner that a lock named.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    pub actor: Actor,
    /// The actor is the leader of a process that holds it as a whole.
    pub is_process: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quota {
    pub cgroup: Text,
    pub allowance: Nanos,
    pub period: Nanos,
}

#[derive(Clone, Debug)]
pub struct Throttle {
    pub since: Nanos,
    pub cpu: Cpu,
    pub quota: Quota,
}

/// Who could end the wait of a thread, which need not be a recorded one.
#[derive(Clone, Debug)]
pub struct BlockerClue {
    pub waiter: Actor,
    pub time: Nanos,
    pub reading: Box<Blockers>,
    /// One for each of its parties.
    pub actors: Vec<Actor>,
}

/// A run of a thread that was not recorded.
#[derive(Clone, Copy, Debug)]
pub struct RivalRun {
    pub actor: Actor,
    pub time: Interval,
    pub cpu: Cpu,
}

/// A call on a socket, or an arrival of data. An arrival's thread is one that has used the socket.
#[derive(Clone, Copy, Debug)]
pub struct SocketEvent {
    pub time: Nanos,
    pub thread: ThreadIx,
    pub inode: u64,
    pub action: SocketAction,
}

/// Readings of the kernel's counters in time order, each with the time at which it ends.
#[derive(Clone, Debug, Default)]
pub struct Loads {
    pub disks: Vec<(Nanos, DiskLoad)>,
    pub host: Vec<(Nanos, HostLoad)>,
    pub io_limits: Vec<(Nanos, (Pid, IoLimit))>,
    pub memory_limits: Vec<(Nanos, (Pid, MemoryLimit))>,
    pub listen_overflows: Vec<(Nanos, ListenOverflow)>,
}

/// A sample of one process's goroutines or async tasks.
#[derive(Clone, Debug)]
pub struct TaskSample {
    pub tasks: Box<Tasks>,
    /// For each of its groups: the stack, and that of the holder.
    pub stacks: Vec<[Option<StackIx>; 2]>,
}

/// In the model, each list of clues is in the order of threads and then of time.
#[derive(Clone, Debug, Default)]
pub struct Clues {
    pub owners: Vec<Clue<Owner>>,
    pub blockers: Vec<BlockerClue>,
    /// The inodes of the sockets that ended polls.
    pub ready: Vec<Clue<u64>>,
    pub throttles: Vec<Clue<Throttle>>,
    pub rivals: Vec<RivalRun>,
    pub kernel_locks: Vec<Clue<KernelLock>>,
    pub tcp_delays: Vec<Clue<TcpDelay>>,
    pub loads: Loads,
    pub tasks: Vec<Clue<TaskSample>>,
    /// What threads were seen running: on-CPU samples, and readings of an interpreter.
    pub running: Vec<Clue<StackIx>>,
    pub marks: Vec<Clue<Mark>>,
    /// When marks may be missing, in the order of the starts.
    pub lost_marks: Vec<Interval>,
    /// In time order, and only for a view that shows requests.
    pub socket_events: Vec<SocketEvent>,
    /// When socket events or switches may be missing, in the order of the starts.
    pub lost_socket_events: Vec<Interval>,
}

impl Clues {
    pub fn translate(&mut self, ids: &IdMap) {
        self.owners.iter_mut().for_each(|clue| clue.fact.actor = ids.actor(clue.fact.actor));
        self.rivals.iter_mut().for_each(|run| run.actor = ids.actor(run.actor));
        self.running
            .iter_mut()
            .for_each(|clue| clue.fact = ids.stack(Some(clue.fact)).unwrap_or(clue.fact));
        self.socket_events.iter_mut().for_each(|event| event.thread = ids.thread(event.thread));
        for clue in &mut self.blockers {
            clue.actors
                .iter_mut()
                .chain([&mut clue.waiter])
                .for_each(|actor| *actor = ids.actor(*actor));
        }
        self.blockers.sort_by_key(|clue| clue.waiter);
        let task_stacks =
            self.tasks.iter_mut().flat_map(|clue| clue.fact.stacks.as_flattened_mut());
        task_stacks.for_each(|stack| *stack = ids.stack(*stack));
        translate(&mut self.tasks, ids);
        translate(&mut self.running, ids);
        translate(&mut self.owners, ids);
        translate(&mut self.ready, ids);
        translate(&mut self.kernel_locks, ids);
        translate(&mut self.tcp_delays, ids);
        translate(&mut self.marks, ids);
        translate(&mut self.throttles, ids);
    }
}

fn translate<T>(clues: &mut [Clue<T>], ids: &IdMap) {
    clues.iter_mut().for_each(|clue| clue.thread = ids.thread(clue.thread));
    clues.sort_by_key(|clue| clue.thread);
}

/// Those that fall inside a wait.
#[inline]
pub fn during<'a, T>(clues: &'a [Clue<T>], wait: &Wait) -> &'a [Clue<T>] {
    let place = |clue: &Clue<T>| (clue.thread, clue.time);
    let later = &clues[clues.partition_point(|clue| place(clue) < (wait.thread, wait.start))..];
    &later[..later.iter().take_while(|clue| place(clue) <= (wait.thread, wait.end)).count()]
}
