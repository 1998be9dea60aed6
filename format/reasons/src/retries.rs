//! Says which waits are one: a thread whose wait times out, and that at once waits again, is retrying.

use offtrace_format::Nanos;

use crate::reasons::ReasonIx;

/// A thread that runs for longer between two waits has done more than try again.
pub const MAX_RETRY_RUN: Nanos = Nanos(200_000);
/// The same for a lock. A try for a file lock may open the file anew, and a thread that had got the
/// GIL after all would have kept it for Python's switch interval of 5 ms.
pub const MAX_LOCK_RETRY_RUN: Nanos = Nanos::from_millis(4);

/// What ended a blocked wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WakeSource {
    /// Its own timeout.
    Timer,
    /// Older traces and the perf capture show a timeout only as this.
    HardInterrupt,
    /// A thread or a soft interrupt.
    Other,
    /// No wake-up was recorded.
    Unrecorded,
}

/// A blocked wait that has ended.
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    /// Why it waited.
    pub reason: ReasonIx,
    /// What ended it.
    pub woken_by: WakeSource,
    /// It retried the wait before it.
    pub is_retry: bool,
}

impl WakeSource {
    /// For a wait that has this reason. A hardware interrupt ends little else among these.
    #[inline]
    pub fn is_timeout(self, reason: ReasonIx) -> bool {
        use ReasonIx as R;
        match self {
            Self::Timer => true,
            Self::HardInterrupt => {
                matches!(reason, R::LOCK | R::GIL | R::CONDITION | R::SLEEP | R::POLL)
            }
            Self::Other | Self::Unrecorded => false,
        }
    }
}

/// For how long a thread may run between two tries.
#[inline]
pub fn max_retry_run(reason: ReasonIx) -> Nanos {
    if matches!(reason, ReasonIx::GIL | ReasonIx::LOCK) {
        MAX_LOCK_RETRY_RUN
    } else {
        MAX_RETRY_RUN
    }
}

impl Attempt {
    /// Whether the thread's next blocked wait, which began after it had run for `ran`, goes on with
    /// this one. The GIL is one place, wherever it is asked for.
    #[inline]
    pub fn is_retried(self, next_reason: ReasonIx, ran: Nanos, is_same_place: bool) -> bool {
        // Amid retries, a wait whose wake-up is missing has timed out like the others.
        let has_timed_out = self.woken_by.is_timeout(self.reason)
            || self.woken_by == WakeSource::Unrecorded && self.is_retry;
        has_timed_out
            && ran <= max_retry_run(next_reason)
            && (is_same_place || [self.reason, next_reason] == [ReasonIx::GIL; 2])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_timeout_and_a_short_run_lead_to_a_retry() {
        let is_retried = |reason, woken_by, is_retry, ran_us: u64| {
            Attempt { reason, woken_by, is_retry }.is_retried(reason, Nanos(ran_us * 1000), true)
        };
        assert!(is_retried(ReasonIx::CONDITION, WakeSource::Timer, false, 100));
        assert!(!is_retried(ReasonIx::CONDITION, WakeSource::Timer, false, 2000));
        assert!(is_retried(ReasonIx::GIL, WakeSource::Timer, false, 2000));
        assert!(!is_retried(ReasonIx::GIL, WakeSource::Other, true, 100));
        assert!(!is_retried(ReasonIx::DISK, WakeSource::HardInterrupt, false, 100));
        assert!(is_retried(ReasonIx::LOCK, WakeSource::Unrecorded, true, 100));
        assert!(!is_retried(ReasonIx::LOCK, WakeSource::Unrecorded, false, 100));
    }
}
