//! What a wait means for the thread's work, as far as its stack tells.

use offtrace_format::State;
use offtrace_reasons::{Patterns, StackText, Verdict, WaitTraits};
pub use offtrace_reasons::{Poll, Purpose, Role};

use super::classifier::Classifier;
use crate::base::ids::StackIx;

impl Classifier<'_> {
    pub fn traits(&self, stack: Option<StackIx>, state: State) -> WaitTraits {
        let verdict = stack.map_or(Verdict::UNKNOWN, |stack| self.verdict(stack));
        WaitTraits::of(stack.map(|stack| self.text(stack)).as_ref(), verdict, state)
    }

    pub fn poll(&self, stack: StackIx, state: State) -> Option<Poll> {
        Poll::of(&self.text(stack), self.reason(Some(stack), state))
    }

    pub fn is_in_kernel(&self, stack: Option<StackIx>, functions: &Patterns) -> bool {
        stack.is_some_and(|stack| functions.is_match(&self.text(stack).kernel()))
    }

    pub fn is_in_program(&self, stack: Option<StackIx>, functions: &Patterns) -> bool {
        stack.is_some_and(|stack| functions.is_match(&self.text(stack).user()))
    }

    /// As the rules read it.
    pub fn user_text(&self, stack: StackIx) -> Vec<u8> {
        self.text(stack).user()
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
