//! The one scheduler of readings. It runs beside the rings, and hands its questions to threads
//! that may hang.

mod budget;
mod open_waits;
mod watches;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};

use offtrace_format::Nanos;
use rustix::event::{EventfdFlags, eventfd};

use super::blockers::BlockerSearch;
use super::load::LoadReader;
use super::prober::Prober;
use super::request::{Asked, Question, Request};
use super::runtime::language::Frames;
use super::runtimes::Runtimes;
use super::searcher::Searcher;
use super::sockets::PeerSearch;
use super::tasks::TaskReader;
use crate::Options;
use crate::base::host::cgroup::Cgroup;
use crate::base::raw::{Batch, Body, Raw};
use crate::source::Reading;
use crate::source::backlog::Backlog;
use crate::source::verdicts::Verdicts;
use budget::Budget;
use open_waits::{OpenWaits, RUNTIME_ROUND};
use watches::Watches;

/// How often open waits are looked at while stacks are sparse, and there is time for all readings.
const SPARSE_ROUND: Nanos = Nanos(1_500_000);
/// From this length on, the analyzer marks a borrowed stack as inferred.
const LONG_WAIT: Nanos = Nanos::from_millis(10);
/// A wait that ends is checked by the capture, so only one that may not end is read.
const POSSIBLE_HANG: Nanos = Nanos::from_millis(200);

/// What the scheduler shares with the rest of the recorder.
pub struct SchedulerSettings {
    pub cgroup: Option<Cgroup>,
    pub runtimes: Runtimes,
    pub verdicts: Verdicts,
    pub backlog: Backlog,
    pub answers: Sender<Batch>,
    /// Wake-ups name their threads as the initial PID namespace does.
    pub has_global_ids: bool,
    pub checks_resumed_waits: bool,
}

/// The later stages' end of the channel.
pub struct RequestSender {
    requests: Sender<Vec<Request>>,
    alarm: Arc<OwnedFd>,
    /// What has been sent and not taken, then what each thread that answers has left to do.
    open: [Arc<AtomicUsize>; 3],
}

impl RequestSender {
    pub fn send(&self, requests: Vec<Request>) {
        if !requests.is_empty() {
            self.open[0].fetch_add(1, Ordering::SeqCst);
            // The scheduler only ends when the recording has.
            let _ = self.requests.send(requests);
            let _ = rustix::io::write(&self.alarm, &1_u64.to_ne_bytes());
        }
    }

    pub fn awaits_answers(&self) -> bool {
        self.open.iter().any(|count| count.load(Ordering::SeqCst) > 0)
    }
}

pub struct Scheduler {
    requests: Receiver<Vec<Request>>,
    untaken: Arc<AtomicUsize>,
    alarm: Arc<OwnedFd>,
    budget: Budget,
    runtimes: Runtimes,
    open_waits: OpenWaits,
    watches: Watches,
    has_sparse_stacks: bool,
    /// For waits that may be over in a moment.
    urgent: Prober,
    patient: Prober,
    sockets: Searcher<PeerSearch>,
    blockers: Searcher<BlockerSearch>,
    load: Searcher<LoadReader>,
    tasks: Searcher<TaskReader>,
}

impl Scheduler {
    pub fn start(
        options: &Options,
        settings: SchedulerSettings,
    ) -> io::Result<(Self, RequestSender)> {
        let SchedulerSettings { cgroup, runtimes, verdicts, backlog, answers, .. } = settings;
        let alarm = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let (sender, requests) = channel();
        let copy_bytes = options.stack_size.0 as usize;
        let scheduler = Self {
            requests,
            untaken: Arc::default(),
            alarm: alarm.clone(),
            budget: Budget::default(),
            open_waits: OpenWaits::new(
                runtimes.clone(),
                verdicts,
                copy_bytes,
                settings.has_global_ids,
            ),
            watches: Watches::new(if settings.checks_resumed_waits {
                POSSIBLE_HANG
            } else {
                LONG_WAIT
            }),
            has_sparse_stacks: false,
            urgent: Prober::spawn_urgent(
                options,
                runtimes.clone(),
                backlog.clone(),
                answers.clone(),
            )?,
            patient: Prober::spawn(
                options,
                cgroup,
                runtimes.clone(),
                backlog.clone(),
                answers.clone(),
            )?,
            sockets: Searcher::spawn(PeerSearch::default(), backlog.clone(), answers.clone())?,
            load: Searcher::spawn(LoadReader::default(), backlog.clone(), answers.clone())?,
            tasks: Searcher::spawn(TaskReader::default(), backlog.clone(), answers.clone())?,
            blockers: Searcher::spawn(
                BlockerSearch::new(options.command_lines, runtimes.clone()),
                backlog,
                answers,
            )?,
            runtimes,
        };
        let open = [&scheduler.untaken, &scheduler.patient.queued, &scheduler.sockets.queued]
            .map(Arc::clone);
        Ok((scheduler, RequestSender { requests: sender, alarm, open }))
    }

    /// It can be read when requests wait.
    pub fn alarm(&self) -> BorrowedFd<'_> {
        self.alarm.as_fd()
    }

    /// How soon the rings are to be read again, if that is urgent.
    pub fn next_round(&self, now: Nanos) -> Option<Nanos> {
        let is_sparse = self.has_sparse_stacks && self.budget.sample_pause(now) == Nanos::ZERO;
        is_sparse.then_some(SPARSE_ROUND).or((!self.runtimes.is_empty()).then_some(RUNTIME_ROUND))
    }

    /// Then each sample of a running thread should be passed on at once: an interpreter's frames are not in
    /// the copy of its stack.
    pub fn completes_samples(&self) -> bool {
        self.runtimes.has(Frames::Interpreted)
    }

    pub fn run(&mut self, reading: &Reading, now: Nanos) {
        self.has_sparse_stacks = reading.has_sparse_stacks;
        let mut due = Vec::new();
        if self.completes_samples() {
            self.complete_samples(reading.records, now, &mut due);
        }
        self.open_waits.observe(reading.records);
        if !self.watches.is_empty() {
            self.open_waits
                .latest_switches()
                .for_each(|(tid, time)| self.watches.note_switch(tid, time));
        }
        self.open_waits.choose_readings(now, self.has_sparse_stacks, &mut self.budget, &mut due);
        self.urgent.ask(std::mem::take(&mut due));

        let taken = self.take_requests(now, &mut due);
        self.watches.choose_readings(now, &mut self.budget, &mut due);
        self.patient.ask(due);
        self.untaken.fetch_sub(taken, Ordering::SeqCst);
    }

    /// Has the interpreted functions read that go with the samples of running threads.
    fn complete_samples(&mut self, records: &[Raw], now: Nanos, due: &mut Vec<Asked>) {
        for Raw { stamp, body } in records {
            if matches!(body, Body::Running(..))
                && self.runtimes.get(stamp.pid).is_some_and(|of| of.has(Frames::Interpreted))
                && self.budget.runtime_delay(now) == Nanos::ZERO
                && self.budget.spend(budget::RUNTIME_STACK, now)
            {
                due.push((stamp.pid, stamp.tid, Question::Sampled(stamp.time)));
            }
        }
    }

    /// Returns how many lists of them it took.
    fn take_requests(&mut self, now: Nanos, due: &mut Vec<Asked>) -> usize {
        let _ = rustix::io::read(&self.alarm, &mut [0; 8]);
        let mut taken = 0;
        for request in self.requests.try_iter().inspect(|_| taken += 1).flatten() {
            match request {
                Request::Ask(asked) => due.push(asked),
                Request::Recheck(asked) if self.budget.spend(budget::RECHECK, now) => {
                    due.push(asked)
                }
                Request::Watch { pid, tid, began, need }
                    if self.open_waits.last_switch(tid) <= Some(began) =>
                {
                    self.watches.add((pid, tid), began, need);
                }
                Request::ReadLoad(question) => self.load.ask(*question),
                Request::ReadTasks(question) => self.tasks.ask(*question),
                Request::FindPeer(socket) => self.sockets.ask(*socket),
                Request::FindBlockers(thread) => self.blockers.ask(*thread),
                _ => {}
            }
        }
        taken
    }
}
