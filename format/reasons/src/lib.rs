//! Says why a stack waits, and what that means for its thread's work.
//!
//! offtrace's analyzer sorts time by these rules, and its recorder tells a stall from an idle wait
//! by them. The crate serves those two, and makes no promise to others.

mod event_loops;
mod hidden_tasks;
mod idle_places;
mod patterns;
mod probed_stacks;
mod reasons;
mod refinements;
mod roles;
mod rules;
mod text;
mod verdict;

pub use event_loops::is_event_loop;
pub use hidden_tasks::hidden_tasks;
pub use reasons::{BUILT_IN, Interrupt, ReasonIx};
pub use roles::{Intent, Poll, Role};
pub use rules::interrupt;
pub use text::{StackText, kernel_text, user_text};
pub use verdict::{KernelMatches, Verdict};
