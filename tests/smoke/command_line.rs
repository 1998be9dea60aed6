//! `record` as a command: its targets, its file, its signals and its failures.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::time::{Duration, Instant};

use offtrace_tests::{Background, MS, live_lab, number, row, rows};

#[test]
fn it_exits_as_the_command_did_and_keeps_the_last_trace() {
    let lab = live_lab!();
    lab.run("record -- sh -c 'exit 7'").exits(7).says("next: analyze offcpu.trace");
    let first = lab.read("offcpu.trace");
    lab.run("record -- sh -c 'kill -TERM $$'").exits(128 + 15);
    assert_eq!(lab.read("offcpu.trace.old"), first);
    assert_eq!(fs::metadata(lab.path("offcpu.trace")).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn bad_input_fails_before_anything_is_started_or_replaced() {
    let lab = live_lab!();
    lab.write("offcpu.trace", "earlier");
    lab.run("record -- no-such-program").refuses(125, "cannot run `no-such-program`");
    lab.run("record -p 2147483647").refuses(125, "no process has pid 2147483647");
    lab.run("record -t 2147483647").refuses(125, "no thread has tid");
    lab.run("record -o no/such/folder -- touch started")
        .refuses(125, "cannot create no/such/folder");
    lab.run("record -o /dev/full -- touch started").refuses(125, "No space left");
    lab.run("record -p 2147483646 2147483647").exits(125).says("-p 12,2147483647");
    assert!(!lab.path("started").exists());
    assert_eq!(lab.read("offcpu.trace"), b"earlier");
}

#[test]
fn without_privilege_it_names_the_command_that_fixes_it() {
    let lab = live_lab!();
    if fs::read_to_string("/proc/sys/kernel/perf_event_paranoid")
        .unwrap()
        .trim()
        .parse::<i32>()
        .unwrap()
        < 2
    {
        return;
    }
    let run = lab.run("setpriv --bounding-set -all --inh-caps -all record -d 1 -- sleep 1");
    run.refuses(125, "tracing needs root or CAP_")
        .says("run: sudo /")
        .says("/record -d 1 -- sleep 1");
    lab.shell("mkdir own; cp /bin/true own/tool").ok();
    let line = "PATH=$PWD/own:$PATH setpriv --bounding-set -all --inh-caps -all offtrace run -- tool 'a b'";
    let run = lab
        .shell(line)
        .refuses(125, "run: sudo env PATH=\"$PATH\" /")
        .says("/offtrace run -- tool 'a b'");
    let cure = run.stderr.split_once("run: sudo ").unwrap().1;
    assert!(
        lab.shell(&format!("PATH=$PWD/own:$PATH; {cure}"))
            .ok()
            .stdout
            .contains("Nothing stands out")
    );
}

#[test]
fn offtrace_run_prints_the_summary_and_exits_as_the_command_did() {
    let lab = live_lab!();
    lab.compile("shop");
    let run = lab.run("offtrace run --output=-odd -- sh -c './shop; exit 7'").exits(7);
    assert!(
        run.stdout.contains("1. [lock]") && run.stdout.contains("analyze path ./-odd"),
        "{run:?}"
    );
    lab.run("offtrace run -o - -- true").exits(125).says("offtrace record");
    assert_eq!(lab.run("offtrace record -- sh -c 'exit 3'").exits(3).stdout, "");
}

#[test]
fn a_signal_finishes_the_file_and_spares_the_target() {
    let lab = live_lab!();
    lab.compile("hang");
    let mut target = lab.start("./hang 0");
    let pid = target.ready();
    for signal in ["INT", "TERM"] {
        let recorder = lab.start_recording(&format!("record -p {pid} -o {signal}"), signal);
        recorder.signal(signal);
        recorder.finish().ok();
        assert_eq!(lab.json(&format!("info {signal}"))["complete"], true);
    }
    assert_eq!(target.finish().ok().stdout, "");
}

for_each_capture!(ctrl_c_at_any_instant_of_the_start_blames_nobody_and_leaves_nothing_behind);
fn ctrl_c_at_any_instant_of_the_start_blames_nobody_and_leaves_nothing_behind(capture: &str) {
    const STEPS: u32 = 10;
    let lab = live_lab!();
    let line =
        format!("env --default-signal=INT record {capture} -- sh -c 'echo ready 0; exec sleep 9'");
    let start = || Background::start(lab.command(&line).process_group(0));
    let interrupt = |recorder: Background| {
        lab.shell(&format!("kill -s INT -- -{}", recorder.pid())).ok();
        recorder.finish()
    };
    let (began, mut recorder) = (Instant::now(), start());
    recorder.ready();
    let set_up_time = began.elapsed();
    interrupt(recorder).exits(128 + 2);

    let mut stopped_count = 0;
    for step in 0..=STEPS {
        lab.shell("rm -f offcpu.trace*; echo earlier >offcpu.trace").ok();
        let recorder = start();
        std::thread::sleep(Duration::from_millis(2) + set_up_time * step / STEPS);
        let run = interrupt(recorder);
        let is_early = run.stderr.contains("stopped before the recording began");
        if is_early || run.stderr.is_empty() {
            assert_eq!((run.code, &*run.stdout), (None, ""), "{run:?}");
            assert!(run.stderr.lines().count() <= 1, "{run:?}");
            assert_eq!(lab.shell("cat offcpu.trace*").stdout, "earlier\n");
            stopped_count += u32::from(is_early);
        } else {
            assert_eq!(run.exits(128 + 2).says("next: analyze").stderr.lines().count(), 1);
        }
    }
    assert!(stopped_count > 0, "no signal came during the set-up of {set_up_time:?}");
}

#[test]
fn it_does_not_keep_a_working_directory_that_it_does_not_need() {
    let lab = live_lab!();
    let target = lab.start("sleep 20");
    let line = format!("record -p {} -o {}", target.pid(), lab.path("elsewhere").display());
    let recorder = lab.start_recording(&line, "elsewhere");
    assert_eq!(fs::read_link(format!("/proc/{}/cwd", recorder.pid())).unwrap().as_os_str(), "/");
}

#[test]
fn a_duration_ends_the_recording_and_not_the_command() {
    let lab = live_lab!();
    lab.record("-d 200ms -- sh -c 'sleep 1; touch finished'");
    assert!(lab.path("finished").exists());
    assert_eq!(number(&lab.json("info"), "duration_ns"), 200 * MS);
}

#[test]
fn a_tid_is_recorded_alone_and_a_pid_until_it_ends() {
    let lab = live_lab!();
    lab.compile("pingpong");
    let mut target = lab.start("./pingpong -w -n 200");
    let pid = target.ready();
    let by_tid = lab.start_recording(&format!("record -t {pid} -o tid"), "tid");
    let by_pid = lab.start_recording(&format!("record -p {pid} -o pid"), "pid");
    target.finish().ok();
    by_tid.finish().ok();
    by_pid.finish().ok();
    assert_eq!(lab.json("threads tid").as_array().unwrap().len(), 1);
    assert!(number(row(&lab.json("threads pid"), "comm", "pong"), "waits") >= 200);
}

#[test]
fn all_takes_every_process_of_its_namespace_but_the_recorder() {
    let lab = live_lab!();
    lab.compile("phases");
    let script = "sleep 60 & record -a -- ./phases";
    let run = lab
        .run(&format!("unshare --pid --fork --mount-proc --kill-child sh -c '{script}; true'"))
        .ok();
    let threads = lab.json("threads --strict");
    assert!(rows(&threads, "comm", "record").is_empty());
    assert_eq!(row(&threads, "comm", "sh")["pid"], 1);
    assert!(number(row(&threads, "comm", "sleep"), "blocked_ns") > 900 * MS);
    lab.assert_time(lab.folded("").time("main;wait_for_pipe"), run.truth("wait_for_pipe"), 2.0);
}

#[test]
fn values_work_as_people_type_them() {
    let lab = live_lab!();
    let sleepers = [lab.start("sleep 60"), lab.start("sleep 60")];
    let [one, other] = sleepers.each_ref().map(|sleeper| sleeper.pid());
    for pids in [format!("{one}, {other}"), format!("{one}\n{other}\n")] {
        lab.record(&format!("-p '{pids}' -d '0.1 S' --buffer-size 1MiB --stack-size '8 kb' --on-cpu=2kHz --max-stack-rate 20k"));
        let info = lab.json("info");
        assert_eq!((number(&info, "threads"), number(&info, "duration_ns")), (2, 100 * MS));
        for option in
            ["buffer_size=1 MiB", "stack_size=8 KiB", "on_cpu=2000", "max_stack_rate=20000"]
        {
            assert!(info["options"].as_str().unwrap().contains(option), "{info}");
        }
    }
}

#[test]
fn a_terminal_gets_a_status_line() {
    let lab = live_lab!();
    let run = offtrace_tests::Run::of(
        lab.command("script -qec 'record -- sleep 1' /dev/null").env("TERM", "xterm"),
    );
    assert!(run.ok().stdout.contains("Ctrl-C ends it"));
    assert_eq!(lab.record("-- sleep 0.6").stderr.lines().count(), 1);
}
