//! Tries the rules on each stack.

use std::cell::{OnceCell, RefCell};

use offtrace_format::State;
use rustc_hash::FxHashMap;

use super::patterns::{kernel_text, user_text};
use super::probed_stacks::when_uninterruptible;
use super::reasons::{Interrupt, ReasonIx, Reasons};
use super::refinements::refine;
use super::rules::{INTERRUPTS, RULES};
use crate::base::error::Error;
use crate::base::ids::{List, LocationIx, StackIx};
use crate::query::pattern::Matcher;
use crate::query::reason::ReasonRule;
use crate::stacks::symbolize::functions::Function;
use crate::stacks::symbolize::symbolizer::Stacks;

#[derive(Clone, Copy, Debug)]
pub struct Verdict {
    pub reason: ReasonIx,
    /// What `reason` refines, or else the same.
    pub broad_reason: ReasonIx,
    /// What takes the place of both in the state D.
    pub uninterruptible: Option<ReasonIx>,
    /// The user function that decided it, counted from the root with inlined ones.
    pub clue: Option<usize>,
}

/// Whether a kernel stack passes the kernel half of each rule, as far as that was tried.
type KernelMatches = Vec<Option<bool>>;

pub struct Classifier<'a> {
    pub stacks: Stacks<'a>,
    pub reasons: Reasons,
    own_rules: Vec<(ReasonIx, Matcher)>,
    verdicts: RefCell<List<StackIx, Option<Verdict>>>,
    /// Kernel stacks are few, and many user stacks share each.
    kernel_matches: RefCell<FxHashMap<Box<[LocationIx]>, KernelMatches>>,
}

impl<'a> Classifier<'a> {
    /// A rule that is a pasted name is looked for among `all_stacks`.
    pub fn new(stacks: Stacks<'a>, all_stacks: &[Stacks]) -> Result<Self, Error> {
        let rules = &stacks.options().reason_rules;
        let reasons = Reasons::new(rules);
        let resolve = |rule: &ReasonRule| {
            let functions = all_stacks.iter().flat_map(|stacks| stacks.all_functions());
            Ok((
                reasons.find(&rule.reason)?,
                rule.pattern.resolve(functions.flat_map(Function::spellings))?,
            ))
        };
        Ok(Self {
            stacks,
            own_rules: rules.iter().map(resolve).collect::<Result<_, Error>>()?,
            reasons,
            verdicts: RefCell::default(),
            kernel_matches: RefCell::default(),
        })
    }

    pub fn name(&self, reason: ReasonIx) -> &str {
        &self.reasons.names()[reason.0]
    }

    /// The reason for blocked time.
    #[inline]
    pub fn reason(&self, stack: Option<StackIx>, state: State) -> ReasonIx {
        self.in_state(stack, state, |verdict| verdict.reason)
    }

    /// The same, but `lock` or `condition` in place of a reason that refines them.
    #[inline]
    pub fn broad_reason(&self, stack: Option<StackIx>, state: State) -> ReasonIx {
        self.in_state(stack, state, |verdict| verdict.broad_reason)
    }

    #[inline]
    fn in_state(
        &self,
        stack: Option<StackIx>,
        state: State,
        pick: impl Fn(Verdict) -> ReasonIx,
    ) -> ReasonIx {
        let verdict = stack.map(|stack| self.verdict(stack));
        let by_stack = verdict.map_or(ReasonIx::OTHER, pick);
        match state {
            State(b'T' | b't') => ReasonIx::STOPPED,
            State(b'D') => verdict.and_then(|verdict| verdict.uninterruptible).unwrap_or(by_stack),
            // Parked, or asleep without adding to the load, as kernel threads are between jobs.
            State(b'P' | b'I') if by_stack == ReasonIx::OTHER => ReasonIx::IDLE,
            _ => by_stack,
        }
    }

    /// What an interrupt was for, if its stack tells.
    pub fn interrupt(&self, stack: StackIx) -> Option<Interrupt> {
        let frames = Some(self.stacks.interrupt_part(stack)).filter(|frames| !frames.is_empty())?;
        let text = kernel_text(&self.stacks, frames);
        INTERRUPTS.iter().find(|(_, names)| names.is_match(&text)).map(|(kind, _)| *kind)
    }

    #[inline]
    pub fn verdict(&self, stack: StackIx) -> Verdict {
        let mut verdicts = self.verdicts.borrow_mut();
        *verdicts.entry(stack).get_or_insert_with(|| self.judge(stack))
    }

    fn judge(&self, stack: StackIx) -> Verdict {
        let stacks = &self.stacks;
        let whole = stacks.get(stack);
        let user = whole.user.iter().flat_map(|&location| stacks.functions(location));
        let user: Vec<&Function> = user.collect();
        for (reason, matcher) in &self.own_rules {
            if stacks.functions_of(stack).any(|function| function.matches(matcher)) {
                let clue = user.iter().rposition(|function| function.matches(matcher));
                return Verdict {
                    reason: *reason,
                    broad_reason: *reason,
                    uninterruptible: None,
                    clue,
                };
            }
        }

        let (user, kernel) = (user_text(stacks, &whole.user), OnceCell::new());
        let mut kernel_matches = self.kernel_matches.borrow_mut();
        let known =
            kernel_matches.entry(whole.kernel.clone()).or_insert_with(|| vec![None; RULES.len()]);
        let found = RULES.iter().zip(known).find_map(|(rule, known)| {
            let text = || kernel.get_or_init(|| kernel_text(stacks, &whole.kernel));
            if !*known.get_or_insert_with(|| rule.kernel.is_match(text())) {
                return None;
            }
            let clue = if rule.user.is_empty() { None } else { Some(rule.user.find(&user)?) };
            Some((rule.reason, clue))
        });
        let (broad_reason, clue) = found.unwrap_or((ReasonIx::OTHER, None));
        let uninterruptible = when_uninterruptible(stacks, &whole.kernel, broad_reason);
        Verdict { reason: refine(broad_reason, &user), broad_reason, uninterruptible, clue }
    }
}
