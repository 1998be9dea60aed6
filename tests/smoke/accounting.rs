//! All of the time is accounted for: hangs, losses, run queues and reused tids.

use std::thread::sleep;
use std::time::Duration;

use offtrace_tests::{MS, assert_parts_add_up, live_lab, number, row, rows, sum};

#[test]
fn a_process_that_already_hangs_shows_every_stack() {
    let lab = live_lab!();
    for flags in ["", "-fno-omit-frame-pointer", "-O0", "-static"] {
        lab.compile_as("hang", "hang", flags);
        let mut target = lab.start("./hang");
        lab.record(&format!("-p {} -d 1", target.ready()));

        let folded = lab.folded("--strict");
        assert_eq!(
            folded.time("deadlocked;deadlock;take_second"),
            2000 * MS,
            "{flags}: {folded:#?}"
        );
        assert_eq!(folded.time("starved;starve;read_nothing"), 1000 * MS, "{flags}: {folded:#?}");
        assert_eq!(folded.time("hang;main;wait_for_input"), 1000 * MS, "{flags}: {folded:#?}");
        assert_eq!(folded.time("[truncated]"), 0, "{flags}: {folded:#?}");
        assert_eq!(sum(&lab.json("top --reason lock --state S"), "total_ns"), 2000 * MS);
        let objects = lab.json("top --by object --reason lock");
        assert_eq!(objects.as_array().unwrap().len(), 2, "{objects}");

        let threads = lab.json("threads");
        let spinner = row(&threads, "comm", "spinner");
        // If it was preempted at the start and ran before /proc was read, that moment counts as blocked.
        assert!(
            number(spinner, "on_cpu_ns") + number(spinner, "runnable_ns") > 950 * MS,
            "{spinner}"
        );
        assert!(number(spinner, "on_cpu_ns") > 0);
        assert_eq!(target.finish().ok().stdout, "", "a system call returned early");
    }
}

for_each_capture!(a_stopped_recorder_yields_unknown_time_and_no_long_wait);
fn a_stopped_recorder_yields_unknown_time_and_no_long_wait(capture: &str) {
    let lab = live_lab!();
    lab.compile("pingpong");
    // In the second case the load is over before the recorder goes on.
    for (load_ms, file) in [(2500, "middle"), (800, "end")] {
        let mut target = lab.start(&format!("./pingpong -w -t {load_ms}"));
        let pid = target.ready();
        let recorder = lab.start_recording(
            &format!("record {capture} -p {pid} --buffer-size 1M -o {file}"),
            file,
        );
        target.send_line();
        sleep(Duration::from_millis(300));
        recorder.signal("STOP");
        sleep(Duration::from_millis(1000));
        recorder.signal("CONT");
        target.finish().ok();
        recorder.finish().ok();

        let threads = lab.json(&format!("threads {file}"));
        assert_parts_add_up(&threads);
        let pong = row(&threads, "comm", "pong");
        assert!(number(pong, "unknown_ns") > 300 * MS, "{pong}");
        assert!(number(pong, "max_wait_ns") < 300 * MS, "{pong}");
        assert!(lab.folded(file).time("pong;[lost]") > 300 * MS);
        assert!(number(&lab.json(&format!("info {file}")), "lost_events") > 1000);
        for view in offtrace_tests::VIEWS {
            let run = lab
                .analyze(&format!("{view} {file} --strict"))
                .exits(3)
                .says("is unknown")
                .says("--buffer-size");
            assert_ne!(run.stdout, "");
        }
    }
}

for_each_capture!(run_queue_time_is_what_the_scheduler_counted);
fn run_queue_time_is_what_the_scheduler_counted(capture: &str) {
    let lab = live_lab!();
    lab.compile("rivals");
    let run = lab.record(&format!("{capture} -- ./rivals 1"));
    let threads = lab.json("threads");
    for (name, rival) in [("left", "right"), ("right", "left")] {
        let thread = row(&threads, "comm", name);
        lab.assert_time(number(thread, "runnable_ns"), run.truth(&format!("{name}_queued")), 5.0);
        assert!(number(thread, "blocked_ns") < 20 * MS, "{thread}");
        let preemptors = lab.json(&format!("top --by preemptor --comm {name}"));
        assert!(number(row(&preemptors, "preemptor", rival), "total_ns") > 50 * MS, "{preemptors}");
    }
    assert_eq!(sum(&lab.json("histogram"), "run_queue_ns"), sum(&threads, "runnable_ns"));
}

for_each_capture!(a_timer_is_blamed_and_not_the_spinner_that_it_interrupted);
fn a_timer_is_blamed_and_not_the_spinner_that_it_interrupted(capture: &str) {
    let lab = live_lab!();
    lab.compile("rivals");
    for options in ["", "--waker-stacks"] {
        // Some kernels fire no tracepoint while certain tasks run, so the spinner must have the CPU.
        let run = lab.record(&format!("{capture} {options} -- ./rivals 0 1"));
        let sleeper = &lab.json("threads --comm sleeper")[0];
        lab.assert_time(number(sleeper, "off_cpu_ns"), run.truth("sleeper_off_cpu"), 3.0);
        // The scheduler starts its count later, when it has queued the thread.
        let queued = run.truth("sleeper_queued");
        lab.assert_time(number(sleeper, "blocked_ns"), number(sleeper, "off_cpu_ns") - queued, 3.0);
        // Each 5 ms begin a few microseconds before the switch, and this thread has no timer slack.
        assert!(number(sleeper, "blocked_ns") >= 495 * MS, "{sleeper}");
        let wakers = lab.json("top --by waker --comm sleeper --reason sleep");
        // A timer that expires before its thread has left the CPU wakes nobody.
        let sleeps = run.truth("sleeps");
        assert!(sleeps >= 90, "{sleeps}");
        assert_eq!(number(row(&wakers, "waker", "[timer]"), "count"), sleeps, "{wakers}");
        assert!(rows(&wakers, "waker", "left").is_empty());
    }
    let frames = lab.folded("--wakers --comm sleeper").heaviest("tick;--;hrtimer_wakeup;[timer]");
    assert!(!frames.contains(&"spin".to_owned()), "{frames:?}");

    lab.record(&format!("{capture} --no-wakeups -- ./rivals 0"));
    assert!(lab.analyze("threads").ok().prose().contains("No wake-ups were recorded"));
    lab.analyze("why").refuses(1, "--no-wakeups");
}

for_each_capture!(a_reused_tid_is_a_new_thread);
fn a_reused_tid_is_a_new_thread(capture: &str) {
    let lab = live_lab!();
    lab.compile("churn");
    let run = lab
        .run(&format!("unshare --pid --fork --mount-proc record {capture} -- ./churn 100 1"))
        .ok();
    let threads = lab.json("threads --comm brief --strict");
    assert_parts_add_up(&threads);
    assert_eq!(threads.as_array().unwrap().len(), 100);
    // The tid may be taken, by its last owner or by a thread of the recorder.
    let reused = (500..505).map(|tid| rows(&threads, "tid", tid).len()).max();
    assert!(reused > Some(20), "{threads}");
    lab.assert_time(lab.folded("").time("live_briefly"), run.truth("live_briefly"), 3.0);
}
