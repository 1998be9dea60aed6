//! Real faults: a killed recorder, a full disk and a stalled pipe.

use std::io::Read;
use std::thread::sleep;
use std::time::{Duration, Instant};

use offtrace_tests::{MS, assert_parts_add_up, live_lab, number};

for_each_capture!(after_sigkill_all_but_the_last_second_is_readable_and_the_target_lives);
fn after_sigkill_all_but_the_last_second_is_readable_and_the_target_lives(capture: &str) {
    let lab = live_lab!();
    lab.compile("shop");
    let recorder = lab.start_recording(&format!("record {capture} -- ./shop 0 80"), "offcpu.trace");
    let start = Instant::now();
    sleep(Duration::from_millis(2200));
    let recorded = start.elapsed().as_nanos() as u64;
    recorder.signal("KILL");
    let run = recorder.finish();
    assert_eq!(run.code, None);
    assert!(run.truth("book_sale") > 0, "the command did not finish");

    let info = lab.json("info");
    assert!(
        info["complete"] == false && number(&info, "duration_ns") > recorded - 1000 * MS,
        "{info}"
    );
    assert!(lab.folded("").time("clerk;book_sale;pthread_mutex_lock") > 1000 * MS);
    lab.analyze("folded --strict").exits(3).says("cut short");
}

#[test]
fn a_full_disk_gives_a_clear_error_and_a_readable_file() {
    let lab = live_lab!();
    lab.compile("pingpong");
    let script = "mkdir tiny; mount -t tmpfs -o size=512k none tiny; record -o tiny/trace -- ./pingpong -n 200000; status=$?; cp tiny/trace offcpu.trace; exit $status";
    let run = lab
        .run(&format!("unshare --mount sh -c '{script}'"))
        .exits(125)
        .says("No space left")
        .says("can be analyzed");
    assert!(run.truth("switches") >= 200_000, "the command did not finish");
    assert!(lab.folded("").time("ping;main;usual") > 0);
}

for_each_capture!(a_stalled_output_costs_counted_loss_and_never_stalls_the_target);
fn a_stalled_output_costs_counted_loss_and_never_stalls_the_target(capture: &str) {
    let lab = live_lab!();
    lab.compile("pingpong");
    let mut target = lab.start("./pingpong -w -n 700000");
    let mut recorder = lab.start(&format!("record {capture} -o - -p {}", target.ready()));
    let mut trace = vec![0; 8];
    recorder.stdout().read_exact(&mut trace).unwrap();
    // Nothing more is read until the target has finished.
    let switches = target.finish().ok().truth("switches");
    recorder.stdout().read_to_end(&mut trace).unwrap();
    recorder.finish().ok();

    lab.write("offcpu.trace", trace);
    let (info, threads) = (lab.json("info"), lab.json("threads"));
    assert_parts_add_up(&threads);
    assert!(info["complete"] == true && number(&info, "unknown_ns") > 0, "{info}");
    // A switch has two records.
    assert!(
        number(&info, "switches") + number(&info, "lost_events") / 2 >= switches * 99 / 100,
        "{info}"
    );
    lab.analyze("threads --strict").exits(3);
}

#[test]
fn a_limit_on_memory_gives_a_trace_or_a_clear_error() {
    let lab = live_lab!();
    for capture in crate::CAPTURES {
        let under = |limit| lab.run(&format!("prlimit {limit} record {capture} -- sleep 0.05"));
        for limit in ["--as=30000000", "--as=90000000", "--data=20000000"] {
            under(limit).refuses(125, "raise `ulimit -v`");
        }
        for limit in ["--as=170000000", "--as=300000000", "--data=170000000"] {
            under(limit).ok();
            assert!(lab.folded("--strict").time("clock_nanosleep") >= 50 * MS, "{limit}");
        }
    }
}
