//! What is not known exactly, or not shown whole, is marked, and warned of once.

use offtrace_format::{EventKind, Nanos, Origin, Sample, State, SwitchOut, Waker, Wakeup};
use offtrace_tests::generate::deep_stacks;
use offtrace_tests::synthetic::{START, event, fork, sample, to_trace};
use offtrace_tests::{Lab, MS, VIEWS, sum};

use crate::readers::{read_perfetto, read_report};

/// `limited` waits 1 ms in `wait_0` for 100 ms and then in `wait_1`, with one wait in five sampled.
/// `calm` waits in `wait_2`, and is always sampled.
fn lab() -> Lab {
    let mut events = vec![fork(START, 10, "limited"), fork(START, 11, "calm")];
    for turn in 0..200 {
        let time = START + Nanos::from_millis(turn.into());
        let limited = (turn % 5 == 2).then(|| sample(State::SLEEPING, turn / 100, 5));
        for (tid, sample) in [(10, limited), (11, Some(sample(State::SLEEPING, 2, 1)))] {
            let wakeup = EventKind::Wakeup(Wakeup { waker: Waker::HardInterrupt, stack: None });
            let out = EventKind::SwitchOut(SwitchOut { preempted: false, sample, site: None });
            events.extend([wakeup, EventKind::SwitchIn, out].map(|kind| event(time, tid, kind)));
        }
    }
    let (lab, end) = (Lab::default(), START + Nanos::from_millis(200));
    events.extend([10, 11].map(|tid| event(end, tid, EventKind::SwitchIn)));
    lab.write("offcpu.trace", to_trace(&events, end));
    lab
}

#[test]
fn a_window_has_the_stacks_of_its_own_time() {
    let lab = lab();
    for (window, leaf) in [("--until 100ms", "wait_0"), ("--from 100ms", "wait_1")] {
        let folded = lab.folded(&format!("--comm limited {window}"));
        assert_eq!((folded.time(leaf), folded.time("[estimated]")), (100 * MS, 80 * MS));
    }
    assert_eq!(sum(&lab.json("longest -n 0 --focus wait_1"), "duration_ns"), 100 * MS);
    assert_eq!(sum(&lab.json("longest -n 0 --focus wait_1 --no-estimate"), "duration_ns"), 20 * MS);
}

#[test]
fn a_long_wait_whose_callers_were_not_confirmed_is_marked_or_goes_without_its_stack() {
    let at = |millis| START + Nanos::from_millis(millis);
    let mut events = vec![fork(START, 10, "shared"), event(START, 10, EventKind::SwitchIn)];
    for (stack, from, until) in [(0, 1, 10), (1, 20, 50)] {
        let sample =
            Some(Sample { origin: Origin::UNCHECKED, ..sample(State::SLEEPING, stack, 1) });
        let out = EventKind::SwitchOut(SwitchOut { preempted: false, sample, site: None });
        events.extend([event(at(from), 10, out), event(at(until), 10, EventKind::SwitchIn)]);
    }
    let lab = Lab::default();
    lab.write("offcpu.trace", to_trace(&events, at(60)));
    let times =
        |options| ["wait_0", "wait_1", "[estimated]"].map(|it| lab.folded(options).time(it));
    assert_eq!(times(""), [9 * MS, 30 * MS, 30 * MS]);
    assert_eq!(times("--no-estimate"), [9 * MS, 0, 0]);
    assert_eq!(sum(&lab.json("longest --no-estimate --focus wait_"), "duration_ns"), 9 * MS);
}

#[test]
fn every_output_with_stacks_marks_the_estimated_ones() {
    let lab = lab();
    for view in
        ["", "folded", "flamegraph", "top", "longest", "why", "diff offcpu.trace offcpu.trace"]
    {
        // The summary also shows the warning, which is no mark.
        let has_mark = |options| {
            let shown = lab.analyze(&format!("{view} {options}")).ok().stdout;
            shown.split("Warning").next().unwrap().contains("estimated")
        };
        assert_eq!(
            ["--comm limited", "--comm calm", "--no-estimate"].map(has_mark),
            [true, false, false],
            "{view}"
        );
    }
    lab.analyze("diff offcpu.trace offcpu.trace -o diff.svg").ok();
    lab.analyze("export --to perfview -o .").ok();
    for (file, mark) in
        [("diff.svg", "Estimated stacks: 40.0%"), ("t.limited.CSwitch.PerfView.xml", "[estimated]")]
    {
        assert!(String::from_utf8(lab.read(file)).unwrap().contains(mark), "{file}");
    }
    lab.analyze("export --to perfetto -o timeline").ok();
    assert_eq!(
        offtrace_tests::rows(&read_perfetto(&lab.read("timeline")), "estimated", "yes").len(),
        160
    );
    let report = read_report(&lab.analyze("report -o -").ok().stdout);
    assert!(report["categories"].to_string().contains(r#"["other",true]"#));
    assert!(report["tree"]["frames"].to_string().contains("[estimated]"));
}

#[test]
fn the_one_warning_has_the_share_of_what_is_selected() {
    let lab = lab();
    for view in VIEWS.into_iter().chain(["report -o page", "export --to parquet -o waits"]) {
        for (filter, share) in [("--state S", "40.0%"), ("--focus wait_0", "80.0%")] {
            let said =
                lab.shell(&format!("analyze {view} {filter} 2>&1")).ok().stdout.replace("\n ", "");
            assert_eq!(said.matches("no stack of their own").count(), 1, "{view}: {said}");
            assert!(
                said.contains(&format!("{share} of the time has estimated stacks")),
                "{view}: {said}"
            );
        }
        assert_eq!(lab.analyze(&format!("{view} --state S --comm calm")).ok().stderr, "", "{view}");
    }
    lab.analyze("top --focus wait_0 --no-estimate").ok().says("cannot judge another 160ms");
    lab.analyze("top --reason-rule idle=wait_0 --hide-idle --until 150ms --comm limited")
        .ok()
        .says("hid 100ms, 66.7%");
}

#[test]
fn the_longest_stall_may_lie_on_the_run_queue() {
    let (lab, at) = (Lab::default(), |millis| START + Nanos::from_millis(millis));
    let sleep = |stack| {
        EventKind::SwitchOut(SwitchOut {
            site: None,
            preempted: false,
            sample: Some(sample(State::SLEEPING, stack, 1)),
        })
    };
    let wakeup = EventKind::Wakeup(Wakeup { waker: Waker::HardInterrupt, stack: None });
    for (lock_ms, stall) in [
        (50, "400ms at 0.700000s, responder (tid 10), cpu"),
        (450, "450ms at 1.100000s, responder (tid 10), lock"),
    ] {
        let kinds = [
            (0, EventKind::SwitchIn),
            (0, sleep(0)),
            (700, wakeup.clone()),
            (1100, EventKind::SwitchIn),
            (1100, sleep(1)),
            (1100 + lock_ms, EventKind::SwitchIn),
        ];
        let events = [fork(START, 10, "responder")]
            .into_iter()
            .chain(kinds.map(|(millis, kind)| event(at(millis), 10, kind)));
        lab.write("offcpu.trace", to_trace(&Vec::from_iter(events), at(2000)));
        let summary =
            lab.analyze("--reason-rule idle=wait_0 --reason-rule lock=wait_1").ok().stdout;
        assert!(summary.contains(&format!("Longest stall: {stall}")), "{summary}");
    }
}

#[test]
fn deep_stacks_make_a_small_flame_graph_that_says_what_was_merged() {
    let lab = Lab::default();
    lab.write("offcpu.trace", deep_stacks(4000, 150));
    lab.write("other", deep_stacks(3000, 150));
    for view in ["flamegraph", "diff other offcpu.trace"] {
        lab.analyze(&format!("{view} -o graph.svg")).ok().says("4,000 stacks").says("[merged]");
        let graph = String::from_utf8(lab.read("graph.svg")).unwrap();
        assert!(
            graph.len() < 10_000_000 && graph.matches("[merged]").count() > 1,
            "{view}: {}",
            graph.len()
        );
        assert!(graph.contains("4000000000"), "{view}");
    }
    lab.analyze("report -o page").ok().says("stacks end in [merged]");
    assert!(lab.read("page").len() < 10_000_000);
    lab.write("offcpu.trace", deep_stacks(50, 150));
    let small = lab.analyze("flamegraph").ok();
    assert!(!small.stdout.contains("merged") && small.stderr.is_empty());
}
