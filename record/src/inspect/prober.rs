//! A thread that answers questions about the targets, in the order that they were asked.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use offtrace_format::{Descriptor, Nanos, Pid, Tid};

use super::devices::Devices;
use super::freezer::Freezer;
use super::holders::HolderReader;
use super::quotas::QuotaReader;
use super::request::{Asked, Question, Reach};
use super::system_call;
use super::thread_state::ThreadReader;
use crate::base::anomaly::{Anomalies, AnomalyKind};
use crate::base::host::cgroup::Cgroup;
use crate::base::host::containers::Containers;
use crate::base::host::timed_reader::{Lock, TimedOut, TimedReader};
use crate::base::host::{clock, command_line, privilege, proc};
use crate::base::masking;
use crate::base::raw::{Batch, Body, Raw, Stamp};
use crate::inspect::runtimes::Runtimes;
use crate::source::backlog::Backlog;
use crate::{CommandLines, Options, Unwind};

/// With this many requests waiting, only those for threads are taken.
const BUSY_QUEUE: usize = 4096;
/// Only a thread that hangs lets this many pile up.
const FULL_QUEUE: usize = 1 << 18;
/// So few that the first is not late when the last has been read.
const MAX_ANSWERS_IN_BATCH: usize = 32;
/// A running thread has moved on too far by then for its functions to be put into the sample.
const MAX_SAMPLE_AGE: Nanos = Nanos::from_millis(2);
const MAX_THREADS_TRIED: usize = 4;

/// Dropping it ends the thread, without waiting for a read that may hang.
pub struct Prober {
    requests: Sender<Vec<Asked>>,
    pub queued: Arc<AtomicUsize>,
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
        let reads_titles = options.command_lines != CommandLines::Omitted;
        let reads_members = cgroup.is_some();
        let freezer = Freezer::find();
        let has_freezer = freezer.is_some();
        let worker = Worker {
            freezer,
            threads: ThreadReader::new(options.unwind != Unwind::None, runtimes.clone()),
            holders: HolderReader::new(runtimes),
            quotas: None,
            containers: Containers::default(),
            devices: Devices::default(),
            command_lines: options.command_lines,
            cgroup,
            backlog,
            reader: TimedReader::default(),
            queued: queued.clone(),
        };
        std::thread::Builder::new().name("record-probe".into()).spawn(move || {
            prepare();
            worker.run(&received, &batches);
        })?;
        Ok(Self { requests, queued, reads_titles, reads_members, has_freezer })
    }

    /// They go together, because waking the thread for each would cost more than the readings do.
    pub fn ask(&self, mut questions: Vec<Asked>) {
        let mut queued = self.queued.load(Ordering::Relaxed);
        questions.retain(|&(.., question)| {
            let is_wanted = match question {
                Question::Thread | Question::Stack(_) => queued < FULL_QUEUE,
                _ if queued >= BUSY_QUEUE => false,
                Question::Title => self.reads_titles,
                Question::Members => self.reads_members,
                Question::Freezer => self.has_freezer,
                _ => true,
            };
            queued += usize::from(is_wanted);
            is_wanted
        });
        if !questions.is_empty() {
            self.queued.fetch_add(questions.len(), Ordering::SeqCst);
            // The thread only ends when the recording has.
            let _ = self.requests.send(questions);
        }
    }
}

struct Worker {
    freezer: Option<Freezer>,
    threads: ThreadReader,
    holders: HolderReader,
    quotas: Option<QuotaReader>,
    containers: Containers,
    devices: Devices,
    command_lines: CommandLines,
    cgroup: Option<Cgroup>,
    backlog: Backlog,
    reader: TimedReader,
    queued: Arc<AtomicUsize>,
}

impl Worker {
    fn run(mut self, requests: &Receiver<Vec<Asked>>, batches: &Sender<Batch>) {
        for round in requests {
            let round = self.spell_out(round);
            // Readings that cannot hang are answered together.
            let is_quick = |&(.., request): &Asked| {
                matches!(
                    request,
                    Question::Descriptor(_)
                        | Question::File(_)
                        | Question::Cgroup
                        | Question::Quotas
                        | Question::Freezer
                )
            };
            // So are one process's stacks, which hang together or not at all.
            let is_stack = |question: &Asked| matches!(question.2, Question::Stack(_));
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
    fn spell_out(&self, mut round: Vec<Asked>) -> Vec<Asked> {
        let is_about_all = |&&(.., request): &&Asked| request == Question::Threads;
        let each = |&(pid, ..): &Asked| {
            proc::threads(pid).into_iter().map(move |tid| (pid, tid, Question::Thread))
        };
        let questions: Vec<_> = round.iter().filter(is_about_all).flat_map(each).collect();
        self.queued.fetch_add(questions.len(), Ordering::Relaxed);
        round.extend(questions);
        round
    }

    fn answer(&mut self, (pid, tid, request): Asked, batch: &mut Batch) {
        let mut anomalies = Anomalies::default();
        let mut timed_out = |_: TimedOut| batch.anomalies.count(AnomalyKind::ProcTimeout);
        let mut push = |body| {
            let stamp = Stamp { time: clock::now(), pid, tid, ..Stamp::default() };
            batch.records.push(Raw { stamp, body });
        };
        let (since, policy) = (clock::now(), self.command_lines);
        let body = match request {
            Question::Thread | Question::Holder => {
                let call = if request == Question::Thread {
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
            Question::Stack(reach) => {
                let read = self.threads.read((pid, tid), reach, &mut self.reader, &mut anomalies);
                read.map(|(state, _)| state)
            }
            Question::Running => {
                let read = self.threads.read_running((pid, tid), &mut self.reader, &mut anomalies);
                read.map(|stack| Body::RunningIn(stack.into()))
            }
            Question::Sampled(time) => {
                let read = self.threads.read_running((pid, tid), &mut self.reader, &mut anomalies);
                if let Some(stack) = read.filter(|_| clock::now() <= time + MAX_SAMPLE_AGE) {
                    let stamp = Stamp { time, pid, tid, ..Stamp::default() };
                    batch.records.push(Raw { stamp, body: Body::SampledIn(stack.into()) });
                }
                return batch.anomalies.absorb(&mut anomalies);
            }
            Question::Threads => None,
            Question::Freezer => {
                self.freezer.as_ref().and_then(|of| of.holds(tid)).map(Body::Frozen)
            }
            Question::InnerTids => self.holders.inner_tids(pid),
            Question::Title => {
                let read = move || through_any_thread(pid, tid, |tid| title(tid, policy));
                self.reader.run(Lock::Mmap(pid), read).map_err(&mut timed_out).ok().flatten()
            }
            Question::Cgroup => {
                self.containers
                    .of(pid)
                    .into_iter()
                    .for_each(|found| push(Body::Container(found.into())));
                let status = proc::status(tid).filter(|status| status.inner_tid.is_some());
                status.into_iter().for_each(|status| push(Body::InnerPid(status.own_pid)));
                through_any_thread(pid, tid, cgroup)
            }
            Question::Quotas => self.quotas.get_or_insert_with(QuotaReader::new).read(pid, tid),
            Question::Members => self.cgroup.as_ref().and_then(members),
            Question::Descriptor(number) | Question::File(number) => {
                let reading = descriptor(tid, number, policy);
                let device = reading
                    .target
                    .as_bytes()
                    .starts_with(b"/")
                    .then(|| self.devices.of_descriptor(tid, number));
                device.flatten().into_iter().for_each(|device| push(Body::Device(number, device)));
                let inode = (request == Question::File(number)).then(|| proc::inode(tid, number));
                Some(Body::Descriptor(reading, inode.flatten()))
            }
        };
        body.into_iter().for_each(push);
        batch.anomalies.absorb(&mut anomalies);
    }
}

/// The thread that was last seen may have ended since, and the others may never run again.
fn through_any_thread(pid: Pid, tid: Tid, read: impl Fn(Tid) -> Option<Body>) -> Option<Body> {
    read(tid).or_else(|| proc::threads(pid).into_iter().take(MAX_THREADS_TRIED).find_map(read))
}

/// It takes the target's mmap lock.
fn title(tid: Tid, policy: CommandLines) -> Option<Body> {
    let title = masking::stored(&command_line::read(tid)?, policy);
    (!title.as_bytes().is_empty()).then_some(Body::Title(title))
}

fn cgroup(tid: Tid) -> Option<Body> {
    proc::cgroup(tid).map(Body::Cgroup)
}

fn members(cgroup: &Cgroup) -> Option<Body> {
    let since = clock::now();
    Some(Body::Members { since, tids: cgroup.threads()?.into() })
}

fn descriptor(tid: Tid, number: u32, policy: CommandLines) -> Box<Descriptor> {
    let since = clock::now();
    let target =
        masking::stored_path(&proc::descriptor_target(tid, number).unwrap_or_default(), policy);
    Box::new(Descriptor { since, number, target })
}
