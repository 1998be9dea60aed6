//! Says whether a thread that waits has work in hand.

use offtrace_format::State;

use crate::hidden_tasks::is_scheduler_poll;
use crate::reasons::ReasonIx;
use crate::roles::{Intent, Poll, Role};
use crate::text::StackText;
use crate::verdict::Verdict;

/// What a wait is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Surely for work: a known idle place, `accept`, a loop's poll or a server's socket.
    Work,
    /// For a lock, which may be where a pool's threads queue.
    Lock,
    /// For a disk, for memory, or for the kernel or a runtime to let it go on.
    Forced,
    /// For room in a pipe or a socket, or for a connection.
    Send,
    /// On a client's socket.
    Answer,
    /// For time to pass.
    Sleep,
    /// For work or for an answer. Only its socket, or the thread's other waits, tell which.
    Message,
    /// Background work slows itself down.
    Pace,
}

/// All that a stack tells of the waits in it.
#[derive(Clone, Copy, Debug)]
pub struct WaitTraits {
    /// Why they wait.
    pub reason: ReasonIx,
    /// What that means for the thread.
    pub role: Role,
    /// They wait for any of several descriptors.
    pub poll: Option<Poll>,
    /// Never [`Purpose::Answer`], which only a socket tells.
    pub purpose: Purpose,
}

impl WaitTraits {
    /// `verdict` is that of `stack`.
    pub fn of(stack: Option<&impl StackText>, verdict: Verdict, state: State) -> Self {
        let reason = verdict.reason_in(state);
        let (role, poll) =
            (Role::of(stack, reason, state), stack.and_then(|stack| Poll::of(stack, reason)));
        let purpose = match (role, stack.and_then(Intent::of)) {
            (Role::Idle, _) => Purpose::Work,
            (Role::Forced, _) => Purpose::Forced,
            (_, Some(Intent::Send)) => Purpose::Send,
            // A rule that knows the caller has said what the semaphore is for.
            (_, Some(Intent::Semaphore)) if verdict.clue.is_none() => Purpose::Message,
            (Role::Exclusion, _) => Purpose::Lock,
            (_, Some(Intent::Pace)) => Purpose::Pace,
            _ if poll == Some(Poll::Loop) && role != Role::Sleep => Purpose::Work,
            _ if stack.is_some_and(is_scheduler_poll) => Purpose::Work,
            (Role::Sleep, _) => Purpose::Sleep,
            _ => Purpose::Message,
        };
        Self { reason, role, poll, purpose }
    }
}
