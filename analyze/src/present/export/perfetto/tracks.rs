//! A track for each thread, a slice for each state, and a flow for each wake-up.

use std::io::{self, Write};

use offtrace_format::Nanos;
use prost::Message;
use rustc_hash::FxHashMap;

use crate::base::error::Error;
use crate::base::ids::{List, Position, ProcessIx, RecordingIx, StackIx, ThreadIx};
use crate::base::interval::Interval;
use crate::compute::common::activity::{Activity, LOST};
use crate::compute::common::analysis::Analysis;
use crate::compute::requests::joins::{JoinedCall, TurnEnd};
use crate::ingest::slice::{Actor, Cause, Slice, Wait};
use crate::present::phrases::joined;

const SLICE_BEGIN: i32 = 1;
const SLICE_END: i32 = 2;
const INSTANT: i32 = 3;
const STATE_CLEARED: u32 = 1;
const NEEDS_STATE: u32 = 2;

/// The parts of Perfetto's messages that are used. A trace is `Trace`s, one after the other.
#[derive(Message)]
struct Trace {
    #[prost(message, optional, tag = "1")]
    packet: Option<Packet>,
}

#[derive(Clone, Message)]
struct Packet {
    #[prost(uint64, optional, tag = "8")]
    timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    sequence: u32,
    #[prost(message, optional, tag = "11")]
    event: Option<TrackEvent>,
    #[prost(message, optional, tag = "12")]
    interned: Option<InternedData>,
    #[prost(uint32, tag = "13")]
    flags: u32,
    #[prost(message, optional, tag = "60")]
    track: Option<Track>,
}

#[derive(Clone, Message)]
struct TrackEvent {
    #[prost(message, repeated, tag = "4")]
    annotations: Vec<Annotation>,
    #[prost(int32, tag = "9")]
    kind: i32,
    #[prost(uint64, tag = "11")]
    track: u64,
    #[prost(string, tag = "23")]
    name: String,
    #[prost(fixed64, optional, tag = "47")]
    flow: Option<u64>,
    #[prost(fixed64, optional, tag = "48")]
    ended_flow: Option<u64>,
}

#[derive(Clone, Message)]
struct Annotation {
    #[prost(string, optional, tag = "6")]
    text: Option<String>,
    #[prost(string, tag = "10")]
    name: String,
    #[prost(uint64, optional, tag = "17")]
    interned_text: Option<u64>,
}

#[derive(Clone, Message)]
struct InternedData {
    #[prost(message, optional, tag = "29")]
    text: Option<InternedText>,
}

#[derive(Clone, Message)]
struct InternedText {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(string, tag = "2")]
    text: String,
}

#[derive(Clone, Message)]
struct Track {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, optional, tag = "3")]
    process: Option<ProcessTrack>,
    #[prost(message, optional, tag = "4")]
    thread: Option<ThreadTrack>,
    #[prost(uint64, tag = "5")]
    parent: u64,
}

#[derive(Clone, Message)]
struct ProcessTrack {
    #[prost(uint32, tag = "1")]
    pid: u32,
    #[prost(string, tag = "6")]
    name: String,
}

#[derive(Clone, Message)]
struct ThreadTrack {
    #[prost(uint32, tag = "1")]
    pid: u32,
    #[prost(uint32, tag = "2")]
    tid: u32,
    #[prost(string, tag = "5")]
    name: String,
}

struct Timeline<'a> {
    analysis: &'a Analysis<'a>,
    /// When each recording starts on the time axis.
    starts: List<RecordingIx, Nanos>,
    stacks: FxHashMap<(Cause, Option<StackIx>), u64>,
    flows: u64,
    out: &'a mut dyn Write,
}

pub fn write(
    analysis: &Analysis,
    starts: List<RecordingIx, Nanos>,
    calls: &[JoinedCall],
    out: &mut dyn Write,
) -> Result<(), Error> {
    let mut timeline = Timeline { analysis, starts, stacks: FxHashMap::default(), flows: 0, out };
    timeline.put(Packet { flags: STATE_CLEARED, ..Packet::default() })?;
    timeline.declare_tracks()?;
    calls.iter().try_for_each(|call| timeline.add_call(call))?;
    analysis.each_slice(|slice| Ok(timeline.add(slice)?))
}

fn thread_track(thread: ThreadIx) -> u64 {
    2 * thread.get() as u64 + 2
}

fn process_track(process: ProcessIx) -> u64 {
    2 * process.get() as u64 + 1
}

fn named(name: &str) -> TrackEvent {
    TrackEvent { name: name.to_owned(), ..TrackEvent::default() }
}

fn note(name: &str, text: String) -> Annotation {
    Annotation { name: name.to_owned(), text: Some(text), interned_text: None }
}

impl Timeline<'_> {
    /// Perfetto would merge two owners of one id, so only the first is declared as a process or
    /// thread. Later ones get plain tracks.
    fn declare_tracks(&mut self) -> io::Result<()> {
        let (analysis, catalog) = (self.analysis, self.analysis.catalog);
        let (mut pids, mut tids) = (FxHashMap::default(), FxHashMap::default());
        let mut declared = rustc_hash::FxHashSet::default();
        for (at, thread) in analysis.threads() {
            let process = catalog.process_of(at);
            let (pid, tid, parent) = (process.pid.0, thread.tid.0, process_track(thread.process));
            let owns_pid = *pids.entry(pid).or_insert(thread.process) == thread.process;
            if declared.insert(thread.process) {
                let host = if catalog.has_many_hosts() {
                    format!("{}: ", catalog.host_of(at))
                } else {
                    String::new()
                };
                let pod = process
                    .container
                    .as_ref()
                    .map(|own| format!(" in {}", own.group()))
                    .unwrap_or_default();
                let name = format!("{host}{}{pod}", catalog.process_name(process));
                self.declare(match owns_pid {
                    true => Track {
                        id: parent,
                        process: Some(ProcessTrack { pid, name }),
                        ..Track::default()
                    },
                    false => {
                        Track { id: parent, name: format!("{name} {pid}"), ..Track::default() }
                    }
                })?;
            }
            let (id, name) = (thread_track(at), thread.comm.to_string());
            self.declare(match owns_pid && *tids.entry(tid).or_insert(at) == at {
                true => {
                    Track { id, thread: Some(ThreadTrack { pid, tid, name }), ..Track::default() }
                }
                false => Track { id, parent, name: format!("{name} {tid}"), ..Track::default() },
            })?;
        }
        Ok(())
    }

    /// A flow to the other host, and one back.
    fn add_call(&mut self, JoinedCall { call, served }: &JoinedCall) -> io::Result<()> {
        let is_shown = |end: &TurnEnd| {
            self.analysis.selection.has_thread(end.thread)
                && end.time.within(self.analysis.catalog.recording_of(end.thread).window)
                    == end.time
        };
        if !is_shown(call) || !is_shown(served) {
            return Ok(());
        }
        for (name, from, sent, to, arrived) in [
            ("request", call, call.time.start, served, served.time.start),
            ("answer", served, served.time.end, call, call.time.end),
        ] {
            self.flows += 1;
            let flow = Some(self.flows);
            // Perfetto draws no flow that the clocks' error makes run backwards.
            let leads =
                self.timestamp(from.thread, sent) - (self.timestamp(to.thread, arrived) - Nanos(1));
            self.event(
                from.thread,
                sent - leads,
                TrackEvent { kind: INSTANT, flow, ..named(&format!("{name} sent")) },
            )?;
            self.event(
                to.thread,
                arrived,
                TrackEvent {
                    kind: INSTANT,
                    ended_flow: flow,
                    ..named(&format!("{name} received"))
                },
            )?;
        }
        Ok(())
    }

    fn timestamp(&self, thread: ThreadIx, time: Nanos) -> Nanos {
        let catalog = self.analysis.catalog;
        self.starts[catalog.process_of(thread).recording]
            + catalog.recording_of(thread).since_start(time)
    }

    fn add(&mut self, slice: Slice) -> io::Result<()> {
        match slice {
            Slice::Wait(wait) => self.add_wait(&wait),
            Slice::Run(run) => {
                let annotations =
                    run.cpu.map(|cpu| note("cpu", cpu.to_string())).into_iter().collect();
                self.slice(run.thread, run.time, TrackEvent { annotations, ..named("Running") })
            }
            Slice::Unknown(lost, _) => self.slice(lost.thread, lost.time, named(LOST)),
        }
    }

    fn add_wait(&mut self, wait: &Wait) -> io::Result<()> {
        let (analysis, mut flow) = (self.analysis, None);
        let reason = analysis.reason(wait.kind());
        let mut notes = vec![note("state", wait.state.to_string()), self.stack_note(wait)?];
        notes.extend(wait.kind().is_estimated.then(|| note("estimated", "yes".into())));
        if let Some(waker) = wait.waker() {
            notes.push(note("woken by", analysis.waker_name(waker, reason)));
            let is_in_window =
                wait.ready < wait.end && (wait.start < wait.ready || !wait.is_cut_at_start);
            if let Actor::Thread(waker) = waker.actor
                && analysis.selection.has_thread(waker)
                && is_in_window
            {
                self.flows += 1;
                flow = Some(self.flows);
                self.event(
                    waker,
                    wait.ready,
                    TrackEvent { kind: INSTANT, flow, ..named("wake-up") },
                )?;
            }
        }
        let queued = if wait.cause == Cause::Preempted { "Preempted" } else { "Runnable" };
        let queued_notes =
            if wait.start == wait.ready { std::mem::take(&mut notes) } else { Vec::new() };
        self.slice(
            wait.thread,
            wait.blocked(),
            TrackEvent { annotations: notes, ..named(analysis.classifier.name(reason)) },
        )?;
        self.slice(
            wait.thread,
            wait.runnable(),
            TrackEvent { annotations: queued_notes, ended_flow: flow, ..named(queued) },
        )
    }

    fn stack_note(&mut self, wait: &Wait) -> io::Result<Annotation> {
        let next_id = self.stacks.len() as u64 + 1;
        let id = *self.stacks.entry((wait.cause, wait.stack)).or_insert(next_id);
        if id == next_id {
            let text = InternedText {
                id,
                text: joined(
                    &self.analysis.frames(Activity::Waiting(wait.cause), wait.stack, false),
                    "\n",
                ),
            };
            self.put(Packet {
                interned: Some(InternedData { text: Some(text) }),
                flags: NEEDS_STATE,
                ..Packet::default()
            })?;
        }
        Ok(Annotation { name: "stack".into(), text: None, interned_text: Some(id) })
    }

    fn slice(&mut self, thread: ThreadIx, time: Interval, begin: TrackEvent) -> io::Result<()> {
        if time.is_empty() {
            return Ok(());
        }
        self.event(thread, time.start, TrackEvent { kind: SLICE_BEGIN, ..begin })?;
        self.event(thread, time.end, TrackEvent { kind: SLICE_END, ..TrackEvent::default() })
    }

    fn event(&mut self, thread: ThreadIx, time: Nanos, event: TrackEvent) -> io::Result<()> {
        let timestamp = Some(self.timestamp(thread, time).0);
        let event = Some(TrackEvent { track: thread_track(thread), ..event });
        self.put(Packet { timestamp, event, flags: NEEDS_STATE, ..Packet::default() })
    }

    fn declare(&mut self, track: Track) -> io::Result<()> {
        self.put(Packet { track: Some(track), ..Packet::default() })
    }

    fn put(&mut self, packet: Packet) -> io::Result<()> {
        self.out
            .write_all(&Trace { packet: Some(Packet { sequence: 1, ..packet }) }.encode_to_vec())
    }
}
