//! Irregularities that the recorder counts into the trace. `analyze info` has advice for each name.

use std::collections::BTreeMap;

use offtrace_format::Anomaly;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AnomalyKind {
    LateRecord,
    DuplicateRecord,
    DelayedSwitchIn,
    MalformedRecord,
    StackCopyDropped,
    UnreadableBinary,
    UnreadableJitMap,
    UnknownRuntime,
    ProcTimeout,
    UntraceableExec,
    HiddenQuotas,
    StacksRateLimitedMs,
    UndescribedSocket,
    UntrackedSocket,
    SkippedSocketCall,
    UnfinishedSearch,
}

impl AnomalyKind {
    fn name(self) -> &'static str {
        match self {
            Self::LateRecord => "late_records",
            Self::DuplicateRecord => "duplicate_records",
            Self::DelayedSwitchIn => "delayed_switch_ins",
            Self::MalformedRecord => "malformed_records",
            Self::StackCopyDropped => "stack_copies_dropped",
            Self::UnreadableBinary => "unreadable_binaries",
            Self::UnreadableJitMap => "unreadable_jit_maps",
            Self::UnknownRuntime => "unknown_runtimes",
            Self::ProcTimeout => "proc_timeouts",
            Self::UntraceableExec => "untraceable_execs",
            Self::HiddenQuotas => "hidden_quotas",
            Self::StacksRateLimitedMs => "stacks_thinned_ms",
            Self::UndescribedSocket => "undescribed_sockets",
            Self::UntrackedSocket => "untracked_sockets",
            Self::SkippedSocketCall => "skipped_socket_calls",
            Self::UnfinishedSearch => "unfinished_searches",
        }
    }
}

/// Counts that are not in the trace yet.
#[derive(Debug, Default)]
pub struct Anomalies(BTreeMap<AnomalyKind, u64>);

impl Anomalies {
    pub fn count(&mut self, kind: AnomalyKind) {
        self.add(kind, 1);
    }

    pub fn add(&mut self, kind: AnomalyKind, count: u64) {
        if count > 0 {
            *self.0.entry(kind).or_default() += count;
        }
    }

    pub fn absorb(&mut self, other: &mut Self) {
        for (kind, count) in std::mem::take(&mut other.0) {
            self.add(kind, count);
        }
    }

    pub fn take(&mut self) -> impl Iterator<Item = Anomaly> + use<> {
        let counts = std::mem::take(&mut self.0).into_iter();
        counts.map(|(kind, count)| Anomaly { name: kind.name().into(), count })
    }
}
