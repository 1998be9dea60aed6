//! `what-if`, held against really removing the wait.

use offtrace_tests::{Lab, assert_near, live_lab, number, row};

/// A noisy moment can spoil either run, so a pair gets so many tries.
const TRIES: usize = 3;

/// `record` makes the trace, and `measure` gives the true time without the wait.
#[track_caller]
fn assert_predicted(
    lab: &Lab,
    options: &str,
    record: &str,
    measure: impl Fn() -> u64,
) -> serde_json::Value {
    let mut pairs = Vec::new();
    for _ in 0..TRIES {
        lab.record(record);
        let (found, truth) = (lab.json(&format!("what-if {options}")), measure());
        let [observed, predicted] = ["observed_ns", "predicted_ns"].map(|key| number(&found, key));
        println!(
            "{record}, {options}: observed {observed}, predicted {predicted}, measured {truth}, at best {}",
            found["at_best_ns"]
        );
        if predicted.abs_diff(truth) <= truth / 10 {
            let unchanged =
                lab.json(&format!("what-if {} --by 0", options.replace(" --by 50%", "")));
            assert_near(number(&unchanged, "predicted_ns"), observed, 0.1);
            return found;
        }
        pairs.push((predicted, truth));
    }
    panic!("{record}, {options}: predicted and measured {pairs:?}");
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
    let is_refused = |_| {
        lab.record("-- ./shapes schedule");
        let run = lab.analyze("what-if --remove fetch");
        run.code == Some(1) && run.stderr.contains("a timer")
    };
    assert!((0..TRIES).any(is_refused));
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
