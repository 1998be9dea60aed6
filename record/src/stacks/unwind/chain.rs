//! Uses the return addresses that the kernel collected along frame pointers.

use std::iter::successors;

use offtrace_format::MAX_STACK_FRAMES;

use super::walk::{NativeFrame, Walker};
use crate::inspect::code::{AddressSpace, Rule};

/// Takes the chain as it is, up to the first address that is not code. Also returns whether it
/// falls short of the root.
pub fn whole<'a>(
    chain: &[u64],
    space: &'a AddressSpace,
    is_cut: bool,
) -> (Vec<NativeFrame<'a>>, bool) {
    let locations =
        chain.iter().enumerate().map_while(|(depth, &address)| space.location(address, depth > 0));
    let frames: Vec<_> = locations
        .take(MAX_STACK_FRAMES)
        .map(|location| NativeFrame { location, sp: 0, ip: 0 })
        .collect();
    let truncated = !chain.is_empty() && (is_cut || frames.len() < chain.len().max(2));
    (frames, truncated)
}

/// Continues a walk that ran out of its copy, and returns whether the root was reached.
///
/// The chain is trusted only from the link where the walk stopped, and only through functions that
/// keep a frame pointer: past any other, it would skip frames or invent them.
pub fn finish<'a>(
    walker: &Walker<'a, '_>,
    chain: &[u64],
    (first_fp, last_fp): (u64, u64),
    is_cut: bool,
    frames: &mut Vec<NativeFrame<'a>>,
) -> bool {
    let mut links = successors(Some(first_fp), |&fp| walker.read(fp)).take(chain.len());
    let Some(link) = links.position(|fp| fp == last_fp) else { return false };
    let mut callers = chain.iter().skip(link + 1);
    let mut followed_a_link = false;
    while let Some(frame) = frames.last() {
        let rule = frame.location.rule();
        if !rule.keeps_frame_pointer() {
            return *rule == Rule::Root;
        }
        match callers.next().map(|&address| walker.location(address, true)) {
            Some(Some(location)) => frames.push(NativeFrame { location, sp: 0, ip: 0 }),
            Some(None) => break,
            // Code without a table has no other way to say that it is the root.
            None => return *rule == Rule::FramePointer && followed_a_link && !is_cut,
        }
        followed_a_link = true;
    }
    false
}
