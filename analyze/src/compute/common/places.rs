//! Names a place in the code, by the application's own frame.

use std::rc::Rc;

use indexmap::IndexMap;

use super::analysis::Analysis;
use crate::base::ids::{LocationIx, StackIx};
use crate::base::words::ARROW;
use crate::ingest::slice::WaitKind;

const MAX_OWN_TASK_FRAMES: usize = 3;
const MAX_HOT_FUNCTIONS: usize = 3;
const MIN_HOT_SAMPLES: usize = 3;

/// ` in a → b`, or nothing.
pub fn place(analysis: &Analysis, kind: WaitKind) -> String {
    let Some(stack) = kind.stack else { return String::new() };
    let mut frames = analysis.classifier.key_frames(stack);
    let own = entry_to_library(analysis, stack).into_iter().filter(|frame| !frames.contains(frame));
    let own = Vec::from_iter(own);
    if own.len() == 2 {
        frames.drain(..frames.len().saturating_sub(2));
    }
    frames.splice(..0, own);
    let caveat = if kind.is_estimated { " (estimated stack)" } else { "" };
    if frames.is_empty() { String::new() } else { format!(" in {}{caveat}", frames.join(ARROW)) }
}

/// The same for a thread that was running. Below its own code, one sample shows only where chance caught it.
pub fn running_place(analysis: &Analysis, stack: StackIx) -> String {
    let (stacks, methods) = (analysis.stacks, methods(analysis, stack));
    let own = if methods.is_empty() { &stacks.get(stack).user[..] } else { &methods[..] };
    let is_own = |frame: &Rc<str>| {
        own.iter()
            .flat_map(|&location| stacks.functions(location))
            .any(|function| function.label == *frame)
    };
    let mut frames = analysis.classifier.key_frames(stack);
    frames.truncate(frames.iter().rposition(is_own).map_or(frames.len(), |last| last + 1));
    if frames.is_empty() { String::new() } else { format!(" in {}", frames.join(ARROW)) }
}

/// The application's innermost frame, and the library's that it calls. Empty for native code.
fn entry_to_library(analysis: &Analysis, stack: StackIx) -> Vec<Rc<str>> {
    let methods = methods(analysis, stack);
    let own = methods.iter().rposition(|&method| !is_in_library(analysis, method));
    let label =
        |&method: &LocationIx| Some(analysis.stacks.functions(method).first()?.label.clone());
    own.map_or(Vec::new(), |own| methods[own..].iter().take(2).filter_map(label).collect())
}

/// The frames that were read from an interpreter or a virtual machine.
pub fn methods(analysis: &Analysis, stack: StackIx) -> Vec<LocationIx> {
    let stacks = analysis.stacks;
    stacks
        .get(stack)
        .user
        .iter()
        .copied()
        .filter(|&location| stacks.source_file(location).is_some())
        .collect()
}

fn is_in_library(analysis: &Analysis, method: LocationIx) -> bool {
    let (file, name) =
        (analysis.stacks.source_file(method).unwrap_or_default(), analysis.stacks.name(method));
    offtrace_reasons::is_library(name, &file)
}

/// The same for a goroutine or an async task: its own innermost functions, and the call that they wait in.
pub fn task_place(analysis: &Analysis, stack: StackIx) -> String {
    let frames = task_frames(analysis, stack);
    if frames.is_empty() { String::new() } else { format!(" in {}", frames.join(ARROW)) }
}

pub fn task_frames(analysis: &Analysis, stack: StackIx) -> Vec<Rc<str>> {
    let all = methods(analysis, stack);
    let is_own = |method: &LocationIx| !is_in_library(analysis, *method);
    let shown = match all.iter().rposition(is_own) {
        Some(last) => {
            let own = Vec::from_iter(all.iter().copied().filter(is_own));
            [
                &own[own.len().saturating_sub(MAX_OWN_TASK_FRAMES)..],
                &all[last + 1..all.len().min(last + 2)],
            ]
            .concat()
        }
        None => Vec::from_iter(all.iter().copied().take(MAX_OWN_TASK_FRAMES + 1)),
    };
    let innermost_own = shown.iter().rposition(is_own);
    let label = |(depth, &method): (usize, &LocationIx)| {
        let function = analysis.stacks.functions(method).first()?;
        Some(if Some(depth) == innermost_own {
            function.with_line().into()
        } else {
            function.name.clone()
        })
    };
    shown.iter().enumerate().filter_map(label).collect()
}

/// The innermost functions that most of these running stacks pass through, as `a → b`.
pub fn hot_functions(
    analysis: &Analysis,
    samples: impl Iterator<Item = StackIx>,
) -> Option<String> {
    // For each function: its samples, and its summed distance from their leaves.
    let (mut functions, mut count) = (IndexMap::<Rc<str>, (usize, usize)>::new(), 0);
    // Hand-written assembly often hides its callers, which the other samples show.
    let (whole, cut): (Vec<_>, Vec<_>) =
        samples.partition(|&stack| !analysis.stacks.is_truncated(stack));
    for stack in if whole.len() >= MIN_HOT_SAMPLES { whole } else { [whole, cut].concat() } {
        count += 1;
        let (stacks, mut locations) = (analysis.stacks, methods(analysis, stack));
        match locations.iter().rposition(|&method| !is_in_library(analysis, method)) {
            Some(own) => locations.truncate(own + 2),
            None if locations.is_empty() => locations = stacks.get(stack).user.to_vec(),
            None => {}
        }
        let named = locations
            .iter()
            .flat_map(|&location| stacks.functions(location))
            .filter(|function| function.is_named);
        let inward_out = indexmap::IndexSet::<Rc<str>>::from_iter(
            named.rev().map(|function| function.name.clone()),
        );
        for (distance, name) in inward_out.into_iter().enumerate() {
            let (samples, distances) = functions.entry(name).or_default();
            (*samples, *distances) = (*samples + 1, *distances + distance);
        }
    }
    functions.retain(|_, &mut (samples, _)| samples * 2 > count && count >= MIN_HOT_SAMPLES);
    functions.sort_by(|_, one, _, other| (one.1 * other.0).cmp(&(other.1 * one.0)));
    let innermost = Vec::from_iter(functions.into_keys().take(MAX_HOT_FUNCTIONS).rev());
    (!innermost.is_empty()).then(|| innermost.join(ARROW))
}
