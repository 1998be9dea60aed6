//! Everyone who appears in the inputs.

use std::ops::AddAssign;
use std::rc::Rc;

use indexmap::IndexSet;
use offtrace_format::{Header, Nanos, Pid, Text, Tid};

use super::Span;
use crate::index::{List, OutsiderIx, Position, ProcessIx, RecordingIx, TargetIx, ThreadIx};

#[derive(Default)]
pub struct Census {
    pub recordings: List<RecordingIx, Recording>,
    pub processes: List<ProcessIx, Process>,
    pub threads: List<ThreadIx, Thread>,
    outsiders: IndexSet<Outsider>,
    /// The files, pipes and sockets that descriptors referred to.
    targets: IndexSet<Text>,
    /// The bytes of all names above.
    pub text_bytes: usize,
}

pub struct Recording {
    /// That of the first segment that was read.
    pub header: Header,
    pub end: Nanos,
    /// What the time filters come to on this recording's clock.
    pub window: Span,
}

impl Recording {
    /// The part of it that is analyzed.
    pub fn span(&self) -> Span {
        Span { start: self.header.start, end: self.end }.within(self.window)
    }

    pub fn since_start(&self, time: Nanos) -> Nanos {
        time - self.header.start
    }

    pub fn unix_time(&self, time: Nanos) -> Nanos {
        self.header.start_unix + self.since_start(time)
    }

    pub fn has(&self, option: &str) -> bool {
        self.header.option(option).is_some_and(|value| value.as_bytes() != b"no")
    }
}

pub struct Process {
    pub recording: RecordingIx,
    pub pid: Pid,
    pub parent_pid: Option<Pid>,
    /// The thread whose name is the process's.
    pub leader: ThreadIx,
    /// Shared with the children that inherit it.
    pub title: Option<Rc<Text>>,
    pub cgroup: Option<Rc<Text>>,
    pub life: Span,
    pub was_forked: bool,
    pub has_exited: bool,
    pub(super) live_threads: u32,
}

pub struct Thread {
    pub process: ProcessIx,
    pub tid: Tid,
    pub comm: Text,
    /// Its time in the recording, clipped to the time filters. Final once it has ended.
    pub observed: Span,
    pub parts: Parts,
    pub sleeps: Sleeps,
    /// It passes the filters on threads. Known once it has settled.
    pub is_selected: bool,
}

/// Blocked waits that came to an end, and how many of them had a recorded wake-up.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sleeps {
    pub ended: u64,
    pub woken: u64,
}

/// The four parts of observed time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Parts {
    pub on_cpu: Nanos,
    pub blocked: Nanos,
    pub runnable: Nanos,
    pub unknown: Nanos,
}

impl Parts {
    pub fn off_cpu(&self) -> Nanos {
        self.blocked + self.runnable
    }

    pub fn total(&self) -> Nanos {
        self.on_cpu + self.off_cpu() + self.unknown
    }
}

impl AddAssign for Parts {
    fn add_assign(&mut self, other: Self) {
        self.on_cpu += other.on_cpu;
        self.blocked += other.blocked;
        self.runnable += other.runnable;
        self.unknown += other.unknown;
    }
}

/// A thread that was not recorded, but woke or preempted one that was.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Outsider {
    pub recording: RecordingIx,
    pub tid: Tid,
    pub comm: Text,
}

impl Census {
    pub fn process_of(&self, thread: ThreadIx) -> &Process {
        &self.processes[self.threads[thread].process]
    }

    pub fn recording_of(&self, thread: ThreadIx) -> &Recording {
        &self.recordings[self.process_of(thread).recording]
    }

    pub fn selected(&self) -> impl Iterator<Item = (ThreadIx, &Thread)> {
        self.threads.iter().filter(|(_, thread)| thread.is_selected)
    }

    /// Summed over the selected threads.
    pub fn totals(&self) -> Parts {
        let mut totals = Parts::default();
        self.selected().for_each(|(_, thread)| totals += thread.parts);
        totals
    }

    pub fn outsider(&self, at: OutsiderIx) -> &Outsider {
        &self.outsiders[at.get()]
    }

    pub fn add_outsider(&mut self, outsider: Outsider) -> OutsiderIx {
        let bytes = size_of::<Outsider>() + outsider.comm.as_bytes().len();
        let (position, is_new) = self.outsiders.insert_full(outsider);
        self.text_bytes += if is_new { bytes } else { 0 };
        OutsiderIx::new(position)
    }

    pub fn target(&self, at: TargetIx) -> &Text {
        &self.targets[at.get()]
    }

    pub fn add_target(&mut self, target: &Text) -> TargetIx {
        let (position, is_new) = self.targets.insert_full(target.clone());
        self.text_bytes += if is_new { size_of::<Text>() + target.as_bytes().len() } else { 0 };
        TargetIx::new(position)
    }
}
