//! Who could end a wait for any of several descriptors.

use offtrace_format::{Blockers, Relation};

use super::calls::Direction;
use super::family;
use super::parties::{Host, blockers};
use crate::base::host::proc;
use crate::base::socket::socket_inode;
use crate::inspect::request::BlockedThread;
use crate::inspect::sockets::unix_peers::UnixPeers;

type Polled = (u32, Direction);

/// The pipes and sockets that lead to other processes, or else a lone pipe that leads back.
pub fn poll(
    host: &mut Host,
    waiter: &BlockedThread,
    descriptors: &[Polled],
    is_endless: bool,
) -> Option<Blockers> {
    let ends = descriptors.iter().filter_map(|&polled| host.other_end(waiter, polled, false));
    let (away, own): (Vec<_>, Vec<_>) = ends.partition(|end| leads_away(waiter, end));
    if let ([], [only]) = (&away[..], &own[..]) {
        let is_lone =
            is_endless && only.relation == Relation::PIPE_DATA && !serves(waiter, descriptors);
        return (is_lone || only.relation == Relation::TCP_WINDOW)
            .then(|| Blockers { is_exclusive: false, ..only.clone() });
    }
    joined(waiter, &away, is_endless && away.len() == descriptors.len())
}

/// The set of an event loop also has its listeners, and the pipes that tell it of its parent's end.
pub fn epoll(host: &mut Host, waiter: &BlockedThread, descriptors: &[Polled]) -> Option<Blockers> {
    if serves(waiter, descriptors) {
        return None;
    }
    let ancestors = family::lineage(waiter.pid);
    let is_from_ancestor = |end: &Blockers| {
        end.parties.iter().any(|party| ancestors.iter().any(|of| of.pid == party.pid))
    };
    let ends = descriptors.iter().filter_map(|&polled| host.other_end(waiter, polled, false));
    joined(waiter, &Vec::from_iter(ends.filter(|end| !is_from_ancestor(end))), false)
}

/// One of them is a socket that is not one of a pair.
fn serves(waiter: &BlockedThread, descriptors: &[Polled]) -> bool {
    let targets =
        descriptors.iter().filter_map(|&(number, _)| proc::descriptor_target(waiter.tid, number));
    let is_of_pair = |inode| UnixPeers::open(waiter.tid).is_ok_and(|peers| peers.is_of_pair(inode));
    !targets.filter_map(|target| socket_inode(&target)).all(is_of_pair)
}

fn leads_away(waiter: &BlockedThread, end: &Blockers) -> bool {
    end.parties.iter().any(|party| party.pid != waiter.pid)
}

/// The first tells the relation.
fn joined(waiter: &BlockedThread, ends: &[Blockers], are_all: bool) -> Option<Blockers> {
    let (first, parties) = (ends.first()?, ends.iter().flat_map(|end| &end.parties));
    let others = parties.clone().filter(|party| party.pid != waiter.pid).cloned();
    let found = blockers(first.relation, first.object.as_bytes(), others);
    Some(Blockers {
        is_exclusive: are_all && parties.clone().all(|party| party.pid != waiter.pid),
        is_complete: ends.iter().all(|end| end.is_complete),
        ..found
    })
    .filter(|found| !found.parties.is_empty())
}
