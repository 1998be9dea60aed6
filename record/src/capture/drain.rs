//! The thread that empties the rings. It waits for nothing but the kernel.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;

use offtrace_format::{Loss, Nanos};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::attach::Attached;
use super::backlog::Backlog;
use super::parse::{Parsed, Parser};
use super::rings::RingReader;
use crate::Control;
use crate::anomaly::Oddity;
use crate::host::clock;
use crate::raw::{Batch, Body, Raw, Stamp};

/// Short, so that the files of a short-lived process are opened while it lives.
const POLL_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 10_000_000 };
/// A ring with less room than this is taken to have overflowed.
const FULL_MARGIN_BYTES: usize = 128;
const DRAIN_NICENESS: i32 = -15;

/// The stretch of time that is recorded.
#[derive(Debug)]
pub struct Window {
    is_open: AtomicBool,
    end_ns: AtomicU64,
}

impl Window {
    /// Returns the start. Until then, switches and samples are dropped as they are read.
    pub fn open(&self) -> Nanos {
        self.is_open.store(true, Ordering::SeqCst);
        clock::now()
    }

    /// The earliest end that was asked for holds.
    pub fn close_at(&self, end: Nanos) {
        self.end_ns.fetch_min(end.0, Ordering::SeqCst);
    }

    pub fn end(&self) -> Nanos {
        Nanos(self.end_ns.load(Ordering::SeqCst))
    }
}

/// The running thread. Dropping it ends the recording.
pub struct Drain {
    pub window: Arc<Window>,
    events: Sender<Vec<Attached>>,
    thread: Option<JoinHandle<()>>,
}

impl Drain {
    pub fn spawn(
        readers: Vec<RingReader>,
        parser: Parser,
        backlog: Backlog,
        control: Control,
        batches: Sender<Batch>,
    ) -> io::Result<Self> {
        let window = Arc::new(Window { is_open: false.into(), end_ns: u64::MAX.into() });
        let (events, handed_over) = channel();
        let rings = readers.into_iter().map(RingState::new).collect();
        let intake = Intake { parser, backlog, window: window.clone() };
        let thread = std::thread::Builder::new()
            .name("record-drain".into())
            .spawn(move || run(rings, &intake, &control, &handed_over, &batches))?;
        Ok(Self { window, events, thread: Some(thread) })
    }

    /// The thread keeps the events open until the recording ends.
    pub fn hand_over(&self, events: Vec<Attached>) {
        // If it has ended already, closing them here is just as good.
        let _ = self.events.send(events);
    }
}

impl Drop for Drain {
    fn drop(&mut self) {
        self.window.close_at(clock::now());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

struct Intake {
    parser: Parser,
    backlog: Backlog,
    window: Arc<Window>,
}

fn run(
    mut rings: Vec<RingState>,
    intake: &Intake,
    control: &Control,
    handed_over: &Receiver<Vec<Attached>>,
    batches: &Sender<Batch>,
) {
    // On a saturated host this thread must still get a CPU. Without the privilege, it copes.
    let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), DRAIN_NICENESS);
    let mut events = Vec::new();
    loop {
        wait_for_records(&rings);
        events.extend(handed_over.try_iter().flatten());
        if control.is_stopped() {
            intake.window.close_at(clock::now());
        }
        let (now, end) = (clock::now(), intake.window.end());
        let mut batch =
            Batch { complete_until: Some(now.min(end)), is_last: now >= end, ..Batch::default() };
        for ring in &mut rings {
            ring.drain(intake, now, &mut batch);
            if batch.is_last {
                ring.report_final_loss(&events, end, intake, &mut batch);
            }
        }
        if batches.send(batch).is_err() || now >= end {
            return;
        }
    }
}

fn wait_for_records(rings: &[RingState]) {
    let descriptors = rings.iter().map(|ring| PollFd::new(&ring.reader.descriptor, PollFlags::IN));
    // A signal only makes the next round come early.
    let _ = poll(&mut descriptors.collect::<Vec<_>>(), Some(&POLL_INTERVAL));
}

struct RingState {
    reader: RingReader,
    /// The ring is known to be whole up to here.
    whole_until: Nanos,
    /// What the kernel's `LOST` records have told so far.
    lost_told: u64,
    /// The stretch of the coming `LOST` record has been reported already.
    overflow_reported: bool,
}

impl RingState {
    fn new(reader: RingReader) -> Self {
        Self { reader, whole_until: clock::now(), lost_told: 0, overflow_reported: false }
    }

    /// Reads the records up to `now`. Later ones wait, so a busy ring cannot starve the others.
    fn drain(&mut self, intake: &Intake, now: Nanos, batch: &mut Batch) {
        let Some(mut records) = self.reader.sampler.iter().map(|iter| iter.into_cow()) else {
            return;
        };
        let place = (self.reader.cpu, self.reader.ring);
        let (mut read_bytes, mut dropped) = (0, 0);
        while let Some(record) = records.lending_next() {
            let bytes = record.as_raw().as_bytes();
            read_bytes += bytes.len();
            let keep_copy = intake.backlog.has_room_for_stack_copies();
            let Some((stamp, parsed)) = intake.parser.parse(bytes, place, keep_copy) else {
                batch.oddities.count(Oddity::MalformedRecord);
                continue;
            };
            match parsed {
                Parsed::Lost { count } => {
                    self.lost_told += count;
                    let known = std::mem::take(&mut self.overflow_reported);
                    let since = if known { stamp.time } else { self.whole_until };
                    self.report_loss(since, stamp.time, count, intake, batch);
                    read_bytes = 0;
                }
                // Once a record is dropped, so is the rest of the round: that makes it one loss.
                _ if dropped > 0 || !intake.backlog.has_room() => dropped += 1,
                Parsed::Mapping(file) => batch.mappings.push((stamp, file)),
                Parsed::Record(body) if intake.wants(&body) => {
                    if intake.parser.has_stack_copy && !keep_copy && matches!(body, Body::Sample(_))
                    {
                        batch.oddities.count(Oddity::StackCopyDropped);
                    }
                    intake.pass_on(Raw { stamp, body }, batch);
                }
                Parsed::Record(_) | Parsed::Unneeded => {}
            }
            if dropped == 0 {
                self.whole_until = stamp.time;
            }
            if stamp.time > now {
                break;
            }
        }
        // The kernel tells of a loss only ahead of the next record that fits, which on a quiet CPU
        // comes long after the other rings' records were released.
        let overflowed = read_bytes + FULL_MARGIN_BYTES >= self.reader.size_bytes;
        if overflowed || dropped > 0 {
            self.overflow_reported |= overflowed;
            let until = clock::now();
            self.report_loss(self.whole_until, until, dropped, intake, batch);
            self.whole_until = until;
        }
    }

    /// Counts the records whose `LOST` record never came, on kernels that can tell.
    fn report_final_loss(
        &self,
        events: &[Attached],
        end: Nanos,
        intake: &Intake,
        batch: &mut Batch,
    ) {
        let own =
            events.iter().filter(|of| (of.cpu, of.ring) == (self.reader.cpu, self.reader.ring));
        let lost: u64 = own.filter_map(|of| of.event.stat().ok()?.lost_records).sum();
        if lost > self.lost_told {
            let since = if self.overflow_reported { end } else { self.whole_until.min(end) };
            self.report_loss(since, end, lost - self.lost_told, intake, batch);
        }
    }

    fn report_loss(
        &self,
        since: Nanos,
        until: Nanos,
        count: u64,
        intake: &Intake,
        batch: &mut Batch,
    ) {
        // A count that arrives after the end still belongs to the recording.
        let time = if count > 0 { since.min(intake.window.end()) } else { since };
        let stamp = Stamp { time, cpu: self.reader.cpu, ..Stamp::default() };
        let body = Body::Loss(Loss { ring: self.reader.ring, until, count });
        intake.pass_on(Raw { stamp, body }, batch);
    }
}

impl Intake {
    fn wants(&self, body: &Body) -> bool {
        matches!(body, Body::Fork { .. } | Body::Exit | Body::Comm { .. })
            || self.window.is_open.load(Ordering::SeqCst)
    }

    fn pass_on(&self, raw: Raw, batch: &mut Batch) {
        self.backlog.add(raw.weight_bytes());
        batch.records.push(raw);
    }
}
