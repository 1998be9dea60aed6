//! What the recorder learned about single waits, beyond their stacks and wakers.

use offtrace_format::{Cpu, Mark, Nanos, Text};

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

/// A run of a thread that was not recorded.
#[derive(Clone, Copy, Debug)]
pub struct RivalRun {
    pub actor: Actor,
    pub time: Interval,
    pub cpu: Cpu,
}

/// In the model, each list of clues is in the order of threads and then of time.
#[derive(Clone, Debug, Default)]
pub struct Clues {
    pub owners: Vec<Clue<Owner>>,
    /// The inodes of the sockets that ended polls.
    pub ready: Vec<Clue<u64>>,
    pub throttles: Vec<Clue<Throttle>>,
    pub rivals: Vec<RivalRun>,
    /// The interpreted functions that threads were seen running.
    pub running: Vec<Clue<StackIx>>,
    pub marks: Vec<Clue<Mark>>,
    /// When marks may be missing, in the order of the starts.
    pub lost_marks: Vec<Interval>,
}

impl Clues {
    pub fn translate(&mut self, ids: &IdMap) {
        self.owners.iter_mut().for_each(|clue| clue.fact.actor = ids.actor(clue.fact.actor));
        self.rivals.iter_mut().for_each(|run| run.actor = ids.actor(run.actor));
        self.running
            .iter_mut()
            .for_each(|clue| clue.fact = ids.stack(Some(clue.fact)).unwrap_or(clue.fact));
        translate(&mut self.running, ids);
        translate(&mut self.owners, ids);
        translate(&mut self.ready, ids);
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
