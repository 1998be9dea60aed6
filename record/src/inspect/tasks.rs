//! Samples where the targets' goroutines and async tasks wait.
//!
//! Its thread rests a hundred times as long as it works, so the rate falls as the tasks become more.

use std::time::Duration;

use offtrace_format::{Nanos, Pid};
use rustc_hash::FxHashMap;

use super::request::TaskQuestion;
use super::runtime::language::Unreadable;
use super::runtime::reader::RuntimeReader;
use super::searcher::Search;
use crate::base::anomaly::AnomalyKind;
use crate::base::host::clock;
use crate::base::raw::{Batch, Body, Raw, Stamp};
use crate::base::runtime_stack::TaskSample;

/// A process that does not run is read at least so often.
const MAX_IDLE_PAUSE: Nanos = Nanos::from_millis(500);
/// No sample stands for the time after the last one, so a pause is a small part of the time so far.
const AGE_PER_IDLE_PAUSE: u64 = 8;
/// The later stages learn that a process has run no sooner than this.
const LAG: Nanos = Nanos::from_millis(100);

struct Sampled {
    reader: RuntimeReader,
    first_at: Nanos,
    at: Nanos,
    had_tasks: bool,
}

#[derive(Default)]
pub struct TaskReader {
    processes: FxHashMap<Pid, Sampled>,
}

impl Search for TaskReader {
    type Question = TaskQuestion;
    const THREAD_NAME: &str = "record-tasks";
    const MAX_QUEUED: usize = 1;
    const MAX_ROUND: usize = 2;
    const BURST: Duration = Duration::from_millis(100);

    fn answer(&mut self, round: &[TaskQuestion]) -> Batch {
        let (mut earlier, mut batch) = (std::mem::take(&mut self.processes), Batch::default());
        for &(pid, ref runtimes, last_run) in
            round.iter().take(1).flat_map(|question| &question.processes)
        {
            let known = earlier.remove(&pid);
            let (since, had_tasks) =
                known.as_ref().map_or((clock::now(), true), |of| (of.at, of.had_tasks));
            let first_at = known.as_ref().map_or(since, |of| of.first_at);
            let idle_pause = Nanos((since - first_at).0 / AGE_PER_IDLE_PAUSE).min(MAX_IDLE_PAUSE);
            let mut reader = RuntimeReader::renewed(known.map(|of| of.reader), runtimes.clone());
            let is_due = had_tasks && last_run + LAG >= since || clock::now() >= since + idle_pause;
            if !is_due {
                self.processes.insert(pid, Sampled { reader, first_at, at: since, had_tasks });
                continue;
            }
            let (found, mut had_tasks) = (reader.tasks(pid.leader()), false);
            let stamp = Stamp { time: clock::now(), pid, tid: pid.leader(), ..Stamp::default() };
            for found in found {
                match found {
                    Ok((runtime, groups)) => {
                        batch.records.push(Raw {
                            stamp,
                            body: Body::Tasks(TaskSample { since, runtime, groups }.into()),
                        });
                        had_tasks = true;
                    }
                    Err(Unreadable::UnknownVersion) => {
                        batch.anomalies.count(AnomalyKind::UnknownRuntime)
                    }
                    Err(Unreadable::NotNow) => {}
                }
            }
            self.processes.insert(pid, Sampled { reader, first_at, at: stamp.time, had_tasks });
        }
        batch
    }
}
