//! `--fail-above` fails a slower build, passes the same one, and never passes what it could not judge.

use offtrace_format::*;
use offtrace_tests::Lab;
use offtrace_tests::synthetic::{START, event, fork, header, sample, sleep, to_recording};

const SHELL: u32 = 9;
const WORKER: u32 = 10;
const TICKER: u32 = 11;
const PASS: i32 = 0;
const REGRESSION: i32 = 4;
const INCONCLUSIVE: i32 = 5;

/// In each turn a worker waits so many microseconds in each `wait_N`. A shell waits for the worker.
#[derive(Clone)]
struct Benchmark {
    turn: Vec<(u32, u64)>,
    turns: u64,
    /// It stops after a second, whatever it has done.
    is_timed: bool,
    /// After each wake-up.
    run_queue_micros: u64,
    /// A thread sleeps for 10 ms again and again.
    has_ticker: bool,
    status: Option<ExitStatus>,
    /// The recorder attached to it, and stopped first.
    is_attached: bool,
    loses_events: bool,
}

fn fixed_work(turn: &[(u32, u64)]) -> Benchmark {
    Benchmark {
        turn: turn.to_vec(),
        turns: 100,
        is_timed: false,
        run_queue_micros: 5,
        has_ticker: false,
        status: Some(ExitStatus::Code(0)),
        is_attached: false,
        loses_events: false,
    }
}

fn fixed_time(turn: &[(u32, u64)]) -> Benchmark {
    Benchmark { turns: u64::MAX, is_timed: true, ..fixed_work(turn) }
}

impl Benchmark {
    fn on_busy_machine(self) -> Self {
        Self { run_queue_micros: 3000, ..self }
    }

    fn trace(&self, name: &str) -> Vec<u8> {
        let (work, latency) = (Nanos(50_000), Nanos(self.run_queue_micros * 1000));
        let mut events = Vec::new();
        let mut begin = |tid, name| {
            events.extend([fork(START, tid, name), event(START, tid, EventKind::SwitchIn)]);
        };
        begin(SHELL, "shell");
        begin(WORKER, "worker");
        if self.has_ticker {
            begin(TICKER, "ticker");
        }
        let mut now = START + work;
        for &(stack, micros) in (0..self.turns).flat_map(|_| &self.turn) {
            if self.is_timed && now >= START + Nanos::from_millis(1000) {
                break;
            }
            let time = (now, now + Nanos(micros * 1000), latency);
            now = sleep(&mut events, (WORKER, stack), time, Waker::Timer) + work;
        }
        let mut tick = START + work;
        while self.has_ticker && tick + Nanos::from_millis(11) < now {
            let time = (tick, tick + Nanos::from_millis(10), Nanos(5000));
            tick = sleep(&mut events, (TICKER, 2), time, Waker::Timer) + work;
        }
        let time = (START + work, now, Nanos(5000));
        let end = sleep(&mut events, (SHELL, 3), time, Waker::Thread(Tid(WORKER))) + work;
        if !self.is_attached {
            events.extend([WORKER, SHELL].map(|tid| event(end, tid, EventKind::Exit)));
            events.extend(self.status.map(|it| event(end, SHELL, EventKind::ExitStatus(it))));
        }
        if self.loses_events {
            let loss =
                Loss { ring: Ring::Timeline, until: START + Nanos::from_millis(90), count: 9 };
            let since = START + Nanos::from_millis(10);
            events.retain(|it| it.time < since || it.time > loss.until);
            events.extend([0, 1].map(|cpu| event(since, cpu, EventKind::Loss(loss))));
        }
        events.sort_by_key(|event| event.time);
        let target = if self.is_attached { "pid 9" } else { "benchmark" };
        let header = Header { options: vec![("target".into(), target.into())], ..header(name) };
        to_recording(header, &events, end + Nanos(1), 150)
    }
}

/// Checks the status, and that the JSON has the same verdict.
#[track_caller]
fn expect(lab: &Lab, options: &str, status: i32) -> String {
    let run = lab.analyze(&format!("diff old new --fail-above 20% --format json {options}"));
    let rows: serde_json::Value = serde_json::from_str(&run.exits(status).stdout).unwrap();
    let verdict = match status {
        PASS => "pass",
        REGRESSION => "regression",
        _ => "inconclusive",
    };
    assert_eq!(
        (&rows[0]["verdict"], rows[0]["verdict_reason"].is_null()),
        (&verdict.into(), status == PASS)
    );
    rows[0]["verdict_reason"].as_str().unwrap_or_default().to_owned()
}

fn lab(old: &Benchmark, new: &Benchmark) -> Lab {
    let lab = Lab::default();
    lab.write("old", old.trace("old"));
    lab.write("new", new.trace("new"));
    lab
}

#[track_caller]
fn assert_cannot_judge(lab: &Lab, options: &str, phrase: &str) {
    let reason = expect(lab, options, INCONCLUSIVE);
    assert!(reason.contains(phrase), "{reason}");
}

#[test]
fn the_default_fails_longer_and_more_numerous_waits_and_passes_the_reverse() {
    let (one, two) = ([(0, 2000)], [(0, 2000), (1, 2000)]);
    for (old, new) in [
        (fixed_work(&one), fixed_work(&[(0, 6000)])),
        (fixed_work(&one), fixed_work(&[(0, 2000); 3])),
        (fixed_work(&one), fixed_work(&two)),
        (fixed_work(&[(0, 5000)]), fixed_work(&[(0, 1000); 10])),
        (fixed_time(&one), fixed_time(&[(0, 6000)])),
        (fixed_time(&two), fixed_time(&[(0, 2000), (1, 6000)])),
        // The function was renamed, too.
        (fixed_time(&one), fixed_time(&[(1, 6000)])),
    ] {
        let lab = lab(&old, &new);
        assert!(expect(&lab, "", REGRESSION).contains("more than 20%"));
        lab.analyze("diff new old --fail-above 20%").ok();
    }
}

#[test]
fn more_waits_in_each_turn_of_a_closed_loop_do_not_pass() {
    let old = fixed_time(&[(0, 2000), (1, 2000)]);
    let more = fixed_time(&[(0, 2000), (1, 2000), (1, 2000), (1, 2000)]);
    assert_cannot_judge(&lab(&old, &more), "", "another place has fewer waits");
    let without_call = fixed_time(&[(0, 2000)]);
    assert_cannot_judge(&lab(&without_call, &old), "", "another place has fewer waits");
    expect(&lab(&old, &without_call), "", PASS);
}

#[test]
fn a_busy_machine_fails_no_build_and_hides_no_regression() {
    for benchmark in [fixed_work, fixed_time] {
        let quiet = Benchmark { has_ticker: true, ..benchmark(&[(0, 2000)]) };
        let busy = quiet.clone().on_busy_machine();
        expect(&lab(&quiet, &busy), "", PASS);
        expect(&lab(&busy, &quiet), "", PASS);
        let slower = benchmark(&[(0, 3000)]);
        expect(&lab(&busy, &slower), "", REGRESSION);
        expect(&lab(&quiet, &slower.on_busy_machine()), "", REGRESSION);
    }
    let (quiet, more) = (fixed_work(&[(0, 2000)]), fixed_work(&[(0, 2000); 2]));
    expect(&lab(&quiet, &more.on_busy_machine()), "", REGRESSION);
    let lab = lab(&quiet, &quiet.clone().on_busy_machine());
    expect(&lab, "--reason cpu", REGRESSION);
    expect(&lab, "--metric total", REGRESSION);
}

#[test]
fn threads_that_preempt_each_other_are_the_builds_doing() {
    let lab = Lab::default();
    for (preemptor, status) in [(WORKER, REGRESSION), (77, PASS)] {
        for (name, millis) in [("old", 1), ("new", 4)] {
            let (mut now, mut events) = (START, Vec::new());
            for tid in [SHELL, WORKER] {
                events.extend([fork(now, tid, "worker"), event(now, tid, EventKind::SwitchIn)]);
            }
            for _ in 0..50 {
                let sample =
                    Some(Sample { next: Some(Tid(preemptor)), ..sample(State::RUNNABLE, 0, 1) });
                let out = EventKind::SwitchOut(SwitchOut { preempted: true, sample, site: None });
                events.push(event(now + Nanos::from_millis(1), SHELL, out));
                now += Nanos::from_millis(1 + millis);
                events.push(event(now, SHELL, EventKind::SwitchIn));
            }
            lab.write(name, to_recording(header(name), &events, now, usize::MAX));
        }
        expect(&lab, "", status);
    }
}

#[test]
fn a_trace_that_is_cut_damaged_or_lossy_gives_no_verdict() {
    let benchmark = fixed_work(&[(0, 2000)]);
    for side in ["old", "new"] {
        let (lab, whole) = (lab(&benchmark, &benchmark), benchmark.trace(side));
        expect(&lab, "", PASS);
        let mut damaged = whole.clone();
        damaged[whole.len() / 2] ^= 0xff;
        for (bytes, phrase) in [
            (whole[..whole.len() / 2].to_vec(), "is cut, damaged"),
            (whole[..whole.len() - 1].to_vec(), "is cut, damaged"),
            (damaged, "is cut, damaged"),
            (Benchmark { loses_events: true, ..benchmark.clone() }.trace(side), "lost events"),
        ] {
            lab.write(side, bytes);
            assert_cannot_judge(&lab, "", phrase);
            lab.analyze("diff old new --fail-above 20% --metric mean --strict").exits(3);
        }
    }
}

#[test]
fn a_run_that_failed_gives_no_verdict() {
    let good = fixed_work(&[(0, 2000)]);
    let short = |status| Benchmark { turns: 20, status, ..good.clone() };
    let crashed = short(Some(ExitStatus::Signal(11)));
    assert_cannot_judge(&lab(&crashed, &good), "", "an earlier run was killed by SIGSEGV");
    let failed = lab(&good, &short(Some(ExitStatus::Code(1))));
    assert_cannot_judge(&failed, "--metric mean", "a later run exited with status 1");
    assert_cannot_judge(&failed, "--until 10ms", "exited with status 1");
    assert_eq!(
        [&failed.json("info old")["exit_status"], &failed.json("info new")["exit_status"]],
        [0, 1]
    );
    assert_cannot_judge(&lab(&good, &short(None)), "", "does not say whether it succeeded");
    expect(&lab(&good, &short(Some(ExitStatus::Code(0)))), "", PASS);
    expect(&lab(&good, &Benchmark { status: None, ..good.clone() }), "", PASS);
}

#[test]
fn recordings_that_were_stopped_at_other_times_are_compared_only_as_rates() {
    let attached = |turns| Benchmark { is_attached: true, turns, ..fixed_work(&[(0, 2000)]) };
    let shorter = lab(&attached(100), &attached(60));
    assert_cannot_judge(&shorter, "", "add --per-second");
    expect(&shorter, "--per-second", PASS);
    let died = Benchmark { status: None, ..fixed_work(&[(0, 2000)]) };
    assert_cannot_judge(&lab(&attached(100), &died), "", "outlived others");
}

#[test]
fn filters_that_match_nothing_and_too_few_waits_give_no_verdict() {
    let lab = lab(&fixed_work(&[(0, 2000)]), &fixed_work(&[(1, 2000)]));
    expect(&lab, "--focus wait_0|wait_1", PASS);
    for (options, phrase) in [
        ("--focus wiat_0", "leave nothing"),
        ("--comm wroker", "leave nothing"),
        ("--min 10s", "leave nothing"),
        ("--from 60s", "leave nothing"),
        ("--focus wait_0", "was renamed"),
        ("--metric span", "no group of spans"),
        ("--metric mean --comm shell", "needs 10 waits"),
        ("--metric p99 --until 50ms", "needs 100 waits"),
    ] {
        assert_cannot_judge(&lab, options, phrase);
    }
}
