//! `what-if` on traces whose dependencies are known.

use offtrace_analyze::{Error, Format, Query, View, WhatIf};
use offtrace_format::{EventKind, Fork, Header, Nanos, Pid, Tid, Waker};
use offtrace_tests::synthetic::{
    START, event, fork, header, simulate_with, sleep, to_recording, to_segments, to_trace,
};
use offtrace_tests::{Lab, MS, assert_near, number};
use serde_json::Value;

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
            let found = json(&query, View::WhatIf(asked, Format::Json));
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
    lab.analyze("what-if --remove wait_9").refuses(1, "names no function");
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
    let result = query.write(&View::WhatIf(WhatIf::new(None), Format::Json), &mut Vec::new());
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

/// Each thread sleeps in turn at these stacks for so many microseconds, with 50 µs of timer slack.
/// The first starts the others and joins them, so its life is what is predicted.
fn predict_sleepers(threads: &[Vec<(u32, u64)>], waker: impl Fn(u32) -> Waker) -> Value {
    let (lab, run) = (Lab::default(), Nanos(5_000));
    let mut events = vec![fork(START, 2, "main"), event(START, 2, EventKind::SwitchIn)];
    let mut last = (START, 0);
    for (tid, sleeps) in (10..).zip(threads) {
        let fork = Fork { pid: Pid(2), parent_pid: Pid(2), parent_tid: Tid(2), comm: "job".into() };
        let mut now = START + run;
        events.push(event(now, tid, EventKind::Fork(fork.into())));
        events.push(event(now, tid, EventKind::SwitchIn));
        for &(stack, micros) in sleeps {
            let times = (now + run, now + run + Nanos((micros + 50) * 1000), run);
            now = sleep(&mut events, (tid, stack), times, waker(stack));
        }
        events.push(event(now + run, tid, EventKind::Exit));
        last = last.max((now + run, tid));
    }
    let join = (START + run + run, last.0 - Nanos(1), run);
    let end = sleep(&mut events, (2, 0), join, Waker::Thread(Tid(last.1))) + run;
    events.sort_by_key(|event| event.time);
    lab.write("offcpu.trace", to_trace(&events, end));
    lab.json("what-if -t 2 --remove wait_1")
}

/// In milliseconds, within 3%. A sharp prediction names no doubt.
#[track_caller]
fn assert_range(found: &Value, [at_best, at_worst]: [u64; 2], doubts: &[&str]) {
    assert_near(number(found, "at_best_ns"), at_best * MS, 3.0);
    assert_near(number(found, "at_worst_ns"), at_worst * MS, 3.0);
    let kinds = Vec::from_iter(found["doubts"].as_array().unwrap().iter().map(|it| &it["kind"]));
    assert_eq!(kinds, doubts, "{found:#}");
}

#[test]
fn work_that_never_overlapped_may_be_under_a_lock() {
    let writers = |apart_ms: u64| {
        let rounds = [(2, 20_000), (1, 110_000)].repeat(10);
        let writer = |number: u64| [vec![(1, number * apart_ms * 1000)], rounds.clone()].concat();
        predict_sleepers(&[writer(0), writer(1), writer(2)], |_| Waker::Timer)
    };
    assert_range(&writers(42), [200, 600], &["unseen-lock"]);
    assert_range(&writers(1), [200, 200], &[]);
}

#[test]
fn workers_that_ran_out_of_work_together_may_share_a_list() {
    let workers = |long_ms: u64| {
        let long = vec![(1, long_ms * 1000)];
        predict_sleepers(&[long.clone(), long, vec![(2, 50_000); 18]], |_| Waker::Timer)
    };
    assert_range(&workers(880), [300, 900], &["shared-jobs"]);
    // Two ended while the third had most of its jobs ahead.
    assert_range(&workers(200), [900, 900], &[]);
}

#[test]
fn a_loop_with_a_usual_period_may_sleep_for_the_rest_of_it() {
    let frames = |rest_ms: u64| {
        predict_sleepers(&[[(1, 12_000), (2, rest_ms * 1000)].repeat(40)], |_| Waker::Timer)
    };
    assert_range(&frames(8), [320, 800], &["pacing"]);
    assert_range(&frames(10), [400, 400], &[]);
}

#[test]
fn a_loop_that_ends_at_a_round_time_may_run_until_then() {
    let rounds =
        |count| predict_sleepers(&[[(1, 9_000), (2, 4_000)].repeat(count)], |_| Waker::Timer);
    assert_range(&rounds(77), [312, 1010], &["pacing"]);
    assert_range(&rounds(80), [324, 324], &[]);
}

#[test]
fn short_sleeps_that_end_with_another_threads_work_may_be_polls() {
    let beside = |polls| {
        let threads = [vec![(1, 300_000), (3, 100_000)], vec![(2, 7_000); polls]];
        predict_sleepers(&threads, |_| Waker::Timer)
    };
    assert_range(&beside(57), [100, 402], &["shared-jobs", "polling"]);
    assert_range(&beside(160), [1130, 1130], &[]);
}

#[test]
fn a_message_from_outside_may_come_no_sooner_for_being_awaited_sooner() {
    let waker = |stack| if stack == 2 { Waker::SoftInterrupt } else { Waker::Timer };
    let client = |answer: fn(u64) -> u64| {
        let round = |work: u64| [(1, work), (2, answer(work))];
        let sleeps = [6_000, 9_000, 11_000, 14_000].repeat(10).into_iter().flat_map(round);
        predict_sleepers(&[sleeps.collect()], waker)
    };
    assert_range(&client(|_| 7_000), [282, 282], &[]);
    let arrivals = client(|work| work * 7919 % 13_000 + 1000);
    assert_eq!(arrivals["doubts"][0]["kind"], "pacing", "{arrivals:#}");
    assert_near(number(&arrivals, "at_worst_ns"), number(&arrivals, "observed_ns"), 1.0);
}
