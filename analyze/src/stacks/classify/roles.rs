//! What a wait means for the thread's work, as far as its stack tells.

use offtrace_format::State;

use super::classifier::Classifier;
use super::patterns::{Patterns, kernel_text, user_text};
use super::reasons::ReasonIx;
use crate::base::ids::StackIx;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It has no work.
    Idle,
    /// Another thread holds what it needs.
    Exclusion,
    /// The kernel or a runtime has stopped it.
    Forced,
    /// It waits for others to finish, as it was meant to.
    Join,
    Sleep,
    /// It waits for work or for an answer. Only its behaviour tells which.
    Message,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Poll {
    /// An event loop's.
    Loop,
    /// `poll` or `select`, which may be a loop's or a wait for one descriptor.
    Plain,
}

static ACCEPT: Patterns = Patterns::new(&[r"\w*accept\w*"]);
static EPOLL: Patterns = Patterns::new(&[r"ep_poll|do_epoll_p?wait|\w+_sys_epoll_p?wait2?"]);
static JOIN: Patterns =
    Patterns::new(&[r"_*pthread_(barrier_wait|\w*join\w*)|.*Barrier::wait|gomp_\w*barrier\w*"]);
static SAFEPOINT: Patterns = Patterns::new(&[r"SafepointSynchronize::block|\w*WaitBarrier::wait"]);
/// Python builds its queues, events and joins from these.
static PYTHON_LOCK: Patterns =
    Patterns::new(&[r"lock_PyThread_acquire_lock\w*|_thread_lock_acquire\w*|acquire_timed"]);
static PYTHON_RLOCK: Patterns = Patterns::new(&[r"\w*(rlock|RLock)_acquire\w*"]);
/// PostgreSQL waits for everything in epoll.
static LATCH: Patterns = Patterns::new(&[r"WaitLatch\w*|WaitEventSetWait\w*"]);

impl Classifier<'_> {
    pub fn role(&self, stack: Option<StackIx>, state: State) -> Role {
        let has = |patterns: &Patterns| stack.is_some_and(|stack| self.calls(stack, patterns));
        let is_in_kernel = |patterns| stack.is_some_and(|stack| self.is_in_kernel(stack, patterns));
        let has_names = || stack.is_some_and(|stack| self.stacks.has_jit_names(stack));
        use ReasonIx as R;
        match self.reason(stack, state) {
            R::IDLE => Role::Idle,
            R::GIL => Role::Exclusion,
            R::GC | R::DISK | R::PAGE_FAULT | R::MEMORY | R::STOPPED => Role::Forced,
            R::LOCK | R::CONDITION if has(&SAFEPOINT) => Role::Forced,
            R::LOCK if has(&PYTHON_LOCK) && !has(&PYTHON_RLOCK) && !has_names() => Role::Message,
            R::LOCK => Role::Exclusion,
            R::CHILD => Role::Join,
            R::CONDITION if has(&JOIN) => Role::Join,
            R::NETWORK if is_in_kernel(&ACCEPT) => Role::Idle,
            R::SLEEP => Role::Sleep,
            R::OTHER if state == State::UNINTERRUPTIBLE => Role::Forced,
            _ => Role::Message,
        }
    }

    pub fn poll(&self, stack: StackIx, state: State) -> Option<Poll> {
        if self.is_event_loop(stack) {
            return Some(Poll::Loop);
        }
        // A runtime that moves its tasks between threads is not held up by one of them.
        let is_plain = self.reason(Some(stack), state) == ReasonIx::POLL
            && self.hides_tasks(stack).is_none()
            && !self.calls(stack, &LATCH);
        is_plain.then(|| if self.is_in_kernel(stack, &EPOLL) { Poll::Loop } else { Poll::Plain })
    }

    fn calls(&self, stack: StackIx, patterns: &Patterns) -> bool {
        patterns.is_match(&user_text(&self.stacks, &self.stacks.get(stack).user))
    }

    fn is_in_kernel(&self, stack: StackIx, patterns: &Patterns) -> bool {
        patterns.is_match(&kernel_text(&self.stacks, &self.stacks.get(stack).kernel))
    }
}
