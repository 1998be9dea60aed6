//! Groups the tasks of one reading by where they wait, and looks for those that they wait behind.

use std::cmp::Reverse;
use std::sync::Arc;

use indexmap::IndexMap;
use offtrace_format::Nanos;
use rustc_hash::FxBuildHasher;

use crate::base::runtime_stack::{TaskStack, WaitingTasks};

/// The largest. The others are summed up under a truncated stack without frames.
const MAX_GROUPS: usize = 256;
const MAX_SOCKETS: usize = 8;
/// Holders are looked for on behalf of so many groups, among so many tasks of each of the others.
const MAX_CONTENDED: usize = 4;
const MAX_EXAMPLES: usize = 4;

/// One that does not run. `Detail` is what its runtime needs in order to tell whether it holds something.
#[derive(Clone)]
pub struct Task<Detail> {
    /// Equal stacks must be one allocation.
    pub stack: Arc<TaskStack>,
    pub is_runnable: bool,
    /// When it was first seen in this wait.
    pub since: Nanos,
    pub socket: Option<u64>,
    /// The address of the lock or the channel that it queues for.
    pub wanted: Option<u64>,
    pub detail: Detail,
}

/// How strongly a task's stack says that it holds what another wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holding {
    /// It has got past the line at which the other waits, in the same function.
    SameFunction,
    /// It refers to that very object.
    SameObject,
}

struct Group<Detail> {
    all: WaitingTasks,
    examples: Vec<Task<Detail>>,
}

pub struct TaskGroups<Detail>(IndexMap<(*const TaskStack, bool), Group<Detail>, FxBuildHasher>);

impl<Detail: Clone> TaskGroups<Detail> {
    pub fn new() -> Self {
        Self(IndexMap::default())
    }

    /// It stands for `count` tasks.
    pub fn add(&mut self, task: &Task<Detail>, count: u32) {
        let &Task { ref stack, is_runnable, since, .. } = task;
        let new = || Group {
            all: WaitingTasks {
                stack: stack.clone(),
                count: 0,
                is_runnable,
                oldest_since: since,
                holder: None,
                sockets: Vec::new(),
            },
            examples: Vec::new(),
        };
        let Group { all, examples } =
            self.0.entry((Arc::as_ptr(stack), is_runnable)).or_insert_with(new);
        (all.count, all.oldest_since) =
            (all.count.saturating_add(count), all.oldest_since.min(since));
        all.sockets.extend(task.socket.filter(|_| all.sockets.len() < MAX_SOCKETS));
        examples.extend((examples.len() < MAX_EXAMPLES).then(|| task.clone()));
    }

    /// `holds` is given a waiter and another task.
    pub fn finish(
        self,
        mut holds: impl FnMut(&Task<Detail>, &Task<Detail>) -> Option<Holding>,
    ) -> Vec<WaitingTasks> {
        let mut groups = Vec::from_iter(self.0.into_values());
        groups.sort_by_key(|group| Reverse(group.all.count));
        let rest = groups.split_off(groups.len().min(MAX_GROUPS));
        let contended = (0..groups.len()).filter(|&at| groups[at].examples[0].wanted.is_some());
        for at in Vec::from_iter(contended.take(MAX_CONTENDED)) {
            let waiter = &groups[at].examples[0];
            let mut rate = |group: &Group<Detail>| {
                let others = group.examples.iter().filter(|other| other.wanted != waiter.wanted);
                Some((others.filter_map(|other| holds(waiter, other)).max()?, group.all.count))
            };
            let likeliest = groups
                .iter()
                .filter_map(|group| Some((rate(group)?, group)))
                .max_by_key(|(rating, _)| *rating);
            groups[at].all.holder = likeliest.map(|(_, group)| group.all.stack.clone());
        }
        let rest = rest.into_iter().map(|group| group.all).reduce(|sum, next| WaitingTasks {
            stack: TaskStack { frames: Vec::new(), truncated: true }.into(),
            count: sum.count.saturating_add(next.count),
            ..sum
        });
        groups.into_iter().map(|group| group.all).chain(rest).collect()
    }
}

/// Whether `other` is in the function of the waiter's frame at this depth, and on a later line.
pub fn is_past(waiter: &TaskStack, depth: usize, other: &TaskStack) -> bool {
    waiter.frames.get(depth).is_some_and(|own| {
        other.frames.iter().any(|frame| {
            (&frame.function, &frame.file) == (&own.function, &own.file) && frame.line > own.line
        })
    })
}
