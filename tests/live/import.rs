//! `record --import`, with `perf script` as the oracle.

use std::collections::HashMap;

use offtrace_tests::{Lab, MS, Run, assert_parts_add_up, binary, live_lab, number, row, rows};

/// Runs perf where tracefs is mounted for it alone, and its cache is the lab's.
fn perf(lab: &Lab, namespaces: &str, line: &str) -> Run {
    let script =
        format!("mount -t tracefs none /sys/kernel/tracing; export HOME=$PWD; perf {line}");
    lab.run(&format!("unshare --mount {namespaces} bash -o pipefail -c '{script}'")).ok()
}

/// Each thread's time from a switch-out to the next switch-in.
fn off_cpu_by_perf_script(lab: &Lab) -> HashMap<u64, u64> {
    let script =
        lab.run("perf script --force --show-switch-events --ns -F tid,time,event").ok().stdout;
    let (mut left_at, mut totals) = (HashMap::new(), HashMap::new());
    for line in script.lines().filter(|line| line.contains("PERF_RECORD_SWITCH")) {
        let words: Vec<&str> = line.split_whitespace().collect();
        let (tid, time) = (
            words[0].parse::<u64>().unwrap(),
            words[1].replace(['.', ':'], "").parse::<u64>().unwrap(),
        );
        match words[3] {
            "OUT" => drop(left_at.insert(tid, time)),
            _ => {
                *totals.entry(tid).or_default() +=
                    left_at.remove(&tid).map_or(0, |since| time - since)
            }
        }
    }
    totals
}

#[test]
fn every_kind_of_recording_agrees_with_perf_script() {
    let lab = live_lab!("perf");
    lab.compile_as("phases", "phases", "-fno-omit-frame-pointer");
    let events = "record -q -e sched:sched_switch --switch-events";
    for (namespaces, options, frames) in [
        (
            "",
            "--call-graph dwarf -o perf.data -- ./phases 1",
            "phases;main;run_rounds;timed;wait_for_timer;do_nanosleep",
        ),
        ("", "-g -z -o perf.data -- ./phases", "phases;run_rounds;do_nanosleep"),
        (
            "",
            "--call-graph dwarf -z -o - -- sh -c \"exec ./phases >&2\" | cat >perf.data",
            "phases;main;wait_for_timer;do_nanosleep",
        ),
        (
            "--pid --fork --mount-proc",
            "--call-graph dwarf --buildid-mmap -o perf.data -- ./phases",
            "phases;main;wait_for_timer",
        ),
        ("", "-o perf.data -- ./phases", "phases;[no stack]"),
    ] {
        perf(&lab, namespaces, &format!("{events} {options}"));
        lab.record("--import perf.data");
        assert!(lab.folded("--strict").time(frames) > 390 * MS, "{options}: {:#?}", lab.folded(""));
        let (ours, theirs) =
            (lab.json("top --by thread --ignore ^$ -n 0"), off_cpu_by_perf_script(&lab));
        assert_eq!(theirs.len(), 2);
        for (tid, total) in theirs {
            // perf has no figure for a new thread's wait for its first turn.
            let waits = lab.json(&format!("longest -n 0 -t {tid}"));
            let first_turn: u64 = rows(&waits, "stack", vec!["[run queue]"])
                .iter()
                .map(|wait| number(wait, "duration_ns"))
                .sum();
            assert_eq!(number(row(&ours, "tid", tid), "total_ns") - first_turn, total, "{options}");
        }
    }
}

#[test]
fn cpu_wide_samples_alone_are_enough_even_in_a_pid_namespace() {
    let lab = live_lab!("perf");
    lab.compile("phases");
    let run = perf(
        &lab,
        "--pid --fork --mount-proc",
        "record -q -a -e sched:sched_switch -e sched:sched_waking -o perf.data -- ./phases",
    );
    lab.shell("cat perf.data | record --import -").ok();
    let threads = lab.json("threads");
    assert_parts_add_up(&threads);
    let waited = ["wait_for_timer", "wait_for_poll", "wait_for_pipe"]
        .map(|phase| run.truth(phase))
        .iter()
        .sum();
    lab.assert_time(number(row(&threads, "comm", "phases"), "off_cpu_ns"), waited, 3.0);
    assert!(
        number(row(&lab.json("top --by waker --comm phases"), "waker", "answerer"), "count") >= 20
    );
}

#[test]
fn it_needs_no_privilege_and_takes_no_name_from_a_rebuilt_binary() {
    let lab = live_lab!("perf");
    lab.compile_as("nap", "app", "-g -DNAP=recorded_build");
    perf(
        &lab,
        "",
        "record -q -N -e sched:sched_switch --switch-events --call-graph dwarf -o perf.data -- ./app",
    );
    std::fs::copy(binary("record"), lab.path("record")).unwrap();
    let import = "chmod a+rwX . perf.data; setpriv --reuid 65534 --regid 65534 --clear-groups ./record --import perf.data";
    lab.shell(import).ok();
    assert!(lab.folded("").time("app;main;recorded_build") > 0);

    lab.compile_as("nap", "app", "-g -DNAP=another_build");
    lab.shell(import).ok();
    assert!(!lab.run("analyze folded").ok().stdout.contains("_build"));
}

#[test]
fn a_recording_without_scheduler_data_is_refused_with_a_line_that_works() {
    let lab = live_lab!("perf");
    for (options, phrase) in [
        ("-e cpu-clock", "no scheduler data"),
        ("-e sched:sched_switch", "not when they got one again"),
    ] {
        perf(
            &lab,
            "",
            &format!("record -q {options} -o perf.data -- sh -c \"sleep 0.01; sleep 0.01\""),
        );
        let refusal = lab.run("record --import perf.data").refuses(125, phrase).stderr;
        assert!(!lab.path("offcpu.trace").exists());
        perf(
            &lab,
            "",
            &refusal.split_once("with: perf ").unwrap().1.replace("COMMAND", "sleep 0.01"),
        );
        lab.record("--import perf.data -o worked");
    }
}

#[test]
#[ignore = "needs OFFTRACE_PUBLIC_DATA, a folder of other projects' recordings"]
fn public_recordings_import() {
    let (lab, folder) = (Lab::default(), std::env::var("OFFTRACE_PUBLIC_DATA").unwrap());
    let import = |name| lab.run(&format!("record --import {folder}/perf-data/{name}.data"));
    import("quipper-no-switches").refuses(125, "no scheduler data");

    // perf script prints a switch-out at .148480792 and a switch-in at .149534664.
    import("quipper-piped-switches").ok();
    assert_eq!(number(row(&lab.json("threads"), "comm", "sleep"), "off_cpu_ns"), 1_053_872);

    import("simpleperf-offcpu").ok();
    let info = lab.json("info");
    assert_eq!((number(&info, "switches"), &info["arch"]), (95, &"aarch64".into()));
    assert_eq!(number(&info, "sampled_switches"), 95);
    let waits = lab.json("longest -n 0");
    assert!(
        rows(&waits, "stack", vec!["[no stack]"]).iter().all(|wait| wait["cut_at_start"] == true)
    );

    // Its authors' decoding has a line for each sample. Tid 0 is a task outside the namespace.
    import("linuxtracepoints").ok();
    let expected =
        std::fs::read(format!("{folder}/perf-data/linuxtracepoints.expected.json")).unwrap();
    let expected = String::from_utf8_lossy(&expected);
    let samples = expected.lines().filter(|line| line.contains("\"sched:sched_switch\"")).take(285);
    let samples = samples.map(|line| {
        serde_json::from_str::<serde_json::Value>(line.trim_end_matches([',', ']', ' ', '\r']))
            .unwrap()
    });
    let is_switch = |sample: &serde_json::Value| {
        sample["meta"]["tid"].as_i64() > Some(0)
            && sample["prev_state"].as_u64().unwrap() & 0x30 == 0
    };
    assert_eq!(number(&lab.json("info"), "switches"), samples.filter(is_switch).count() as u64);
    assert_parts_add_up(&lab.json("threads"));
}

#[test]
fn a_thread_that_perf_did_not_follow_is_left_out() {
    let lab = live_lab!("perf");
    lab.compile("brief");
    perf(
        &lab,
        "",
        "record -q --no-inherit -e sched:sched_switch --switch-events -o perf.data -- ./brief",
    );
    lab.record("--import perf.data");
    assert_eq!(lab.json("threads").as_array().unwrap().len(), 1);
    lab.analyze("why").refuses(1, "sched:sched_waking");
}
