//! What a wait means for the thread's work, as far as its stack tells.

use offtrace_format::State;

use crate::event_loops::is_event_loop;
use crate::hidden_tasks::hidden_tasks;
use crate::patterns::Patterns;
use crate::reasons::ReasonIx;
use crate::text::StackText;

/// What a wait means for its thread.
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
    /// It waits for time to pass.
    Sleep,
    /// It waits for work or for an answer. Only its behaviour tells which.
    Message,
}

/// A wait for any of several descriptors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Poll {
    /// An event loop's.
    Loop,
    /// `poll` or `select`, which may be a loop's or a wait for one descriptor.
    Plain,
}

/// What a stack tells beyond its [`Role`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    /// It has something to hand over, and the other end does not take it.
    Send,
    /// It slows background work down on purpose.
    Pace,
    /// A System V semaphore, which serves as a lock in one program and as a queue in the next.
    Semaphore,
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
static SEND: Patterns = Patterns::new(&[
    r"sk_stream_wait_\w+|sock_alloc_send_pskb|unix_wait_for_peer|\w*_sys_connect|(anon_|fifo_)?pipe_write",
]);
static PACE: Patterns = Patterns::new(&["CheckpointWriteDelay|vacuum_delay_point"]);
static SEMAPHORE: Patterns = Patterns::new(&[r"\w*do_semtimedop|\w+_sys_sem(timed)?op"]);

impl Role {
    /// For a wait that has this reason.
    pub fn of(stack: Option<&impl StackText>, reason: ReasonIx, state: State) -> Self {
        let has = |patterns: &Patterns| stack.is_some_and(|of| patterns.is_match(&of.user()));
        let accepts = || stack.is_some_and(|of| ACCEPT.is_match(&of.kernel()));
        let has_names = || stack.is_some_and(StackText::has_jit_names);
        use ReasonIx as R;
        match reason {
            R::IDLE => Self::Idle,
            R::GIL => Self::Exclusion,
            R::GC | R::DISK | R::PAGE_FAULT | R::MEMORY | R::STOPPED => Self::Forced,
            R::LOCK | R::CONDITION if has(&SAFEPOINT) => Self::Forced,
            R::LOCK if has(&PYTHON_LOCK) && !has(&PYTHON_RLOCK) && !has_names() => Self::Message,
            R::LOCK => Self::Exclusion,
            R::CHILD => Self::Join,
            R::CONDITION if has(&JOIN) => Self::Join,
            R::NETWORK if accepts() => Self::Idle,
            R::SLEEP => Self::Sleep,
            R::OTHER if state == State::UNINTERRUPTIBLE => Self::Forced,
            _ => Self::Message,
        }
    }
}

impl Poll {
    /// For a wait that has this reason.
    pub fn of(stack: &impl StackText, reason: ReasonIx) -> Option<Self> {
        if is_event_loop(stack) {
            return Some(Self::Loop);
        }
        // A runtime that moves its tasks between threads is not held up by one of them.
        let is_plain = reason == ReasonIx::POLL
            && hidden_tasks(stack).is_none()
            && !LATCH.is_match(&stack.user());
        is_plain.then(|| if EPOLL.is_match(&stack.kernel()) { Self::Loop } else { Self::Plain })
    }
}

impl Intent {
    /// `None` for most stacks.
    pub fn of(stack: &impl StackText) -> Option<Self> {
        let kernel = stack.kernel();
        let send = SEND.is_match(&kernel).then_some(Self::Send);
        let semaphore = || SEMAPHORE.is_match(&kernel).then_some(Self::Semaphore);
        send.or_else(semaphore).or_else(|| PACE.is_match(&stack.user()).then_some(Self::Pace))
    }
}
