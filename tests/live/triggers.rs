//! `--trigger`: planted stalls fire, their healthy twins and idle servers do not, and the dumps stay
//! within their bounds.

use std::thread::sleep;
use std::time::Duration;

use offtrace_format::{EventKind, Trigger, TriggerKind};
use offtrace_tests::{Background, Lab, Limited, MS, Run, live_lab, number, repository, wait_until};

use crate::probes::events;

const WAIT: &str = "--trigger wait=200ms --cooldown 0";
/// Twice the limit, and the time after a stall that a dump waits for.
const LONG_ENOUGH: Duration = Duration::from_millis(600);

struct Server {
    process: Background,
    pid: u32,
}

impl Server {
    fn start(lab: &Lab, troubles: &str) -> Self {
        if !lab.path("stalls").exists() {
            lab.compile("stalls");
        }
        let mut process = lab.start(&format!("./stalls {troubles}"));
        Self { pid: process.ready(), process }
    }

    /// Returns once the recording has begun. It ends with `finish`.
    fn watch(&self, lab: &Lab, options: &str) -> Background {
        watch(lab, &format!("--no-children -p {} {options}", self.pid))
    }

    /// Returns the thread that meets the next trouble.
    fn serve(&mut self) -> u32 {
        self.process.send_line();
        self.process.ready()
    }

    fn serve_until(&mut self, lab: &Lab, dump: &str) -> u32 {
        let tid = self.serve();
        wait_until(dump, || lab.path(dump).exists());
        tid
    }
}

fn watch(lab: &Lab, options: &str) -> Background {
    let mut recorder = lab
        .start(&format!("record --flight-recorder 1s {options} -- sh -c 'echo ready 0; exec cat'"));
    recorder.ready();
    recorder
}

fn dump(number: usize) -> String {
    format!("offcpu.trace.{number:06}")
}

fn dumps(lab: &Lab) -> Vec<String> {
    Vec::from_iter(
        lab.shell("ls | grep '^offcpu.trace.0' || true").stdout.lines().map(str::to_owned),
    )
}

/// The thread and the trigger that a dump was written for.
fn fired(lab: &Lab, file: &str) -> (u32, Trigger) {
    let mut triggers = events(lab, file).into_iter().filter_map(|event| match event.kind {
        EventKind::Trigger(trigger) => Some((event.tid.0, *trigger)),
        _ => None,
    });
    triggers.next_back().unwrap_or_else(|| panic!("{file} has no trigger"))
}

#[track_caller]
fn assert_silent(lab: &Lab, recorder: Background) {
    let run = recorder.finish().ok();
    assert!(dumps(lab).is_empty() && !run.stderr.contains("fired"), "{}", run.stderr);
}

/// The trigger names the start of the trouble: within the half of it that a busy host may delay.
#[track_caller]
fn assert_began(trigger: Trigger, truth: &Run, batch: usize) {
    let began = truth.truth(&format!("began_{batch}"));
    assert!(trigger.since.0.abs_diff(began) < 150 * MS, "{trigger:?} for a trouble at {began}");
}

for_each_capture!(each_planted_stall_gets_one_dump_that_names_it);
fn each_planted_stall_gets_one_dump_that_names_it(capture: &str) {
    let lab = live_lab!();
    let troubles = [
        ("lock", "lock_table"),
        ("backend", "query"),
        ("sleep", "back_off"),
        ("retries", "retry"),
        ("future", "await_result"),
        ("deadlock", "lock_table"),
    ];
    let mut server = Server::start(&lab, &format!("300 {}", troubles.map(|of| of.0).join(" ")));
    let recorder = server.watch(&lab, &format!("{capture} {WAIT}"));
    sleep(Duration::from_millis(300));
    let tids = Vec::from_iter((1..=troubles.len()).map(|at| server.serve_until(&lab, &dump(at))));
    sleep(LONG_ENOUGH);
    let (run, truth) = (recorder.finish().ok(), server.process.finish().ok());
    assert_eq!(dumps(&lab).len(), troubles.len(), "{}", run.stderr);

    assert!(run.stderr.lines().count() >= troubles.len(), "{}", run.stderr);
    for (batch, (line, (trouble, function))) in run.stderr.lines().zip(troubles).enumerate() {
        let (file, tid) = (dump(batch + 1), tids[batch]);
        assert!(
            line.contains(&format!("wait=200ms fired: thread {tid} (worker)")),
            "{trouble}: {line}"
        );
        assert!(line.ends_with(&file), "{line}");
        let (stalled, trigger) = fired(&lab, &file);
        assert_eq!((stalled, trigger.kind, trigger.limit.0), (tid, TriggerKind::WAIT, 200 * MS));
        assert_began(trigger, &truth, batch);
        // The dump holds all of a stall that ends, and what came before and after it.
        let times = Vec::from_iter(events(&lab, &file).iter().map(|event| event.time.0));
        let end = trigger.since.0 + truth.truth(&format!("took_{batch}")).min(300 * MS);
        assert!(times[0] < trigger.since.0 && times[times.len() - 1] > end, "{trouble}");
        let time =
            lab.folded(&format!("--strict -t {tid} {file}")).time(&format!("handle;{function}"));
        assert!(time >= 200 * MS, "{trouble}: {time}");
    }
}

for_each_capture!(a_healthy_server_that_works_and_then_idles_never_fires);
fn a_healthy_server_that_works_and_then_idles_never_fires(capture: &str) {
    let lab = live_lab!();
    let troubles = "5 lock backend sleep retries future compute";
    let triggers = format!("{capture} {WAIT} --trigger span=200ms --trigger cpu=200ms");
    let mut server = Server::start(&lab, troubles);
    let recorder = server.watch(&lab, &triggers);
    for _ in 0..2 {
        (0..3).for_each(|_| _ = server.serve());
        sleep(LONG_ENOUGH);
    }
    assert_silent(&lab, recorder);
    drop(server);

    // The same from its first instruction, with its backend.
    let mut recorder =
        lab.start(&format!("record --flight-recorder 1s {triggers} -- ./stalls {troubles}"));
    recorder.ready();
    for _ in 0..6 {
        recorder.send_line();
        recorder.ready();
    }
    sleep(LONG_ENOUGH);
    assert_silent(&lab, recorder);
}

#[test]
fn idle_servers_never_fire_and_a_row_lock_does() {
    let lab = live_lab!("postgres", "redis-server", "nginx");
    lab.write(
        "nginx.conf",
        "daemon off; user root; pid nginx.pid; error_log stderr; worker_processes 2; events {}
         http { access_log off; server { listen unix:web.socket; return 200; } }",
    );
    lab.write(
        "scene",
        r#"redis-server --port 0 --unixsocket redis.socket --save '' --logfile redis.log & redis=$!
        nginx -p . -c nginx.conf -e stderr & nginx=$!
        trap 'kill $redis $nginx' EXIT
        until [ -S redis.socket ] && [ -S web.socket ]; do sleep 0.05; done
        psql -qc 'CREATE UNLOGGED TABLE stock AS SELECT 1 AS count'
        requests='redis-benchmark -s redis.socket -n 200 -c 2 -t get -q
            redis-cli -s web.socket ping || true
            (for _ in $(seq 20); do echo "SELECT 1;"; sleep 0.005; done; sleep 0.8) | psql -q'
        for capture in ebpf perf; do
            record --capture $capture -p $POSTMASTER,$redis,$nginx --flight-recorder 1s -o idle.trace \
                --trigger wait=300ms --trigger span=300ms -- bash -c "$requests"
        done
        update='UPDATE stock SET count = 2'
        record -p $POSTMASTER --flight-recorder 1s --trigger wait=300ms -- bash -c "
            (echo 'BEGIN; $update;'; until [ -e offcpu.trace.000001 ] || ((SECONDS > 20)); do sleep 0.05; done) |
                psql | (read -r _; read -r _; psql -c '$update'; cat)""#,
    );
    let run = Run::of(
        lab.command("bash")
            .arg(repository().join("tests/postgres"))
            .args(["--with", "bash", "-e", "scene"]),
    )
    .ok();
    assert_eq!(run.stderr.matches("fired").count(), 1, "{}", run.stderr);
    let (tid, _) = fired(&lab, &dump(1));
    assert!(lab.folded(&format!("-t {tid} {}", dump(1))).time("ProcSleep") >= 300 * MS);
}

#[test]
fn a_deadlock_from_before_the_start_fires_once() {
    let lab = live_lab!();
    let mut server = Server::start(&lab, "0 deadlock");
    server.serve();
    sleep(Duration::from_millis(200));
    let recorder = server.watch(&lab, WAIT);
    wait_until("the dump is written", || lab.path(&dump(1)).exists());
    sleep(LONG_ENOUGH);
    recorder.finish().ok().says("(lock)");
    assert_eq!(dumps(&lab), [dump(1)]);
}

#[test]
fn the_focus_picks_a_wait_for_the_disk_from_among_other_stalls() {
    let lab = live_lab!();
    let mut server = Server::start(&lab, "50 lock cache disk");
    let recorder =
        server.watch(&lab, "--trigger wait=1ms --trigger-focus ^sync_file$ --cooldown 1m");
    let tid = [(); 3].map(|()| server.serve())[2];
    wait_until("the dump is written", || lab.path(&dump(1)).exists());
    recorder.finish().ok();
    let ((stalled, trigger), truth) = (fired(&lab, &dump(1)), server.process.finish().ok());
    assert!(stalled == tid && trigger.since.0 >= truth.truth("began_2"), "{trigger:?}");
}

for_each_capture!(a_long_span_fires_with_marks_and_without);
fn a_long_span_fires_with_marks_and_without(capture: &str) {
    let lab = live_lab!();
    let mut server = Server::start(&lab, "250 none compute none compute");
    for (round, marks) in ["", "--span request=handle,handle%return"].into_iter().enumerate() {
        let recorder =
            server.watch(&lab, &format!("{capture} --trigger span=200ms --cooldown 0 {marks}"));
        server.serve();
        sleep(LONG_ENOUGH / 2);
        assert_eq!(dumps(&lab).len(), round);
        let tid = server.serve_until(&lab, &dump(round + 1));
        recorder.finish().ok().says(["(a busy period)", "(request)"][round]);
        let (stalled, trigger) = fired(&lab, &dump(round + 1));
        assert_eq!((stalled, trigger.kind), (tid, TriggerKind::SPAN));
    }
    let truth = server.process.finish().ok();
    (0..2).for_each(|round| assert_began(fired(&lab, &dump(round + 1)).1, &truth, 2 * round + 1));
}

for_each_capture!(a_throttled_thread_fires_the_cpu_trigger);
fn a_throttled_thread_fires_the_cpu_trigger(capture: &str) {
    let lab = live_lab!();
    let limited = Limited::new(&lab, 5);
    let spin = limited.command("timeout 0.5 sha256sum /dev/zero");
    let record = format!("record {capture} --flight-recorder 1s --trigger cpu=80ms");
    // Its twin is off the CPU for as long, but asleep.
    assert!(
        !lab.run(&format!("{record} --trigger-focus nanosleep -- sleep 0.3"))
            .ok()
            .stderr
            .contains("fired")
    );
    lab.run(&format!("{record} -- {spin}")).says("cpu=80.0ms fired");
    assert!(limited.throttled_ns() >= 80 * MS);
    let (tid, trigger) = fired(&lab, &dump(1));
    let threads = lab.json(&format!("threads -t {tid} {}", dump(1)));
    assert!(trigger.kind == TriggerKind::CPU && number(&threads[0], "runnable_ns") >= 80 * MS);
}

#[test]
fn cooldown_keep_and_max_size_hold_across_restarts() {
    let lab = live_lab!();
    let mut server = Server::start(&lab, &format!("120 {}", "lock ".repeat(8)));
    let size = |file: &String| lab.read(file).len();
    let quick = "--trigger wait=100ms --trigger-focus lock_table";
    lab.write("offcpu.trace.000001.4194305.new", "from a recorder that was killed");

    let recorder = server.watch(&lab, &format!("{quick} --cooldown 0 --keep 2"));
    (1..=3).for_each(|number| _ = server.serve_until(&lab, &dump(number)));
    recorder.finish().ok();
    assert_eq!(dumps(&lab), [dump(2), dump(3)]);

    // The default of half a minute counts from the last run's dump.
    let recorder = server.watch(&lab, &format!("{quick} --keep 2"));
    server.serve();
    sleep(LONG_ENOUGH);
    recorder.finish().ok();
    assert_eq!(dumps(&lab), [dump(2), dump(3)]);

    let max_bytes = (size(&dump(2)) + size(&dump(3))).max(16 << 10);
    let recorder = server.watch(&lab, &format!("{quick} --cooldown 0 --max-size {max_bytes}"));
    let all = || Vec::from_iter(lab.shell("ls offcpu.trace*").stdout.lines().map(str::to_owned));
    for number in 4..=6 {
        server.serve_until(&lab, &dump(number));
        assert!(all().iter().map(size).sum::<usize>() <= max_bytes);
    }
    recorder.finish().ok();
    assert!(all().iter().map(size).sum::<usize>() <= max_bytes && !lab.path(&dump(2)).exists());
    assert_eq!(fired(&lab, &dump(6)).1.limit.0, 100 * MS);
    lab.analyze(&format!("info --strict {}", dump(6))).ok();
}

#[test]
fn without_a_bound_the_dumps_take_half_of_the_free_space_and_spare_other_files() {
    const DISK_KIB: u64 = 320;
    const STALLS: usize = 16;
    let lab = live_lab!();
    let mut server = Server::start(&lab, &format!("30 {}", "lock ".repeat(STALLS)));
    lab.record("-- true");
    lab.write(
        "scene",
        format!(
            "mkdir disk; mount -t tmpfs -o size={DISK_KIB}k none disk; cp offcpu.trace disk/t.000001
            record --no-children -p {} --flight-recorder 400ms --trigger wait=20ms --cooldown 0 \
                --trigger-focus lock_table -o disk/t -- sh -c 'echo ready 0; exec cat' 2>log
            cmp offcpu.trace disk/t.000001; ls disk >files; echo used $(cat disk/t disk/t.0* | wc -c)",
            server.pid
        ),
    );
    let mut scene = lab.start("unshare --mount bash -e scene");
    scene.ready();
    let fired_count = || String::from_utf8(lab.read("log")).unwrap().matches("; wrote ").count();
    for count in 1..=STALLS {
        server.serve();
        wait_until("the dump is written", || fired_count() >= count);
    }
    let used = scene.finish().ok().truth("used") - lab.read("offcpu.trace").len() as u64;
    let files = String::from_utf8(lab.read("files")).unwrap();
    assert!((DISK_KIB << 8..=DISK_KIB << 9).contains(&used), "{used} bytes in {files}");
    assert!(
        !files.contains("t.000002") && files.contains(&format!("t.{:06}", STALLS + 1)),
        "{files}"
    );
}

#[test]
fn a_full_disk_costs_one_dump() {
    let lab = live_lab!();
    let mut server = Server::start(&lab, "250 lock lock");
    let record = format!(
        "record --no-children -p {} --flight-recorder 1s {WAIT} -o disk/offcpu.trace",
        server.pid
    );
    lab.write(
        "scene",
        format!(
            "mkdir disk; mount -t tmpfs -o size=1m none disk; fill() {{ cat /dev/zero >disk/filler 2>/dev/null; }}; fill
            {record} -- bash -c 'echo ready 0
                until grep -q fired log || ((SECONDS > 20)); do sleep 0.05; done; rm disk/filler; echo ready 0
                until [ -e disk/{0} ] || ((SECONDS > 20)); do sleep 0.05; done; cat /dev/zero >disk/filler 2>/dev/null; true' 2>log
            echo status $?; rm disk/filler; ls disk >files; cp disk/{0} .; cat log >&2",
            dump(1)
        ),
    );
    let mut scene = lab.start("unshare --mount bash scene");
    let tid = [(); 2].map(|()| (scene.ready(), server.serve()).1)[1];
    let run =
        scene.finish().says("has no dump").says("No space left").says("final dump was not written");
    assert_eq!(run.truth("status"), 0);
    assert_eq!(String::from_utf8(lab.read("files")).unwrap().trim(), dump(1));
    assert_eq!(fired(&lab, &dump(1)).0, tid);
}

#[test]
fn options_that_cannot_work_are_refused() {
    let lab = live_lab!();
    for (options, phrase) in [
        ("--trigger wait=1s", "add --flight-recorder"),
        ("--flight-recorder 1s --trigger wait=1s -o -", "numbered files"),
        ("--flight-recorder 1s --trigger wait=1s --trigger-focus a(", "unclosed group"),
        ("--flight-recorder 1s --max-size 1M", "bounds its own size"),
    ] {
        lab.run(&format!("record {options} -- true")).refuses(125, phrase);
    }
    lab.run("record --flight-recorder 1s --trigger lock=1s -- true").exits(125).says("wait=TIME");
    lab.run("record --flight-recorder 1s --cooldown 1s -- true").exits(125).says("--trigger");
}

#[test]
fn systemd_accepts_the_unit_and_record_its_options() {
    let lab = live_lab!("systemd-analyze");
    let unit = std::fs::read_to_string(repository().join("docs/offtrace.service")).unwrap();
    let record = offtrace_tests::binary("record");
    lab.write("offtrace.service", unit.replace("/usr/local/bin/record", record.to_str().unwrap()));
    // It exits with 0 after a line that it ignores.
    assert_eq!(lab.run("systemd-analyze verify --man=no ./offtrace.service").ok().stderr, "");

    // Debian runs each cluster as an instance of a template, which systemd gives a slice.
    let template = std::fs::read_to_string("/lib/systemd/system/postgresql@.service").unwrap();
    assert!(!template.contains("Slice="));
    let line = unit.replace("\\\n", " ");
    let line =
        line.lines().find_map(|line| line.strip_prefix("ExecStart=/usr/local/bin/")).unwrap();
    let cgroup = crate::targets::Cgroup::new();
    let line = line.replace("system.slice/system-postgresql.slice", cgroup.name());
    lab.run(&format!("{} -d 100ms", line.replace("/var/lib/offtrace/", ""))).ok();
    assert!(lab.path("offcpu.trace").exists());
}
