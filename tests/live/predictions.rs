//! `what-if`, held against really removing the wait.

use offtrace_tests::{Lab, assert_near, live_lab, number, row};
use serde_json::Value;

/// `record` makes the trace, and `measure` gives the true time without the wait.
#[track_caller]
fn assert_predicted(lab: &Lab, options: &str, record: &str, measure: impl Fn() -> u64) -> Value {
    lab.record(record);
    let (found, truth) = (lab.json(&format!("what-if {options}")), measure());
    println!("{record}, {options}: measured {truth}, found {}", figures(&found));
    lab.assert_time(number(&found, "predicted_ns"), truth, 10.0);
    let unchanged = lab.json(&format!("what-if {} --by 0", options.replace(" --by 50%", "")));
    assert_near(number(&unchanged, "predicted_ns"), number(&found, "observed_ns"), 0.1);
    found
}

fn figures(found: &Value) -> String {
    let keys = ["observed_ns", "predicted_ns", "at_best_ns", "at_worst_ns", "doubts"];
    keys.map(|key| format!("{key} {}", found[key])).join(", ")
}

/// The trace of each shape hides what decides its time without `fetch`. That is the doubt.
fn assert_range_holds_the_truth(doubt: &str, shapes: &[&str]) {
    let lab = live_lab!();
    lab.compile("shapes");
    for shape in shapes {
        lab.record(&format!("-- ./shapes {shape}"));
        let run = lab.analyze("what-if --remove fetch");
        if doubt == "pacing" && run.code != Some(0) {
            run.refuses(1, "a timer");
            continue;
        }
        let said = run.ok().prose();
        assert!(said.contains("would take between"), "{shape}: {said}");
        let found = lab.json("what-if --remove fetch");
        let truth = lab.run(&format!("./shapes {shape} fetch")).ok().truth("wall");
        println!("{shape}: measured {truth}, found {}", figures(&found));
        let nearest = truth.clamp(number(&found, "at_best_ns"), number(&found, "at_worst_ns"));
        lab.assert_time(nearest, truth, 10.0);
        // The range is no wider than the doubt makes it.
        lab.assert_time(number(row(&found["doubts"], "kind", doubt), "time_ns"), truth, 20.0);
    }
}

#[test]
fn a_lock_that_nobody_waited_for_widens_the_range() {
    assert_range_holds_the_truth("unseen-lock", &["free-lock", "two-places", "connections"]);
}

#[test]
fn jobs_that_another_worker_could_take_widen_the_range() {
    assert_range_holds_the_truth("shared-jobs", &["jobs", "pool", "slots"]);
}

#[test]
fn periods_and_deadlines_widen_the_range_or_are_refused() {
    assert_range_holds_the_truth(
        "pacing",
        &["periods", "coarse-periods", "one-period", "deadline"],
    );
}

#[test]
fn a_loop_that_polls_a_flag_widens_the_range() {
    assert_range_holds_the_truth("polling", &["poll"]);
}

fn predict_shapes(capture: &str, cases: &[(&str, &str, &str)]) {
    let lab = live_lab!();
    lab.compile("shapes");
    for (shape, function, bottleneck) in cases {
        let measure = || lab.run(&format!("./shapes {shape} {function}")).ok().truth("wall");
        let (options, record) =
            (format!("--remove {function}"), format!("{capture} -- ./shapes {shape}"));
        let found = assert_predicted(&lab, &options, &record, measure);
        assert!(
            found["next_bottleneck"].as_str().unwrap().contains(bottleneck),
            "{shape}: {found:#}"
        );
    }
}

for_each_capture!(joins_that_did_not_block_still_bound_the_gain);
fn joins_that_did_not_block_still_bound_the_gain(capture: &str) {
    predict_shapes(capture, &[("fork", "fetch", "decode"), ("barrier", "fetch", "decode")]);
}

#[test]
fn a_queue_a_lock_a_cpu_and_a_ticker_are_accounted_for() {
    let cases = [
        ("queue", "store", "fetch"),
        ("lock", "store", "fetch"),
        ("cpu", "fetch", "[on CPU]"),
        ("ticker", "fetch", "store"),
    ];
    predict_shapes("", &cases);
}

#[test]
fn a_wait_off_the_path_gains_nothing() {
    predict_shapes(
        "",
        &[("fork", "decode", "fetch"), ("queue", "fetch", "store"), ("lock", "fetch", "store")],
    );
}

#[test]
fn a_build_gains_until_another_chain_is_longest() {
    let lab = live_lab!("make");
    lab.compile("shapes");
    let rules = [
        ".PHONY: all parser code docs",
        "all: code docs ; sleep 0.1",
        "parser: ; ./shapes fork $(REMOVED)",
        "code: parser ; sleep 0.1",
        "docs: ; sleep $(DOCS)\n",
    ];
    lab.write("Makefile", rules.join("\n"));
    // With the second, the build's longest wait is not the one on its path.
    for docs in ["0.1", "0.45"] {
        let make = format!("env -u MAKEFLAGS make -sj4 DOCS={docs}");
        let measure = || {
            let began = std::time::Instant::now();
            lab.run(&format!("{make} REMOVED=fetch")).ok();
            began.elapsed().as_nanos() as u64
        };
        assert_predicted(&lab, "--remove fetch", &format!("-- {make}"), measure);
    }
}

#[test]
fn a_schedule_leaves_nothing_to_predict() {
    let lab = live_lab!();
    lab.compile("shapes");
    lab.record("-- ./shapes schedule");
    lab.analyze("what-if --remove fetch").refuses(1, "a timer");
    let found = lab.json("what-if --remove fetch --spans --reason-rule idle=wait_for_deadline");
    assert!(number(&found, "predicted_ns") < number(&found, "observed_ns") / 4, "{found:#}");
}

#[test]
fn spans_get_shorter_by_what_is_taken_out_of_them() {
    let lab = live_lab!();
    lab.compile("requests");
    let measure = || {
        lab.record("-o faster.trace -- ./requests 2 1000");
        let spans = lab.json("spans faster.trace");
        let group = row(&spans["groups"], "name", "worker-*");
        number(group, "total_ns") / number(group, "count")
    };
    let options = "--remove query_backend --by 50% --name worker";
    let found = assert_predicted(&lab, options, "-- ./requests 2 2000", measure);
    assert_near(number(&found["groups"][0], "count"), 600, 2.0);
}
