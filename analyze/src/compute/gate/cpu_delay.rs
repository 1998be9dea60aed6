//! How much of each wait went to waiting for a CPU, which a busy machine adds to any build.
//!
//! A thread waits for a CPU itself on the run queue. It also does so through the thread that will
//! wake it, and through the one that will wake that.

use offtrace_format::Nanos;

use crate::base::ids::{List, ThreadIx};
use crate::base::interval::Interval;
use crate::ingest::slice::{Actor, Wait, Waker};

/// Past this many for one thread, the older readings are thinned.
const MAX_READINGS: usize = 2048;

#[derive(Clone, Copy, Default)]
struct Reading {
    time: Nanos,
    /// All of the thread's delay up to then. It grows evenly between two readings.
    delay: Nanos,
}

#[derive(Default)]
pub struct CpuDelays(List<ThreadIx, Vec<Reading>>);

impl CpuDelays {
    /// Takes the waits in the order of their ends. Returns the delay in the blocked part.
    pub fn add(&mut self, wait: &Wait) -> Nanos {
        let inherited = match wait.waker() {
            Some(Waker { actor: Actor::Thread(waker), .. }) => self.during(waker, wait.blocked()),
            _ => Nanos::ZERO,
        };
        // A quota is spent by the program itself.
        let own = if wait.is_throttled { Nanos::ZERO } else { wait.runnable().length() };
        let earlier = self.total(wait.thread);
        let readings = self.0.entry(wait.thread);
        readings.extend([
            Reading { time: wait.start, delay: earlier },
            Reading { time: wait.ready, delay: earlier + inherited },
            Reading { time: wait.end, delay: earlier + inherited + own },
        ]);
        if readings.len() > MAX_READINGS {
            let older = Vec::from_iter(readings[..MAX_READINGS / 2].iter().copied().step_by(2));
            readings.splice(..MAX_READINGS / 2, older);
        }
        inherited
    }

    pub fn total(&self, thread: ThreadIx) -> Nanos {
        self.up_to(thread, Nanos::MAX)
    }

    pub fn during(&self, thread: ThreadIx, time: Interval) -> Nanos {
        (self.up_to(thread, time.end) - self.up_to(thread, time.start)).min(time.length())
    }

    fn up_to(&self, thread: ThreadIx, time: Nanos) -> Nanos {
        let readings = self.0.get(thread).map_or(&[][..], Vec::as_slice);
        let (past, future) = readings.split_at(readings.partition_point(|it| it.time <= time));
        match (past.last(), future.first()) {
            (Some(last), Some(next)) => {
                let grown =
                    u128::from((next.delay - last.delay).0) * u128::from((time - last.time).0);
                last.delay + Nanos((grown / u128::from((next.time - last.time).0.max(1))) as u64)
            }
            (last, _) => last.map_or(Nanos::ZERO, |last| last.delay),
        }
    }
}
