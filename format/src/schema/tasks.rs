//! Goroutines and async tasks, whose waits the kernel does not see.

use bincode::{Decode, Encode};

use super::{Nanos, StackId, Text};

/// See [`EventKind::Tasks`](super::EventKind::Tasks).
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Tasks {
    /// The sample stands for the time from here to its event.
    pub since: Nanos,
    /// Whose tasks they are: `go` or `asyncio`.
    pub runtime: Text,
    /// Those that were running are in none.
    pub groups: Vec<TaskGroup>,
}

/// The tasks that wait in one place.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct TaskGroup {
    /// It has source frames only.
    pub stack: StackId,
    /// How many they are.
    pub count: u32,
    /// They could run, and wait for a thread to do so.
    pub is_runnable: bool,
    /// For how many whole milliseconds the oldest has been seen in this wait. Python does not tell
    /// one wait from the next in the same place.
    pub longest_ms: u32,
    /// The stack of a task that most likely holds the lock, or a place in the channel, that they want.
    pub holder: Option<StackId>,
    /// The inodes of some of the sockets that they wait on.
    pub sockets: Vec<u64>,
}
