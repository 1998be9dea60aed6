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
use crate::host::clock;
use crate::host::patience::{Lock, Patience, TimedOut};
use crate::raw::{Batch, Body, Raw, Stamp};

/// With this many requests waiting, only those for threads are taken.
const BUSY_QUEUE: usize = 4096;
const MAX_TITLE_BYTES: u64 = 4096;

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
}

/// Dropping it ends the thread, without waiting for a read that may hang.
pub struct Prober {
    requests: Sender<(Pid, Tid, Request)>,
    queued: Arc<AtomicUsize>,
}

impl Prober {
    pub fn spawn(user_stacks: bool, backlog: Backlog, batches: Sender<Batch>) -> io::Result<Self> {
        let (requests, received) = channel();
        let queued = Arc::new(AtomicUsize::new(0));
        let worker =
            Worker { user_stacks, backlog, patience: Patience::default(), queued: queued.clone() };
        let thread = std::thread::Builder::new().name("record-probe".into());
        thread.spawn(move || worker.run(&received, &batches))?;
        Ok(Self { requests, queued })
    }

    pub fn request(&self, pid: Pid, tid: Tid, request: Request) {
        if request == Request::Thread || self.queued.load(Ordering::Relaxed) < BUSY_QUEUE {
            self.queued.fetch_add(1, Ordering::Relaxed);
            // The thread only ends when the recording has.
            let _ = self.requests.send((pid, tid, request));
        }
    }
}

struct Worker {
    user_stacks: bool,
    backlog: Backlog,
    patience: Patience,
    queued: Arc<AtomicUsize>,
}

impl Worker {
    fn run(mut self, requests: &Receiver<(Pid, Tid, Request)>, batches: &Sender<Batch>) {
        for (pid, tid, request) in requests {
            self.queued.fetch_sub(1, Ordering::Relaxed);
            // Unlike the rings, /proc can wait until the pipeline has caught up.
            while !self.backlog.is_light() {
                std::thread::sleep(Duration::from_millis(5));
                if batches.send(Batch::default()).is_err() {
                    return;
                }
            }
            let mut batch = Batch::default();
            let mut timed_out = |_: TimedOut| batch.oddities.count(Oddity::ProcTimeout);
            let body = match request {
                Request::Thread => {
                    thread_state::read(pid, tid, self.user_stacks, &mut self.patience, timed_out)
                }
                Request::Title => self
                    .patience
                    .run(Lock::Mmap(pid), move || title(tid))
                    .map_err(&mut timed_out)
                    .ok()
                    .flatten(),
                Request::Cgroup => cgroup(tid),
                Request::Descriptor(number) => Some(descriptor(tid, number)),
            };
            let stamp = Stamp { time: clock::now(), pid, tid, ..Stamp::default() };
            batch.records.extend(body.map(|body| Raw { stamp, body }));
            self.backlog.add(batch.records.iter().map(Raw::weight_bytes).sum());
            if batches.send(batch).is_err() {
                return;
            }
        }
    }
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
    crate::host::proc::cgroup(tid).map(Body::Cgroup)
}

fn descriptor(tid: Tid, number: u32) -> Body {
    let since = clock::now();
    let target = std::fs::read_link(format!("/proc/{tid}/fd/{number}")).unwrap_or_default();
    let target = Text::new(target.as_os_str().as_bytes());
    Body::Descriptor(Box::new(Descriptor { since, number, target }))
}
