//! Decides which requests of a service suffered.

use offtrace_format::Nanos;

use super::services::RequestSums;
use super::slow::{SlowLevels, SlowRequests};
use crate::base::words::share;

pub const MIN_MEDIAN: Nanos = Nanos::from_millis(38);
const MIN_COUNT: u64 = 3;

/// The requests of a service that suffered, and whether they are slow.
///
/// A steady answer within 30 ms is healthy. So is a rare slow one that is not much slower than most.
pub fn suffering(sums: &RequestSums) -> Option<(&SlowRequests, bool)> {
    let SlowLevels { noticeable, slow, very_slow } = &sums.slow;
    let has_most = |requests: &SlowRequests| share(requests.time, sums.sum.time) >= 0.6;
    let stands_out = very_slow.mean().0 >= sums.p50.0.saturating_mul(10)
        || share(very_slow.time, sums.sum.time) >= 0.25;
    match () {
        _ if has_most(slow) && slow.median >= MIN_MEDIAN && slow.count >= MIN_COUNT => {
            Some((slow, true))
        }
        _ if very_slow.count > 0 && stands_out => Some((very_slow, true)),
        _ => has_most(noticeable).then_some((noticeable, false)),
    }
}

#[cfg(test)]
mod tests {
    use super::super::request::{Breakdown, Ending, Request};
    use super::*;
    use crate::base::ids::{Position, ServiceIx, ThreadIx};
    use crate::base::interval::Interval;

    /// How many are slow, of so many requests of each length.
    fn slow_count(lengths_ms: &[(usize, u64)]) -> u64 {
        let (mut sums, breakdown) = (RequestSums::default(), &Breakdown::default());
        for &(count, length) in lengths_ms {
            let time = Interval { start: Nanos::ZERO, end: Nanos::from_millis(length) };
            let (service, thread) = (ServiceIx::new(0), ThreadIx::new(0));
            (0..count).for_each(|_| {
                sums.add(&Request::new(service, (thread, time), Ending::Answered, breakdown))
            });
        }
        sums.finish();
        suffering(&sums).filter(|&(_, is_slow)| is_slow).map_or(0, |(slow, _)| slow.count)
    }

    #[test]
    fn steady_quick_answers_are_healthy_and_slow_or_outstanding_ones_are_not() {
        assert_eq!(slow_count(&[(100, 25)]), 0);
        assert_eq!(slow_count(&[(100, 25), (5, 60), (1, 110)]), 0);
        assert_eq!(slow_count(&[(100, 45)]), 100);
        assert_eq!(slow_count(&[(5000, 1), (2, 300)]), 2);
    }
}
