//! What is known of each place where threads wait: from its stack, and from the waits there.

use std::cell::Cell;
use std::hash::BuildHasher;
use std::rc::Rc;

use offtrace_format::{Frame, FrameId, StackId, State};
use offtrace_reasons::{KernelMatches, Purpose, ReasonIx, Role, Verdict, WaitTraits};
use regex::Regex;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::frames::NamedStack;
use super::sockets::End;
use crate::stacks::intern::Definitions;

/// Beyond this many stacks, those that no thread is waiting in are forgotten.
const MAX_STACKS: usize = 8192;

/// One user stack. All threads and processes that run the same code share it.
#[derive(Debug, Default)]
pub struct UserStack {
    /// A thread has waited here for long while it had no work.
    pub is_idle: Cell<bool>,
    /// A thread has waited here, and then gone back to wait for work.
    pub is_in_job: Cell<bool>,
    /// The end of the last socket that was surely waited on here.
    pub end: Cell<Option<End>>,
    /// The same by a reading from outside a wait, which is all that short ones get with `perf`.
    pub likely_end: Cell<Option<End>>,
    pub short_waits: Cell<u32>,
    pub long_waits: Cell<u32>,
}

/// What one stack in one state tells.
#[derive(Debug)]
pub struct Traits {
    pub place: Rc<UserStack>,
    pub reason: ReasonIx,
    pub role: Role,
    pub purpose: Purpose,
    /// It passes `--trigger-focus`.
    pub is_in_focus: bool,
    /// For each function, a hash of the calls that lead to it.
    paths: Box<[u64]>,
    /// How many of them are the program's way to the wait, and not the waiting itself.
    own_depth: usize,
    state: State,
}

impl Traits {
    /// The function that waits here is on the other stack too, and was reached in the same way.
    pub fn has_caller_in(&self, other: &Self) -> bool {
        let last = self.own_depth.checked_sub(1);
        last.is_some_and(|last| self.paths.get(last) == other.paths.get(last))
    }
}

/// A name that is pasted matches itself, whatever it means as a pattern.
pub struct Focus(pub Regex);

impl Focus {
    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name) || self.0.as_str() == name
    }
}

#[derive(Default)]
pub struct Places {
    pub focus: Option<Focus>,
    /// Those of `--reason-rule`, which come before the built-in ones.
    own_rules: Vec<(ReasonIx, Focus)>,
    /// By the ids of this segment.
    by_id: Vec<Option<Rc<Traits>>>,
    frame_hashes: Vec<Option<u64>>,
    /// By what outlasts a segment: the hashes of the user and the kernel frames.
    traits: FxHashMap<(u64, u64, State), Rc<Traits>>,
    places: FxHashMap<u64, Rc<UserStack>>,
}

impl Places {
    pub fn new(focus: Option<Focus>, own_rules: Vec<(ReasonIx, Focus)>) -> Self {
        Self { focus, own_rules, ..Self::default() }
    }

    pub fn begin_segment(&mut self) {
        self.by_id.clear();
        self.frame_hashes.clear();
    }

    #[inline]
    pub fn of(&mut self, id: StackId, state: State, definitions: &Definitions) -> Rc<Traits> {
        match self.by_id.get(id.0 as usize) {
            Some(Some(traits)) if traits.state == state => traits.clone(),
            _ => {
                let traits = self.find(id, state, definitions);
                slot(&mut self.by_id, id.0).insert(traits).clone()
            }
        }
    }

    fn find(&mut self, id: StackId, state: State, definitions: &Definitions) -> Rc<Traits> {
        let stack = definitions.stack_by_id(id);
        let (user, kernel) =
            (self.hash(&stack.user, definitions), self.hash(&stack.kernel, definitions));
        if let Some(traits) = self.traits.get(&(user, kernel, state)) {
            return traits.clone();
        } else if self.traits.len() >= MAX_STACKS {
            self.forget();
        }
        let place =
            self.places.entry(if stack.user.is_empty() { kernel } else { user }).or_default();
        let (place, named) = (place.clone(), NamedStack::new(stack, definitions));
        let verdict = match state {
            State::RUNNABLE => Verdict::plain(ReasonIx::CPU, None),
            _ => self
                .own_verdict(&named)
                .unwrap_or_else(|| Verdict::of(&named, &mut KernelMatches::default())),
        };
        let WaitTraits { reason, role, purpose, .. } = WaitTraits::of(Some(&named), verdict, state);
        let mut names = named.user.iter().chain(&named.kernel).map(|function| &function.name);
        let paths = named.user.iter().scan(0, |path, function| {
            *path = FxBuildHasher.hash_one((*path, &function.name));
            Some(*path)
        });
        let traits = Rc::new(Traits {
            place,
            reason,
            role,
            purpose,
            is_in_focus: self
                .focus
                .as_ref()
                .is_none_or(|focus| names.any(|name| focus.matches(name))),
            paths: paths.collect(),
            own_depth: verdict.clue.unwrap_or(named.user.len().saturating_sub(1)),
            state,
        });
        self.traits.insert((user, kernel, state), traits.clone());
        traits
    }

    fn own_verdict(&self, stack: &NamedStack) -> Option<Verdict> {
        self.own_rules.iter().find_map(|(reason, pattern)| {
            let clue = stack.user.iter().rposition(|function| pattern.matches(&function.name));
            let is_in_kernel = stack.kernel.iter().any(|function| pattern.matches(&function.name));
            (clue.is_some() || is_in_kernel).then(|| Verdict::plain(*reason, clue))
        })
    }

    fn hash(&mut self, frames: &[FrameId], definitions: &Definitions) -> u64 {
        frames.iter().fold(0, |hash, &id| {
            let own = slot(&mut self.frame_hashes, id.0).get_or_insert_with(|| {
                match definitions.frame_by_id(id) {
                    Frame::Code { module, offset, symbol, .. } => {
                        let name = symbol.map(|id| &definitions.symbol_by_id(id).name);
                        FxBuildHasher.hash_one((
                            &definitions.module_by_id(*module).path,
                            offset,
                            name,
                        ))
                    }
                    other => FxBuildHasher.hash_one(other),
                }
            });
            FxBuildHasher.hash_one((hash, *own))
        })
    }

    fn forget(&mut self) {
        self.by_id.clear();
        self.traits.clear();
        let mut room = MAX_STACKS;
        self.places.retain(|_, place| {
            let is_spared = place.is_idle.get() && room > 0;
            room -= usize::from(is_spared);
            is_spared || Rc::strong_count(place) > 1
        });
    }
}

fn slot<T>(table: &mut Vec<Option<T>>, id: u32) -> &mut Option<T> {
    if table.len() <= id as usize {
        table.resize_with(id as usize + 1, || None);
    }
    &mut table[id as usize]
}
