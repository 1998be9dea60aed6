//! Uses the return addresses that the kernel collected along frame pointers.

use std::iter::successors;

use offtrace_format::MAX_STACK_FRAMES;

use super::UserStack;
use super::walk::Walker;
use crate::code::{AddressSpace, Rule, Site};

/// Takes the chain as it is, up to the first address that is not code.
pub fn whole<'a>(chain: &[u64], space: &'a AddressSpace, is_cut: bool) -> UserStack<'a> {
    let sites =
        chain.iter().enumerate().map_while(|(depth, &address)| space.site(address, depth > 0));
    let sites: Vec<Site> = sites.take(MAX_STACK_FRAMES).collect();
    let truncated = !chain.is_empty() && (is_cut || sites.len() < chain.len().max(2));
    UserStack { sites, truncated }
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
    sites: &mut Vec<Site<'a>>,
) -> bool {
    let mut links = successors(Some(first_fp), |&fp| walker.read(fp)).take(chain.len());
    let Some(link) = links.position(|fp| fp == last_fp) else { return false };
    let mut callers = chain.iter().skip(link + 1);
    let mut followed_a_link = false;
    while let Some(site) = sites.last() {
        let rule = site.binary.rule(site.lookup_offset());
        if !matches!(rule, Rule::FramePointer | Rule::Unknown) {
            return rule == Rule::Root;
        }
        match callers.next().map(|&address| walker.site(address, true)) {
            Some(Some(caller)) => sites.push(caller),
            Some(None) => break,
            // Code without a table has no other way to say that it is the root.
            None => return rule == Rule::Unknown && followed_a_link && !is_cut,
        }
        followed_a_link = true;
    }
    false
}
