//! Asks again for what can change without a record, and takes the answers about processes.

use offtrace_format::{EventKind, Nanos, Pid, Tid};

use super::connections::Connections;
use super::output::Output;
use super::table::{Process, ThreadTable};
use crate::base::raw::{Body, Stamp};
use crate::base::socket::socket_inode;
use crate::inspect::Question;

const PROCESS_ROUND: Nanos = Nanos::from_millis(9);
/// A server sets its title soon after the fork, so a young process is asked more often.
const TITLE_PAUSES: std::ops::RangeInclusive<Nanos> =
    Nanos::from_millis(50)..=Nanos::from_millis(5000);
const SWEEP_PAUSE: Nanos = Nanos::from_millis(1000);
const MEMBERS_PAUSE: Nanos = Nanos::from_millis(250);

#[derive(Default)]
pub struct Refresher {
    next_process_round: Nanos,
    sweep_due: Option<Nanos>,
    last_sweep: Nanos,
    /// `None` unless a cgroup is recorded.
    next_members: Option<Nanos>,
}

impl Refresher {
    pub fn new(lists_members: bool) -> Self {
        Self { next_members: lists_members.then_some(Nanos::ZERO), ..Self::default() }
    }

    /// A thread that sleeps through a loss writes no record that would end its unknown time.
    pub fn sweep_after(&mut self, time: Nanos) {
        self.sweep_due = self.sweep_due.max(Some(time.max(self.last_sweep + SWEEP_PAUSE)));
    }

    pub fn run<S>(&mut self, now: Nanos, table: &mut ThreadTable<S>, output: &mut Output) {
        if self.next_members.is_some_and(|due| due <= now) {
            self.next_members = Some(now + MEMBERS_PAUSE);
            output.ask(Pid(0), Tid(0), Question::Members);
        }
        if self.sweep_due.take_if(|due| *due <= now).is_some() {
            self.last_sweep = now;
            for (&tid, thread) in table.threads.iter() {
                output.ask(thread.pid, tid, Question::Thread);
            }
        }
        if now < self.next_process_round {
            return;
        }
        self.next_process_round = now + PROCESS_ROUND;
        for (&pid, process) in table.processes.iter_mut() {
            process.descriptors.tick(pid, now, output);
            if process.freezer.is_due(now) {
                output.ask(pid, pid.leader(), Question::Freezer);
            }
            let (due, pause) = process.title_schedule;
            if let Some(tid) = process.active_thread.take_if(|_| due <= now) {
                let pause =
                    (pause + pause + pause).clamp(*TITLE_PAUSES.start(), *TITLE_PAUSES.end());
                process.title_schedule = (now + pause, pause);
                output.ask(pid, tid, Question::Title);
                output.ask(pid, tid, Question::Cgroup);
                output.ask(pid, tid, Question::Quotas);
            }
        }
    }
}

pub fn take_answer(
    stamp: &Stamp,
    answer: Body,
    process: &mut Process,
    connections: &mut Connections,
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
        Body::Container(container) if process.container.as_ref() != Some(&container) => {
            process.container = Some(container.clone());
            output.emit_for_process(stamp, EventKind::Container(container));
        }
        Body::InnerPid(pid) if process.inner_pid.replace(pid) != Some(pid) => {
            output.emit_for_process(stamp, EventKind::InnerPid(pid));
        }
        Body::Device(number, device) => process.descriptors.note_device(number, device),
        Body::Load(reading) => output.emit_for_process(stamp, *reading),
        Body::Descriptor(reading, inode) => {
            if let Some(inode) = socket_inode(reading.target.as_bytes()) {
                connections.note_wait(stamp, inode, output);
            }
            process.descriptors.read(stamp, *reading, inode, output)
        }
        Body::Frozen(is_frozen) if process.freezer.learn(is_frozen) => {
            output.ask(stamp.pid, stamp.tid, Question::Threads);
        }
        Body::Ending(status) => output.emit_for_process(stamp, EventKind::Ending(status)),
        Body::InnerTids(tids) => process.locks.learn_tids(&tids),
        _ => {}
    }
}
