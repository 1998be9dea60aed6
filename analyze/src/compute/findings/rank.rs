//! Makes one finding of those that have one cause, and puts the most harmful first.

use std::cmp::Reverse;

use offtrace_format::Nanos;
use rustc_hash::{FxHashMap, FxHashSet};

use super::class::{ClassKey, StallKind};
use super::finding::{Detail, Finding, Kind, Origin};
use super::hangs::{deadlock, stopped, stuck};
use super::scan::{Observations, Scanner};
use super::threads;
use super::threads::classes::Classes;
use crate::base::ids::ThreadIx;
use crate::compute::causes::chain::Root;
use crate::compute::common::analysis::Analysis;

pub const MAX_FINDINGS: usize = 50;

pub fn findings(analysis: &Analysis, scanner: &Scanner, seen: &mut Observations) -> Vec<Finding> {
    let mut found = deadlock::detect(analysis, &seen.standstills);
    let deadlocked =
        FxHashSet::from_iter(found.iter().flat_map(|finding| finding.victims.iter().copied()));
    found.extend(
        std::mem::take(&mut seen.throttling)
            .findings()
            .filter(|_| analysis.selection.admits_throttling()),
    );
    let (all, mut classes) = (Classes::new(analysis, scanner, seen), Vec::from_iter(&seen.classes));
    classes.sort_unstable_by_key(|&(key, _)| key);
    let is_told = |finding: &Finding, sort| {
        matches!(sort, StallKind::Stuck(_) | StallKind::Stranded(_))
            && deadlocked.contains(&finding.longest.thread)
    };
    let detect = |(&key, class): (&ClassKey, _)| {
        threads::detect(&all, key, class).filter(|finding| !is_told(finding, key.1))
    };
    found.extend(classes.into_iter().filter_map(detect));

    drop_willing_victims(analysis, scanner, &mut found);
    let mut ranked = merge(
        analysis,
        scanner,
        found.into_iter().map(|it| (harm(analysis, scanner, &it), it)).collect(),
    );
    // What never ends is worse than anything that does.
    ranked.sort_by_key(|(harm, finding)| (finding.kind.min(Kind::Throttled), Reverse(*harm)));
    let worst = ranked.into_iter().take(MAX_FINDINGS).map(|(_, finding)| finding);
    stuck::explain_all(analysis, &seen.standstills, worst)
}

/// Threads that only compute lose throughput to a rival, and no request is late for it.
fn harm(analysis: &Analysis, scanner: &Scanner, finding: &Finding) -> Nanos {
    let own = Origin::Rival(scanner.pools.of(finding.longest.thread));
    let is_batch =
        never_blocks(analysis, finding) || finding.cause().is_some_and(|it| it.origin == own);
    if finding.kind == Kind::CpuContention && is_batch {
        Nanos(finding.cost.0 / 4)
    } else {
        finding.cost
    }
}

fn never_blocks(analysis: &Analysis, finding: &Finding) -> bool {
    finding
        .victims
        .iter()
        .all(|&victim| analysis.catalog.threads[victim].parts.blocked == Nanos::ZERO)
}

/// A thread that is niced has agreed to wait. Of two that take a CPU from each other, the victim is
/// the one that also waits for other things, or else the one that was there first.
fn drop_willing_victims(analysis: &Analysis, scanner: &Scanner, found: &mut Vec<Finding>) {
    let threads = &analysis.catalog.threads;
    let is_niced = |it: &Finding| {
        it.kind == Kind::CpuContention && it.victims.iter().all(|&at| threads[at].is_niced)
    };
    if !found.iter().all(is_niced) {
        found.retain(|finding| !is_niced(finding));
    }
    let age = |finding: &Finding| {
        finding.victims.iter().map(|&at| (threads[at].observed.start, threads[at].tid)).min()
    };
    found.sort_by_key(|it| (never_blocks(analysis, it), age(it)));
    let mut rivalries = FxHashSet::default();
    found.retain(|finding| match finding.cause().map(|cause| &cause.origin) {
        Some(&Origin::Rival(rival)) if finding.kind == Kind::CpuContention => {
            let victim = scanner.pools.of(finding.longest.thread);
            rivalries.insert((victim, rival));
            victim == rival || !rivalries.contains(&(rival, victim))
        }
        _ => true,
    });
}

fn merge(
    analysis: &Analysis,
    scanner: &Scanner,
    mut found: Vec<(Nanos, Finding)>,
) -> Vec<(Nanos, Finding)> {
    found.sort_by_key(|(_, finding)| (finding.kind, Reverse(finding.cost)));
    let (mut kept, mut by_origin) =
        (Vec::<(Nanos, Finding)>::new(), FxHashMap::<Origin, usize>::default());
    for (harm, finding) in found {
        let origin = origin(analysis, scanner, &finding);
        let same =
            origin.as_ref().and_then(|origin| by_origin.get(origin)).map(|&place| &mut kept[place]);
        match same.filter(|(_, first)| {
            matches!(origin, Some(Origin::Stopped(_))) || absorbs(first, &finding)
        }) {
            Some((first_harm, first)) => {
                *first_harm = harm.max(*first_harm);
                // The thread that runs a collection waits for its workers, and is no victim of it.
                let collector = first.cause().filter(|_| first.kind == Kind::Gc);
                let culprits = [culprit(first), collector.and_then(|cause| cause.chain.next)];
                let is_victim = |&&thread: &&ThreadIx| !culprits.contains(&Some(thread));
                first.victims.extend(finding.victims.iter().filter(is_victim));
            }
            None => {
                origin
                    .into_iter()
                    .for_each(|origin| _ = by_origin.entry(origin).or_insert(kept.len()));
                kept.push((harm, finding));
            }
        }
    }
    for (_, finding) in &mut kept {
        let mut seen = FxHashSet::default();
        finding.victims.retain(|&victim| seen.insert(victim));
    }
    kept
}

fn origin(analysis: &Analysis, scanner: &Scanner, finding: &Finding) -> Option<Origin> {
    match &finding.detail {
        _ if stopped::is_stopped(analysis, finding) => {
            Some(Origin::Stopped(analysis.catalog.threads[finding.longest.thread].process))
        }
        Detail::Cycle(..) => Some(Origin::Cycle(finding.longest.thread)),
        Detail::Quota(quota) => Some(Origin::Throttled(quota.clone())),
        Detail::Periodic(_) => Some(Origin::Runnable(scanner.pools.of(finding.longest.thread))),
        _ => Some(finding.cause()?.origin.clone()),
    }
}

/// `first` has the same origin, and is of a kind that tells as much or more.
fn absorbs(first: &Finding, other: &Finding) -> bool {
    // A busy thread can be behind two locks that have nothing to do with each other.
    let is_another_lock = other.kind == Kind::Lock
        && first.cause().is_some_and(|cause| matches!(cause.origin, Origin::Running(_)))
        && first
            .place
            .zip(other.place)
            .is_some_and(|(one, other)| one.object.zip(other.object).is_some_and(|(a, b)| a != b));
    let is_much_worse = other.cost > first.cost + first.cost && first.kind > Kind::Throttled;
    !is_another_lock
        && (!is_much_worse || other.kind == Kind::Stall && other.cost.0 / 4 <= first.cost.0)
}

fn culprit(finding: &Finding) -> Option<ThreadIx> {
    match finding.cause()?.chain.root {
        Root::Running(thread, _) => Some(thread),
        Root::Blocked(link, ..) => Some(link.thread),
        _ => None,
    }
}
