//! Sums the chains that were followed into the few causes that they have.

use std::hash::Hash;

use indexmap::IndexMap;
use offtrace_format::Nanos;

use super::finding::{Explanation, Origin};
use super::scan::Scanner;
use super::tally::Tally;
use crate::base::words::share;
use crate::compute::analysis::Analysis;
use crate::compute::causes::chain::{Chain, Link, Root};
use crate::compute::why::step::Head;
use crate::ingest::slice::Actor;

const MAX_EXPLANATIONS: usize = 3;
const MIN_SHARE: f64 = 0.1;
const MOSTLY: f64 = 0.75;

type Weighted<'a> = (&'a Chain, Nanos);

pub fn explanations(analysis: &Analysis, scanner: &Scanner, tally: &Tally) -> Vec<Explanation> {
    let chains = Vec::from_iter(tally.chains.iter().map(|(chain, time)| (chain, *time)));
    let total = time(&chains);
    let explain = |(origin, chains): (Origin, Vec<Weighted>)| {
        let own_time = time(&chains);
        let of_one_thread = heaviest(chains, culprit);
        Some(Explanation {
            origin,
            share: share(own_time, total),
            is_of_pool: share(time(&of_one_thread), own_time) < MOSTLY,
            chain: typical(analysis, of_one_thread)?,
        })
    };
    let largest =
        ranked(chains, |chain| origin(scanner, &chain.root)).into_iter().take(MAX_EXPLANATIONS);
    largest.filter_map(explain).filter(|explanation| explanation.share >= MIN_SHARE).collect()
}

/// Where most of the time was waited. It has an object only if one has most of that time.
pub fn place(tally: &Tally) -> Option<Link> {
    let chains = tally.chains.iter().filter(|(chain, _)| chain.first.is_some());
    let chains = Vec::from_iter(chains.map(|(chain, time)| (chain, *time)));
    let total = time(&chains);
    let by_object = heaviest(chains, |chain| chain.first.map(|link| (link.object, link.socket)));
    let is_main = share(time(&by_object), total) > 0.5;
    let link = heaviest(by_object, |chain| chain.first.map(|link| link.kind)).first()?.0.first?;
    Some(Link { object: link.object.filter(|_| is_main), ..link })
}

fn origin(scanner: &Scanner, root: &Root) -> Origin {
    let (pools, context) = (scanner.pools, scanner.context);
    match *root {
        Root::Running(thread, _) => Origin::Running(pools.of(thread)),
        Root::Runnable(_, Some(Actor::Thread(rival))) => Origin::Rival(pools.of(rival)),
        Root::Runnable(_, Some(rival)) => Origin::OutsideRival(rival),
        Root::Runnable(link, None) => Origin::Runnable(pools.of(link.thread)),
        Root::Throttled(_, ref quota) => Origin::Throttled((**quota).clone()),
        Root::Blocked(link, Head::StillWaiting, _) if context.is_lock(link.kind) => {
            Origin::Stuck(context.catalog.threads[link.thread].process)
        }
        Root::Blocked(link, Head::NoWakeup | Head::Lost, _) if context.is_lock(link.kind) => {
            Origin::Unknown
        }
        Root::Blocked(link, ..) => {
            Origin::Blocked(pools.of(link.thread), context.traits(link.kind).map(|it| it.signature))
        }
        Root::Cycle(ref links) => {
            links.iter().map(|link| link.thread).min().map_or(Origin::Unknown, Origin::Cycle)
        }
        Root::Unknown => Origin::Unknown,
    }
}

fn culprit(chain: &Chain) -> Option<Actor> {
    match chain.root {
        Root::Running(thread, _) => Some(Actor::Thread(thread)),
        Root::Runnable(_, rival) => rival,
        Root::Throttled(link, _) | Root::Blocked(link, ..) => Some(Actor::Thread(link.thread)),
        Root::Cycle(_) | Root::Unknown => None,
    }
}

/// One that comes the most common way.
fn typical(analysis: &Analysis, chains: Vec<Weighted>) -> Option<Chain> {
    let seen_in = |chain: &Chain| if let Root::Running(_, kind) = chain.root { kind } else { None };
    let seen = Vec::from_iter(chains.iter().copied().filter(|(chain, _)| seen_in(chain).is_some()));
    let seen_time = time(&seen);
    let frames = |chain: &Chain| {
        Some(analysis.classifier.key_frames(seen_in(chain)?.stack?).first()?.clone())
    };
    let most = heaviest(seen, frames);
    let kind =
        most.first().filter(|_| share(time(&most), seen_time) > 0.5).and_then(|of| seen_in(of.0));
    let mut chain = heaviest(chains, |chain| (chain.next, chain.is_seen)).first()?.0.clone();
    if let Root::Running(_, place) = &mut chain.root {
        *place = kind;
    }
    Some(chain)
}

fn time(chains: &[Weighted]) -> Nanos {
    chains.iter().map(|&(_, time)| time).sum()
}

/// In groups, the largest first.
fn ranked<K: Eq + Hash>(
    chains: Vec<Weighted>,
    key: impl Fn(&Chain) -> K,
) -> Vec<(K, Vec<Weighted>)> {
    let mut groups = IndexMap::<K, Vec<Weighted>>::new();
    chains.into_iter().for_each(|chain| groups.entry(key(chain.0)).or_default().push(chain));
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_cached_key(|(_, chains)| std::cmp::Reverse(time(chains)));
    groups
}

fn heaviest<K: Eq + Hash>(chains: Vec<Weighted>, key: impl Fn(&Chain) -> K) -> Vec<Weighted> {
    ranked(chains, key).into_iter().next().map(|(_, chains)| chains).unwrap_or_default()
}
