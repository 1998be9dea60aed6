//! Sums the chains that were followed into the few causes that they have.

use std::hash::Hash;

use indexmap::IndexMap;
use offtrace_format::Nanos;

use super::finding::{Explanation, MIN_CAUSE_SHARE, Origin};
use super::scan::Scanner;
use super::stall_totals::StallTotals;
use crate::base::words::share;
use crate::compute::causes::chain::{Chain, Link, Root};
use crate::compute::common::analysis::Analysis;
use crate::compute::common::places;
use crate::compute::why::step::Head;
use crate::ingest::slice::{Actor, WaitKind};
use crate::model::sockets::is_client;

const MAX_EXPLANATIONS: usize = 3;
const MIN_SHARE: f64 = 0.1;
const MOSTLY: f64 = 0.75;
/// Fewer samples with an interpreter's frames do not stand for those without.
const MIN_READ_SHARE: f64 = 0.25;

type Weighted<'a> = (&'a Chain, Nanos);

pub fn explanations(
    analysis: &Analysis,
    scanner: &Scanner,
    totals: &StallTotals,
) -> Vec<Explanation> {
    let chains = Vec::from_iter(totals.chains.iter().map(|(chain, time)| (chain, *time)));
    let found = largest(analysis, scanner, chains);
    if found.first().is_some_and(|first| first.share >= MIN_CAUSE_SHARE) {
        return found;
    }
    // A holder's wait for a CPU is one cause, however many rivals share it.
    let merged =
        Vec::from_iter(totals.chains.iter().map(|(chain, time)| (without_rival(chain), *time)));
    largest(analysis, scanner, merged.iter().map(|(chain, time)| (chain, *time)).collect())
}

fn largest(analysis: &Analysis, scanner: &Scanner, chains: Vec<Weighted>) -> Vec<Explanation> {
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
    let largest = ranked(chains, |chain| origin(scanner, &chain.root)).into_iter();
    let explained = largest.take(MAX_EXPLANATIONS).filter_map(explain);
    explained.filter(|explanation| explanation.share >= MIN_SHARE).collect()
}

fn without_rival(chain: &Chain) -> Chain {
    match chain.root {
        Root::Runnable(link, _) if chain.next.is_some() => {
            Chain { root: Root::Runnable(link, None), ..chain.clone() }
        }
        _ => chain.clone(),
    }
}

/// Where most of the time was waited. It has an object only if one has most of that time.
pub fn place(totals: &StallTotals) -> Option<Link> {
    let chains = totals.chains.iter().filter(|(chain, _)| chain.first.is_some());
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
        Root::Runnable(link, None) if chain.next.is_some() => Some(Actor::Thread(link.thread)),
        Root::Runnable(_, rival) => rival,
        Root::Throttled(link, _) | Root::Blocked(link, ..) => Some(Actor::Thread(link.thread)),
        Root::Cycle(_) | Root::Unknown => None,
    }
}

/// One that comes the most common way.
fn typical(analysis: &Analysis, chains: Vec<Weighted>) -> Option<Chain> {
    let kind = main_running_place(analysis, &chains);
    let (chains, is_one_peer) = of_main_peer(analysis, chains);
    let mut chain = heaviest(chains, |chain| (chain.next, chain.is_seen)).first()?.0.clone();
    match &mut chain.root {
        Root::Running(_, place) => *place = kind,
        Root::Blocked(link, _, actor) if !is_one_peer => {
            (link.socket, link.object, *actor) = (None, None, None);
        }
        _ => {}
    }
    Some(chain)
}

/// A stack that stands for most of the time in which the chains' last threads were seen running.
fn main_running_place(analysis: &Analysis, chains: &[Weighted]) -> Option<WaitKind> {
    let seen_in = |chain: &Chain| if let Root::Running(_, kind) = chain.root { kind } else { None };
    let frames = |chain: &Chain| {
        Some(analysis.classifier.key_frames(seen_in(chain)?.stack?).first()?.clone())
    };
    let method = |chain: &Chain| {
        let innermost = *places::methods(analysis, seen_in(chain)?.stack?).last()?;
        Some(analysis.stacks.name(innermost))
    };
    let seen = Vec::from_iter(chains.iter().copied().filter(|(chain, _)| seen_in(chain).is_some()));
    let read = Vec::from_iter(seen.iter().copied().filter(|(chain, _)| method(chain).is_some()));
    let (seen_time, read_time) = (time(&seen), time(&read));
    let majority = |most: Vec<Weighted<'_>>, whole| {
        let (chain, _) = most.first().filter(|_| share(time(&most), whole) > 0.5)?;
        Some((seen_in(chain)?, method(chain).is_some()))
    };
    // An interpreter's frames can be read too late for some samples, and the native functions
    // below one of its methods can be many.
    let by_method = || {
        majority(heaviest(read, method), read_time)
            .filter(|_| share(read_time, seen_time) >= MIN_READ_SHARE)
    };
    match majority(heaviest(seen, frames), seen_time) {
        Some((kind, true)) => Some(kind),
        native => by_method().or(native).map(|(kind, _)| kind),
    }
}

/// One call can ask several servers. Returns the chains that end at the one with the most time, in
/// the way that most of those end, and whether it has enough of the time to be blamed.
fn of_main_peer<'a>(analysis: &Analysis, chains: Vec<Weighted<'a>>) -> (Vec<Weighted<'a>>, bool) {
    let asked = |chain: &Chain| match chain.root {
        Root::Blocked(Link { socket: Some(socket), .. }, head, _) => {
            let socket = analysis.catalog.sockets.get(socket);
            is_client(socket).then_some((&socket.remote, head == Head::Timer))
        }
        _ => None,
    };
    let known = Vec::from_iter(chains.iter().copied().filter(|(chain, _)| asked(chain).is_some()));
    let known_time = time(&known);
    if known.is_empty() {
        return (chains, true);
    }
    let of_peer = heaviest(known, |chain| asked(chain).map(|(peer, _)| peer));
    let is_one_peer = share(time(&of_peer), known_time) >= MOSTLY;
    (heaviest(of_peer, asked), is_one_peer)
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
