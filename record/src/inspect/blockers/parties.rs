//! Finds the processes that a blocked thread depends on: children, other ends, and holders of file locks.

use offtrace_format::{Blockers, Nanos, Party, Pid, Relation, Text};

use super::calls::Direction;
use super::family::{self, Children};
use super::open_files::{DescriptorInfo, WantedLock};
use super::tcp_window;
use crate::base::host::clock;
use crate::base::host::proc::{self, Status};
use crate::base::raw::LockedFile;
use crate::base::socket::socket_inode;
use crate::inspect::descriptor_index::{DescriptorIndex, OpenFile};
use crate::inspect::file_locks::{self, LockKind, LockLine};
use crate::inspect::request::BlockedThread;
use crate::inspect::sockets::unix_peers::UnixPeers;

/// What is known of the host is read again after this many times what that took, if it is needed.
const INDEX_LIFE_FACTOR: u64 = 200;
/// Where nothing names a locked file, so many descriptors are asked for their locks.
const MAX_ASKED_DESCRIPTORS: usize = 1 << 14;

/// What is known of all processes.
#[derive(Default)]
pub struct Host {
    descriptors: DescriptorIndex,
    children: Children,
}

pub fn process(pid: Pid) -> Party {
    Party {
        tid: pid.leader(),
        pid,
        is_process: true,
        is_heir: false,
        is_gone: false,
        title: Text::default(),
    }
}

/// With all of its parties, and no other way to end.
pub fn blockers(
    relation: Relation,
    object: impl AsRef<[u8]>,
    parties: impl IntoIterator<Item = Party>,
) -> Blockers {
    let mut parties = Vec::from_iter(parties);
    parties.sort_by_key(|party| party.tid);
    parties.dedup_by_key(|party| party.tid);
    let (since, object) = (Nanos::ZERO, Text::new(object));
    Blockers {
        since,
        relation,
        object,
        parties,
        is_exclusive: true,
        is_complete: true,
        sighting: None,
    }
}

impl Host {
    /// The last search of all descriptors was not given up.
    pub fn is_complete(&self) -> bool {
        self.descriptors.is_complete || self.descriptors.read_at == Nanos::ZERO
    }

    /// `wanted` is the id of one child, as its parent knows it.
    pub fn children(&mut self, waiter: &BlockedThread, wanted: Option<Pid>) -> Option<Blockers> {
        if self.children.read_at < waiter.since {
            self.children = Children::search();
        }
        let is_wanted =
            |child: &Status| wanted.is_none_or(|id| id == child.pid || id == child.own_pid);
        let children =
            self.children.of(waiter.pid).filter(is_wanted).map(|child| process(child.pid));
        Some(blockers(Relation::CHILD, "", children)).filter(|found| !found.parties.is_empty())
    }

    fn holders(&mut self, waiter: &BlockedThread, target: &[u8]) -> Vec<OpenFile> {
        self.refresh_descriptors(waiter);
        self.descriptors.holders(target).collect()
    }

    fn refresh_descriptors(&mut self, waiter: &BlockedThread) {
        let index = &self.descriptors;
        let is_old =
            clock::now() - index.read_at > Nanos(index.cost.0.saturating_mul(INDEX_LIFE_FACTOR));
        if index.read_at < waiter.since || is_old {
            self.descriptors = DescriptorIndex::search(waiter.pid);
        }
    }

    /// `None` unless the descriptor is a pipe or a connected Unix socket. Only a thread that sleeps
    /// in the pipe's own code tells a FIFO from a file.
    pub fn other_end(
        &mut self,
        waiter: &BlockedThread,
        (number, direction): (u32, Direction),
        sleeps_in_pipe: bool,
    ) -> Option<Blockers> {
        let (target, reads) =
            (proc::descriptor_target(waiter.tid, number)?, direction == Direction::Read);
        let is_anonymous = target.starts_with(b"pipe:");
        let lineage = family::lineage(waiter.pid);
        let party = |file: OpenFile, is_inherited: bool| {
            let is_orphan = || family::is_orphan(&family::lineage(file.pid), &lineage, number == 0);
            Party { is_heir: reads && is_inherited && is_orphan(), ..process(file.pid) }
        };
        let found = if let Some(inode) = socket_inode(&target) {
            let peers = UnixPeers::open(waiter.tid).ok()?;
            if !reads && peers.of(inode).is_none() {
                return tcp_window::is_closed(waiter.tid, inode).then(|| Blockers {
                    is_exclusive: false,
                    ..blockers(Relation::TCP_WINDOW, &target, [])
                });
            }
            let (peer, is_of_pair) =
                (format!("socket:[{}]", peers.of(inode)?), peers.is_of_pair(inode));
            let parties = self
                .holders(waiter, peer.as_bytes())
                .into_iter()
                .map(|file| party(file, is_of_pair));
            blockers(
                if reads { Relation::SOCKET_DATA } else { Relation::SOCKET_ROOM },
                &target,
                parties,
            )
        } else if is_anonymous || sleeps_in_pipe {
            // A writer may poll its own end, to learn when the reader has gone.
            let own =
                DescriptorInfo::read(waiter.tid, number).filter(|own| own.can_read || !reads)?;
            let is_other_end = |file: &OpenFile| {
                DescriptorInfo::read(file.pid.leader(), file.descriptor).is_some_and(|info| {
                    info.inode == own.inode && if reads { info.can_write } else { info.can_read }
                })
            };
            let ends = self.holders(waiter, &target).into_iter().filter(is_other_end);
            let parties = ends.map(|file| party(file, is_anonymous));
            let found = blockers(
                if reads { Relation::PIPE_DATA } else { Relation::PIPE_ROOM },
                &target,
                parties,
            );
            // Anybody may yet open a FIFO.
            Blockers { is_exclusive: is_anonymous, ..found }
        } else {
            return None;
        };
        // An end that nobody had would have ended the wait. It is in a process that cannot be seen.
        Some(Blockers {
            is_complete: self.descriptors.is_complete && !found.parties.is_empty(),
            ..found
        })
    }

    pub fn lock_holders(
        &mut self,
        waiter: &BlockedThread,
        number: u32,
        wanted: WantedLock,
    ) -> Option<Blockers> {
        let (path, own) = (
            proc::descriptor_target(waiter.tid, number)?,
            DescriptorInfo::read(waiter.tid, number)?,
        );
        let holder = |file: OpenFile| {
            let is_same = wanted.kind != LockKind::Posix
                && (file.pid, file.descriptor) == (waiter.pid, number);
            let info = DescriptorInfo::read(file.pid.leader(), file.descriptor)
                .filter(|of| of.inode == own.inode && !is_same)?;
            info.locks
                .iter()
                .find(|held| wanted.is_refused_by(held, waiter.pid))
                .map(|held| holder(file.pid, held))
        };
        let found = blockers(
            Relation::FILE_LOCK,
            &path,
            self.holders(waiter, &path).into_iter().filter_map(holder),
        );
        Some(Blockers { is_complete: self.descriptors.is_complete, ..found })
    }

    /// A thread that polls may have closed the file, and the bytes that it wants are not known. So a
    /// lock for writing is taken to be in its way, if there is one.
    pub fn refusers(&mut self, waiter: &BlockedThread, file: LockedFile) -> Option<Blockers> {
        let is_others = |held: &LockLine| {
            held.file == file && (held.kind, held.pid) != (LockKind::Posix, Some(waiter.pid))
        };
        let held = Vec::from_iter(file_locks::held_locks().filter(is_others));
        let has_writer = held.is_empty() || held.iter().any(|held| held.is_exclusive);
        let holding = |pid: Pid, number| {
            let locks = DescriptorInfo::read(pid.leader(), number)?.locks;
            let held =
                locks.iter().find(|held| is_others(held) && held.is_exclusive == has_writer)?;
            Some((holder(pid, held), proc::descriptor_target(pid.leader(), number)?))
        };
        let takers = held.iter().filter_map(|held| held.pid);
        let of_takers =
            takers.flat_map(|pid| proc::descriptors(pid).map(move |number| (pid, number)));
        let mut found = Vec::from_iter(
            of_takers.take(MAX_ASKED_DESCRIPTORS).filter_map(|(pid, number)| holding(pid, number)),
        );
        if found.is_empty() {
            self.refresh_descriptors(waiter);
            let all = self.descriptors.all().take(MAX_ASKED_DESCRIPTORS);
            found.extend(all.filter_map(|file| holding(file.pid, file.descriptor)));
        }
        let path = found.first()?.1.clone();
        // It may give up at any try.
        Some(Blockers {
            is_exclusive: false,
            ..blockers(Relation::FILE_LOCK, path, found.into_iter().map(|(party, _)| party))
        })
    }
}

fn holder(pid: Pid, held: &LockLine) -> Party {
    let has_ended = |taker: Pid| proc::identify(taker.leader()).is_none();
    Party {
        is_heir: held.kind == LockKind::Flock && held.pid.is_none_or(has_ended),
        ..process(pid)
    }
}
