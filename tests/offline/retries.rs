//! Which timed waits are one stall.

use offtrace_format::{EventKind, Nanos, Waker};
use offtrace_tests::synthetic::{START, event, fork, sleep, to_trace};
use offtrace_tests::{Lab, MS};

/// Sixty timeouts on the GIL, with one longer run amid them.
#[test]
fn a_hiccup_between_two_tries_for_the_gil_does_not_end_the_stall() {
    let lab = Lab::default();
    for (run, stalls) in [(Nanos(2 * MS), 1), (Nanos(6 * MS), 2)] {
        let mut events = vec![fork(START, 10, "asker"), event(START, 10, EventKind::SwitchIn)];
        let mut now = START;
        for attempt in 0..60 {
            now += if attempt == 30 { run } else { Nanos(20_000) };
            now = sleep(&mut events, (10, 1), (now, now + Nanos(5 * MS), Nanos(10)), Waker::Timer);
        }
        lab.write("offcpu.trace", to_trace(&events, now + Nanos(MS)));
        let summary = lab.json("summary --reason-rule gil=wait_1");
        assert_eq!(summary["findings"][0]["count"], stalls, "{summary:#}");
    }
}
