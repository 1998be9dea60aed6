//! Chooses when the targets' goroutines and async tasks are sampled.

use offtrace_format::{Nanos, Pid};

use super::output::Output;
use super::table::{Process, ThreadTable};
use crate::inspect::{Request, TaskQuestion};

/// They differ, so that the samples do not fall into step with a program's own timer.
const PAUSES_MS: [u64; 7] = [31, 59, 43, 23, 67, 37, 53];

#[derive(Default)]
pub struct TaskRounds {
    count: usize,
    next: Nanos,
}

impl TaskRounds {
    pub fn tick<S>(&mut self, now: Nanos, table: &ThreadTable<S>, output: &mut Output) {
        if now < self.next {
            return;
        }
        self.count += 1;
        self.next = now + Nanos::from_millis(PAUSES_MS[self.count % PAUSES_MS.len()]);
        let with_tasks = |(&pid, process): (&Pid, &Process)| {
            let runtimes =
                process.space.runtimes.as_ref().filter(|runtimes| runtimes.has_tasks())?;
            Some((pid, runtimes.clone(), process.freezer.last_run))
        };
        let processes = Vec::from_iter(table.processes.iter().filter_map(with_tasks));
        output.requests.extend(
            (!processes.is_empty()).then(|| Request::ReadTasks(TaskQuestion { processes }.into())),
        );
    }
}
