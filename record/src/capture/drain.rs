//! The thread that empties the rings. It waits for nothing but the kernel.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;

use offtrace_format::Nanos;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::attach::Attached;
use super::backlog::Backlog;
use super::governor::{Allotment, Governor, Traffic};
use super::intake::{Intake, RingState};
use super::parse::Parser;
use super::rings::RingReader;
use crate::Control;
use crate::host::clock;
use crate::raw::Batch;

/// Short, so that the files of a short-lived process are opened while it lives.
const POLL_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 10_000_000 };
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

    pub fn is_open(&self) -> bool {
        self.is_open.load(Ordering::SeqCst)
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

struct CpuRings {
    rings: Vec<RingState>,
    governor: Option<Governor>,
}

impl Drain {
    /// The rings of one CPU follow each other in `readers`.
    pub fn spawn(
        readers: Vec<RingReader>,
        (parser, max_stack_rate): (Parser, Option<u32>),
        backlog: Backlog,
        control: Control,
        batches: Sender<Batch>,
    ) -> io::Result<Self> {
        let window = Arc::new(Window { is_open: false.into(), end_ns: u64::MAX.into() });
        let (events, handed_over) = channel();
        let mut cpus: Vec<CpuRings> = Vec::new();
        for reader in readers {
            match cpus.last_mut().filter(|last| last.rings[0].reader.cpu == reader.cpu) {
                Some(last) => last.rings.push(RingState::new(reader)),
                None => cpus.push(CpuRings {
                    governor: max_stack_rate.map(|rate| Governor::new(reader.cpu, rate)),
                    rings: vec![RingState::new(reader)],
                }),
            }
        }
        let allotment = max_stack_rate.map(|rate| Allotment::new(rate, cpus.len(), clock::now()));
        let intake = Intake { parser, backlog, window: window.clone() };
        let thread = std::thread::Builder::new()
            .name("record-drain".into())
            .spawn(move || run(cpus, allotment, &intake, &control, &handed_over, &batches))?;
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

fn run(
    mut cpus: Vec<CpuRings>,
    mut allotment: Option<Allotment>,
    intake: &Intake,
    control: &Control,
    handed_over: &Receiver<Vec<Attached>>,
    batches: &Sender<Batch>,
) {
    // On a saturated host this thread must still get a CPU. Without the privilege, it copes.
    let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), DRAIN_NICENESS);
    let mut events = Vec::new();
    let mut batch = Batch::default();
    loop {
        wait_for_records(&cpus);
        events.extend(handed_over.try_iter().flatten());
        if control.is_stopped() {
            intake.window.close_at(clock::now());
        }
        let (now, end) = (clock::now(), intake.window.end());
        (batch.complete_until, batch.is_last) = (Some(now.min(end)), now >= end);
        let mut switches = 0;
        for CpuRings { rings, governor } in &mut cpus {
            let mut traffic = Traffic::default();
            for ring in rings {
                ring.drain(intake, governor.as_ref(), now, &mut traffic, &mut batch);
                if batch.is_last {
                    ring.report_final_loss(&events, end, intake, &mut batch);
                }
            }
            if let Some(governor) = governor.as_mut().filter(|_| !events.is_empty()) {
                governor.update(traffic, now, &events, &mut batch.oddities);
            }
            switches += traffic.switches;
        }
        if let Some(rate) = allotment.as_mut().map(|allotment| allotment.update(switches, now)) {
            let governors = cpus.iter_mut().flat_map(|cpu| &mut cpu.governor);
            governors.for_each(|governor| governor.limit_stacks(rate));
        }
        // While the output is stalled, the batch stays here and only its losses grow.
        if batch.is_last || intake.backlog.has_room() || batch.has_more_than_losses() {
            intake.backlog.add(Batch::OWN_WEIGHT_BYTES);
            if batches.send(std::mem::take(&mut batch)).is_err() || now >= end {
                return;
            }
        }
    }
}

fn wait_for_records(cpus: &[CpuRings]) {
    let rings = cpus.iter().flat_map(|cpu| &cpu.rings);
    let descriptors = rings.map(|ring| PollFd::new(&ring.reader.descriptor, PollFlags::IN));
    // A signal only makes the next round come early.
    let _ = poll(&mut descriptors.collect::<Vec<_>>(), Some(&POLL_INTERVAL));
}
