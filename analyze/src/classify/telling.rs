//! Picks the few frames of a stack that tell a reader the most.

use std::rc::Rc;

use super::{Classifier, ReasonIx};
use crate::index::StackIx;
use crate::symbolize::{Function, Stacks};

const MAX_FRAMES: usize = 4;
const MAX_CHARACTERS: usize = 72;
const STANDARD_LIBRARIES: [&str; 9] = [
    "std::",
    "<std::",
    "core::",
    "<core::",
    "alloc::",
    "<alloc::",
    "__rust",
    "__gthread",
    "__gnu_cxx::",
];

impl Classifier {
    /// The innermost functions of the program's own, then the library call or the kernel function
    /// that it waits in. They run from the caller to the callee, with gaps.
    pub fn telling_frames(&self, stacks: &Stacks, stack: StackIx) -> Vec<Rc<str>> {
        let (whole, verdict) = (stacks.get(stack), self.verdict(stacks, stack));
        let mut user: Vec<(&Function, bool)> = Vec::new();
        // Beside named JIT code, all native code is the runtime's.
        let is_managed = stacks.has_jit_names(stack);
        for &place in &whole.user {
            let is_foreign = stacks.is_in_c_library(place) || is_managed && !stacks.is_jit(place);
            user.extend(stacks.functions(place).iter().map(|function| {
                let is_standard =
                    STANDARD_LIBRARIES.iter().any(|head| function.name.starts_with(head));
                (function, !is_foreign && !is_standard && &*function.name != "_start")
            }));
        }
        // Below the frame that decided the reason there is only the machinery of waiting.
        user.truncate(verdict.clue.map_or(usize::MAX, |clue| clue + 1));
        let own_end = user.iter().rposition(|&(_, is_own)| is_own).map_or(0, |at| at + 1);
        let (callers, library) = user.split_at(own_end);

        let mut frames: Vec<&Function> = callers
            .iter()
            .filter(|(of, is_own)| *is_own && of.is_named)
            .map(|(of, _)| *of)
            .collect();
        // In a stripped program, an address is all that tells its call sites apart.
        frames.extend(callers.last().filter(|_| frames.is_empty()).map(|(of, _)| *of));
        let mut named = library.iter().map(|(of, _)| *of).filter(|of| of.is_named && own_end > 0);
        let entry = if is_managed { named.next_back() } else { named.next() };
        frames.extend(entry);

        let kernel = stacks.trim_kernel(&whole.kernel, false);
        let is_plain =
            matches!(verdict.reason, ReasonIx::OTHER | ReasonIx::PAGE_FAULT | ReasonIx::MEMORY);
        let kernel_count = match frames.len() {
            0 => MAX_FRAMES,
            _ => usize::from(verdict.clue.is_none() && (entry.is_none() || is_plain)),
        };
        let kernel = &kernel[kernel.len().saturating_sub(kernel_count)..];
        frames.extend(kernel.iter().filter_map(|&place| stacks.functions(place).first()));

        let mut characters = 0;
        let fits = |&(count, function): &(usize, &&Function)| {
            characters += function.label.chars().count() + 3;
            count < 2 || count < MAX_FRAMES && characters <= MAX_CHARACTERS
        };
        let count = frames.iter().rev().enumerate().take_while(fits).count();
        frames[frames.len() - count..].iter().map(|function| function.label.clone()).collect()
    }
}
