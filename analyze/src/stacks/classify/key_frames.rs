//! Picks the few frames of a stack that tell a reader the most.

use std::rc::Rc;

use super::classifier::Classifier;
use super::reasons::ReasonIx;
use crate::base::ids::StackIx;
use crate::stacks::symbolize::functions::Function;

const MAX_FRAMES: usize = 4;
const MAX_CHARACTERS: usize = 72;
/// A longer name loses its generic arguments, the innermost first.
const MAX_NAME_CHARACTERS: usize = 100;
/// Go makes its system calls itself.
const SYSTEM_STUBS: &[&str] = &["internal/runtime/syscall", "runtime/internal/syscall"];
#[rustfmt::skip]
const STANDARD_LIBRARIES: &[&str] = &[
    "std::", "<std::", "core::", "<core::", "alloc::", "<alloc::", "__rust",
    "__gthread", "__gnu_cxx::", "System.", "Microsoft.",
    "runtime.", "runtime/", "internal/", "syscall.", "os.", "sync.", "time.", "net.", "bufio.", "io.",
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    System,
    Language,
    Program,
}

impl Classifier<'_> {
    /// The innermost functions of the program's own, then the library call or the kernel function
    /// that it waits in. They run from the caller to the callee, with gaps.
    pub fn key_frames(&self, stack: StackIx) -> Vec<Rc<str>> {
        let stacks = &self.stacks;
        let (whole, verdict) = (stacks.get(stack), self.verdict(stack));
        let mut user: Vec<(&Function, Owner)> = Vec::new();
        // Beside a program's JIT code, all else is the runtime's. The JVM's own stubs, such as
        // `Interpreter`, have no qualified names.
        let is_method = |location| {
            stacks.source_file(location).is_some()
                || stacks.is_jit(location) && stacks.name(location).contains(['.', ':'])
                || stacks.is_named(location)
                    && stacks.module_name(location).is_some_and(|file| file.ends_with(".dll"))
        };
        let is_managed = whole.user.iter().any(|&location| is_method(location));
        for &location in stacks.down_to_library_call(&whole.user) {
            let is_foreign =
                if is_managed { !is_method(location) } else { stacks.is_in_c_library(location) };
            user.extend(stacks.functions(location).iter().map(|function| {
                let is_among =
                    |heads: &[&str]| heads.iter().any(|head| function.name.starts_with(head));
                let owner = if is_foreign || is_among(SYSTEM_STUBS) || &*function.name == "_start" {
                    Owner::System
                } else if is_among(STANDARD_LIBRARIES) {
                    Owner::Language
                } else {
                    Owner::Program
                };
                (function, owner)
            }));
        }
        // Below the frame that decided the reason there is only the machinery of waiting.
        user.truncate(verdict.clue.map_or(usize::MAX, |clue| clue + 1));
        // In a thread of the language's runtime, that runtime is the program.
        let has_program = user.iter().any(|&(_, owner)| owner == Owner::Program);
        let own = if has_program { Owner::Program } else { Owner::Language };
        let own_end = user.iter().rposition(|&(_, owner)| owner == own).map_or(0, |at| at + 1);
        let (callers, library) = user.split_at(own_end);
        let mut frames: Vec<&Function> = callers
            .iter()
            .filter(|(of, owner)| *owner == own && of.is_named)
            .map(|(of, _)| *of)
            .collect();
        frames.dedup_by_key(|function| &function.name);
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
        frames.extend(kernel.iter().filter_map(|&location| stacks.functions(location).first()));

        let mut characters = 0;
        let fits = |(count, label): &(usize, Rc<str>)| {
            characters += label.chars().count() + 3;
            *count < 2 || *count < MAX_FRAMES && characters <= MAX_CHARACTERS
        };
        let labels = frames.iter().rev().map(|function| abridged(&function.label)).enumerate();
        let mut labels: Vec<Rc<str>> = labels.take_while(fits).map(|(_, label)| label).collect();
        labels.reverse();
        labels
    }
}

fn abridged(name: &Rc<str>) -> Rc<str> {
    let fits = |name: &str| name.chars().count() <= MAX_NAME_CHARACTERS;
    if fits(name) {
        return name.clone();
    }
    let fitting =
        [2, 1].into_iter().find_map(|depth| down_to_depth(name, depth).filter(|short| fits(short)));
    fitting.or_else(|| down_to_depth(name, 0)).map_or_else(|| name.clone(), Rc::from)
}

/// `None` where the brackets do not match, as in `operator<`.
fn down_to_depth(name: &str, max_depth: usize) -> Option<String> {
    // Rust puts a method's type in brackets, and that is no argument.
    let (mut kept, rest) =
        name.strip_prefix('<').map_or((String::new(), name), |rest| ("<".into(), rest));
    let (mut depth, mut is_in_type) = (0_usize, !kept.is_empty());
    for (c, before) in rest.chars().zip(std::iter::once(' ').chain(rest.chars())) {
        if c == '>' && before != '-' && !(depth == 0 && std::mem::take(&mut is_in_type)) {
            depth = depth.checked_sub(1)?;
        }
        kept.extend((depth <= max_depth).then_some(c));
        if c == '<' {
            kept.extend((depth == max_depth).then_some('…'));
            depth += 1;
        }
    }
    (depth == 0).then_some(kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_loses_only_its_innermost_arguments() {
        let long = "x".repeat(MAX_NAME_CHARACTERS);
        for (name, short) in [
            ("Vec<u8>::push".to_owned(), "Vec<u8>::push".to_owned()),
            (format!("<Channel<Message<{long}>>>::recv"), "<Channel<Message<…>>>::recv".into()),
            (format!("run::<fn() -> {long}>::{{closure#0}}"), "run::<…>::{closure#0}".into()),
            (format!("{long}<int>::operator<"), format!("{long}<int>::operator<")),
        ] {
            assert_eq!(*abridged(&name.into()), short);
        }
    }
}
