//! Time by thread and stack: what every stack output is made from.

use indexmap::IndexMap;
use offtrace_format::{Nanos, Text};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::Error;
use crate::analysis::{Analysis, Collector, Needs};
use crate::estimate::{Activity, Kind, Ledger, Sum, Sums};
use crate::index::{List, ProcessIx, RecordingIx, ThreadIx};
use crate::timeline::Finding;

/// Which threads are summed together. Threads of different names never are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    Recording,
    Process,
    Thread,
}

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// The first thread of its group.
    pub thread: ThreadIx,
    pub kind: Kind,
    pub sums: Sums,
}

pub struct Profile {
    grouping: Grouping,
    needs: Needs,
    ledgers: List<ThreadIx, Option<Box<Ledger>>>,
    groups: FxHashMap<(RecordingIx, Option<ProcessIx>, Text), ThreadIx>,
    entries: IndexMap<(ThreadIx, Kind), Sums, FxBuildHasher>,
    pub hidden_idle: Nanos,
}

impl Profile {
    pub fn new(grouping: Grouping, needs: Needs) -> Self {
        let (ledgers, groups, entries, hidden_idle) = Default::default();
        Self { grouping, needs, ledgers, groups, entries, hidden_idle }
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry> + Clone {
        self.entries.iter().map(|(&(thread, kind), &sums)| Entry { thread, kind, sums })
    }

    pub fn waits(&self) -> impl Iterator<Item = Entry> + Clone {
        self.entries().filter(|entry| matches!(entry.kind.activity, Activity::Waiting(_)))
    }

    #[inline]
    fn ledger(&mut self, thread: ThreadIx) -> &mut Ledger {
        self.ledgers.entry(thread).get_or_insert_default()
    }

    fn settle(&mut self, analysis: &Analysis, at: ThreadIx) {
        let (ledger, thread) = (self.ledgers.entry(at).take(), &analysis.census.threads[at]);
        if !thread.is_selected {
            return;
        }
        let group = self.group_of(analysis, at);
        ledger.unwrap_or_default().close(thread.parts, analysis.may_estimate, |kind, sums| {
            if sums.whole.time > Nanos::ZERO || sums.whole.count > 0 {
                let sums = self.sift(analysis, kind, sums);
                if sums != Sums::default() {
                    *self.entries.entry((group, kind)).or_default() += sums;
                }
            }
        });
    }

    fn group_of(&mut self, analysis: &Analysis, at: ThreadIx) -> ThreadIx {
        let thread = &analysis.census.threads[at];
        let process = match self.grouping {
            Grouping::Thread => return at,
            Grouping::Process => Some(thread.process),
            Grouping::Recording => None,
        };
        let recording = analysis.census.process_of(at).recording;
        *self.groups.entry((recording, process, thread.comm.clone())).or_insert(at)
    }

    fn sift(&mut self, analysis: &Analysis, kind: Kind, sums: Sums) -> Sums {
        let sieve = &analysis.sieve;
        if !matches!(kind.activity, Activity::Waiting(_)) {
            let passes =
                !sieve.wants_only_waits() && sieve.admits_stack(&analysis.stacks, kind.stack);
            return if passes { sums } else { Sums::default() };
        }
        let passed = sieve.parts(analysis, kind.stack, kind.state);
        if passed.is_hidden_idle {
            self.hidden_idle += sums.blocked.time;
        }
        match (passed.blocked, passed.runnable) {
            (true, true) => sums,
            (true, false) => Sums { whole: sums.blocked, runnable: Sum::default(), ..sums },
            (false, true) => Sums { whole: sums.runnable, blocked: Sum::default(), ..sums },
            (false, false) => Sums::default(),
        }
    }
}

impl Collector for Profile {
    fn needs(&self) -> Needs {
        self.needs
    }

    fn collect(&mut self, analysis: &Analysis, findings: &[Finding]) -> Result<(), Error> {
        let needs = self.needs;
        for finding in findings {
            match *finding {
                Finding::Wait(ref wait) if analysis.sieve.admits_length(wait.length()) => {
                    self.ledger(wait.thread).add_wait(wait, needs);
                }
                Finding::CpuSample { thread, period, stack } => {
                    self.ledger(thread).add_cpu_sample(stack, period);
                }
                Finding::Settled(thread) => self.settle(analysis, thread),
                _ => {}
            }
        }
        Ok(())
    }
}
