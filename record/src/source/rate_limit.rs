//! Tells when switches come faster than `--max-stack-rate` allows stacks to.

use offtrace_format::Nanos;

/// A burst of this much of a second's allowance is not limited.
const BURST_SECONDS: f64 = 0.1;
/// A limit ends after one such window that is calm, so at most two after the rate has fallen.
const CALM_WINDOW: Nanos = Nanos::from_millis(150);
const CALM_SHARE: f64 = 0.75;
/// How many CPUs may be at the limit together: half of them, so that the target keeps the rest, and
/// no more than one thread can unwind for.
const CPUS_AT_LIMIT: std::ops::RangeInclusive<u32> = 1..=5;

/// Lowers each CPU's limit to an even share while all of them together switch too often.
pub struct HostShare {
    host: RateLimiter,
    max_rate: u32,
    even_rate: u32,
}

impl HostShare {
    pub fn new(max_rate: u32, cpus: usize, now: Nanos) -> Self {
        let cpus = u32::try_from(cpus).unwrap_or(u32::MAX).max(1);
        let at_limit = (cpus / 2).clamp(*CPUS_AT_LIMIT.start(), *CPUS_AT_LIMIT.end());
        let host_rate = max_rate.saturating_mul(at_limit);
        Self {
            host: RateLimiter::new(host_rate, now),
            max_rate,
            even_rate: host_rate.div_ceil(cpus),
        }
    }

    /// Takes a round's switches on all CPUs, and returns how many a second each may sample.
    pub fn update(&mut self, switches: u32, now: Nanos) -> u32 {
        self.host.update(switches, now);
        if self.host.is_open() { self.max_rate } else { self.even_rate }
    }
}

/// Closes as soon as a rate is passed, and opens again after a calm while.
pub struct RateLimiter {
    pub per_second: f64,
    state: Phase,
    since: Nanos,
}

enum Phase {
    /// With what is left of the allowance for a burst.
    Open(f64),
    /// With the count in the window under way.
    Closed(f64),
}

impl RateLimiter {
    pub fn new(per_second: u32, since: Nanos) -> Self {
        let per_second = f64::from(per_second);
        Self { per_second, state: Phase::Open(per_second * BURST_SECONDS), since }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.state, Phase::Open(_))
    }

    /// Returns whether it is open, when that changes.
    pub fn update(&mut self, count: u32, now: Nanos) -> Option<bool> {
        let (count, burst) = (f64::from(count), self.per_second * BURST_SECONDS);
        let allowed = self.per_second * (now - self.since).0 as f64 / 1e9;
        let (state, change) = match self.state {
            Phase::Open(left) if left + allowed < count => (Phase::Closed(0.0), Some(false)),
            Phase::Open(left) => (Phase::Open(burst.min(left + allowed - count)), None),
            Phase::Closed(seen) if now < self.since + CALM_WINDOW => {
                self.state = Phase::Closed(seen + count);
                return None;
            }
            Phase::Closed(seen) if seen + count > allowed * CALM_SHARE => {
                (Phase::Closed(0.0), None)
            }
            Phase::Closed(_) => (Phase::Open(burst), Some(true)),
        };
        (self.state, self.since) = (state, now);
        change
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The milliseconds at which the limiter changes, when it is told of `count` every ten.
    fn changes(count: impl Fn(u64) -> u32) -> Vec<(u64, bool)> {
        let mut limiter = RateLimiter::new(10_000, Nanos::ZERO);
        let change =
            |millis| Some((millis, limiter.update(count(millis), Nanos::from_millis(millis))?));
        (10..3000).step_by(10).filter_map(change).collect()
    }

    #[test]
    fn a_high_rate_closes_the_limiter_at_once_and_its_end_opens_it_soon() {
        assert_eq!(
            changes(|millis| if (500..1000).contains(&millis) { 3000 } else { 1 }),
            [(500, false), (1250, true)]
        );
    }

    #[test]
    fn the_limit_itself_and_a_short_burst_pass() {
        assert_eq!(changes(|_| 100), []);
        assert_eq!(changes(|millis| if millis % 500 == 0 { 900 } else { 10 }), []);
    }

    #[test]
    fn many_cpus_that_are_just_under_the_limit_get_a_lower_one() {
        let limit = |cpus, per_second_in_all: u32| {
            let mut share = HostShare::new(10_000, cpus, Nanos::ZERO);
            let round =
                |at: u64| share.update(per_second_in_all / 100, Nanos::from_millis(10 * at));
            (1..100).map(round).last().unwrap()
        };
        assert_eq!([limit(2, 10_000), limit(2, 14_000)], [10_000, 5_000]);
        assert_eq!([limit(100, 50_000), limit(100, 900_000)], [10_000, 500]);
        assert_eq!(limit(1, 900_000), 10_000);
    }
}
