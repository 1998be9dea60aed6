//! Irregularities that the recorder counts into the trace. `analyze info` has advice for each name.

use std::collections::BTreeMap;

use offtrace_format::Anomaly;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Oddity {
    LateRecord,
    DuplicateRecord,
    MalformedRecord,
    StackCopyDropped,
    UnreadableBinary,
    UnreadableJitMap,
    ProcTimeout,
    UntraceableExec,
    StacksThinnedMs,
    WakeupsPausedMs,
}

impl Oddity {
    fn name(self) -> &'static str {
        match self {
            Self::LateRecord => "late_records",
            Self::DuplicateRecord => "duplicate_records",
            Self::MalformedRecord => "malformed_records",
            Self::StackCopyDropped => "stack_copies_dropped",
            Self::UnreadableBinary => "unreadable_binaries",
            Self::UnreadableJitMap => "unreadable_jit_maps",
            Self::ProcTimeout => "proc_timeouts",
            Self::UntraceableExec => "untraceable_execs",
            Self::StacksThinnedMs => "stacks_thinned_ms",
            Self::WakeupsPausedMs => "wakeups_paused_ms",
        }
    }
}

/// Counts that are not in the trace yet.
#[derive(Debug, Default)]
pub struct Oddities(BTreeMap<Oddity, u64>);

impl Oddities {
    pub fn count(&mut self, oddity: Oddity) {
        self.add(oddity, 1);
    }

    pub fn add(&mut self, oddity: Oddity, count: u64) {
        if count > 0 {
            *self.0.entry(oddity).or_default() += count;
        }
    }

    pub fn absorb(&mut self, other: &mut Self) {
        for (oddity, count) in std::mem::take(&mut other.0) {
            self.add(oddity, count);
        }
    }

    pub fn take(&mut self) -> impl Iterator<Item = Anomaly> + use<> {
        let counts = std::mem::take(&mut self.0).into_iter();
        counts.map(|(oddity, count)| Anomaly { name: oddity.name().into(), count })
    }
}
