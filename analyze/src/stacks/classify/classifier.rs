//! Tries the rules on each stack.

use std::cell::RefCell;

use offtrace_format::State;
use offtrace_reasons::{KernelMatches, Verdict};
use rustc_hash::FxHashMap;

use super::reasons::{Interrupt, ReasonIx, Reasons};
use super::text::{Text, kernel_text};
use crate::base::error::Error;
use crate::base::ids::{List, LocationIx, StackIx};
use crate::query::pattern::Matcher;
use crate::query::reason::ReasonRule;
use crate::stacks::symbolize::functions::Function;
use crate::stacks::symbolize::symbolizer::Stacks;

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
        stack.map_or(Verdict::UNKNOWN, |stack| self.verdict(stack)).reason_in(state)
    }

    /// The same, but `lock` or `condition` in place of a reason that refines them.
    #[inline]
    pub fn broad_reason(&self, stack: Option<StackIx>, state: State) -> ReasonIx {
        stack.map_or(Verdict::UNKNOWN, |stack| self.verdict(stack)).broad_reason_in(state)
    }

    /// What an interrupt was for, if its stack tells.
    pub fn interrupt(&self, stack: StackIx) -> Option<Interrupt> {
        let frames = Some(self.stacks.interrupt_part(stack)).filter(|frames| !frames.is_empty())?;
        offtrace_reasons::interrupt(&kernel_text(&self.stacks, frames))
    }

    pub(super) fn text(&self, stack: StackIx) -> Text<'a> {
        Text(self.stacks, stack)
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
                return Verdict::plain(*reason, clue);
            }
        }
        let mut kernel_matches = self.kernel_matches.borrow_mut();
        Verdict::of(&self.text(stack), kernel_matches.entry(whole.kernel.clone()).or_default())
    }
}
