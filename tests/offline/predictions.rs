//! `what-if` on traces whose dependencies are known.

use offtrace_analyze::{Error, Format, Query, View, WhatIf};
use offtrace_format::{EventKind, Header, Nanos, Waker};
use offtrace_tests::synthetic::{
    START, event, fork, header, simulate_with, sleep, to_recording, to_segments, to_trace,
};
use offtrace_tests::{Lab, MS, number};

use crate::readers::json;
use crate::spans::{USUAL, server};

#[test]
fn any_trace_replays_as_it_was_and_changes_by_no_more_than_is_removed() {
    let (lab, mut gains) = (Lab::default(), 0);
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let run = simulate_with(&mut random, 400, true);
        lab.write("offcpu.trace", to_segments(&run.events, run.end, random.usize(20..500)));
        let mut query = Query::new(lab.path("offcpu.trace"));
        query.filter.tids = vec![random.choice(&run.threads).unwrap().tid];
        let predict = |function: &str, by_percent| {
            let mut asked = WhatIf::new(Some(function.parse().unwrap()));
            asked.by_percent = by_percent;
            let found = json(&query, View::what_if(asked, Format::Json));
            ["observed_ns", "predicted_ns", "matched_ns"].map(|key| number(&found, key))
        };
        let [observed, predicted, _] = predict("wait_1", 0.0);
        assert_eq!(predicted, observed, "seed {seed}");
        // A thread's own life can grow if it starts earlier, but by no more than was removed.
        let [_, predicted, removed] = predict("wait_1", 100.0);
        assert!(predicted.abs_diff(observed) <= removed, "seed {seed}");
        gains += usize::from(predicted < observed);
    }
    assert!(gains > 50, "{gains}");
}

#[test]
fn spans_lose_exactly_the_wait_that_is_removed() {
    let lab = Lab::default();
    server(1000).write(&lab, false, 333);
    let group =
        |options| lab.json(&format!("what-if --name worker {options}"))["groups"][0].clone();
    assert_eq!(group("")["observed_mean_ns"], USUAL + (20 * MS + 20) / 200);
    assert_eq!(group("")["predicted_mean_ns"], group("")["observed_mean_ns"]);
    assert_eq!(group("--remove wait_3")["predicted_mean_ns"], USUAL);
    assert_eq!(group("--remove wait_1 --by 50%")["predicted_p50_ns"], USUAL - (MS + 10_000) / 2);
    let found = lab.json("what-if --name worker --remove wait_1");
    assert_eq!(found["next_bottleneck"], "worker;[on CPU]");
    assert_eq!(found["critical_path"][1]["stack"], "backend;main;caller_3;wait_3");
    lab.analyze("what-if --remove wait_9").ok().says("nothing was removed");
    lab.analyze("what-if --remove wait_1 --by 120%").refuses(2, "0 to 100%");
    lab.analyze("what-if -t 10 --remove wait_1 --reason-rule idle=wait_0").refuses(1, "--spans");
}

#[test]
fn lost_time_leaves_nothing_to_predict() {
    let (lab, mut run) =
        (Lab::default(), simulate_with(&mut fastrand::Rng::with_seed(1), 400, true));
    run.lose(100, 100);
    lab.write("offcpu.trace", to_trace(&run.events, run.end));
    let mut query = Query::new(lab.path("offcpu.trace"));
    query.filter.tids = vec![run.threads[0].tid];
    let result = query.write(&View::what_if(WhatIf::new(None), Format::Json), &mut Vec::new());
    assert!(matches!(result, Err(Error::Unpredictable(cause)) if cause.contains("lost")));
}

/// Threads 10 and 12 compute in turn on CPU 0, and queue for it. Thread 11 runs on CPU 1.
#[test]
fn a_moment_on_another_cpu_does_not_make_it_one_of_theirs() {
    let (lab, at) = (Lab::default(), |millis| START + Nanos(millis * MS));
    for (elsewhere_ms, cpus) in [(1, 1), (50, 2)] {
        let mut events = Vec::new();
        for (tid, turn_ms, exit_ms) in [(10, 10, 110), (12, 110, 210), (11, 10, 10 + elsewhere_ms)]
        {
            events.extend([fork(START, tid, "job"), event(START, tid, EventKind::SwitchIn)]);
            sleep(&mut events, (tid, 1), (START, at(10), at(turn_ms) - at(10)), Waker::Timer);
            events.push(event(at(exit_ms), tid, EventKind::Exit));
        }
        events.sort_by_key(|event| event.time);
        let header = Header { cpus: 8, ..header("pinned") };
        lab.write("offcpu.trace", to_recording(header, &events, at(210), usize::MAX));
        assert_eq!(lab.json("what-if -t 12 --remove wait_1")["cpus"], cpus);
    }
}
