//! The second source: a thread that reads from `/proc` what no perf record tells.
//!
//! It never stops or signals a target, which would make the target's system calls return early.

mod thread_state;

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use offtrace_format::{Descriptor, Pid, Text, Tid};

use crate::anomaly::Oddity;
use crate::capture::Backlog;
use crate::host::cgroup::Cgroup;
use crate::host::patience::{Lock, Patience, TimedOut};
use crate::host::{clock, proc};
use crate::raw::{Batch, Body, Raw, Stamp};
use crate::{Options, Unwind};

/// With this many requests waiting, only those for threads are taken.
const BUSY_QUEUE: usize = 4096;
/// Only a thread that hangs lets this many pile up.
const FULL_QUEUE: usize = 1 << 18;
const MAX_TITLE_BYTES: u64 = 4096;
/// So few that the first is not late when the last has been read.
const MAX_ANSWERS_IN_BATCH: usize = 64;
const MAX_THREADS_TRIED: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// The thread's state and stack.
    Thread,
    /// The process's command line.
    Title,
    /// The process's cgroup.
    Cgroup,
    /// What a descriptor refers to.
    Descriptor(u32),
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
}

impl Prober {
    pub fn spawn(
        options: &Options,
        cgroup: Option<Cgroup>,
        backlog: Backlog,
        batches: Sender<Batch>,
    ) -> io::Result<Self> {
        let (requests, received) = channel();
        let queued = Arc::new(AtomicUsize::new(0));
        let (user_stacks, reads_members) = (options.unwind != Unwind::None, cgroup.is_some());
        let worker = Worker {
            user_stacks,
            cgroup,
            backlog,
            patience: Patience::default(),
            queued: queued.clone(),
        };
        let thread = std::thread::Builder::new().name("record-probe".into());
        thread.spawn(move || worker.run(&received, &batches))?;
        Ok(Self {
            requests,
            unsent: Vec::new(),
            queued,
            reads_titles: options.command_lines,
            reads_members,
        })
    }

    pub fn request(&mut self, pid: Pid, tid: Tid, request: Request) {
        let is_wanted = match request {
            Request::Thread => self.queued.load(Ordering::Relaxed) < FULL_QUEUE,
            _ if self.queued.load(Ordering::Relaxed) >= BUSY_QUEUE => false,
            Request::Title => self.reads_titles,
            Request::Members => self.reads_members,
            Request::Cgroup | Request::Descriptor(_) => true,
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
    user_stacks: bool,
    cgroup: Option<Cgroup>,
    backlog: Backlog,
    patience: Patience,
    queued: Arc<AtomicUsize>,
}

impl Worker {
    fn run(mut self, requests: &Receiver<Vec<Question>>, batches: &Sender<Batch>) {
        for round in requests {
            // Readings that cannot hang are answered together.
            let is_quick = |&(.., request): &Question| matches!(request, Request::Descriptor(_));
            let groups = round.chunk_by(|one, next| is_quick(one) && is_quick(next));
            for questions in groups.flat_map(|group| group.chunks(MAX_ANSWERS_IN_BATCH)) {
                self.queued.fetch_sub(questions.len(), Ordering::Relaxed);
                // Unlike the rings, /proc can wait until the pipeline has caught up.
                while !self.backlog.is_light() {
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
            }
        }
    }

    fn answer(&mut self, (pid, tid, request): Question, batch: &mut Batch) {
        let mut timed_out = |_: TimedOut| batch.oddities.count(Oddity::ProcTimeout);
        let body = match request {
            Request::Thread => {
                thread_state::read(pid, tid, self.user_stacks, &mut self.patience, timed_out)
            }
            Request::Title => self
                .patience
                .run(Lock::Mmap(pid), move || through_any_thread(pid, tid, title))
                .map_err(&mut timed_out)
                .ok()
                .flatten(),
            Request::Cgroup => through_any_thread(pid, tid, cgroup),
            Request::Members => self.cgroup.as_ref().and_then(members),
            Request::Descriptor(number) => Some(descriptor(tid, number)),
        };
        let stamp = Stamp { time: clock::now(), pid, tid, ..Stamp::default() };
        batch.records.extend(body.map(|body| Raw { stamp, body }));
    }
}

/// The thread that was last seen may have ended since, and the others may never run again.
fn through_any_thread(pid: Pid, tid: Tid, read: fn(Tid) -> Option<Body>) -> Option<Body> {
    read(tid).or_else(|| proc::threads(pid).into_iter().take(MAX_THREADS_TRIED).find_map(read))
}

/// It takes the target's mmap lock.
fn title(tid: Tid) -> Option<Body> {
    use io::Read;
    let mut bytes = Vec::new();
    let file = std::fs::File::open(format!("/proc/{tid}/cmdline")).ok()?;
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

fn descriptor(tid: Tid, number: u32) -> Body {
    let since = clock::now();
    let target = std::fs::read_link(format!("/proc/{tid}/fd/{number}")).unwrap_or_default();
    let target = Text::new(target.as_os_str().as_bytes());
    Body::Descriptor(Box::new(Descriptor { since, number, target }))
}
