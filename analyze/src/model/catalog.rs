//! Every recording, process and thread, each with one identity and one name.

use std::collections::BTreeSet;
use std::ops::AddAssign;
use std::sync::{Arc, OnceLock};

use indexmap::IndexSet;
use offtrace_format::{
    Container, ExitStatus, FileDevice, Header, LockName, Nanos, Pid, Socket, Text, Tid, Trigger,
};
use rustc_hash::FxHashMap;

use super::signals::{SentSignal, Signals};
use super::sockets::Sockets;
use crate::base::ids::{
    List, OutsiderIx, Position, ProcessIx, RecordingIx, SocketIx, TargetIx, ThreadIx,
};
use crate::base::interval::Interval;
use crate::ingest::output::container_bytes;
use crate::ingest::slice::{Actor, Address, Object};

#[derive(Default)]
pub struct Catalog {
    pub recordings: List<RecordingIx, Recording>,
    pub processes: List<ProcessIx, Process>,
    pub threads: List<ThreadIx, Thread>,
    outsiders: IndexSet<Outsider>,
    /// The files, pipes and sockets that descriptors referred to.
    targets: IndexSet<Text>,
    lock_names: FxHashMap<(ProcessIx, Address), LockName>,
    devices: FxHashMap<(RecordingIx, TargetIx), Text>,
    containers: IndexSet<Arc<Container>>,
    has_many_hosts: OnceLock<bool>,
    pub sockets: Sockets,
    pub signals: FxHashMap<ProcessIx, Signals>,
    /// The bytes of all names above.
    pub text_bytes: usize,
}

pub struct Recording {
    /// That of its first segment.
    pub header: Header,
    pub end: Nanos,
    /// What the time filters come to on this recording's clock.
    pub window: Interval,
    /// The last that fired, and the thread that stalled.
    pub trigger: Option<(ThreadIx, Trigger)>,
    /// How the launched command ended. Imports and older traces do not say.
    pub exit_status: Option<ExitStatus>,
}

impl Recording {
    /// The part of it that is analyzed.
    pub fn analyzed(&self) -> Interval {
        Interval { start: self.header.start, end: self.end }.within(self.window)
    }

    pub fn since_start(&self, time: Nanos) -> Nanos {
        time - self.header.start
    }

    pub fn unix_time(&self, time: Nanos) -> Nanos {
        self.header.start_unix + self.since_start(time)
    }

    /// It launched its target, which is then its first process.
    pub fn is_of_command(&self) -> bool {
        let is_attached = |target: &Text| {
            let heads: [&[u8]; 4] = [b"pid ", b"tid ", b"cgroup ", b"all processes"];
            heads.iter().any(|head| target.as_bytes().starts_with(head))
        };
        !self.has("imported") && self.header.option("target").is_some_and(|it| !is_attached(it))
    }

    /// Its recorder notes when a CPU quota holds a thread back.
    pub fn has_quotas(&self) -> bool {
        self.header.option("capture").is_some() && !self.has("imported")
    }

    /// The name of each `--span`, by the number that its marks have.
    pub fn span_names(&self) -> impl Iterator<Item = String> {
        let spans = self.header.options.iter().filter(|(key, _)| key.as_bytes() == b"span");
        spans.map(|(_, span)| span.to_utf8().split('=').next().unwrap_or_default().to_owned())
    }

    /// The key and the value of each `--label`.
    pub fn labels(&self) -> impl Iterator<Item = (String, String)> {
        let labels = self.header.options.iter().filter(|(key, _)| key.as_bytes() == b"label");
        labels.filter_map(|(_, label)| {
            label.to_utf8().split_once('=').map(|(key, value)| (key.into(), value.into()))
        })
    }

    /// Its eBPF capture had a program at this tracepoint.
    pub fn has_hook(&self, tracepoint: &str) -> bool {
        self.header
            .option("missing_hooks")
            .is_some_and(|names| !names.to_utf8().contains(tracepoint))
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
    pub title: Option<Arc<Text>>,
    pub cgroup: Option<Arc<Text>>,
    pub container: Option<Arc<Container>>,
    /// What it is called in its own PID namespace, as in a container.
    pub inner_pid: Option<Pid>,
    pub life: Interval,
    pub was_forked: bool,
    /// It began a program during the recording.
    pub has_execed: bool,
    pub has_exited: bool,
    /// Only the eBPF capture tells it of every process.
    pub exit_status: Option<ExitStatus>,
    /// When it was sent the signal that ended it.
    pub killed_at: Option<Nanos>,
    pub(super) live_threads: u32,
}

pub struct Thread {
    pub process: ProcessIx,
    pub tid: Tid,
    /// The recorded thread that forked it.
    pub creator: Option<ThreadIx>,
    /// It was seen to run at a lowered priority.
    pub is_niced: bool,
    /// Its last name.
    pub comm: Text,
    /// Its time in the recording, clipped to the time filters.
    pub observed: Interval,
    pub parts: Parts,
    pub sleeps: Sleeps,
}

/// Blocked waits that came to an end, and how many of them had a recorded wake-up.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sleeps {
    pub ended: u64,
    pub woken: u64,
}

impl AddAssign for Sleeps {
    fn add_assign(&mut self, other: Self) {
        self.ended += other.ended;
        self.woken += other.woken;
    }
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

impl Catalog {
    pub fn process_of(&self, thread: ThreadIx) -> &Process {
        &self.processes[self.threads[thread].process]
    }

    pub fn recording_of(&self, thread: ThreadIx) -> &Recording {
        &self.recordings[self.process_of(thread).recording]
    }

    pub fn host_of(&self, thread: ThreadIx) -> &Text {
        &self.recording_of(thread).header.host
    }

    pub fn process_name(&self, process: &Process) -> &Text {
        &self.threads[process.leader].comm
    }

    /// A process that ended before its command line was read still has its name.
    pub fn title_or_name<'a>(&'a self, process: &'a Process) -> &'a Text {
        process.title.as_deref().unwrap_or(self.process_name(process))
    }

    /// The signal that killed the process, or that made it exit.
    pub fn fatal_signal(&self, at: ProcessIx) -> Option<&SentSignal> {
        let process = &self.processes[at];
        self.signals.get(&at)?.fatal(process.exit_status, process.life.end, process.has_exited)
    }

    /// Once all segments have been read.
    pub(super) fn note_kills(&mut self) {
        for at in Vec::from_iter(self.signals.keys().copied()) {
            self.processes[at].killed_at = self.fatal_signal(at).map(|sent| sent.time);
        }
    }

    pub fn hosts(&self) -> BTreeSet<&Text> {
        self.recordings.values().map(|recording| &recording.header.host).collect()
    }

    pub fn has_many_hosts(&self) -> bool {
        *self.has_many_hosts.get_or_init(|| self.hosts().len() > 1)
    }

    pub fn any_recording_has(&self, option: &str) -> bool {
        self.recordings.values().any(|recording| recording.has(option))
    }

    /// The analyzed time of all recordings, summed.
    pub fn duration(&self) -> Nanos {
        self.recordings.values().map(|recording| recording.analyzed().length()).sum()
    }

    pub fn tid_of(&self, actor: Actor) -> Option<Tid> {
        match actor {
            Actor::Thread(at) => Some(self.threads[at].tid),
            Actor::Outsider(at) => Some(self.outsider(at).tid),
            _ => None,
        }
    }

    pub fn outsider(&self, at: OutsiderIx) -> &Outsider {
        &self.outsiders[at.get()]
    }

    /// The last that had this pid.
    pub fn find_process(&self, recording: RecordingIx, pid: Pid) -> Option<&Process> {
        self.processes.values().rfind(|of| (of.recording, of.pid) == (recording, pid))
    }

    /// The last that had this id.
    pub fn find_outsider(&self, recording: RecordingIx, tid: Tid) -> Option<OutsiderIx> {
        self.outsiders
            .iter()
            .rposition(|of| (of.recording, of.tid) == (recording, tid))
            .map(OutsiderIx::new)
    }

    pub fn outsiders(&self) -> impl Iterator<Item = &Outsider> {
        self.outsiders.iter()
    }

    pub(super) fn add_outsider(&mut self, outsider: Outsider) -> OutsiderIx {
        let bytes = size_of::<Outsider>() + outsider.comm.as_bytes().len();
        let (position, is_new) = self.outsiders.insert_full(outsider);
        self.text_bytes += if is_new { bytes } else { 0 };
        OutsiderIx::new(position)
    }

    pub fn target(&self, at: TargetIx) -> &Text {
        &self.targets[at.get()]
    }

    pub(super) fn add_target(&mut self, target: Text) -> TargetIx {
        let bytes = size_of::<Text>() + target.as_bytes().len();
        let (position, is_new) = self.targets.insert_full(target);
        self.text_bytes += if is_new { bytes } else { 0 };
        TargetIx::new(position)
    }

    /// That of a file which a thread of this recording has waited on.
    pub fn device(&self, recording: RecordingIx, object: Option<Object>) -> Option<&Text> {
        let Object::Target(target) = object? else { return None };
        self.devices.get(&(recording, target))
    }

    pub(super) fn add_device(
        &mut self,
        recording: RecordingIx,
        FileDevice { path, device }: FileDevice,
    ) {
        let (bytes, target) = (device.as_bytes().len(), self.add_target(path));
        self.text_bytes +=
            if self.devices.insert((recording, target), device).is_none() { bytes } else { 0 };
    }

    pub fn containers(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().map(|container| &**container)
    }

    pub(super) fn add_container(&mut self, container: Container) -> Arc<Container> {
        let bytes = container_bytes(&container);
        let (position, is_new) = self.containers.insert_full(container.into());
        self.text_bytes += if is_new { bytes } else { 0 };
        self.containers[position].clone()
    }

    pub fn lock_name(&self, process: ProcessIx, address: Address) -> Option<&LockName> {
        self.lock_names.get(&(process, address))
    }

    pub(super) fn add_lock_name(&mut self, process: ProcessIx, name: LockName) {
        let bytes = size_of::<LockName>() + name.symbol.as_bytes().len();
        let known = self.lock_names.insert((process, Address::new(name.address)), name);
        self.text_bytes += if known.is_none() { bytes } else { 0 };
    }

    /// `time` is `None` where it does not matter, and then a socket with several peers has none.
    pub fn socket_of_target(
        &self,
        recording: RecordingIx,
        target: TargetIx,
        time: Option<Nanos>,
    ) -> Option<SocketIx> {
        let inode = self.target(target).as_bytes().strip_prefix(b"socket:[")?.strip_suffix(b"]")?;
        self.sockets.find(recording, str::from_utf8(inode).ok()?.parse().ok()?, time)
    }

    pub(super) fn add_socket(&mut self, recording: RecordingIx, time: Nanos, socket: Socket) {
        self.text_bytes += self.sockets.add(recording, time, socket);
    }
}
