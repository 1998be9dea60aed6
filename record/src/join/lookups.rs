//! Decides when `/proc` is asked, and takes its answers about processes.

use offtrace_format::{EventKind, Nanos, Pid, Tid};
use rustc_hash::FxHashMap;

use super::lock_waits::LockWaits;
use super::output::Output;
use super::sockets;
use super::tasks::{Process, Tasks};
use crate::probe::{Inspector, Request};
use crate::raw::{Body, Stamp};
use crate::socket::socket_inode;

const PROCESS_ROUND: Nanos = Nanos::from_millis(9);
/// A server sets its title soon after the fork, so a young process is asked more often.
const TITLE_PAUSES: std::ops::RangeInclusive<Nanos> =
    Nanos::from_millis(50)..=Nanos::from_millis(5000);
const SWEEP_PAUSE: Nanos = Nanos::from_millis(1000);
const MEMBERS_PAUSE: Nanos = Nanos::from_millis(250);
/// Each reading of a long wait has this much time to itself, with some saved up for a burst.
const READING_PAUSE: Nanos = Nanos(500_000);
const READING_BURST: Nanos = Nanos::from_millis(100);

#[derive(Default)]
pub struct Schedule {
    pub lock_waits: LockWaits,
    next_process_round: Nanos,
    sweep_due: Option<Nanos>,
    last_sweep: Nanos,
    next_members: Nanos,
    /// When each thread last began a wait that lacks all or part of its stack, and what to ask.
    stackless: FxHashMap<Tid, (Nanos, Request)>,
    /// The readings of long waits have used up their time until then.
    readings_until: Nanos,
}

impl Schedule {
    #[inline]
    pub fn watch(&mut self, switch_out: &Stamp, request: Request) {
        self.stackless.insert(switch_out.tid, (switch_out.time, request));
    }

    pub fn has_stack(&mut self, tid: Tid) {
        self.stackless.remove(&tid);
    }

    pub fn forget_waits(&mut self, tids: impl Iterator<Item = Tid>) {
        for tid in tids {
            self.stackless.remove(&tid);
            self.lock_waits.forget(tid);
        }
    }

    /// A thread that sleeps through a loss writes no record that would end its unknown time.
    pub fn sweep_after(&mut self, time: Nanos) {
        self.sweep_due = self.sweep_due.max(Some(time.max(self.last_sweep + SWEEP_PAUSE)));
    }

    pub fn run(
        &mut self,
        now: Nanos,
        tasks: &mut Tasks,
        inspector: &mut dyn Inspector,
        output: &mut Output,
    ) {
        self.ask_about_long_waits(now, tasks, inspector);
        self.lock_waits.ask(now, tasks, inspector);
        if now >= self.next_members {
            self.next_members = now + MEMBERS_PAUSE;
            inspector.request(Pid(0), Tid(0), Request::Members);
        }
        if self.sweep_due.take_if(|due| *due <= now).is_some() {
            self.last_sweep = now;
            for (&tid, thread) in &tasks.threads {
                inspector.request(thread.pid, tid, Request::Thread);
            }
        }
        if now < self.next_process_round {
            return;
        }
        self.next_process_round = now + PROCESS_ROUND;
        for (&pid, process) in &mut tasks.processes {
            process.descriptors.tick(pid, now, inspector, output);
            if process.freezer.is_due(now) {
                inspector.request(pid, pid.leader(), Request::Freezer);
            }
            let (due, pause) = process.title_schedule;
            if let Some(tid) = process.active_thread.take_if(|_| due <= now) {
                let pause =
                    (pause + pause + pause).clamp(*TITLE_PAUSES.start(), *TITLE_PAUSES.end());
                process.title_schedule = (now + pause, pause);
                inspector.request(pid, tid, Request::Title);
                inspector.request(pid, tid, Request::Cgroup);
                inspector.request(pid, tid, Request::Quotas);
            }
        }
    }

    /// The join runs at least 10 ms behind the clock, so a wait that is still open is that long.
    fn ask_about_long_waits(&mut self, now: Nanos, tasks: &Tasks, inspector: &mut dyn Inspector) {
        let Self { stackless, readings_until, .. } = self;
        *readings_until = (*readings_until).max(now - READING_BURST);
        stackless.retain(|&tid, &mut (began, request)| {
            let waiting =
                tasks.threads.get(&tid).filter(|thread| thread.last_switch == Some(began));
            let is_due = *readings_until < now;
            if let Some(thread) = waiting.filter(|_| is_due) {
                *readings_until += READING_PAUSE;
                inspector.request(thread.pid, tid, request);
            }
            waiting.is_some() && !is_due
        });
    }
}

pub fn take_answer(
    stamp: &Stamp,
    answer: Body,
    process: &mut Process,
    inspector: &mut dyn Inspector,
    output: &mut Output,
) {
    match answer {
        Body::Title(title) if title != process.title => {
            process.title = title.clone();
            output.emit_for_process(stamp, EventKind::Title(title));
        }
        Body::Cgroup(cgroup) if cgroup != process.cgroup => {
            process.cgroup = cgroup.clone();
            output.emit_for_process(stamp, EventKind::Cgroup(cgroup));
        }
        Body::Descriptor(reading, inode) => {
            if let Some(inode) = socket_inode(reading.target.as_bytes()) {
                sockets::name(stamp, inode, process, inspector, output);
            }
            process.descriptors.read(stamp, *reading, inode, output)
        }
        Body::Frozen(is_frozen) if process.freezer.learn(is_frozen) => {
            inspector.request(stamp.pid, stamp.tid, Request::Threads);
        }
        Body::InnerTids(tids) => process.locks.learn_tids(&tids),
        _ => {}
    }
}
