//! Runs reads that take a target's locks, and so can hang in the very stall under study.

use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::time::Duration;

use offtrace_format::Pid;

const TIMEOUT: Duration = Duration::from_secs(1);
const MAX_STUCK_WORKERS: usize = 16;

type Job = Box<dyn FnOnce() + Send>;

/// The lock that a read needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    /// Held while the process's mappings change, which can wait on a disk.
    Mmap(Pid),
    /// Held while the process execs.
    Exec(Pid),
    /// None that a target can hold for long.
    Brief,
}

/// The read did not return in time, or an earlier one under the same lock still has not.
#[derive(Debug, PartialEq, Eq)]
pub struct TimedOut;

#[derive(Default)]
pub struct TimedReader {
    worker: Option<Sender<Job>>,
    /// Each receiver disconnects when the read that was given up on returns after all.
    stuck: Vec<(Lock, Receiver<()>)>,
}

impl TimedReader {
    pub fn run<T: Send + 'static>(
        &mut self,
        lock: Lock,
        read: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, TimedOut> {
        self.stuck.retain(|(_, running)| running.try_recv() == Err(TryRecvError::Empty));
        if self.stuck.len() >= MAX_STUCK_WORKERS || self.stuck.iter().any(|&(of, _)| of == lock) {
            return Err(TimedOut);
        }
        let worker = self.worker.take().or_else(spawn_worker).ok_or(TimedOut)?;
        let (answer, answered) = channel();
        let (alive, running) = channel::<()>();
        let job = move || {
            let _ = answer.send(read());
            drop(alive);
        };
        worker.send(Box::new(job)).map_err(|_| TimedOut)?;
        match answered.recv_timeout(TIMEOUT) {
            Ok(value) => {
                self.worker = Some(worker);
                Ok(value)
            }
            Err(_) => {
                self.stuck.push((lock, running));
                Err(TimedOut)
            }
        }
    }
}

fn spawn_worker() -> Option<Sender<Job>> {
    let (worker, jobs) = channel::<Job>();
    let thread = std::thread::Builder::new().name("record-proc".into());
    thread.spawn(move || jobs.into_iter().for_each(|job| job())).ok()?;
    Some(worker)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hung_read_holds_up_only_its_own_process() {
        let (_never_sent, hang) = channel::<()>();
        let mut reader = TimedReader::default();
        assert_eq!(reader.run(Lock::Mmap(Pid(1)), move || hang.recv().is_ok()), Err(TimedOut));
        assert_eq!(reader.run(Lock::Mmap(Pid(1)), || true), Err(TimedOut));
        assert_eq!(reader.run(Lock::Mmap(Pid(2)), || true), Ok(true));
    }
}
