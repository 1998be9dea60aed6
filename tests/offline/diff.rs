//! `diff` finds what got slower, and can gate CI.

use offtrace_format::{EventKind, Nanos, State, SwitchOut};
use offtrace_tests::synthetic::{START, event, fork, sample, to_trace};
use offtrace_tests::{Lab, MS, row};

/// One thread sleeps so many milliseconds in `wait_0`, `wait_1` and so on, in a recording of
/// `total` milliseconds.
fn write(lab: &Lab, name: &str, waits: &[u64], total: u64) {
    let mut now = START;
    let mut events = vec![fork(now, 10, "server"), event(now, 10, EventKind::SwitchIn)];
    for (stack, &millis) in (0..).zip(waits).filter(|(_, millis)| **millis > 0) {
        let out = SwitchOut { preempted: false, sample: Some(sample(State::SLEEPING, stack, 1)) };
        events.push(event(now, 10, EventKind::SwitchOut(out)));
        now += Nanos::from_millis(millis);
        events.push(event(now, 10, EventKind::SwitchIn));
    }
    lab.write(name, to_trace(&events, START + Nanos::from_millis(total)));
}

fn lab() -> Lab {
    let lab = Lab::default();
    write(&lab, "before", &[100, 80, 20, 0], 1000);
    write(&lab, "after", &[100, 130, 0, 10], 2000);
    lab
}

#[test]
fn totals_are_compared_by_default_and_rates_on_request() {
    let lab = lab();
    let stacks = lab.json("diff before after");
    let changes: Vec<_> = stacks
        .as_array()
        .unwrap()
        .iter()
        .map(|of| (of["stack"][2].as_str().unwrap(), of["change_ns"].as_i64().unwrap()))
        .collect();
    assert_eq!(
        changes,
        [("wait_1", 50_000_000), ("wait_3", 10_000_000), ("wait_0", 0), ("wait_2", -20_000_000)]
    );
    assert_eq!(
        row(&lab.json("diff before after --by function"), "function", "main")["growth"],
        0.2
    );
    let rates = lab.json("diff before after --by reason --per-second");
    assert_eq!(
        (&rates[0]["before_ns_per_second"], &rates[0]["after_ns_per_second"]),
        (&(200 * MS).into(), &(120 * MS).into())
    );
}

#[test]
fn the_threshold_goes_by_the_total_under_the_filters() {
    let lab = lab();
    assert_ne!(
        lab.analyze("diff before after --fail-above 10%").exits(4).says("+20.0%").stdout,
        ""
    );
    for (options, status) in [
        ("--fail-above 20%", 0),
        ("--fail-above 10 --per-second", 0),
        ("--fail-above 0 --focus wait_0", 0),
        ("--fail-above 60% --focus wait_1", 4),
        ("--fail-above 1000% --focus wait_3", 4),
        ("--fail-above 10% --focus nothing", 1),
        ("--fail-above 0.1", 2),
    ] {
        lab.analyze(&format!("diff before after {options}")).exits(status);
    }
}

#[test]
fn the_flame_graph_has_the_later_times_and_the_true_changes() {
    let lab = lab();
    lab.analyze("diff before after -o diff.svg").ok();
    let svg = String::from_utf8(lab.read("diff.svg")).unwrap();
    assert!(svg.contains("<title>wait_1 (130ms, 54.17%; +20.83%)</title>"), "{svg}");
    assert!(svg.contains("from 200ms to 240ms"));
}

#[test]
fn stacks_match_across_builds_and_kernels() {
    let lab = Lab::default();
    lab.take_fixture("linux-6.1.trace", "x86");
    lab.take_fixture("linux-6.12-arm64.trace", "arm");
    let pipe = &lab.json("diff x86 arm -U --reason pipe")[0];
    assert!(pipe["before_ns"].as_u64() > Some(0) && pipe["after_ns"].as_u64() > Some(0), "{pipe}");
}
