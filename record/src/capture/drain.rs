//! The thread that empties the rings. It waits for nothing but the kernel.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use offtrace_format::Nanos;

use super::collector::Collector;
use super::deep_waits::DeepWaits;
use super::ebpf::EventRings;
use super::perf::{Attached, PerfRings};
use super::rate_limit::HostShare;
use super::runtime_waits::RuntimeWaits;
use super::window::Window;
use crate::Control;
use crate::host::{clock, privilege};
use crate::probe::Prober;
use crate::raw::Batch;

/// Each round wakes two threads, which on a quiet target is most of the recorder's cost.
const SLOW_ROUND: Nanos = Nanos::from_millis(40);
/// While processes start, so that the files of a short-lived one are opened while it lives; and
/// while the rings fill fast.
const QUICK_ROUND: Nanos = Nanos::from_millis(10);
const QUICK_FOR: Nanos = Nanos::from_millis(1000);

/// What the thread reads.
pub struct Inputs {
    pub perf: PerfRings,
    pub ebpf: Option<EventRings>,
    /// Absent where the rate of stacks is not limited.
    pub share: Option<HostShare>,
    pub runtime_waits: RuntimeWaits,
    pub deep_waits: DeepWaits,
    /// Reads the stacks that those two ask for.
    pub prober: Prober,
}

/// The running thread. Dropping it ends the recording.
pub struct Drain {
    pub window: Arc<Window>,
    events: Sender<Vec<Attached>>,
    thread: Option<JoinHandle<()>>,
}

impl Drain {
    pub fn spawn(
        inputs: Inputs,
        backlog: crate::backlog::Backlog,
        control: Control,
        batches: Sender<Batch>,
    ) -> io::Result<Self> {
        let window = Arc::new(Window::default());
        let (events, handed_over) = channel();
        let worker = Worker {
            inputs,
            collector: Collector::new(window.clone(), backlog),
            window: window.clone(),
            quick_until: clock::now() + QUICK_FOR,
        };
        let thread = std::thread::Builder::new()
            .name("record-drain".into())
            .spawn(move || worker.run(&control, &handed_over, &batches))?;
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

struct Worker {
    inputs: Inputs,
    collector: Collector,
    window: Arc<Window>,
    quick_until: Nanos,
}

impl Worker {
    fn run(
        mut self,
        control: &Control,
        handed_over: &Receiver<Vec<Attached>>,
        batches: &Sender<Batch>,
    ) {
        privilege::raise_thread_priority();
        let mut round = QUICK_ROUND;
        let mut sent_at = clock::now();
        loop {
            let left = sent_at + round - clock::now();
            let left = self.inputs.runtime_waits.round().map_or(left, |round| round.min(left));
            let was_woken = self.inputs.perf.wait(Duration::from(left.max(Nanos::from_millis(1))));
            handed_over.try_iter().for_each(|events| self.inputs.perf.adopt(events));
            if control.is_stopped() {
                self.window.close_at(clock::now());
            }
            let (now, end) = (clock::now(), self.window.end());
            self.read_rings(now);
            round = if now < self.quick_until { QUICK_ROUND } else { SLOW_ROUND };
            let is_last = now >= end;
            if is_last {
                self.inputs.perf.report_final_losses(end, &mut self.collector);
            } else if !was_woken && now < sent_at + round {
                continue;
            }
            sent_at = now;
            if is_last || !self.collector.is_held_back() {
                let mut batch = self.collector.take_batch();
                (batch.complete_until, batch.is_last) = (Some(now.min(end)), is_last);
                if batches.send(batch).is_err() || is_last {
                    return;
                }
            }
        }
    }

    fn read_rings(&mut self, now: Nanos) {
        let Inputs { perf, ebpf, share, runtime_waits, deep_waits, prober } = &mut self.inputs;
        self.collector.begin_round();
        let earlier = self.collector.batch.records.len();
        let perf_switches = perf.drain(now, &mut self.collector);
        let (switches, is_filling) =
            ebpf.as_mut().map(|rings| rings.drain(&mut self.collector)).unwrap_or_default();
        let records = &self.collector.batch.records[earlier..];
        runtime_waits.update(records, now, prober);
        deep_waits.update(records, now, prober);
        prober.send_requests();
        if is_filling || !self.collector.batch.mappings.is_empty() {
            self.quick_until = now + QUICK_FOR;
        }
        if let Some(rate) = share.as_mut().map(|share| share.update(perf_switches + switches, now))
        {
            perf.limit_stacks(rate);
            ebpf.iter().for_each(|rings| rings.set_busy_rate(rate));
        }
    }
}
