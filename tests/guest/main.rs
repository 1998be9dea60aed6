//! Checks what `tests/other-kernels` recorded in a guest. Emulation is slow, so times are loose.

use std::fs;

use offtrace_tests::{Lab, MS, Run, assert_near, assert_parts_add_up, number, row, rows};

/// A lab with the guest's trace as `offcpu.trace`, and what the workload and the recorder printed.
fn results(name: &str) -> (Lab, Run) {
    let folder = std::env::var("OFFTRACE_GUEST_RESULTS").expect("run tests/other-kernels");
    let read = |ending| fs::read(format!("{folder}/{name}.{ending}")).unwrap();
    let text = |ending| String::from_utf8(read(ending)).unwrap();
    let run = Run { command: name.into(), code: None, stdout: text("txt"), stderr: text("log") }
        .says("next: analyze");
    let lab = Lab::default();
    lab.write("offcpu.trace", read("trace"));
    assert_parts_add_up(&lab.json("threads"));
    (lab, run)
}

#[test]
#[ignore = "needs a guest"]
fn a_command_the_whole_host_and_a_cgroup_have_true_times() {
    for name in ["phases", "all", "cgroup"] {
        let (lab, run) = results(name);
        let folded = lab.folded("");
        for phase in ["wait_for_timer", "wait_for_poll", "wait_for_pipe"] {
            assert_near(
                folded.time(&format!("phases;main;run_rounds;timed;{phase}")),
                run.truth(phase),
                10.0,
            );
        }
        let threads = lab.json("threads");
        assert_eq!(rows(&threads, "comm", "kthreadd").len(), usize::from(name == "all"));
        assert_eq!(rows(&threads, "comm", "starved").len(), usize::from(name == "all"));
    }
}

#[test]
#[ignore = "needs a guest"]
fn kernel_threads_between_jobs_are_idle() {
    let (lab, _) = results("all");
    let reasons =
        lab.json("top --by reason --comm ^(k|rcu|cpuhp|migration|oom|pool|inet|mm_|netns|slub)");
    assert!(
        row(&reasons, "reason", "idle")["share"].as_f64() > Some(0.97),
        "{}",
        lab.analyze("top --hide-idle").stdout
    );
    assert_eq!(lab.json("info")["cpus"], 2);
}

#[test]
#[ignore = "needs a guest"]
fn reasons_hold_although_function_names_differ() {
    let (lab, _) = results("reasons");
    for reason in
        ["lock", "condition", "pipe", "network", "poll", "sleep", "child", "stopped", "page-fault"]
    {
        let found = lab.json(&format!("top --by reason --comm ^{reason}$"));
        assert!(number(row(&found, "reason", reason), "total_ns") >= 50 * MS, "{found}");
    }
    assert_eq!(lab.json("top --by waker --comm ^poll$")[0]["waker"], "[timer]");
    assert!(lab.folded("--wakers --comm ^poll$").time("--;hrtimer_wakeup") >= 50 * MS);
    assert!(lab.json("top --by object --comm ^pipe$")[0]["object"].to_string().contains("pipe:["));
    assert!(
        lab.json("top --by object --comm ^lock$")[0]["object"].to_string().contains("futex 0x")
    );
}

#[test]
#[ignore = "needs a guest"]
fn a_hang_shows_its_stacks() {
    let folded = results("hang").0.folded("--strict");
    assert_eq!(folded.time("deadlocked;deadlock;take_second"), 6000 * MS, "{folded:#?}");
    assert_eq!(folded.time("hang;main;wait_for_input"), 3000 * MS, "{folded:#?}");
}

#[test]
#[ignore = "needs a guest"]
fn a_flood_of_switches_is_counted_and_keeps_its_stacks_and_wakeups() {
    let (lab, run) = results("flood");
    assert_near(number(&lab.json("info --strict"), "switches"), run.truth("switches"), 1.0);
    let wakers = lab.json("top --by waker --comm ^pong$ --state S --focus ^echo$");
    assert_near(number(row(&wakers, "waker", "ping"), "count"), run.truth("pong_sleeps"), 2.0);
    assert_near(lab.folded("").time("main;stall"), run.truth("stall"), 10.0);
    // An emulated recorder can still be starting during the first of the two stalls.
    assert!(lab.folded("--no-estimate").time("main;stall") >= 99 * MS);
}

#[test]
#[ignore = "needs a guest"]
fn a_signal_handler_has_the_callers_that_it_interrupted() {
    let folded = results("signal").0.folded("");
    assert!(folded.time("first;same_stack;handler;rest") >= 290 * MS, "{folded:#?}");
    assert_eq!(folded.heaviest("rest")[1], "first");
}

#[test]
#[ignore = "needs a guest"]
fn the_capture_is_the_one_that_was_asked_for_or_that_the_kernel_allows() {
    let (lab, run) = results("phases");
    let folder = std::env::var("OFFTRACE_GUEST_RESULTS").unwrap();
    let capture = if folder.ends_with("ebpf") { "ebpf" } else { "perf" };
    assert_eq!(lab.json("info")["capture"], capture);
    assert_eq!(run.stderr.contains("it needs Linux 5.18"), folder.ends_with("auto"), "{run:?}");
}

#[test]
#[ignore = "needs a guest"]
fn running_time_and_counters_are_recorded() {
    let (lab, run) = results("running");
    assert!(lab.folded("--weight on-cpu").time("main;heavy_work") > 0);
    assert_near(
        number(row(&lab.json("threads"), "comm", "toucher"), "page_faults"),
        run.truth("toucher_faults"),
        3.0,
    );
}

#[test]
#[ignore = "needs a guest"]
fn a_kernel_module_has_names() {
    let (lab, _) = results("module");
    assert!(lab.folded("").time("main;tun_chr_read_iter") >= 50 * MS);
    assert!(row(&lab.json("info")["modules"], "path", "[tun]")["build_id"].is_string());
}

#[test]
#[ignore = "needs a guest"]
fn a_cpu_that_comes_online_is_traced() {
    let (lab, run) = results("hotplug");
    let folded = lab.folded("--no-estimate");
    for phase in ["wait_for_timer", "wait_for_poll", "wait_for_pipe"] {
        assert_near(folded.time(&format!("main;run_rounds;timed;{phase}")), run.truth(phase), 10.0);
    }
}

#[test]
#[ignore = "needs a guest"]
fn socket_calls_are_recorded_or_said_to_be_missing() {
    let info = results("talk").0.json("info");
    let has_them =
        info["capture"] == "ebpf" && info["kernel"].as_str().unwrap().starts_with("6.12");
    // A hundred requests and answers, a connect, an accept, and the closing of both ends.
    let expected = if has_them { 404 } else { 0 };
    assert_eq!(
        (number(&info, "socket_calls"), info["socket_calls_missing"].is_null()),
        (expected, has_them),
        "{info}"
    );
}

#[test]
#[ignore = "needs a guest"]
fn a_rare_long_wait_does_not_get_the_stack_of_a_frequent_one() {
    let (lab, run) = results("wrappers");
    let long = lab.json("longest --no-estimate --min 39ms -n 1000");
    let usual =
        long.as_array().unwrap().iter().filter(|it| it["stack"].to_string().contains("usual"));
    assert!(usual.count() as u64 <= run.truth("long_usual_waits"), "{long:#}");
    // A busy CPU without `sched_exit_tp` compares only the nearest callers, and samples by chance.
    let all = lab.json("longest --min 39ms -n 1000");
    let is_told = |wait: &&serde_json::Value| {
        wait["tid"] == wait["pid"] && (wait["stack"][1] == "rare" || wait["estimated"] == true)
    };
    // Of the ten, one that is preempted between its write and its read is split in two.
    assert!(all.as_array().unwrap().iter().filter(is_told).count() >= 6, "{all:#}");
}

#[test]
#[ignore = "needs a guest"]
fn a_pod_on_cgroup_version_2_is_recorded_and_throttled_by_its_name() {
    let found = &results("pod").0.json("summary")["findings"][0];
    assert!(found["kind"] == "throttled" && found["cause"]["pod"] == "shop/cart-7d", "{found}");
}
