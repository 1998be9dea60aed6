//! Answers who could end a long wait, from the state of things. That is true also when nothing moves.

mod calls;
mod family;
mod open_files;
mod parties;
mod polls;
mod postgres;
mod tcp_window;

use std::time::Duration;

use offtrace_format::{Blockers, Nanos, Party, Relation, Sighting, State, Text, Tid};
use rustc_hash::FxHashMap;

use super::file_locks;
use super::holders::{FutexOwner, FutexWait, HolderReader};
use super::request::BlockedThread;
use super::runtimes::Runtimes;
use super::searcher::Search;
use super::system_call::{self, SystemCall};
use crate::CommandLines;
use crate::base::anomaly::AnomalyKind;
use crate::base::host::proc::{self, Status};
use crate::base::host::timed_reader::{Lock, TimedOut, TimedReader};
use crate::base::host::{clock, command_line};
use crate::base::masking;
use crate::base::raw::{Batch, Body, Raw, Stamp};
use calls::{Awaited, Direction};
use open_files::WantedLock;
use parties::{Host, blockers, process};
use postgres::PostgresLocks;

const MAX_PARTIES: usize = 32;
/// Only the first few parties of a wait get a command line.
const MAX_TITLES: usize = 4;
const MAX_SIGHTINGS: usize = 1024;
const SIGCHLD_BIT: u64 = 1 << (libc::SIGCHLD - 1);
/// The signals above these are the C library's own, or real-time ones.
const STANDARD_SIGNALS: u64 = (1 << 31) - 1;

enum Answer {
    Found(Blockers),
    /// Not for this descriptor or object.
    Nobody,
    /// Nor for any other wait in this call.
    Never,
}

pub struct BlockerSearch {
    command_lines: CommandLines,
    host: Host,
    holders: HolderReader,
    postgres: PostgresLocks,
    reader: TimedReader,
    /// For each thread that is not recorded: its count of switches, and since when it has had that.
    sightings: FxHashMap<Tid, (u64, Nanos)>,
}

impl Search for BlockerSearch {
    type Question = BlockedThread;
    const THREAD_NAME: &str = "record-blockers";
    const MAX_QUEUED: usize = 1 << 16;
    const MAX_ROUND: usize = 32;
    const BURST: Duration = Duration::from_millis(500);

    fn answer(&mut self, round: &[BlockedThread]) -> Batch {
        let mut batch = Batch::default();
        for waiter in round {
            let (since, BlockedThread { pid, tid, .. }) = (clock::now(), *waiter);
            let Some(status) = proc::status(tid).filter(|of| of.pid == pid && !of.has_exited())
            else {
                continue;
            };
            let Ok(answer) = self.read(waiter, &status) else {
                batch.anomalies.count(AnomalyKind::ProcTimeout);
                continue;
            };
            let sighting = (!waiter.is_recorded).then(|| self.sighting(tid, &status, since));
            let body = match (answer, sighting) {
                (Answer::Found(found), sighting) => {
                    let has_given_up = !found.is_complete && !self.host.is_complete();
                    batch.anomalies.add(AnomalyKind::UnfinishedSearch, has_given_up.into());
                    Body::Blockers(Blockers { since, sighting, ..self.finish(found) }.into())
                }
                (_, sighting @ Some(_)) => Body::Blockers(
                    Blockers { since, sighting, ..blockers(Relation::NONE, "", []) }.into(),
                ),
                (answer, None) => {
                    Body::NoBlockers { since, is_final: matches!(answer, Answer::Never) }
                }
            };
            batch.records.push(Raw {
                stamp: Stamp { time: clock::now(), pid, tid, ..Stamp::default() },
                body,
            });
        }
        batch
    }
}

impl BlockerSearch {
    pub fn new(command_lines: CommandLines, runtimes: Runtimes) -> Self {
        let (host, postgres, reader, sightings) = Default::default();
        Self {
            command_lines,
            host,
            postgres,
            holders: HolderReader::new(runtimes),
            reader,
            sightings,
        }
    }

    fn read(&mut self, waiter: &BlockedThread, status: &Status) -> Result<Answer, TimedOut> {
        let BlockedThread { pid, tid, .. } = *waiter;
        let or_nobody = |found: Option<Blockers>| found.map_or(Answer::Nobody, Answer::Found);
        if let Some(file) = waiter.polled {
            return Ok(or_nobody(self.host.refusers(waiter, file)));
        } else if let Some(tracer) = status.tracer.filter(|_| status.state == State(b't')) {
            return Ok(or_nobody(
                proc::status(tracer).map(|of| blockers(Relation::TRACER, "", [process(of.pid)])),
            ));
        } else if status.state != State::SLEEPING {
            return Ok(Answer::Nobody);
        }
        let read = self.reader.run(Lock::Mmap(pid), move || {
            let (call, function) = (system_call::read(tid)?.1?, proc::wait_channel(tid));
            Some((call, calls::awaited(tid, &call, &function), function.contains("pipe_")))
        })?;
        let Some((call, awaited, sleeps_in_pipe)) = read else { return Ok(Answer::Never) };
        if let Some(found) = self.database_lock(waiter, status)? {
            return Ok(Answer::Found(found));
        }
        let takes_child_signals =
            status.caught_signals & SIGCHLD_BIT != 0 || call.number == libc::SYS_rt_sigtimedwait;
        let children = |host: &mut Host| {
            let found = takes_child_signals.then(|| host.children(waiter, None)).flatten();
            found.map_or(Answer::Never, |found| {
                Answer::Found(Blockers { is_exclusive: false, ..found })
            })
        };
        Ok(match awaited {
            Awaited::Child(wanted) => or_nobody(self.host.children(waiter, wanted)),
            Awaited::Signal => children(&mut self.host),
            Awaited::Transfer(number, direction) => {
                or_nobody(self.host.other_end(waiter, (number, direction), sleeps_in_pipe).map(
                    |found| {
                        // A signal's handler may write to the process's own pipe.
                        let is_own = found.parties.iter().any(|party| party.pid == pid);
                        let may_wake_itself =
                            is_own && status.caught_signals & STANDARD_SIGNALS != 0;
                        Blockers { is_exclusive: found.is_exclusive && !may_wake_itself, ..found }
                    },
                ))
            }
            Awaited::Poll(descriptors, is_endless) => {
                polls::poll(&mut self.host, waiter, &descriptors, is_endless)
                    .map_or_else(|| children(&mut self.host), Answer::Found)
            }
            Awaited::Epoll(descriptors) => polls::epoll(&mut self.host, waiter, &descriptors)
                .map_or_else(|| children(&mut self.host), Answer::Found),
            Awaited::FifoOpen(path, direction) => {
                let relation = if direction == Direction::Read {
                    Relation::FIFO_WRITER
                } else {
                    Relation::FIFO_READER
                };
                Answer::Found(Blockers { is_exclusive: false, ..blockers(relation, path, []) })
            }
            Awaited::FileLock => or_nobody(self.file_lock(waiter, call)?),
            Awaited::Futex => match self.holders.futex_wait((pid, tid), &call, &mut self.reader)? {
                Some(wait) => or_nobody(owner(wait)),
                None => Answer::Never,
            },
            Awaited::Other => Answer::Never,
        })
    }

    fn database_lock(
        &mut self,
        waiter: &BlockedThread,
        status: &Status,
    ) -> Result<Option<Blockers>, TimedOut> {
        let (BlockedThread { pid, tid, .. }, own_pid) = (*waiter, status.own_pid);
        if !proc::comm(tid)
            .is_some_and(|comm| matches!(comm.as_bytes(), b"postgres" | b"postmaster"))
        {
            return Ok(None);
        }
        let mut locks = std::mem::take(&mut self.postgres);
        let sessions;
        (sessions, self.postgres) =
            self.reader.run(Lock::Mmap(pid), move || (locks.blockers(tid, own_pid), locks))?;
        let parties = Vec::from_iter(
            sessions
                .into_iter()
                .flatten()
                .filter_map(|id| self.holders.neighbour(pid, id))
                .map(process),
        );
        // The server breaks its own deadlocks, and a lock can have a timeout.
        Ok((!parties.is_empty()).then(|| Blockers {
            is_exclusive: false,
            ..blockers(Relation::DATABASE_LOCK, "", parties)
        }))
    }

    fn file_lock(
        &mut self,
        waiter: &BlockedThread,
        call: SystemCall,
    ) -> Result<Option<Blockers>, TimedOut> {
        let (Some(number), tid) = (file_locks::awaited_descriptor(&call), waiter.tid) else {
            return Ok(None);
        };
        let wanted = self.reader.run(Lock::Mmap(waiter.pid), move || WantedLock::of(tid, &call))?;
        Ok(wanted.and_then(|wanted| self.host.lock_holders(waiter, number, wanted)))
    }

    /// Bounds the list, masks the path, and adds command lines.
    fn finish(&mut self, mut found: Blockers) -> Blockers {
        found.is_complete &= found.parties.len() <= MAX_PARTIES;
        found.parties.truncate(MAX_PARTIES);
        let policy = self.command_lines;
        if !matches!(
            found.relation,
            Relation::JAVA_MONITOR | Relation::JAVA_LOCK | Relation::RUNTIME_LOCK
        ) {
            found.object = masking::stored_path(found.object.as_bytes(), policy);
        }
        let processes = found
            .parties
            .iter_mut()
            .filter(|party| party.is_process && policy != CommandLines::Omitted);
        for party in processes.take(MAX_TITLES) {
            let tid = party.tid;
            let words = self.reader.run(Lock::Mmap(party.pid), move || command_line::read(tid));
            party.title = words
                .ok()
                .flatten()
                .map(|words| masking::stored(&words, policy))
                .unwrap_or_default();
        }
        found
    }

    /// `status` was read from `since` on.
    fn sighting(&mut self, tid: Tid, status: &Status, since: Nanos) -> Sighting {
        if self.sightings.len() >= MAX_SIGHTINGS {
            self.sightings.clear();
        }
        let last = self.sightings.entry(tid).or_insert((status.switches, since));
        if last.0 != status.switches || status.state == State::RUNNABLE {
            *last = (status.switches, since);
        }
        let function = Text::new(proc::wait_channel(tid));
        Sighting {
            state: status.state.0,
            function,
            asleep_since: last.1,
            thread_count: status.thread_count,
        }
    }
}

fn owner(FutexWait { relation, owner, object }: FutexWait) -> Option<Blockers> {
    let thread = |pid, tid| Party { tid, is_process: false, ..process(pid) };
    let party = match owner {
        FutexOwner::Nobody => return None,
        FutexOwner::Living(pid, tid) => thread(pid, tid),
        FutexOwner::Gone(tid) => {
            Party { is_gone: true, ..thread(Default::default(), tid.unwrap_or_default()) }
        }
    };
    Some(blockers(relation, object.as_bytes(), [party]))
}
