//! Says why a stack waits, and which of its frames show that.

mod reason;
mod rules;
mod telling;

use std::cell::{OnceCell, RefCell};
use std::sync::{Arc, LazyLock};

use offtrace_format::State;
use regex::bytes::{Regex, RegexBuilder};
use rustc_hash::FxHashMap;

use crate::index::{List, PlaceIx, StackIx};
use crate::symbolize::Stacks;
use crate::timeline::Party;
use crate::{Error, ReasonRule};
pub use reason::{BUILT_IN, Reason, ReasonIx};
use rules::{INTERRUPTS, NAMELESS, RULES};

#[derive(Clone, Copy, Debug)]
pub struct Verdict {
    pub reason: ReasonIx,
    /// The user function that decided it, counted from the root with inlined ones.
    clue: Option<usize>,
}

/// What an interrupt was for, as far as can be told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interrupt {
    Timer,
    Disk,
    Network,
    Soft,
    Hard,
}

impl Interrupt {
    pub fn label(self) -> &'static str {
        match self {
            Self::Timer => "[timer]",
            Self::Disk => "[disk]",
            Self::Network => "[network]",
            Self::Soft => "[soft interrupt]",
            Self::Hard => "[interrupt]",
        }
    }
}

/// Whether a kernel stack passes the kernel half of each rule, as far as that was tried.
type KernelMatches = Vec<Option<bool>>;

pub struct Classifier {
    names: Vec<Arc<str>>,
    own_rules: Vec<(ReasonIx, ReasonRule)>,
    /// Each is compiled when a stack first gets as far as it.
    patterns: Vec<[OnceCell<Option<Regex>>; 2]>,
    verdicts: RefCell<List<StackIx, Option<Verdict>>>,
    /// Kernel stacks are few, and many user stacks share each.
    kernel_matches: RefCell<FxHashMap<Box<[PlaceIx]>, KernelMatches>>,
}

impl Classifier {
    pub fn new(rules: &[ReasonRule]) -> Self {
        let mut classifier = Self {
            names: BUILT_IN.iter().map(|&name| name.into()).collect(),
            own_rules: Vec::new(),
            patterns: RULES.iter().map(|_| Default::default()).collect(),
            verdicts: RefCell::default(),
            kernel_matches: RefCell::default(),
        };
        for rule in rules {
            let reason = classifier.find(&rule.reason).unwrap_or_else(|_| {
                classifier.names.push(rule.reason.0.clone());
                ReasonIx(classifier.names.len() - 1)
            });
            classifier.own_rules.push((reason, rule.clone()));
        }
        classifier
    }

    pub fn name(&self, reason: ReasonIx) -> &str {
        &self.names[reason.0]
    }

    pub fn names(&self) -> &[Arc<str>] {
        &self.names
    }

    pub fn find(&self, reason: &Reason) -> Result<ReasonIx, Error> {
        let position = self.names.iter().position(|name| *name == reason.0);
        position.map(ReasonIx).ok_or_else(|| {
            Error::Usage(format!(
                "no reason is called {reason}; choose from {}",
                self.names.join(", ")
            ))
        })
    }

    /// The reason for blocked time.
    #[inline]
    pub fn reason(&self, stacks: &Stacks, stack: Option<StackIx>, state: State) -> ReasonIx {
        let by_stack = stack.map_or(ReasonIx::OTHER, |stack| self.verdict(stacks, stack).reason);
        match state {
            State(b'T' | b't') => ReasonIx::STOPPED,
            // Parked, or asleep without adding to the load, as kernel threads are between jobs.
            State(b'P' | b'I') if by_stack == ReasonIx::OTHER => ReasonIx::IDLE,
            _ => by_stack,
        }
    }

    /// What woke a wait, if it was an interrupt: by the interrupt's own stack, or else by what the
    /// wait can have been waiting for.
    pub fn interrupt(
        &self,
        stacks: &Stacks,
        (by, stack): (Party, Option<StackIx>),
        reason: ReasonIx,
    ) -> Interrupt {
        static PATTERNS: LazyLock<Vec<Option<Regex>>> =
            LazyLock::new(|| INTERRUPTS.iter().map(|(_, names)| compile(names)).collect());
        let by_stack = stack.and_then(|stack| {
            let text = kernel_text(stacks, stacks.interrupt_part(stack));
            let matches =
                |regex: &Option<Regex>| regex.as_ref().is_some_and(|it| it.is_match(&text));
            Some(INTERRUPTS[PATTERNS.iter().position(matches)?].0)
        });
        by_stack.unwrap_or(match (reason, by) {
            (ReasonIx::SLEEP, _) | (ReasonIx::LOCK | ReasonIx::CONDITION, Party::HardInterrupt) => {
                Interrupt::Timer
            }
            (ReasonIx::DISK | ReasonIx::PAGE_FAULT, _) => Interrupt::Disk,
            (ReasonIx::NETWORK, Party::SoftInterrupt) => Interrupt::Network,
            (_, Party::SoftInterrupt) => Interrupt::Soft,
            _ => Interrupt::Hard,
        })
    }

    #[inline]
    fn verdict(&self, stacks: &Stacks, stack: StackIx) -> Verdict {
        let mut verdicts = self.verdicts.borrow_mut();
        *verdicts.entry(stack).get_or_insert_with(|| self.judge(stacks, stack))
    }

    fn judge(&self, stacks: &Stacks, stack: StackIx) -> Verdict {
        let whole = stacks.get(stack);
        let user = whole.user.iter().flat_map(|&place| stacks.functions(place));
        let user: Vec<&str> = user.map(|function| &*function.name).collect();
        for (reason, rule) in &self.own_rules {
            if stacks.all_functions(stack).any(|function| rule.pattern.is_match(&function.name)) {
                let clue = user.iter().rposition(|name| rule.pattern.is_match(name));
                return Verdict { reason: *reason, clue };
            }
        }

        let (user_text, kernel) = (lines(user.into_iter()), OnceCell::new());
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

fn kernel_text(stacks: &Stacks, kernel: &[PlaceIx]) -> Vec<u8> {
    // `schedule_timeout` and its kin are trimmed too: they say how it sleeps, not why.
    let names = stacks.trim_kernel(kernel, false).iter().map(|&place| stacks.name(place));
    let names = names.map(|name| name.split('.').next().unwrap_or(name));
    if kernel.is_empty() { NAMELESS.into() } else { lines(names) }
}

/// One name on each line.
fn lines<'a>(names: impl Iterator<Item = &'a str>) -> Vec<u8> {
    names.map(|name| name.replace('\n', " ")).collect::<Vec<_>>().join("\n").into_bytes()
}

fn compile(patterns: &[&str]) -> Option<Regex> {
    let pattern = patterns.join("|").replace(" > ", r"\n").replace(" <leaf>", r"\z");
    // No class may reach into the next frame.
    let pattern = pattern.replace("[^", r"[^\n");
    RegexBuilder::new(&format!("^(?:{pattern})$")).multi_line(true).unicode(false).build().ok()
}

#[cfg(test)]
mod tests;
