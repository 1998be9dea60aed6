//! How good the stacks behind the selected waits are.

use std::collections::BTreeMap;

use offtrace_format::Nanos;
use rustc_hash::{FxHashMap, FxHashSet};

use super::profile::{Grouping, Profile, profile};
use crate::base::error::Error;
use crate::base::ids::{ModuleIx, StackIx};
use crate::compute::common::analysis::Analysis;
use crate::ingest::slice::Cause;
use crate::stacks::symbolize::trim::is_startup;

const INTERPRETERS: [&str; 2] = ["_PyEval_EvalFrameDefault", "Builtins_InterpreterEntryTrampoline"];

#[derive(Default)]
pub struct Quality {
    pub total: Nanos,
    pub estimated: Nanos,
    pub stackless: Nanos,
    /// Blocked time without a stack that the filters left out.
    pub unjudged: Nanos,
    pub hidden_idle: Nanos,
    pub truncated: Nanos,
    /// That part of it in which the frames that are missing could be the program's own.
    pub without_callers: Nanos,
    pub heaviest_truncated: Option<(Nanos, StackIx)>,
    /// An interpreter is on the stack, and none of the functions that it runs.
    pub interpreted: Nanos,
    pub modules: BTreeMap<ModuleIx, ModuleTime>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ModuleTime {
    /// Of the stacks that show a frame of it.
    pub shown: Nanos,
    /// Of those that show one without a name.
    pub unnamed: Nanos,
}

impl Quality {
    /// For a view that shows no stacks. They matter to it only through its filters.
    pub fn for_filters(analysis: &Analysis) -> Result<Self, Error> {
        if !analysis.filter.looks_at_samples() {
            return Ok(Self::default());
        }
        Ok(Self::of_samples(&profile(analysis, Grouping::Recording, None)?))
    }

    pub fn of(analysis: &Analysis, profile: &Profile) -> Self {
        let (mut quality, stacks) = (Self::of_samples(profile), &analysis.stacks);
        let mut by_stack = FxHashMap::<_, Nanos>::default();
        for (stack, sums) in profile.waits().filter_map(|(key, _, sums)| Some((key.stack?, sums))) {
            *by_stack.entry(stack).or_default() += sums.whole.time;
        }
        for (stack, time) in by_stack {
            if stacks.is_truncated(stack) {
                quality.truncated += time;
            }
            if stacks.is_truncated(stack) && !lacks_only_runtime_frames(analysis, stack) {
                quality.without_callers += time;
                quality.heaviest_truncated = quality.heaviest_truncated.max(Some((time, stack)));
            }
            let is_interpreter = |&location| INTERPRETERS.contains(&stacks.name(location));
            if stacks.get(stack).user.iter().any(is_interpreter) && !stacks.has_jit_names(stack) {
                quality.interpreted += time;
            }
            let (mut seen, mut unnamed) = (FxHashSet::default(), FxHashSet::default());
            for location in stacks.shown_locations(stack) {
                let Some(module) = stacks.location(location).module else { continue };
                if seen.insert(module) {
                    quality.modules.entry(module).or_default().shown += time;
                }
                if !stacks.is_named(location) && unnamed.insert(module) {
                    quality.modules.entry(module).or_default().unnamed += time;
                }
            }
        }
        quality
    }

    fn of_samples(profile: &Profile) -> Self {
        let Profile { hidden_idle, unjudged, .. } = *profile;
        let mut quality = Self { hidden_idle, unjudged, ..Self::default() };
        for (key, kind, sums) in profile.waits() {
            quality.total += sums.whole.time;
            quality.estimated += key.estimated(sums.whole.time);
            if kind.stack.is_none() && kind.cause != Cause::Queued {
                quality.stackless += sums.whole.time;
            }
        }
        quality
    }
}

/// It is a scheduler's own wait, or is cut in the interpreter below a script's outermost frame.
fn lacks_only_runtime_frames(analysis: &Analysis, stack: StackIx) -> bool {
    let (stacks, frames) = (analysis.stacks, &analysis.stacks.get(stack).user);
    let is_script = |&location: &_| stacks.source_file(location).is_some();
    let is_cut_in_native_code = frames.first().is_some_and(|root| {
        !is_script(root) && !is_startup(stacks.name(*root)) && !stacks.is_in_c_library(*root)
    });
    analysis.classifier.hides_tasks(stack).is_some()
        || is_cut_in_native_code && frames.iter().any(is_script)
}
