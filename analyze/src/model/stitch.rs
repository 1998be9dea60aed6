//! Joins the segments of one recording: who is who, and the slices that cross from one to the next.

use std::mem::take;
use std::sync::Arc;

use offtrace_format::{Nanos, Pid, Text, Tid};
use rustc_hash::FxHashMap;

use super::catalog::{Catalog, Outsider, Parts, Process, Sleeps, Thread};
use super::descriptors::Reading;
use crate::base::ids::{Position, ProcessIx, RecordingIx, StackIx, ThreadIx};
use crate::base::interval::Interval;
use crate::ingest::counts::EventCounts;
use crate::ingest::machine::{Machine, Step};
use crate::ingest::output::{Arrival, Change, Ingested, Introduction, Seams, add_slice};
use crate::ingest::slice::{Actor, IdMap, Slice, Slices};

/// A thread that was alive at the end of the last segment.
struct Survivor {
    machine: Machine,
    first_seen: Nanos,
    /// Nothing is known about it from here on, until a segment names it again.
    cut_at: Option<Nanos>,
}

pub struct Stitcher {
    pub recording: RecordingIx,
    /// The end of the last segment.
    now: Option<Nanos>,
    survivors: FxHashMap<Tid, Survivor>,
    processes: FxHashMap<Pid, ProcessIx>,
    /// Who else a tid stands for: an outsider, or a thread that wakes others while it exits.
    others: FxHashMap<Tid, Actor>,
}

/// What a segment gets from its place in the recording, all in the model's terms.
#[derive(Default)]
pub struct Stitched {
    pub ids: IdMap,
    /// Those that began in an earlier segment and end in this one, or that a gap after it cuts.
    pub slices: Slices,
    pub readings: Vec<Reading>,
    pub counts: EventCounts,
}

impl Stitched {
    fn add(&mut self, slice: Option<Slice>) {
        slice
            .into_iter()
            .for_each(|slice| add_slice(slice, &mut self.slices, &mut self.counts, Nanos(1)));
    }
}

impl Stitcher {
    pub fn new(recording: RecordingIx) -> Self {
        let (now, survivors, processes, others) = Default::default();
        Self { recording, now, survivors, processes, others }
    }

    /// Takes the changes, outsiders and seams out of `segment`. It `is_continued` if the next one
    /// to be stitched follows it without a gap.
    pub fn stitch(
        &mut self,
        segment: &mut Ingested,
        stacks: Vec<StackIx>,
        is_continued: bool,
        catalog: &mut Catalog,
    ) -> Stitched {
        let mut out = Stitched { ids: IdMap { stacks, ..IdMap::default() }, ..Stitched::default() };
        let gap =
            Interval { start: self.now.unwrap_or(segment.time.start), end: segment.time.start };
        out.counts.gap = gap.within(catalog.recordings[self.recording].window).length();
        for (tid, comm) in take(&mut segment.outsiders) {
            let known = self.others.get(&tid).copied().filter(|_| comm.is_none());
            let outsider =
                Outsider { recording: self.recording, tid, comm: comm.unwrap_or_default() };
            out.ids
                .outsiders
                .push(known.unwrap_or_else(|| Actor::Outsider(catalog.add_outsider(outsider))));
        }

        let (mut first_seen, mut known) = (Vec::new(), FxHashMap::default());
        for change in take(&mut segment.changes) {
            match change {
                Change::Arrived(mut arrival) => {
                    arrival.creator = arrival.creator.map(|thread| out.ids.thread(thread));
                    first_seen.push(arrival.first_seen);
                    let (thread, survivor) = self.identify(arrival, catalog, &mut out);
                    out.ids.threads.push(thread);
                    known.extend(survivor.map(|survivor| (thread, survivor)));
                }
                other => self.apply(other, catalog, &mut out),
            }
        }

        for thread in take(&mut segment.niced) {
            catalog.threads[out.ids.thread(thread)].is_niced = true;
        }

        let Seams { prologues, survivors, others } = take(&mut segment.seams);
        let mut machines = FxHashMap::default();
        for mut prologue in prologues {
            let (thread, start) = (out.ids.thread(prologue.thread), segment.time.start);
            prologue.phase.translate(&out.ids);
            let mut machine = match known.remove(&thread) {
                Some(Survivor { machine, cut_at: None, .. }) => machine,
                Some(Survivor { mut machine, .. }) => {
                    out.add(Some(machine.resume(start, prologue.phase)));
                    machine
                }
                None => Machine::new(thread, start, prologue.phase),
            };
            for (time, mut step) in prologue.steps {
                step.translate(&out.ids);
                out.add(machine.step(time, step));
            }
            machines.insert(prologue.thread, machine);
        }
        for (tid, thread, mut machine) in survivors {
            machine.iter_mut().for_each(|machine| machine.translate(&out.ids));
            let (machine, first_seen) =
                (machine.or(machines.remove(&thread)), first_seen[thread.get()]);
            self.survivors.extend(
                machine.map(|machine| (tid, Survivor { machine, first_seen, cut_at: None })),
            );
        }
        self.others.extend(others.into_iter().map(|(tid, actor)| (tid, out.ids.actor(actor))));

        self.now = Some(segment.time.end);
        if !is_continued {
            self.survivors
                .values_mut()
                .for_each(|survivor| survivor.cut(segment.time.end, &mut out));
        }
        out.slices.waits.sort_unstable_by_key(|wait| (wait.end, wait.thread));
        out
    }

    /// After the last segment, which was not continued.
    pub fn finish(mut self, catalog: &mut Catalog) {
        self.apply(Change::Opened, catalog, &mut Stitched::default());
    }

    /// Returns what is known of the thread, if an earlier segment had it.
    fn identify(
        &mut self,
        arrival: Arrival,
        catalog: &mut Catalog,
        out: &mut Stitched,
    ) -> (ThreadIx, Option<Survivor>) {
        self.others.remove(&arrival.tid);
        match self.survivors.remove(&arrival.tid) {
            Some(same)
                if (arrival.how, arrival.first_seen)
                    == (Introduction::Restated, same.first_seen) =>
            {
                let thread = same.machine.thread();
                rename(thread, arrival.comm, catalog);
                (thread, Some(same))
            }
            former => {
                former.into_iter().for_each(|former| self.give_up(former, catalog, out));
                (self.add_thread(arrival, catalog), None)
            }
        }
    }

    fn apply(&mut self, change: Change, catalog: &mut Catalog, out: &mut Stitched) {
        match change {
            Change::Arrived(_) => {}
            // Whoever the opening has not named ended in the gap.
            Change::Opened => {
                let mut gone: Vec<Survivor> = take(&mut self.survivors).into_values().collect();
                gone.sort_unstable_by_key(|survivor| survivor.machine.thread());
                gone.into_iter().for_each(|survivor| self.give_up(survivor, catalog, out));
            }
            Change::Exited(thread, time) => {
                self.retire(out.ids.thread(thread), time, true, catalog)
            }
            Change::Renamed(thread, comm) => rename(out.ids.thread(thread), comm, catalog),
            Change::Exec(pid) => {
                if let Some(&process) = self.processes.get(&pid) {
                    catalog.processes[process].has_execed = true;
                    replace(&mut catalog.processes[process].title, None, &mut catalog.text_bytes);
                }
            }
            Change::Title(pid, title) => {
                if let Some(&process) = self.processes.get(&pid) {
                    replace(
                        &mut catalog.processes[process].title,
                        Some(title),
                        &mut catalog.text_bytes,
                    );
                }
            }
            Change::Signal(pid, time, signal) => {
                if let Some(&process) = self.processes.get(&pid) {
                    catalog.signals.entry(process).or_default().add(time, *signal);
                }
            }
            Change::Ending(pid, status) => {
                if let Some(&process) = self.processes.get(&pid) {
                    catalog.processes[process].exit_status = Some(status);
                }
            }
            Change::Cgroup(pid, cgroup) => {
                if let Some(&process) = self.processes.get(&pid) {
                    let slot = &mut catalog.processes[process].cgroup;
                    replace(slot, Some(cgroup), &mut catalog.text_bytes);
                }
            }
            Change::Container(pid, container) => {
                if let Some(&process) = self.processes.get(&pid) {
                    catalog.processes[process].container = Some(catalog.add_container(*container));
                }
            }
            Change::InnerPid { pid, inner } => {
                if let Some(&process) = self.processes.get(&pid) {
                    catalog.processes[process].inner_pid = Some(inner);
                }
            }
            Change::FileDevice(found) => catalog.add_device(self.recording, *found),
            Change::LockName(pid, name) => {
                if let Some(&process) = self.processes.get(&pid) {
                    catalog.add_lock_name(process, name);
                }
            }
            Change::Socket(time, socket) => catalog.add_socket(self.recording, time, *socket),
            Change::Descriptor(pid, end, reading) => {
                let Some(&process) = self.processes.get(&pid) else { return };
                let (number, time) = (reading.number, Interval { start: reading.since, end });
                let first_byte = reading.target.as_bytes().first().copied();
                let target = first_byte.map(|_| catalog.add_target(reading.target));
                let is_file = first_byte == Some(b'/');
                out.readings.push(Reading { process, number, time, target, is_file });
            }
        }
    }

    fn add_thread(&mut self, arrival: Arrival, catalog: &mut Catalog) -> ThreadIx {
        let Arrival { time, pid, tid, parent, creator, comm, how, .. } = arrival;
        let (thread, was_forked) =
            (ThreadIx::new(catalog.threads.len()), how == Introduction::Forked);
        let forker =
            parent.filter(|_| was_forked).and_then(|pid| self.processes.get(&pid).copied());
        if was_forked && parent != Some(pid) {
            self.processes.remove(&pid);
        }
        let life = Interval { start: time, end: time };
        let process = *self.processes.entry(pid).or_insert_with(|| {
            let forker = forker.map(|forker| &catalog.processes[forker]);
            let inherited =
                forker.map(|of| (of.title.clone(), of.cgroup.clone(), of.container.clone()));
            let (title, cgroup, container) = inherited.unwrap_or_default();
            catalog.processes.push(Process {
                recording: self.recording,
                pid,
                parent_pid: parent.filter(|&parent| parent != pid),
                leader: thread,
                title,
                cgroup,
                container,
                inner_pid: None,
                life,
                was_forked,
                has_execed: false,
                has_exited: false,
                exit_status: None,
                killed_at: None,
                live_threads: 0,
            })
        });
        catalog.processes[process].live_threads += 1;
        if tid == pid.leader() {
            catalog.processes[process].leader = thread;
        }
        catalog.text_bytes += comm.as_bytes().len();
        let (parts, sleeps) = (Parts::default(), Sleeps::default());
        catalog.threads.push(Thread {
            process,
            tid,
            creator,
            is_niced: false,
            comm,
            observed: life,
            parts,
            sleeps,
        })
    }

    /// Ends a thread whose exit was not seen, where it was last known.
    fn give_up(&mut self, mut survivor: Survivor, catalog: &mut Catalog, out: &mut Stitched) {
        survivor.cut(self.now.unwrap_or_default(), out);
        self.retire(survivor.machine.thread(), survivor.cut_at.unwrap_or_default(), false, catalog);
    }

    fn retire(&mut self, thread: ThreadIx, end: Nanos, has_exited: bool, catalog: &mut Catalog) {
        let thread = &mut catalog.threads[thread];
        let window = catalog.recordings[self.recording].window;
        thread.observed = Interval { end, ..thread.observed }.within(window);
        let process = &mut catalog.processes[thread.process];
        process.live_threads -= 1;
        process.life.end = process.life.end.max(end);
        if process.live_threads == 0 {
            process.has_exited = has_exited;
            if self.processes.get(&process.pid) == Some(&thread.process) {
                self.processes.remove(&process.pid);
            }
        }
    }
}

impl Survivor {
    fn cut(&mut self, time: Nanos, out: &mut Stitched) {
        if self.cut_at.is_none() {
            self.cut_at = Some(time);
            out.add(self.machine.step(time, Step::Edge));
        }
    }
}

fn rename(thread: ThreadIx, comm: Text, catalog: &mut Catalog) {
    catalog.text_bytes += comm.as_bytes().len();
    let before = std::mem::replace(&mut catalog.threads[thread].comm, comm);
    catalog.text_bytes -= before.as_bytes().len();
}

/// Keeps the count of bytes right although children share their parent's text.
fn replace(slot: &mut Option<Arc<Text>>, text: Option<Text>, text_bytes: &mut usize) {
    if slot.as_deref() != text.as_ref() {
        *text_bytes += text.as_ref().map_or(0, |text| text.as_bytes().len());
        let freed = std::mem::replace(slot, text.map(Arc::new)).and_then(Arc::into_inner);
        *text_bytes -= freed.map_or(0, |text| text.as_bytes().len());
    }
}
