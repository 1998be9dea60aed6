//! What one segment comes to on its own.

use offtrace_format::{
    Container, Counter, Descriptor, Dictionary, ExitStatus, FileDevice, LockName, Nanos, Pid,
    Signal, Socket, Text, Tid, Trigger,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::clues::Clues;
use super::counts::EventCounts;
use super::machine::{Machine, OpenWait, Phase, Step};
use super::slice::{Actor, Slice, Slices};
use crate::base::ids::{StackIx, ThreadIx};
use crate::base::interval::Interval;
use crate::source::file::Damage;

#[derive(Default)]
pub struct Ingested {
    /// Up to its last good chunk.
    pub time: Interval,
    /// Those that no other segment has a say in.
    pub slices: Slices,
    /// Shorter runs are dropped.
    pub min_run: Nanos,
    pub keeps_socket_events: bool,
    pub clues: Clues,
    /// The threads that were preempted while their priority was lowered.
    pub niced: FxHashSet<ThreadIx>,
    pub cpu_samples: Vec<CpuSample>,
    /// The readings inside the window. One can come just after its thread's exit.
    pub counters: Vec<(Actor, Counter)>,
    pub changes: Vec<Change>,
    /// The last that fired, and its thread.
    pub trigger: Option<(Actor, Trigger)>,
    /// That of the launched command.
    pub exit_status: Option<ExitStatus>,
    /// The bytes of the names in `changes`, `counters` and `outsiders`.
    pub text_bytes: usize,
    pub thread_count: usize,
    /// Wakers and preemptors that are no live thread. An earlier segment may have a missing name.
    pub outsiders: Vec<(Tid, Option<Text>)>,
    pub seams: Seams,
    pub dictionary: Dictionary,
    pub counts: EventCounts,
    pub damage: Option<Damage>,
    pub closes_trace: bool,
}

/// What the segments before and after it are joined to.
#[derive(Default)]
pub struct Seams {
    pub prologues: Vec<Prologue>,
    /// The threads that are alive at its end. One that is still in its prologue has no machine.
    pub survivors: Vec<(Tid, ThreadIx, Option<Machine>)>,
    /// What other tids stand for at its end: an outsider, or a thread that has exited.
    pub others: FxHashMap<Tid, Actor>,
}

/// The first steps of a thread that was alive before the segment. What they come to depends on
/// the state that it arrived in, so the model takes them.
pub struct Prologue {
    pub thread: ThreadIx,
    /// The state that the opening restates.
    pub phase: Phase,
    /// It has been blocked since before the window's end.
    pub awaits_late_waker: bool,
    pub steps: Vec<(Nanos, Step)>,
}

impl Prologue {
    pub fn lacks_a_sample(&self) -> bool {
        matches!(self.phase, Phase::Waiting(OpenWait { began: Some(_), detail: None, .. }))
            || self
                .steps
                .iter()
                .any(|(_, step)| matches!(step, Step::SwitchOut { detail: None, .. }))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct CpuSample {
    pub thread: ThreadIx,
    pub time: Nanos,
    /// The running time that it stands for.
    pub period: Nanos,
    pub stack: Option<StackIx>,
}

/// What happened to threads and processes, apart from their switches. Threads are numbered in the
/// order of their arrivals.
pub enum Change {
    Arrived(Arrival),
    /// The opening has named every thread that is alive.
    Opened,
    Exited(ThreadIx, Nanos),
    Renamed(ThreadIx, Text),
    /// It takes the title away.
    Exec(Pid),
    Title(Pid, Text),
    Signal(Pid, Nanos, Box<Signal>),
    Ending(Pid, ExitStatus),
    Cgroup(Pid, Text),
    Container(Pid, Box<Container>),
    InnerPid {
        pid: Pid,
        inner: Pid,
    },
    FileDevice(Box<FileDevice>),
    Descriptor(Pid, Nanos, Descriptor),
    LockName(Pid, LockName),
    Socket(Nanos, Box<Socket>),
}

pub struct Arrival {
    pub time: Nanos,
    pub pid: Pid,
    pub tid: Tid,
    pub parent: Option<Pid>,
    /// The thread that forked it, or whose exec it continues.
    pub creator: Option<ThreadIx>,
    /// With the tid, it identifies the thread.
    pub first_seen: Nanos,
    pub comm: Text,
    pub how: Introduction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Introduction {
    /// The segment's opening names it, so an earlier segment may know it.
    Restated,
    Forked,
    /// It was found later, or took over its leader's tid in an exec.
    Found,
}

impl Ingested {
    pub fn may_have_unsampled_waits(&self) -> bool {
        self.counts.sampled_switches < self.counts.switches
            || self.counts.native_only_switches > 0
            || self.seams.prologues.iter().any(Prologue::lacks_a_sample)
    }

    pub fn add_change(&mut self, change: Change) {
        self.text_bytes += match &change {
            Change::Arrived(Arrival { comm: text, .. })
            | Change::Renamed(_, text)
            | Change::Title(_, text)
            | Change::Cgroup(_, text)
            | Change::LockName(_, LockName { symbol: text, .. })
            | Change::Descriptor(.., Descriptor { target: text, .. }) => text.as_bytes().len(),
            Change::Socket(_, socket) => socket_bytes(socket),
            Change::Signal(..) => size_of::<Signal>(),
            Change::Container(_, found) => container_bytes(found),
            Change::FileDevice(found) => {
                found.path.as_bytes().len() + found.device.as_bytes().len()
            }
            _ => 0,
        };
        self.changes.push(change);
    }

    #[inline(always)]
    pub fn add_slice(&mut self, slice: Slice) {
        add_slice(slice, &mut self.slices, &mut self.counts, self.min_run);
    }
}

pub fn container_bytes(Container { id, name, pod, pod_uid }: &Container) -> usize {
    [id, name, pod, pod_uid].iter().map(|text| text.as_bytes().len()).sum()
}

pub fn socket_bytes(socket: &Socket) -> usize {
    let peer = socket.peer.iter().map(|(_, comm)| comm);
    let texts = [&socket.protocol, &socket.local, &socket.remote].into_iter().chain(peer);
    size_of::<Socket>() + texts.map(|text| text.as_bytes().len()).sum::<usize>()
}

#[inline(always)]
pub fn add_slice(slice: Slice, slices: &mut Slices, counts: &mut EventCounts, min_run: Nanos) {
    match slice {
        Slice::Wait(wait) if wait.start < wait.end => slices.waits.push(wait),
        Slice::Run(run) if run.time.length() >= min_run => slices.runs.push(run),
        Slice::Unknown(unknown, missing) => {
            counts.note_missing(missing);
            slices.unknown.extend((!unknown.time.is_empty()).then_some(unknown));
        }
        Slice::Wait(_) | Slice::Run(_) => {}
    }
}
