//! Tries the rules on one stack.

use std::cell::OnceCell;

use offtrace_format::State;

use crate::probed_stacks::when_uninterruptible;
use crate::reasons::ReasonIx;
use crate::refinements::refine;
use crate::rules::RULES;
use crate::text::StackText;

/// What the rules say of a stack.
#[derive(Clone, Copy, Debug)]
pub struct Verdict {
    /// Why it waits.
    pub reason: ReasonIx,
    /// What `reason` refines, or else the same.
    pub broad_reason: ReasonIx,
    /// What takes the place of both in the state D.
    pub uninterruptible: Option<ReasonIx>,
    /// The user function that decided it, counted from the root with inlined ones.
    pub clue: Option<usize>,
}

/// Whether one kernel stack passes the kernel half of each rule, as far as that was tried. Many
/// user stacks share it.
#[derive(Default)]
pub struct KernelMatches(Vec<Option<bool>>);

impl Verdict {
    /// For a wait without a stack.
    pub const UNKNOWN: Self = Self::plain(ReasonIx::OTHER, None);

    /// A reason that nothing refines.
    pub const fn plain(reason: ReasonIx, clue: Option<usize>) -> Self {
        Self { reason, broad_reason: reason, uninterruptible: None, clue }
    }

    /// `known` must have been used for no other kernel stack.
    pub fn of(stack: &impl StackText, known: &mut KernelMatches) -> Self {
        let (user, kernel) = (stack.user(), OnceCell::new());
        known.0.resize(RULES.len(), None);
        let found = RULES.iter().zip(&mut known.0).find_map(|(rule, known)| {
            let text = || kernel.get_or_init(|| stack.kernel());
            if !*known.get_or_insert_with(|| rule.kernel.is_match(text())) {
                return None;
            }
            let clue = if rule.user.is_empty() { None } else { Some(rule.user.find(&user)?) };
            Some((rule.reason, clue))
        });
        let (broad_reason, clue) = found.unwrap_or((ReasonIx::OTHER, None));
        let uninterruptible = when_uninterruptible(stack, broad_reason);
        Self { reason: refine(broad_reason, &user), broad_reason, uninterruptible, clue }
    }

    /// The reason for time that was spent blocked in this state.
    #[inline]
    pub fn reason_in(&self, state: State) -> ReasonIx {
        self.in_state(state, self.reason)
    }

    /// The same, but `lock` or `condition` in place of a reason that refines them.
    #[inline]
    pub fn broad_reason_in(&self, state: State) -> ReasonIx {
        self.in_state(state, self.broad_reason)
    }

    #[inline]
    fn in_state(&self, state: State, by_stack: ReasonIx) -> ReasonIx {
        match state {
            State(b'T' | b't') => ReasonIx::STOPPED,
            State(b'D') => self.uninterruptible.unwrap_or(by_stack),
            // Parked, or asleep without adding to the load, as kernel threads are between jobs.
            State(b'P' | b'I') if by_stack == ReasonIx::OTHER => ReasonIx::IDLE,
            _ => by_stack,
        }
    }
}
