//! What a wait means for the thread's work, as far as its stack tells.

use offtrace_format::State;
pub use offtrace_reasons::{Poll, Role};

use super::classifier::Classifier;
use crate::base::ids::StackIx;

impl Classifier<'_> {
    pub fn role(&self, stack: Option<StackIx>, state: State) -> Role {
        Role::of(stack.map(|stack| self.text(stack)).as_ref(), self.reason(stack, state), state)
    }

    pub fn poll(&self, stack: StackIx, state: State) -> Option<Poll> {
        Poll::of(&self.text(stack), self.reason(Some(stack), state))
    }

    /// What the runtime in this stack calls its tasks, in the plural.
    pub fn hides_tasks(&self, stack: StackIx) -> Option<&'static str> {
        offtrace_reasons::hidden_tasks(&self.text(stack))
    }

    /// Whether this is where an event loop waits for its next event.
    #[cfg(test)]
    pub fn is_event_loop(&self, stack: StackIx) -> bool {
        offtrace_reasons::is_event_loop(&self.text(stack))
    }
}
