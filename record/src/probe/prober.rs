//! A thread that answers questions about the targets, in the order that they were asked.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use offtrace_format::{Descriptor, Pid, Text, Tid};

use super::freezer::Freezer;
use super::holders::HolderReader;
use super::quotas::QuotaReader;
use super::system_call;
use super::thread_state::{Reach, ThreadReader};
use crate::anomaly::{Anomalies, AnomalyKind};
use crate::backlog::Backlog;
use crate::host::cgroup::Cgroup;
use crate::host::timed_reader::{Lock, TimedOut, TimedReader};
use crate::host::{clock, privilege, proc};
use crate::raw::{Batch, Body, Raw, Stamp};
use crate::runtimes::Runtimes;
use crate::{Options, Unwind};

/// With this many requests waiting, only those for threads are taken.
const BUSY_QUEUE: usize = 4096;
/// Only a thread that hangs lets this many pile up.
const FULL_QUEUE: usize = 1 << 18;
const MAX_TITLE_BYTES: u64 = 4096;
/// So few that the first is not late when the last has been read.
const MAX_ANSWERS_IN_BATCH: usize = 32;
const MAX_THREADS_TRIED: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// The thread's state and stack, and the holder of the lock that it is blocked on.
    Thread,
    /// The state and stack alone.
    Stack(Reach),
    /// The interpreted functions of a thread that runs.
    Running,
    /// The holder alone.
    Holder,
    /// The state and stack of each of the process's threads.
    Threads,
    /// Whether the version 1 freezer holds the process.
    Freezer,
    /// What the process itself calls its threads.
    InnerTids,
    /// The process's command line.
    Title,
    /// The process's cgroup.
    Cgroup,
    /// The CPU quotas that the thread is under.
    Quotas,
    /// What a descriptor refers to.
    Descriptor(u32),
    /// The same, with the inode number of its file.
    File(u32),
    /// The threads of the recorded cgroup, if there is one.
    Members,
}

type Question = (Pid, Tid, Request);

/// Dropping it ends the thread, without waiting for a read that may hang.
pub struct Prober {
    requests: Sender<Vec<Question>>,
    /// Waking the thread for each would cost more than the readings do.
    unsent: Vec<Question>,
    queued: Arc<AtomicUsize>,
    reads_titles: bool,
    reads_members: bool,
    has_freezer: bool,
}

impl Prober {
    pub fn spawn(
        options: &Options,
        cgroup: Option<Cgroup>,
        runtimes: Runtimes,
        backlog: Backlog,
        batches: Sender<Batch>,
    ) -> io::Result<Self> {
        Self::spawn_with(options, cgroup, runtimes, backlog, batches, || ())
    }

    /// For waits that may be over in a moment.
    pub fn spawn_urgent(
        options: &Options,
        runtimes: Runtimes,
        backlog: Backlog,
        batches: Sender<Batch>,
    ) -> io::Result<Self> {
        Self::spawn_with(
            options,
            None,
            runtimes,
            backlog,
            batches,
            privilege::raise_thread_priority,
        )
    }

    fn spawn_with(
        options: &Options,
        cgroup: Option<Cgroup>,
        runtimes: Runtimes,
        backlog: Backlog,
        batches: Sender<Batch>,
        prepare: fn(),
    ) -> io::Result<Self> {
        let (requests, received) = channel();
        let queued = Arc::new(AtomicUsize::new(0));
        let (reads_titles, reads_members) = (options.command_lines, cgroup.is_some());
        let freezer = Freezer::find();
        let has_freezer = freezer.is_some();
        let worker = Worker {
            freezer,
            threads: ThreadReader::new(options.unwind != Unwind::None, runtimes),
            holders: HolderReader::default(),
            quotas: None,
            cgroup,
            backlog,
            reader: TimedReader::default(),
            queued: queued.clone(),
        };
        std::thread::Builder::new().name("record-probe".into()).spawn(move || {
            prepare();
            worker.run(&received, &batches);
        })?;
        Ok(Self { requests, unsent: Vec::new(), queued, reads_titles, reads_members, has_freezer })
    }

    pub fn has_open_requests(&self) -> bool {
        self.queued.load(Ordering::Relaxed) > 0
    }

    pub fn request(&mut self, pid: Pid, tid: Tid, request: Request) {
        let is_wanted = match request {
            Request::Thread | Request::Stack(_) => self.queued.load(Ordering::Relaxed) < FULL_QUEUE,
            _ if self.queued.load(Ordering::Relaxed) >= BUSY_QUEUE => false,
            Request::Title => self.reads_titles,
            Request::Members => self.reads_members,
            Request::Freezer => self.has_freezer,
            _ => true,
        };
        if is_wanted {
            self.queued.fetch_add(1, Ordering::Relaxed);
            self.unsent.push((pid, tid, request));
        }
    }

    pub fn send_requests(&mut self) {
        if !self.unsent.is_empty() {
            // The thread only ends when the recording has.
            let _ = self.requests.send(std::mem::take(&mut self.unsent));
        }
    }
}

struct Worker {
    freezer: Option<Freezer>,
    threads: ThreadReader,
    holders: HolderReader,
    quotas: Option<QuotaReader>,
    cgroup: Option<Cgroup>,
    backlog: Backlog,
    reader: TimedReader,
    queued: Arc<AtomicUsize>,
}

impl Worker {
    fn run(mut self, requests: &Receiver<Vec<Question>>, batches: &Sender<Batch>) {
        for round in requests {
            let round = self.spell_out(round);
            // Readings that cannot hang are answered together.
            let is_quick = |&(.., request): &Question| {
                matches!(
                    request,
                    Request::Descriptor(_)
                        | Request::File(_)
                        | Request::Cgroup
                        | Request::Quotas
                        | Request::Freezer
                )
            };
            // So are one process's stacks, which hang together or not at all.
            let is_stack = |question: &Question| matches!(question.2, Request::Stack(_));
            let groups = round.chunk_by(|one, next| {
                is_quick(one) && is_quick(next)
                    || is_stack(one) && is_stack(next) && one.0 == next.0
            });
            for questions in groups.flat_map(|group| group.chunks(MAX_ANSWERS_IN_BATCH)) {
                // Unlike the rings, /proc can wait until the pipeline has caught up.
                while !self.backlog.level().is_light() {
                    std::thread::sleep(Duration::from_millis(5));
                    if Arc::strong_count(&self.queued) == 1 {
                        return;
                    }
                }
                let mut batch = Batch::default();
                questions.iter().for_each(|&question| self.answer(question, &mut batch));
                self.backlog.add(batch.records.iter().map(Raw::weight_bytes).sum());
                if batches.send(batch).is_err() {
                    return;
                }
                self.queued.fetch_sub(questions.len(), Ordering::Relaxed);
            }
        }
    }

    /// Turns a question about all of a process's threads into one for each.
    fn spell_out(&self, mut round: Vec<Question>) -> Vec<Question> {
        let is_about_all = |&&(.., request): &&Question| request == Request::Threads;
        let each = |&(pid, ..): &Question| {
            proc::threads(pid).into_iter().map(move |tid| (pid, tid, Request::Thread))
        };
        let questions: Vec<_> = round.iter().filter(is_about_all).flat_map(each).collect();
        self.queued.fetch_add(questions.len(), Ordering::Relaxed);
        round.extend(questions);
        round
    }

    fn answer(&mut self, (pid, tid, request): Question, batch: &mut Batch) {
        let mut anomalies = Anomalies::default();
        let mut timed_out = |_: TimedOut| batch.anomalies.count(AnomalyKind::ProcTimeout);
        let mut push = |body| {
            let stamp = Stamp { time: clock::now(), pid, tid, ..Stamp::default() };
            batch.records.push(Raw { stamp, body });
        };
        let since = clock::now();
        let body = match request {
            Request::Thread | Request::Holder => {
                let call = if request == Request::Thread {
                    let read = self.threads.read(
                        (pid, tid),
                        Reach::Near,
                        &mut self.reader,
                        &mut anomalies,
                    );
                    read.and_then(|(state, call)| {
                        push(state);
                        call
                    })
                } else {
                    let read = self.reader.run(Lock::Exec(pid), move || system_call::read(tid)?.1);
                    read.map_err(&mut timed_out).ok().flatten()
                };
                let read = |call| self.holders.read((pid, tid), (since, &call), &mut self.reader);
                call.map(read).and_then(|read| read.map_err(timed_out).ok())
            }
            Request::Stack(reach) => {
                let read = self.threads.read((pid, tid), reach, &mut self.reader, &mut anomalies);
                read.map(|(state, _)| state)
            }
            Request::Running => {
                self.threads.read_running((pid, tid), &mut self.reader, &mut anomalies)
            }
            Request::Threads => None,
            Request::Freezer => {
                self.freezer.as_ref().and_then(|of| of.holds(tid)).map(Body::Frozen)
            }
            Request::InnerTids => self.holders.inner_tids(pid),
            Request::Title => self
                .reader
                .run(Lock::Mmap(pid), move || through_any_thread(pid, tid, title))
                .map_err(&mut timed_out)
                .ok()
                .flatten(),
            Request::Cgroup => through_any_thread(pid, tid, cgroup),
            Request::Quotas => self.quotas.get_or_insert_with(QuotaReader::new).read(tid),
            Request::Members => self.cgroup.as_ref().and_then(members),
            Request::Descriptor(number) => Some(Body::Descriptor(descriptor(tid, number), None)),
            Request::File(number) => {
                Some(Body::Descriptor(descriptor(tid, number), proc::inode(tid, number)))
            }
        };
        body.into_iter().for_each(push);
        batch.anomalies.absorb(&mut anomalies);
    }
}

/// The thread that was last seen may have ended since, and the others may never run again.
fn through_any_thread(pid: Pid, tid: Tid, read: fn(Tid) -> Option<Body>) -> Option<Body> {
    read(tid).or_else(|| proc::threads(pid).into_iter().take(MAX_THREADS_TRIED).find_map(read))
}

/// It takes the target's mmap lock.
fn title(tid: Tid) -> Option<Body> {
    let mut bytes = Vec::new();
    let file = File::open(format!("/proc/{tid}/cmdline")).ok()?;
    file.take(MAX_TITLE_BYTES).read_to_end(&mut bytes).ok()?;
    bytes.iter_mut().filter(|byte| **byte == 0).for_each(|byte| *byte = b' ');
    let title = bytes.trim_ascii_end();
    (!title.is_empty()).then(|| Body::Title(Text::new(title)))
}

fn cgroup(tid: Tid) -> Option<Body> {
    proc::cgroup(tid).map(Body::Cgroup)
}

fn members(cgroup: &Cgroup) -> Option<Body> {
    let since = clock::now();
    Some(Body::Members { since, tids: cgroup.threads()?.into() })
}

fn descriptor(tid: Tid, number: u32) -> Box<Descriptor> {
    let since = clock::now();
    let target = std::fs::read_link(format!("/proc/{tid}/fd/{number}")).unwrap_or_default();
    let target = Text::new(target.as_os_str().as_bytes());
    Box::new(Descriptor { since, number, target })
}
