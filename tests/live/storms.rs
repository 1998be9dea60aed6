//! In a storm, stacks are thinned and time is not.

use offtrace_tests::{Lab, MS, assert_near, live_lab, number, row, sum};

fn assert_thinned(lab: &Lab) {
    let info = lab.json("info --strict");
    assert!(number(&info, "sampled_switches") < number(&info, "switches") / 10, "{info}");
}

#[test]
fn counts_totals_and_rare_stalls_survive() {
    let lab = live_lab!();
    lab.compile("pingpong");
    let run = lab.record("-- ./pingpong -n 200000 -s 5");
    assert_thinned(&lab);
    assert_near(number(&lab.json("info"), "switches"), run.truth("switches"), 0.1);

    let threads = lab.json("threads");
    for (estimate, name) in [("", "ping"), ("", "pong"), ("--no-estimate", "ping")] {
        let by_stack = sum(&lab.json(&format!("top -n 0 --comm ^{name}$ {estimate}")), "total_ns");
        assert_eq!(by_stack, number(row(&threads, "comm", name), "off_cpu_ns"));
    }
    let pong = lab.json("top --by thread --comm pong");
    assert_eq!(pong[0]["max_ns"], row(&threads, "comm", "pong")["max_wait_ns"]);
    for estimate in ["", "--no-estimate"] {
        lab.assert_time(lab.folded(estimate).time("main;stall"), run.truth("stall"), 3.0);
    }
    let stalls = lab.json("longest --comm ping --focus ^stall$ --min 50ms");
    assert_eq!(stalls.as_array().unwrap().len(), 5);
    lab.analyze("folded").ok().says("estimated stacks");
    for view in ["why", "longest --reason pipe", "threads --focus usual", "histogram --state S"] {
        lab.analyze(view).ok().says("no stack of their own");
    }
    assert!(lab.analyze("report -o -").ok().stdout.contains("no stack of their own"));
    assert!(lab.folded("--no-estimate").time("[no stack]") > 0);
}

#[test]
fn shares_match_an_unthinned_run_whatever_the_workloads_period() {
    let lab = live_lab!();
    lab.compile("pingpong");
    for period in [2, 8, 10] {
        let share = |options: &str| {
            lab.record(&format!("{options} -- ./pingpong -c {period}"));
            // A wait that another process's turn on the CPU stretched belongs to no stack in particular.
            let folded = lab.folded("--comm ping --max 200us");
            100.0 * folded.time("odd_one_out") as f64
                / (folded.time("odd_one_out") + folded.time("usual")) as f64
        };
        let thinned = share("");
        assert_thinned(&lab);
        let unthinned = share("--max-stack-rate unlimited --stack-size 2K --no-wakeups");
        assert_eq!(lab.json("info")["thinned_samples"], 0);
        assert!(
            (thinned - unthinned).abs() < 3.0,
            "period {period}: {thinned:.1}% and {unthinned:.1}%"
        );
    }
}

#[test]
fn detail_is_back_within_half_a_second_and_calm_is_never_thinned() {
    let lab = live_lab!();
    lab.compile("pingpong");
    // The exec in the middle must not undo the thinning.
    lab.record("-- sh -c './pingpong -n 50000 && ./pingpong -n 50000 -q 200'");
    assert_thinned(&lab);
    let calm = lab.json("longest -n 0 --focus ^calm$ --reason sleep");
    let woken = calm.as_array().unwrap().iter().filter(|wait| wait["waker"] == "[timer]");
    // Each lasts 5 ms, so no more than 100 fit into half a second.
    assert!(woken.count() >= 100, "{calm}");

    lab.compile("shop");
    lab.record("-- ./shop 200");
    let info = lab.json("info");
    assert_eq!(
        (&info["sampled_switches"], &info["thinned_samples"]),
        (&info["switches"], &0.into())
    );
}

#[test]
fn most_waits_just_over_20_ms_keep_their_own_stacks() {
    let lab = live_lab!();
    lab.compile("pingpong");
    lab.compile_as("nap", "nap", "-DMILLIS=23");
    let naps = "for i in $(seq 40); do taskset -c 0 ./nap; done";
    lab.record(&format!("-- sh -c './pingpong -t 2000 & sleep 0.2; {naps}; wait'"));
    assert_thinned(&lab);
    let found = lab.folded("--no-estimate").time("main;nap");
    assert!(found > 25 * 23 * MS, "{found} ns of 40 naps of 23 ms");
}

#[test]
fn the_storm_of_another_process_is_named_as_the_cause() {
    let lab = live_lab!();
    lab.compile("pingpong");
    lab.compile("shop");
    let storm = lab.start("./pingpong -t 3000");
    // So few descriptors make the recorder trace whole CPUs.
    lab.shell("taskset -c 0 ./shop 0 40 >/dev/null & ulimit -n 100; record -p $! -d 1s; wait").ok();
    storm.finish().ok();
    let top = lab.analyze("top").ok().says("raise --max-stack-rate").stdout;
    assert!(top.replace("\n ", "").contains("paused by the rate limit"), "{top}");
}
