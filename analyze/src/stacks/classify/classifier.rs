//! Tries the rules on each stack.

use std::cell::{OnceCell, RefCell};
use std::sync::LazyLock;

use offtrace_format::State;
use regex::bytes::{Regex, RegexBuilder};
use rustc_hash::FxHashMap;

use super::reasons::{Interrupt, ReasonIx, Reasons};
use super::rules::{INTERRUPTS, NAMELESS, RULES};
use crate::base::error::Error;
use crate::base::ids::{List, LocationIx, StackIx};
use crate::query::pattern::Matcher;
use crate::query::reason::ReasonRule;
use crate::stacks::symbolize::functions::Function;
use crate::stacks::symbolize::symbolizer::Stacks;

#[derive(Clone, Copy, Debug)]
pub struct Verdict {
    pub reason: ReasonIx,
    /// The user function that decided it, counted from the root with inlined ones.
    pub clue: Option<usize>,
}

/// Whether a kernel stack passes the kernel half of each rule, as far as that was tried.
type KernelMatches = Vec<Option<bool>>;

pub struct Classifier<'a> {
    pub stacks: Stacks<'a>,
    pub reasons: Reasons,
    own_rules: Vec<(ReasonIx, Matcher)>,
    /// Each is compiled when a stack first gets as far as it.
    patterns: Vec<[OnceCell<Option<Regex>>; 2]>,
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
            patterns: RULES.iter().map(|_| Default::default()).collect(),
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
        let by_stack = stack.map_or(ReasonIx::OTHER, |stack| self.verdict(stack).reason);
        match state {
            State(b'T' | b't') => ReasonIx::STOPPED,
            // Parked, or asleep without adding to the load, as kernel threads are between jobs.
            State(b'P' | b'I') if by_stack == ReasonIx::OTHER => ReasonIx::IDLE,
            _ => by_stack,
        }
    }

    /// What an interrupt was for, if its stack tells.
    pub fn interrupt(&self, stack: StackIx) -> Option<Interrupt> {
        static PATTERNS: LazyLock<Vec<Option<Regex>>> =
            LazyLock::new(|| INTERRUPTS.iter().map(|(_, names)| compile(names)).collect());
        let frames = Some(self.stacks.interrupt_part(stack)).filter(|frames| !frames.is_empty())?;
        let text = kernel_text(&self.stacks, frames);
        let matches = |regex: &Option<Regex>| regex.as_ref().is_some_and(|it| it.is_match(&text));
        Some(INTERRUPTS[PATTERNS.iter().position(matches)?].0)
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
                return Verdict { reason: *reason, clue };
            }
        }

        let (user_text, kernel) =
            (lines(user.iter().map(|function| &*function.name)), OnceCell::new());
        let mut kernel_matches = self.kernel_matches.borrow_mut();
        let known =
            kernel_matches.entry(whole.kernel.clone()).or_insert_with(|| vec![None; RULES.len()]);
        for ((rule, [for_kernel, for_user]), known) in RULES.iter().zip(&self.patterns).zip(known) {
            let matches_kernel = known.get_or_insert_with(|| {
                let text = kernel.get_or_init(|| kernel_text(stacks, &whole.kernel));
                let regex = for_kernel.get_or_init(|| compile(rule.kernel));
                regex.as_ref().is_some_and(|regex| regex.is_match(text))
            });
            if *matches_kernel && rule.user.is_empty() {
                return Verdict { reason: rule.reason, clue: None };
            } else if *matches_kernel
                && let Some(regex) = for_user.get_or_init(|| compile(rule.user))
                && let Some(found) = regex.find(&user_text)
            {
                let clue = user_text[..found.end()].iter().filter(|&&byte| byte == b'\n').count();
                return Verdict { reason: rule.reason, clue: Some(clue) };
            }
        }
        Verdict { reason: ReasonIx::OTHER, clue: None }
    }
}

fn kernel_text(stacks: &Stacks, kernel: &[LocationIx]) -> Vec<u8> {
    // `schedule_timeout` and its kin are trimmed too: they say how it sleeps, not why.
    let names = stacks.trim_kernel(kernel, false).iter().map(|&location| stacks.name(location));
    let names = names.map(|name| name.split('.').next().unwrap_or(name));
    if kernel.is_empty() { NAMELESS.into() } else { lines(names) }
}

/// One name on each line.
fn lines<'a>(names: impl Iterator<Item = &'a str>) -> Vec<u8> {
    names.map(|name| name.replace('\n', " ")).collect::<Vec<_>>().join("\n").into_bytes()
}

pub(super) fn compile(patterns: &[&str]) -> Option<Regex> {
    let pattern = patterns.join("|").replace(" > ", r"\n").replace(" <leaf>", r"\z");
    // No class may reach into the next frame.
    let pattern = pattern.replace("[^", r"[^\n");
    RegexBuilder::new(&format!("^(?:{pattern})$")).multi_line(true).unicode(false).build().ok()
}
