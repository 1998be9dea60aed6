//! What a program gets back.

use offtrace_format::{Nanos, Pid, Text, Tid};

use crate::query::diff::Verdict;

/// What there is to say beside the result.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// What makes the result less than the whole truth, each as one printable line with its cure.
    pub warnings: Vec<String>,
    /// No time was lost, and no input is cut or damaged.
    pub is_whole: bool,
    /// That of a comparison with a threshold.
    pub verdict: Option<Verdict>,
}

/// One thread's time: `observed` is the sum of `on_cpu`, `blocked`, `runnable` and `unknown`.
/// Filters on waits change the fields from `waits` on, and never those.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ThreadSummary {
    /// Its process.
    pub pid: Pid,
    /// Its id. A reused one is another thread.
    pub tid: Tid,
    /// Its last name.
    pub comm: Text,
    /// From its creation to its exit, within the recording and the time filters.
    pub observed: Nanos,
    /// Running.
    pub on_cpu: Nanos,
    /// Asleep.
    pub blocked: Nanos,
    /// Waiting for a CPU.
    pub runnable: Nanos,
    /// Its records were lost.
    pub unknown: Nanos,
    /// The number of its waits.
    pub waits: u64,
    /// Their total length.
    pub waited: Nanos,
    /// Their mean length; 0 without waits.
    pub mean_wait: Nanos,
    /// The length of the longest.
    pub max_wait: Nanos,
}
