//! `diff` finds what got slower, and can gate CI.

mod gate;

use offtrace_format::{EventKind, Frame, Nanos, Stack, State, SwitchOut, Writer};
use offtrace_tests::segments::SegmentWriter;
use offtrace_tests::synthetic::{START, event, fork, header, sample, sleep, to_recording};
use offtrace_tests::{Lab, MS, row};

/// One thread sleeps so many milliseconds in `wait_0`, `wait_1` and so on, in a recording of
/// `total` milliseconds.
fn write(lab: &Lab, name: &str, waits: &[u64], total: u64) {
    write_waits(lab, name, (0..).zip(waits.iter().map(|millis| millis * 1000)), total);
}

/// The same with any stacks, in microseconds. Each name is a recording of its own.
fn write_waits(lab: &Lab, name: &str, waits: impl Iterator<Item = (u32, u64)>, total: u64) {
    let mut now = START;
    let mut events = vec![fork(now, 10, "server"), event(now, 10, EventKind::SwitchIn)];
    for (stack, micros) in waits.filter(|&(_, micros)| micros > 0) {
        let out = SwitchOut {
            preempted: false,
            sample: Some(sample(State::SLEEPING, stack, 1)),
            site: None,
        };
        events.push(event(now, 10, EventKind::SwitchOut(out)));
        now += Nanos(micros * 1000);
        events.push(event(now, 10, EventKind::SwitchIn));
    }
    lab.write(
        name,
        to_recording(header(name), &events, START + Nanos::from_millis(total), usize::MAX),
    );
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
        ("--fail-above 10% --focus nothing", 5),
        ("--fail-above 0 --focus nothing --metric p99", 5),
        ("--metric mean --weight count", 2),
        ("--metric span", 1),
        ("--fail-above 0.1", 2),
    ] {
        lab.analyze(&format!("diff before after {options}")).exits(status);
    }
}

#[test]
fn the_flame_graph_shows_what_grew_shrank_came_and_went() {
    let lab = lab();
    if !lab.has("chromium") {
        return;
    }
    write(&lab, "after", &[100, 240, 0, 10], 1000);
    let [seen, reversed] = ["before after", "after before"].map(|sides| {
        lab.analyze(&format!("diff {sides} -o diff.svg")).ok();
        lab.browse("viewers.js svg diff.svg")
    });
    let width = |drawn: &serde_json::Value| drawn["width"].as_f64().unwrap();
    let all = width(row(
        &seen["boxes"],
        "title",
        "all (before 200ms, after 350ms, change +150ms, +75.0%)",
    ));
    for (seen, title, kind, millis) in [
        (&seen, "wait_0 (before 100ms, after 100ms, change 0, +0.0%)", "the same", 100.0),
        (&seen, "wait_1 (before 80.0ms, after 240ms, change +160ms, +200.0%)", "grew", 240.0),
        (&seen, "wait_2 (before 20.0ms, after 0, change -20.0ms, gone)", "gone", 20.0),
        (&seen, "wait_3 (before 0, after 10.0ms, change +10.0ms, new)", "new", 10.0),
        (&reversed, "wait_1 (before 240ms, after 80.0ms, change -160ms, -66.7%)", "shrank", 240.0),
    ] {
        let drawn = row(&seen["boxes"], "title", title);
        assert_eq!(drawn["fill"], seen["legend"][kind], "{title}");
        assert!((width(drawn) / all - millis / 370.0).abs() < 0.001, "{drawn}");
    }
    assert_eq!(seen["errors"], serde_json::json!([]));
}

#[test]
fn the_flame_graph_takes_names_in_any_order_and_those_that_are_spelled_alike() {
    let lab = Lab::default();
    let names = ["get", "get2", "get_all", "Get", "get all", "get<T>", "x;y", "x:y"];
    let define = |writer: &mut Writer<Vec<u8>>| {
        for name in names {
            let user = ["main", name].map(|name| writer.frame(&Frame::Name(name.into())).unwrap());
            writer.stack(&Stack { user: user.to_vec(), ..Stack::default() }).unwrap();
        }
    };
    for (side, factor) in [("before", 1), ("after", 2)] {
        let (mut now, mut events) =
            (START, vec![fork(START, 10, "server"), event(START, 10, EventKind::SwitchIn)]);
        for stack in 0..names.len() as u32 {
            let time =
                (now, now + Nanos::from_millis(factor * (10 + u64::from(stack))), Nanos::ZERO);
            now = sleep(&mut events, (10, stack), time, offtrace_format::Waker::Timer);
        }
        let mut writer = SegmentWriter::new(Vec::new(), header(side), define);
        events.iter().for_each(|event| writer.event(event));
        lab.write(side, writer.close(now));
    }
    lab.analyze("diff before after -o diff.svg").ok();
    let svg = String::from_utf8(lab.read("diff.svg")).unwrap();
    for (name, millis) in
        [("get", 10), ("get2", 11), ("get_all", 12), ("Get", 13), ("get all", 14), ("x:y", 33)]
    {
        let title = format!("<title>{name} (before {millis}.0ms, after {}.0ms,", 2 * millis);
        assert!(svg.contains(&title), "{title}");
    }
}

#[test]
fn stacks_match_across_builds_and_kernels() {
    let lab = Lab::default();
    lab.take_fixture("linux-6.1.trace", "x86");
    lab.take_fixture("linux-6.12-arm64.trace", "arm");
    let pipe = &lab.json("diff x86 arm -U --reason pipe")[0];
    assert!(pipe["before_ns"].as_u64() > Some(0) && pipe["after_ns"].as_u64() > Some(0), "{pipe}");
}

/// For 2 s, so many waits in `wait_0`, and beside them 20 of 100 ms in `wait_1`.
fn closed_loop(lab: &Lab, name: &str, count: u64) {
    let own = std::iter::repeat_n((0, 2_000_000 / count), count as usize);
    write_waits(lab, name, own.chain([(1, 100_000); 20]), 4100);
}

#[test]
fn a_closed_loop_that_slows_down_fails_by_its_single_waits() {
    let lab = Lab::default();
    closed_loop(&lab, "fast", 250);
    closed_loop(&lab, "slow", 50);
    lab.analyze("diff fast slow --metric total --fail-above 10%")
        .ok()
        .says("from 8.00ms to 40.0ms")
        .says("--metric mean");
    assert_eq!(lab.analyze("diff fast fast --fail-above 0").ok().stderr, "");
    for metric in ["mean", "p99"] {
        let gate = format!("--metric {metric} --fail-above 10%");
        lab.analyze(&format!("diff fast slow {gate}")).exits(4).says("wait_0").says("+400.0%");
    }
    lab.analyze("diff slow fast --metric mean --fail-above 10%").ok();
    lab.analyze("diff slow fast --metric p99 --fail-above 10%").exits(5).says("one has 70");
    closed_loop(&lab, "slower", 100);
    lab.analyze("diff slower fast --metric p99 --fail-above 10%").ok();
    let first = &lab.json("diff fast slow --metric mean")[0];
    let found =
        ["before_count", "after_count", "before_mean_ns", "after_mean_ns"].map(|key| &first[key]);
    assert_eq!(found, [250, 50, 8 * MS, 40 * MS]);
}

#[test]
fn folders_of_runs_tell_a_change_from_noise() {
    let lab = Lab::default();
    for (folder, runs) in [
        ("steady", &[100, 102, 98][..]),
        ("more", &[101, 99, 100, 103, 97]),
        ("slower", &[120, 118, 123]),
        ("noisy", &[80, 125, 190]),
    ] {
        std::fs::create_dir(lab.path(folder)).unwrap();
        for (run, &millis) in runs.iter().enumerate() {
            let waits = std::iter::repeat_n((0, millis * 10), 100);
            write_waits(&lab, &format!("{folder}/{run}"), waits, 1000);
        }
    }
    for metric in ["auto", "total", "mean", "p99"] {
        let gate =
            |after| lab.analyze(&format!("diff steady {after} --metric {metric} --fail-above 10%"));
        assert!(gate("slower").exits(4).says("+20.0%").stdout.contains("more than noise"));
        gate("noisy").exits(5).says("within their noise");
        assert_eq!(gate("more").ok().stderr, "");
    }
}
