//! `what-if` on traces whose dependencies are known.

use offtrace_analyze::{Error, Format, Query, View, WhatIf};
use offtrace_tests::synthetic::{simulate_with, to_segments, to_trace};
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
