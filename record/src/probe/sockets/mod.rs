//! A thread that finds the ends of sockets, and the processes at their other ends. On a busy host
//! the kernel's lists are slow to read, so no other question waits behind these.

mod owners;
mod table;
mod unix_peers;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use offtrace_format::{Pid, Socket, Tid};
use rustc_hash::FxHashMap;

use crate::backlog::Backlog;
use crate::host::{clock, proc};
use crate::raw::{Batch, Body, Raw, Stamp};
use crate::socket::SocketEnds;
use owners::Owners;
use table::SocketTable;

const MAX_QUEUED: usize = 4096;
/// The thread rests this many times as long as it has worked, once it has used up the burst.
const REST_FACTOR: u32 = 100;
const BURST: Duration = Duration::from_secs(10);
const LEAST_REST: Duration = Duration::from_millis(5);

/// Returns the ends that the capture has noted for an inode.
pub type Noted = Box<dyn Fn(u64) -> Option<SocketEnds>>;

struct Question {
    pid: Pid,
    tid: Tid,
    inode: u64,
    ends: Option<SocketEnds>,
}

pub struct SocketProber {
    noted: Noted,
    questions: Sender<Question>,
    queued: Arc<AtomicUsize>,
}

impl SocketProber {
    pub fn spawn(noted: Noted, backlog: Backlog, batches: Sender<Batch>) -> io::Result<Self> {
        let ((questions, received), queued) = (channel(), Arc::new(AtomicUsize::new(0)));
        let worker = Worker { backlog, batches, queued: queued.clone(), owners: Owners::default() };
        std::thread::Builder::new()
            .name("record-sockets".into())
            .spawn(move || worker.run(&received))?;
        Ok(Self { noted, questions, queued })
    }

    pub fn has_open_requests(&self) -> bool {
        self.queued.load(Ordering::Relaxed) > 0
    }

    pub fn look_up(&self, pid: Pid, tid: Tid, inode: u64) -> Option<Socket> {
        let ends = (self.noted)(inode);
        let known = ends.as_ref().map(|ends| ends.describe(inode, None));
        if ends.as_ref().is_none_or(SocketEnds::may_be_local)
            && self.queued.load(Ordering::Relaxed) < MAX_QUEUED
        {
            self.queued.fetch_add(1, Ordering::Relaxed);
            // The thread only ends when the recording has.
            let _ = self.questions.send(Question { pid, tid, inode, ends });
        }
        known
    }
}

struct Worker {
    backlog: Backlog,
    batches: Sender<Batch>,
    queued: Arc<AtomicUsize>,
    owners: Owners,
}

impl Worker {
    fn run(mut self, questions: &Receiver<Question>) {
        let mut rested_at = Instant::now();
        while let Ok(first) = questions.recv() {
            let round: Vec<_> = std::iter::once(first).chain(questions.try_iter()).collect();
            let (began, worked) = (Instant::now(), clock::thread_time());
            let batch = self.answer(&round);
            self.backlog.add(batch.records.iter().map(Raw::weight_bytes).sum());
            if self.batches.send(batch).is_err() {
                return;
            }
            self.queued.fetch_sub(round.len(), Ordering::Relaxed);
            rested_at = rested_at.max(began) + (clock::thread_time() - worked) * REST_FACTOR;
            let debt = rested_at.saturating_duration_since(Instant::now() + BURST);
            std::thread::sleep(debt.max(LEAST_REST));
        }
    }

    /// Each network namespace's lists are read once for the round.
    fn answer(&mut self, round: &[Question]) -> Batch {
        let mut tables: FxHashMap<PathBuf, SocketTable> = FxHashMap::default();
        let mut sockets = Vec::new();
        self.owners.begin_round();
        for question in round {
            let Question { pid, tid, inode, .. } = *question;
            let namespace =
                |tid| Some((tid, std::fs::read_link(proc::network_namespace(tid)).ok()?));
            let Some((tid, namespace)) = namespace(tid).or_else(|| namespace(pid.leader())) else {
                continue;
            };
            let table = tables.entry(namespace).or_insert_with(|| SocketTable::new(tid));
            let Some(ends) = question.ends.clone().or_else(|| table.ends(inode)) else { continue };
            let peer = table.other_ends(inode, &ends).find_map(|end| self.owners.find(end, pid));
            if peer.is_some() || question.ends.is_none() {
                sockets.push((pid, ends.describe(inode, peer)));
            }
        }
        let time = clock::now();
        let record = |(pid, socket): (Pid, Socket)| Raw {
            stamp: Stamp { time, pid, tid: pid.leader(), ..Stamp::default() },
            body: Body::Socket(socket.into()),
        };
        Batch { records: sockets.into_iter().map(record).collect(), ..Batch::default() }
    }
}
