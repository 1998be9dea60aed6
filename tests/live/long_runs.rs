//! Size limits, rotation, the flight recorder and streaming.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use offtrace_tests::{Lab, MS, assert_near, live_lab, number, row, wait_until};

fn numbered_files(lab: &Lab) -> Vec<String> {
    lab.shell("ls offcpu.trace.0*").ok().stdout.lines().map(str::to_owned).collect()
}

#[test]
fn max_size_is_never_passed_and_the_command_goes_on() {
    let lab = live_lab!();
    lab.compile("pingpong");
    let run = lab.record("--max-size 100K -- ./pingpong -t 2000").says("--max-size");
    assert!(run.truth("elapsed") >= 2000 * MS);
    let info = lab.json("info --strict");
    assert!((85 << 10..=100 << 10).contains(&number(&info, "size_bytes")), "{info}");
}

#[test]
fn rotated_files_read_alone_and_stitch_exactly() {
    let lab = live_lab!();
    lab.compile("phases");
    let run = lab.record("--rotate 150ms -- ./phases").says("next: analyze offcpu.trace.[0-9]*");
    let mut files = numbered_files(&lab);
    assert!(files.len() >= 5 && files[0] == "offcpu.trace.000001", "{files:?}");

    files.reverse();
    let all = files.join(" ");
    let threads = lab.json(&format!("threads --strict {all}"));
    assert_eq!(threads.as_array().unwrap().len(), 2);
    for key in ["observed_ns", "on_cpu_ns", "blocked_ns", "runnable_ns"] {
        let alone = files
            .iter()
            .map(|file| offtrace_tests::sum(&lab.json(&format!("threads --strict {file}")), key));
        // Only a wake-up that outruns its switch across a border is unknown to the later file.
        assert!(alone.sum::<u64>().abs_diff(offtrace_tests::sum(&threads, key)) < MS, "{key}");
    }
    let timer = lab.json(&format!("top --focus wait_for_timer --reason sleep {all}"));
    assert_eq!(number(&timer[0], "count"), 20, "a wait across a border counts once");
    lab.assert_time(lab.folded(&all).time("wait_for_timer"), run.truth("wait_for_timer"), 2.0);
    assert!(lab.folded(&files[2]).time("phases;main;run_rounds") > 100 * MS);

    assert_eq!(lab.json(&format!("threads {all} {}", files[1])), threads);
    files.remove(2);
    lab.analyze(&format!("threads --strict {}", files.join(" "))).exits(3).says("is missing");
}

#[test]
fn keep_bounds_the_files_across_a_restart() {
    let lab = live_lab!();
    lab.write("offcpu.trace.000002", "not a trace");
    lab.record("--rotate 100ms --keep 3 -- sleep 0.8");
    let first = numbered_files(&lab);
    lab.record("--rotate 100ms --keep 3 -- sleep 0.5");
    let second = numbered_files(&lab);
    assert_eq!((first.len(), second.len()), (4, 4));
    assert!(second[1] > first[3], "{first:?} {second:?}");
    assert_eq!(lab.read("offcpu.trace.000002"), b"not a trace");
}

#[test]
fn the_flight_recorder_writes_the_last_stretch_on_request_and_at_the_end() {
    let lab = live_lab!();
    lab.compile("hang");
    let mut target = lab.start("./hang 0");
    let recorder = lab.start(&format!("record -p {} --flight-recorder 1s", target.ready()));
    sleep(Duration::from_millis(3000));
    assert!(!lab.path("offcpu.trace").exists());
    recorder.signal("USR1");
    wait_until("the dump is written", || lab.path("offcpu.trace").exists());
    let requested = lab.read("offcpu.trace");
    sleep(Duration::from_millis(500));
    recorder.signal("TERM");
    recorder.finish().ok().says("the flight recorder wrote");

    assert_eq!(lab.read("offcpu.trace.000001"), requested);
    for file in ["offcpu.trace", "offcpu.trace.000001"] {
        let duration = number(&lab.json(&format!("info --strict {file}")), "duration_ns");
        assert!((1000 * MS..1500 * MS).contains(&duration), "{duration}");
        // The wait began long before, and its stack was carried along.
        assert_near(lab.folded(file).time("starve;read_nothing"), duration, 0.01);
        assert!(
            lab.json(&format!("top --by object --comm hang {file}"))[0]["object"]
                .to_string()
                .contains("pipe:[")
        );
    }
    let both = lab.json("threads --strict offcpu.trace offcpu.trace.000001");
    assert_eq!(number(row(&both, "comm", "starved"), "waits"), 1);
}

#[test]
fn keep_spares_a_saved_copy_and_a_folder_of_parts_reads_whole() {
    let lab = live_lab!();
    let rotate = "-o parts/t --rotate 100ms --keep 2 -- sleep 0.35";
    lab.run("mkdir parts").ok();
    lab.record(rotate);
    lab.analyze("export --to parquet parts -o tables/ --strict").ok();
    lab.shell("cp $(ls parts/t.0* | head -1) parts/t.000001; cp parts/t.000001 parts/t.20261230")
        .ok();
    lab.record(rotate);
    let files = lab.shell("ls parts").stdout;
    assert_eq!(files.lines().count(), 4, "{files}");
    assert!(files.starts_with("t.000001\nt.0000") && files.ends_with("t.20261230\n"), "{files}");
}

#[test]
fn a_flight_that_outgrows_its_memory_says_so_when_recorded_and_when_read() {
    let lab = live_lab!();
    lab.compile("pingpong");
    let small = "--flight-recorder 20s --flight-memory 256K";
    lab.record(&format!("{small} -- ./pingpong -n 100000")).says("of the 20.0s asked for");
    let held = offtrace_format::Nanos(number(&lab.json("info"), "duration_ns"));
    lab.analyze("threads").ok().says(&format!("holds only {held} of the 20.0s"));

    // Neither a young recording is short, nor one that has forgotten only what it should.
    for options in [small, "--flight-recorder 100ms"] {
        let recorded = lab.record(&format!("{options} -- sleep 0.4"));
        let said = recorded.stderr + &lab.analyze("threads").ok().stderr;
        assert!(!said.contains("asked for"), "{said}");
    }
}

#[test]
fn requests_that_keep_coming_do_not_put_a_dump_off() {
    let lab = live_lab!();
    let mut recorder =
        lab.start("record --flight-recorder 5s --keep 2 -- sh -c 'echo ready 0; exec cat'");
    recorder.ready();
    // A shell that does nothing else leaves no pause between two requests.
    let alarm = format!(
        "until [ -s offcpu.trace ] || ((SECONDS > 20)); do kill -USR1 {}; done",
        recorder.pid()
    );
    lab.shell(&format!("{alarm}; ((SECONDS <= 20))")).ok();
    recorder.finish().ok().says("the flight recorder wrote");
}

#[test]
fn a_trace_streams_through_a_pipe() {
    let lab = live_lab!();
    lab.compile("phases");
    let run =
        lab.shell("record -o - -- ./phases | analyze folded --strict -").ok().says("wait_for_pipe");
    assert!(run.stdout.contains("main;run_rounds;timed;wait_for_pipe"));

    // The command ends only once the analysis has.
    let waiter = "timeout 20 sh -c 'until [ -e done ]; do sleep 0.05; done'";
    lab.shell(&format!("record -o - -d 200ms -- {waiter} | (analyze threads -; touch done)")).ok();
}

#[test]
#[ignore = "takes an hour"]
fn the_heap_stays_flat_under_process_churn() {
    let lab = live_lab!();
    let churn = "while :; do cp /bin/true copy; ./copy; rm copy; ls / >/dev/null; sleep 0.03; done";
    let target = lab.start(&format!("sh -c '{churn}'"));
    let triggers =
        "--flight-recorder 30s --trigger wait=200ms --trigger cpu=200ms --trigger span=1s --keep 2";
    let recorder = lab.start(&format!("record -p {} {triggers} -d 60m", target.pid()));
    let heap_kib = |_| {
        sleep(Duration::from_secs(5));
        let status = fs::read_to_string(format!("/proc/{}/status", recorder.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        line.trim().trim_end_matches(" kB").parse::<u64>().unwrap()
    };
    let heap: Vec<u64> = (0..715).map(heap_kib).collect();
    let peaks: Vec<u64> = heap.chunks(60).map(|minutes| *minutes.iter().max().unwrap()).collect();
    println!("peak heap in KiB, every five minutes: {peaks:?}; {}", recorder.finish().ok().stderr);
    assert!(peaks.iter().all(|&peak| peak < 64 << 10 && peak < peaks[1] + (4 << 10)), "{peaks:?}");
}
