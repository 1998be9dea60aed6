//! At any rate of switches, every wait has its time, its wake-up, its object and a stack.

use offtrace_tests::{Lab, MS, assert_near, live_lab, number, row, sum};

use crate::{CAPTURES, OWN_TMP};

/// How many of the waits that `filter` selects have a stack that was not inferred.
fn waits_with_stacks(lab: &Lab, filter: &str) -> u64 {
    let waits = lab.json(&format!("top --by thread -n 0 --no-estimate {filter}"));
    sum(&waits, "count")
}

#[test]
fn counts_totals_wakeups_objects_and_rare_stalls_survive() {
    let lab = live_lab!();
    lab.compile("pingpong");
    for capture in CAPTURES {
        let run = lab.record(&format!("{capture} -- ./pingpong -n 100000 -s 5"));
        let info = lab.info_without_loss();
        assert_near(number(&info, "switches"), run.truth("switches"), 0.1);
        assert!(number(&info, "size_bytes") < 6 * run.truth("switches"), "{info}");

        let threads = lab.json("threads");
        for (estimate, name) in [("", "ping"), ("", "pong"), ("--no-estimate", "ping")] {
            let by_stack = lab.json(&format!("top -n 0 --comm ^{name}$ {estimate}"));
            assert_eq!(
                sum(&by_stack, "total_ns"),
                number(row(&threads, "comm", name), "off_cpu_ns")
            );
        }
        let pong = lab.json("top --by thread --comm pong");
        assert_eq!(pong[0]["max_ns"], row(&threads, "comm", "pong")["max_wait_ns"]);
        for estimate in ["", "--no-estimate"] {
            lab.assert_time(lab.folded(estimate).time("main;stall"), run.truth("stall"), 3.0);
        }
        let stalls = lab.json("longest --comm ping --focus ^stall$ --min 50ms");
        assert_eq!(stalls.as_array().unwrap().len(), 5);

        let reads = "--comm ^pong$ --state S";
        let sleeps = run.truth("pong_sleeps");
        assert_near(waits_with_stacks(&lab, &format!("{reads} --focus ^echo$")), sleeps, 1.0);
        let wakers = lab.json(&format!("top --by waker {reads}"));
        assert_near(number(row(&wakers, "waker", "ping"), "count"), sleeps, 0.1);
        let objects = lab.json(&format!("top --by object {reads}"));
        let pipe = format!("pipe:[{}]", run.truth("pong_pipe"));
        assert_near(number(row(&objects, "object", pipe), "count"), sleeps, 25.0);
    }
}

#[test]
fn a_site_with_two_stacks_is_sampled_in_true_shares_whatever_the_workloads_period() {
    let lab = live_lab!();
    lab.compile("pingpong");
    for (capture, period) in
        CAPTURES.into_iter().flat_map(|of| [2, 8, 10].map(|period| (of, period)))
    {
        lab.record(&format!("{capture} -- ./pingpong -t 1200 -c {period}"));
        // A wait that another process's turn on the CPU stretched belongs to no stack in particular.
        let folded = lab.folded("--comm ping --max 200us");
        let (odd, usual) = (folded.time("odd_one_out") as f64, folded.time("usual") as f64);
        let error = 100.0 * (odd / (odd + usual) - 1.0 / f64::from(period));
        assert!(error.abs() < 7.0, "{capture}, period {period}: {error:.1} points");
    }
    lab.analyze("folded").ok().says("estimated stacks");
    for view in ["why", "longest --reason pipe", "threads --focus usual"] {
        lab.analyze(view).ok().says("no stack of their own");
    }
    assert!(lab.analyze("report -o -").ok().stdout.contains("no stack of their own"));
    assert!(lab.folded("--no-estimate").time("[no stack]") > 0);
}

#[test]
fn without_a_limit_and_below_it_every_wait_has_its_own_stack() {
    let lab = live_lab!();
    lab.compile("pingpong");
    lab.compile("shop");
    for capture in CAPTURES {
        let unlimited = "--max-stack-rate unlimited --stack-size 2K";
        // So few that all their stacks fit in the recorder's backlog, however far it falls behind.
        let run = lab.record(&format!("{capture} {unlimited} -- ./pingpong -n 4000 -c 2"));
        let stacks = waits_with_stacks(&lab, "--focus ^(usual|odd_one_out)$ --state S");
        assert_near(stacks, run.truth("ping_sleeps"), 0.5);

        lab.record(&format!("{capture} -- ./shop 200"));
        let info = lab.json("info");
        assert_eq!(
            (&info["sampled_switches"], &info["thinned_samples"]),
            (&info["switches"], &0.into())
        );
    }
}

#[test]
fn rare_waits_from_callers_that_share_a_site_get_their_own_time() {
    let lab = live_lab!();
    lab.compile("callers");
    // Under perf most are read from /proc, and the rest go by their length, which noise may stretch.
    for (capture, percent) in CAPTURES.into_iter().zip([3.0, 20.0]) {
        let run = lab.record(&format!("{capture} -- ./callers rare"));
        let folded = lab.folded("");
        for caller in ["shortest", "middling", "longest"] {
            lab.assert_time(folded.time(caller), run.truth(caller), percent);
        }
    }
}

#[test]
fn a_long_wait_has_its_own_stack_or_is_marked_however_far_up_its_caller_differs() {
    let lab = live_lab!();
    lab.compile("wrappers");
    let shapes = [
        ("a few wrappers", "20 16 0"),
        ("more wrappers than are compared", "100 16 0"),
        ("large frames", "2 8000 0"),
        ("waits of one length", "20 16 40"),
    ];
    for (shape, arguments) in shapes {
        for capture in CAPTURES {
            let run = lab.record(&format!("{capture} -- ./wrappers {arguments}"));
            // The mark of an inferred stack takes a wait out of these.
            let own = lab.json("longest --no-estimate --min 39ms --focus ^(usual|rare)$ -n 1000");
            let of = |caller| {
                own.as_array()
                    .unwrap()
                    .iter()
                    .filter(|it| it["stack"].to_string().contains(caller))
                    .count()
            };
            let usual_long = run.truth("long_usual_waits") as usize;
            assert!(of("usual") <= usual_long && of("rare") <= 10, "{capture}, {shape}: {own:#}");
            if capture == CAPTURES[0] {
                lab.assert_time(
                    lab.folded("--no-estimate").time("main;rare"),
                    run.truth("rare"),
                    3.0,
                );
            }
        }
    }
}

#[test]
fn a_site_is_forgotten_when_its_code_is_replaced() {
    let lab = live_lab!();
    lab.compile("callers");
    let tenants = ["first_tenant", "other_tenant"];
    for name in tenants {
        lab.compile_as("callers", name, &format!("-shared -fPIC -DPLUGIN={name}"));
    }
    for capture in CAPTURES {
        for way in ["libraries ./first_tenant ./other_tenant", "jit"] {
            let run = lab.record(&format!("{capture} -- {OWN_TMP} ./callers {way}"));
            for name in tenants {
                let (found, truth) =
                    (waits_with_stacks(&lab, &format!("--focus ^{name}$")), run.truth(name));
                // A site that had both names would lend neither.
                assert!(
                    found > truth / 4 && found <= truth,
                    "{capture} {way}: {found} of {truth} in {name}"
                );
            }
        }
    }
}

#[test]
fn a_tracer_that_comes_and_goes_costs_no_stack() {
    let lab = live_lab!();
    lab.compile("pingpong");
    for [own, other] in [CAPTURES, [CAPTURES[1], CAPTURES[0]]] {
        let recorder =
            lab.start_recording(&format!("record {own} -- ./pingpong -t 2000"), "offcpu.trace");
        lab.record(&format!("{other} -o other.trace -- sleep 0.2"));
        let sleeps = recorder.finish().ok().truth("pong_sleeps");
        let stacks = waits_with_stacks(&lab, "--comm ^pong$ --state S --focus ^echo$");
        assert_near(stacks, sleeps, 5.0);
        std::fs::remove_file(lab.path("offcpu.trace")).unwrap();
    }
}

#[test]
fn waits_just_over_20_ms_keep_their_own_stacks_in_short_lived_processes() {
    let lab = live_lab!();
    lab.compile("pingpong");
    lab.compile_as("nap", "nap", "-DMILLIS=23");
    let naps = "for i in $(seq 40); do taskset -c 0 ./nap; done";
    for (capture, least) in CAPTURES.into_iter().zip([39, 25]) {
        lab.record(&format!("{capture} -- sh -c './pingpong -t 1500 & sleep 0.2; {naps}; wait'"));
        let found = lab.folded("--no-estimate").time("main;nap");
        assert!(found > least * 23 * MS, "{capture}: {found} ns of 40 naps of 23 ms");
    }
}

#[test]
fn a_busy_neighbour_costs_the_target_no_wakeup_and_is_not_recorded() {
    let lab = live_lab!();
    lab.compile("pingpong");
    lab.compile("phases");
    let _neighbour = lab.start("./pingpong -t 60000");
    for capture in CAPTURES {
        let run = lab.record(&format!("{capture} -- taskset -c 0 ./phases"));
        assert_eq!(lab.info_without_loss()["threads"], 2);
        let wakers = lab.json("top --by waker --reason sleep --focus wait_for_timer");
        assert!(number(row(&wakers, "waker", "[timer]"), "count") >= 18, "{wakers}");
        lab.assert_time(lab.folded("").time("wait_for_timer"), run.truth("wait_for_timer"), 10.0);
    }
}
