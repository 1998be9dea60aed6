//! Says why a stack waits, whether its thread has work in hand, and which retries are one wait.
//!
//! offtrace's analyzer sorts time by these rules, and its recorder tells a stall from an idle wait
//! by them. The crate serves those two, and makes no promise to others.

mod event_loops;
mod hidden_tasks;
mod idle_places;
mod patterns;
mod probed_stacks;
mod purposes;
mod reasons;
mod refinements;
mod retries;
mod roles;
mod rules;
mod runtimes;
mod task_waits;
mod text;
mod verdict;

pub use event_loops::is_event_loop;
pub use hidden_tasks::{hidden_tasks, is_scheduler_poll};
pub use patterns::Patterns;
pub use purposes::{Purpose, WaitTraits};
pub use reasons::{BUILT_IN, Interrupt, ReasonIx};
pub use retries::{Attempt, MAX_LOCK_RETRY_RUN, MAX_RETRY_RUN, WakeSource, max_retry_run};
pub use roles::{Poll, Role};
pub use rules::{FILE_LOCK_RETRY, interrupt};
pub use runtimes::{RUNTIMES, RuntimeRules, WorkerPool, is_library};
pub use task_waits::{TaskWait, is_request_handler, reads_a_stream};
pub use text::{StackText, kernel_text, user_text};
pub use verdict::{KernelMatches, Verdict};
