//! The thread that empties the rings and runs the scheduler of readings. It waits for nothing but
//! the kernel.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread::JoinHandle;
use std::time::Duration;

use offtrace_format::Nanos;

use crate::Control;
use crate::base::host::{clock, privilege};
use crate::base::raw::Batch;
use crate::inspect::Scheduler;
use crate::source::{SourceReader, Window};

/// Each round wakes two threads, which on a quiet target is most of the recorder's cost.
const SLOW_ROUND: Nanos = Nanos::from_millis(40);
/// While processes start, so that the files of a short-lived one are opened while it lives; and
/// while the rings fill fast.
const QUICK_ROUND: Nanos = Nanos::from_millis(10);
const QUICK_FOR: Nanos = Nanos::from_millis(1000);

/// The running thread. Dropping it ends the recording.
pub struct Drain {
    window: Arc<Window>,
    thread: Option<JoinHandle<()>>,
}

impl Drain {
    pub fn spawn(
        source: SourceReader,
        scheduler: Scheduler,
        window: Arc<Window>,
        control: Control,
        batches: Sender<Batch>,
    ) -> io::Result<Self> {
        let worker = Worker { source, scheduler, window: window.clone() };
        let thread = std::thread::Builder::new()
            .name("record-drain".into())
            .spawn(move || worker.run(&control, &batches))?;
        Ok(Self { window, thread: Some(thread) })
    }
}

impl Drop for Drain {
    fn drop(&mut self) {
        self.window.close_at(clock::now());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

struct Worker {
    source: SourceReader,
    scheduler: Scheduler,
    window: Arc<Window>,
}

impl Worker {
    fn run(self, control: &Control, batches: &Sender<Batch>) {
        let Self { mut source, mut scheduler, window } = self;
        privilege::raise_thread_priority();
        let (mut round, mut sent_at) = (QUICK_ROUND, clock::now());
        let mut quick_until = sent_at + QUICK_FOR;
        loop {
            let now = clock::now();
            let left = (sent_at + round - now).min(scheduler.next_round(now).unwrap_or(round));
            let timeout = Duration::from(left.max(Nanos::from_millis(1)));
            let is_filling = source.wait(timeout, scheduler.alarm(), scheduler.completes_samples());
            if control.is_stopped() {
                window.close_at(clock::now());
            }
            let now = clock::now();
            let end = Some(window.end()).filter(|&end| end <= now);
            let reading = source.read(now);
            scheduler.run(&reading, now);
            if reading.is_hurried {
                quick_until = now + QUICK_FOR;
            }
            round = if now < quick_until { QUICK_ROUND } else { SLOW_ROUND };
            if end.is_none() && !is_filling && now < sent_at + round {
                continue;
            }
            sent_at = now;
            let is_unheard =
                source.take_batch(now, end).is_some_and(|batch| batches.send(batch).is_err());
            if is_unheard || end.is_some() {
                return;
            }
        }
    }
}
