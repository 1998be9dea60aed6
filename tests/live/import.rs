//! `record --import`, with `perf script` as the oracle.

use std::collections::HashMap;

use offtrace_tests::{
    Lab, MS, Run, assert_parts_add_up, binary, live_lab, number, row, rows, shared_lab, wire,
};

/// Runs perf where tracefs is mounted for it alone, and its cache is the lab's. That is a mount of its
/// own, so that perf copies into it: a hard link would mark libc as changed for every other test.
fn perf(lab: &Lab, namespaces: &str, line: &str) -> Run {
    let cache = "mkdir -p .debug; mount --bind .debug .debug; export HOME=$PWD";
    let script = format!("mount -t tracefs none /sys/kernel/tracing; {cache}; perf {line}");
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
    let lab = shared_lab!("perf");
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
    // The program's clock cannot see its wait for perf to let it start.
    let waits = lab.json("longest -n 0 --comm phases");
    let before_exec: u64 =
        rows(&waits, "cut_at_start", true).iter().map(|wait| number(wait, "duration_ns")).sum();
    let off_cpu = number(row(&threads, "comm", "phases"), "off_cpu_ns");
    lab.assert_time(off_cpu - before_exec, waited, 3.0);
    assert!(
        number(row(&lab.json("top --by waker --comm phases"), "waker", "answerer"), "count") >= 20
    );
}

#[test]
fn it_needs_no_privilege_and_takes_no_name_from_a_rebuilt_binary() {
    let lab = shared_lab!("perf");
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
    let lab = shared_lab!("perf");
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
    let (all, bare) = (waits.as_array().unwrap(), rows(&waits, "stack", vec!["[no stack]"]));
    assert!(all.len() >= 95 + bare.len(), "{} waits, {} without a stack", all.len(), bare.len());
    assert!(bare.iter().all(|wait| wait["cut_at_start"] == true));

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
    let lab = shared_lab!("perf");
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

#[test]
fn what_perf_did_not_record_is_unknown_and_no_wait() {
    let lab = live_lab!("perf");
    lab.compile("migrant");
    let cpus = lab.run("./migrant").ok();
    if cpus.truth("first_cpu") == cpus.truth("second_cpu") {
        return;
    }
    let (one_cpu, both) =
        (format!("-C {}", cpus.truth("first_cpu")), "-e sched:sched_switch --switch-events");
    for (options, switches, warning) in [
        (format!("{one_cpu} {both}"), 0, Some("without -C")),
        (format!("{one_cpu} -e sched:sched_switch"), 0, Some("without -C")),
        // The second CPU's ring wraps around, and the first one's does not.
        (format!("--overwrite -m 8 {both}"), 500, Some("--overwrite")),
        // A ring that is filled to just under a power of two could have wrapped. This one is far from that.
        (format!("--overwrite -m 256 {both}"), 500, None),
    ] {
        let line = format!("record -q {options} -o perf.data -- ./migrant {switches}");
        let run = perf(&lab, "--pid --fork --mount-proc", &line);
        lab.record("--import perf.data");
        let threads = lab.json("threads");
        assert_parts_add_up(&threads);
        let thread = row(&threads, "comm", "migrated");
        let waited = number(thread, "blocked_ns");
        assert!(waited <= run.truth("off_cpu") + 50 * MS, "{options}: {thread}");
        let strict = lab.analyze("threads --strict");
        match warning {
            Some(warning) => {
                assert!(number(thread, "unknown_ns") >= 190 * MS, "{options}: {thread}");
                strict.exits(3).says(warning);
            }
            None => assert!(waited >= 39 * MS && strict.code == Some(0), "{strict:?}"),
        }
    }
}

#[test]
fn the_kernel_is_known_by_the_build_id_in_its_mapping() {
    let lab = shared_lab!("perf");
    let record = "record -q --buildid-mmap -g -e sched:sched_switch --switch-events -o perf.data";
    perf(
        &lab,
        "--uts sh -c 'hostname elsewhere; exec \"$@\"' sh",
        &format!("{record} -- sleep 0.02"),
    );
    lab.record("--import perf.data");
    assert!(lab.folded("").time("do_nanosleep") >= 19 * MS, "{:#?}", lab.folded(""));
}

#[test]
fn a_setuid_program_is_followed_on_whole_cpus_and_otherwise_reported() {
    let lab = shared_lab!("perf");
    lab.compile_as("nap", "privileged", "-DMILLIS=50");
    lab.shell("chmod 755 .; chmod 4755 privileged").ok();
    let import = |scope| {
        let events = "-e sched:sched_switch --switch-events -m 8M";
        let user = "setpriv --reuid 65534 --regid 65534 --clear-groups";
        let command = format!("sh -c \"sleep 0.01; exec {user} ./privileged\"");
        let line = format!("record -q {scope} {events} -o perf.data -- {command}");
        perf(&lab, "--pid --fork --mount-proc", &line);
        lab.record("--import perf.data");
    };
    import("-a");
    assert!(number(row(&lab.json("threads"), "comm", "privileged"), "max_wait_ns") >= 49 * MS);
    assert!(!lab.analyze("threads").ok().stderr.contains("setuid"));
    import("");
    lab.analyze("threads --strict").exits(3).says("setuid");
}

/// A piped `perf.data` of one thread, for orders of records that perf cannot be made to write.
/// The steps are switches `i`n and `o`ut, `c`PU samples and samples of a `s`witch, in microseconds.
fn perf_data(steps: &[(char, u64)], simpleperf_info: Option<&str>) -> Vec<u8> {
    const IDENTIFIER_TID_TIME: u64 = 1 << 16 | 1 << 1 | 1 << 2;
    const SAMPLE_ID_ALL: u64 = 1 << 18;
    const THREAD: u64 = 7 << 32 | 7;
    let mut file = [*b"PERFILE2", 16_u64.to_le_bytes()].concat();
    let mut add = |kind: u64, misc: u64, words: &[u64]| {
        let header = kind | misc << 32 | (8 + 8 * words.len() as u64) << 48;
        file.extend([header].iter().chain(words).flat_map(|word| word.to_le_bytes()));
    };
    // The software events cpu-clock and context-switches, each with its id.
    for (config, id) in [(0, 1), (3, 2)] {
        add(64, 0, &[1 | 64 << 32, config, 1, IDENTIFIER_TID_TIME, 0, SAMPLE_ID_ALL, 0, 0, id]);
    }
    if let Some(info) = simpleperf_info {
        let words = info.as_bytes().as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
        add(80, 0, &Vec::from_iter([129].into_iter().chain(words)));
    }
    for &(step, micros) in steps {
        let time = 1000 * MS + 1000 * micros;
        match step {
            'c' => add(9, 0, &[1, THREAD, time]),
            's' => add(9, 0, &[2, THREAD, time]),
            _ => add(14, u64::from(step == 'o') << 13, &[THREAD, time, 1]),
        }
    }
    file
}

#[test]
fn a_sample_beside_a_switch_record_leaves_the_wait_known() {
    let lab = Lab::default();
    for (steps, waited, unknown) in [
        (&[('c', 0), ('i', 2), ('o', 1000), ('i', 6000)][..], 5002, 0),
        (&[('i', 0), ('o', 1000), ('c', 5998), ('i', 6000)], 5000, 0),
        (&[('i', 0), ('o', 1000), ('c', 1002), ('i', 6000)], 5000, 0),
        // Only a sample tells the first switch-out.
        (&[('c', 0), ('s', 1000), ('i', 6000)], 5000, 0),
        // Nothing tells it.
        (&[('c', 0), ('i', 6000)], 0, 6000),
    ] {
        lab.write("perf.data", perf_data(steps, None));
        lab.record("--import perf.data");
        let thread = &lab.json("threads")[0];
        let parts = ["off_cpu_ns", "unknown_ns"].map(|key| number(thread, key) / 1000);
        assert_eq!(parts, [waited, unknown], "{steps:?}");
    }
}

#[test]
fn samples_without_a_payload_or_switch_records_are_refused_for_that() {
    let lab = Lab::default();
    for (info, phrase) in [
        (None, "not when they got one again; record with: perf record"),
        (Some("trace_offcpu\0true\0......"), "with: simpleperf record --trace-offcpu"),
    ] {
        lab.write("perf.data", perf_data(&[('s', 0), ('s', 1000)], info));
        lab.run("record --import perf.data").refuses(125, phrase);
    }
}

#[test]
fn a_forked_child_has_the_jit_names_that_nobody_replaced() {
    let lab = shared_lab!("perf");
    lab.compile("prefork");
    let record = "record -q -e sched:sched_switch --switch-events --call-graph dwarf -o perf.data";
    // The maps go away with this /tmp. It would hide a recorder that was built under the real one.
    std::fs::copy(binary("record"), lab.path("record")).unwrap();
    let own_tmp = "sh -c 'mount -t tmpfs none /tmp; \"$@\" && ./record --import perf.data' sh";
    perf(&lab, own_tmp, &format!("{record} -- ./prefork"));
    let folded = lab.folded("");
    assert!(folded.time("main;handler;in_grandchild") >= 20 * MS, "{folded:#?}");
    assert_eq!(folded.time("of the parent;in_child") + folded.time("of the child;in_child"), 0);
}

#[test]
fn either_tracepoint_of_wake_ups_tells_when_a_thread_became_runnable() {
    let lab = live_lab!("perf");
    lab.compile("queuer");
    for wakeups in ["wakeup", "waking", "wakeup,sched:sched_waking"] {
        let events = format!("-e sched:sched_switch,sched:sched_{wakeups} --switch-events");
        let run = perf(&lab, "", &format!("record -q -N {events} -o perf.data -- ./queuer"));
        lab.record("--import perf.data");
        let runnable = number(row(&lab.json("threads"), "comm", "woken"), "runnable_ns");
        assert!(run.truth("queued") >= 100 * MS);
        lab.assert_time(runnable, run.truth("queued"), 10.0);
    }
}

#[test]
fn a_stack_leads_through_more_injected_functions_than_there_are_descriptors() {
    let lab = shared_lab!("perf");
    lab.compile_as("jitdump", "jitdump", "-fno-omit-frame-pointer");
    let events = "-k mono -e sched:sched_switch --switch-events --call-graph dwarf";
    let inject = "perf inject --jit -i plain.data -o perf.data";
    perf(&lab, "", &format!("record -q {events} -o plain.data -- ./jitdump && {inject}"));
    lab.shell("ulimit -n 50; HOME=$PWD record --import perf.data").ok();
    let compiled = (0..100).map(|number| format!("compiled_{number:06}"));
    let stack = ["jitdump", "main"].map(String::from).into_iter().chain(compiled);
    assert_eq!(lab.folded("").heaviest("nap")[..102], Vec::from_iter(stack));
}

#[test]
fn an_import_masks_the_command_that_perf_ran() {
    let lab = shared_lab!("perf");
    lab.write("nap.sh", "sleep 0.01");
    let events = "-e sched:sched_switch --switch-events";
    perf(&lab, "", &format!("record -q -N {events} -o perf.data -- sh nap.sh hunter2"));
    for (option, is_stored) in [("", false), ("--cmdline", true)] {
        lab.record(&format!("{option} --import perf.data"));
        assert_eq!(wire::contains(&lab.read("offcpu.trace"), b"hunter2"), is_stored);
        assert!(lab.json("info")["target"].as_str().unwrap().contains("-- sh nap.sh "));
    }
}
