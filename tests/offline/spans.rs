//! Spans and triggers in traces whose every request is known.

use offtrace_format::*;
use offtrace_tests::synthetic::{START, event, fork, header, sleep, to_recording};
use offtrace_tests::{Lab, MS, number, row};
use serde_json::Value;

const WORKER: u32 = 10;
const BACKEND: u32 = 11;
const WORK: Nanos = Nanos(300_000);
const LATENCY: Nanos = Nanos(10_000);
/// Without the backend.
pub const USUAL: u64 = 3 * WORK.0 + 2 * LATENCY.0 + MS;

pub struct Server {
    pub events: Vec<Event>,
    pub end: Nanos,
    /// When each request arrived.
    pub arrivals: Vec<Nanos>,
}

/// A worker waits for requests from outside in `wait_0`, and for 1 ms in `wait_1` in each. For one
/// in 200 it also waits in `wait_2` for a backend, which takes 20 ms in `wait_3`.
pub fn server(requests: usize) -> Server {
    server_with_backend(requests, Nanos(20 * MS))
}

pub fn server_with_backend(requests: usize, answer_time: Nanos) -> Server {
    let mut events = Vec::new();
    for (tid, name) in [(WORKER, "worker"), (BACKEND, "backend")] {
        events.extend([fork(START, tid, name), event(START, tid, EventKind::SwitchIn)]);
    }
    let (mut now, mut backend_free, mut arrivals) = (START + WORK, START + WORK, Vec::new());
    let mark = |time, is_end| event(time, WORKER, EventKind::Mark(Mark { span: 0, is_end }));
    for request in 0..=requests {
        let arrival = now + Nanos(5 * MS);
        now = sleep(&mut events, (WORKER, 0), (now, arrival, LATENCY), Waker::SoftInterrupt) + WORK;
        arrivals.push(arrival);
        if request == requests {
            break;
        }
        events.push(mark(now - Nanos(1000), false));
        now = sleep(&mut events, (WORKER, 1), (now, now + Nanos(MS), LATENCY), Waker::Timer) + WORK;
        if request % 200 == 100 {
            let asked = (backend_free, now - Nanos(5), Nanos(5));
            sleep(&mut events, (BACKEND, 0), asked, Waker::Thread(Tid(WORKER)));
            let from = now + Nanos(5);
            let done = sleep(
                &mut events,
                (BACKEND, 3),
                (from, from + answer_time, Nanos(5)),
                Waker::Timer,
            );
            now = sleep(
                &mut events,
                (WORKER, 2),
                (now, done + Nanos(5), Nanos(5)),
                Waker::Thread(Tid(BACKEND)),
            );
            backend_free = now;
        }
        events.push(mark(now + Nanos(1000), true));
        now += WORK;
    }
    events.sort_by_key(|event| event.time);
    Server { events, end: now, arrivals }
}

impl Server {
    pub fn write(&self, lab: &Lab, is_marked: bool, segment_events: usize) {
        let options =
            Vec::from_iter(is_marked.then(|| ("span".into(), "request=begin,end".into())));
        let trace = to_recording(
            Header { options, ..header("host") },
            &self.events,
            self.end,
            segment_events,
        );
        lab.write("offcpu.trace", trace);
    }

    fn insert(&mut self, time: Nanos, tid: u32, kind: EventKind) {
        let place = self.events.partition_point(|event| event.time <= time);
        self.events.insert(place, event(time, tid, kind));
    }
}

fn group(lab: &Lab, options: &str, name: &str) -> Value {
    row(&lab.json(&format!("spans {options}"))["groups"], "name", name).clone()
}

#[test]
fn the_excess_is_exact_and_leads_to_the_head_of_the_chain() {
    let (lab, server) = (Lab::default(), server(1000));
    let marked = MS + LATENCY.0 + WORK.0 + 2000;
    for (is_marked, name, usual) in [(false, "worker", USUAL), (true, "request", marked)] {
        for segment_events in [usize::MAX, 37] {
            server.write(&lab, is_marked, segment_events);
            let group = group(&lab, "", name);
            let figures = ["count", "p50_ns", "p99_ns", "max_ns"].map(|key| number(&group, key));
            assert_eq!(figures, [1000, usual, usual, usual + 20 * MS + 20]);
            let first = &group["excess"][0];
            assert_eq!(
                (&first["stack"], &first["excess_ns"]),
                (&"backend;main;caller_3;wait_3".into(), &(10 * MS).into())
            );
            assert_eq!(first["behind"], "main;caller_2;wait_2");

            let path = lab.json(&format!("path --span {}", group["slowest"][0]));
            assert_eq!(number(&path, "until_ns") - number(&path, "from_ns"), figures[3]);
            assert_eq!(row(&path["steps"], "duration_ns", 20 * MS)["comm"], "backend");
            assert_eq!(row(&path["steps"], "duration_ns", MS)["comm"], "worker");
        }
    }
    assert_eq!(group(&lab, "--min 10ms", "request")["count"], 5);
    assert!(lab.analyze("spans").ok().stdout.contains("analyze path offcpu.trace --span 10-"));
    lab.analyze("spans --name nothing").refuses(1, "the groups are request");
    lab.analyze("path --span 10-1-99999999999999").refuses(1, "no such span");
    lab.analyze("path --span 17").exits(2).says("analyze spans");
}

#[test]
fn more_spans_than_are_kept_give_the_same_answer() {
    let lab = Lab::default();
    server(150_000).write(&lab, false, 200_000);
    let group = group(&lab, "", "worker");
    assert_eq!(
        (&group["count"], &group["excess"][0]["comm"]),
        (&150_000.into(), &"backend".into())
    );
    offtrace_tests::assert_near(number(&group["excess"][0], "excess_ns"), 10 * MS, 1.0);
    offtrace_tests::assert_near(number(&group, "p50_ns"), USUAL, 0.1);
}

#[test]
fn marks_are_not_paired_across_a_loss() {
    let (lab, mut server) = (Lab::default(), server(10));
    // From inside one request to inside another.
    let [from, until] = [2, 5].map(|request| server.arrivals[request] + Nanos(MS));
    server
        .events
        .retain(|it| !matches!(it.kind, EventKind::Mark(_)) || !(from..until).contains(&it.time));
    server.insert(from, 0, EventKind::MarksLost(MarksLost { until, count: 6 }));
    for segment_events in [usize::MAX, 7] {
        server.write(&lab, true, segment_events);
        let group = group(&lab, "", "request");
        assert_eq!(
            (&group["count"], &group["lost"], &group["max_ns"]),
            (&6.into(), &1.into(), &group["p50_ns"])
        );
        lab.analyze("spans").ok().says("records were lost");
    }
}

#[test]
fn a_dump_opens_on_the_stall_that_fired_it() {
    let lab = Lab::default();
    let arrival = server(400).arrivals[300];
    let wait = arrival + Nanos(USUAL) - WORK;
    for (kind, since, length) in [
        (TriggerKind::WAIT, wait, 20 * MS + 20),
        (TriggerKind::SPAN, arrival, USUAL + 20 * MS + 20),
    ] {
        let (mut server, limit) = (server(400), Nanos(15 * MS));
        server.insert(
            since + limit,
            WORKER,
            EventKind::Trigger(Trigger { kind, since, limit }.into()),
        );
        server.write(&lab, false, 500);
        let (summary, path) = (lab.json("summary"), lab.json("path"));
        assert_eq!(
            (&summary["trigger"]["kind"], &summary["trigger"]["duration_ns"]),
            (&kind.name().into(), &length.into())
        );
        let first = &summary["findings"][0];
        assert_eq!(
            (&first["victims"][0], &first["cause"]["tid"]),
            (&WORKER.into(), &BACKEND.into())
        );
        assert_eq!(
            [number(&path, "from_ns"), number(&path, "until_ns")],
            [0, length].map(|it| (since - START).0 + it)
        );
        assert!(
            lab.analyze("")
                .ok()
                .stdout
                .contains(&format!("The trigger {}=15.0ms fired", kind.name()))
        );
        lab.shell(first["next"].as_str().unwrap()).ok();
    }
    server(400).write(&lab, false, 500);
    assert_eq!(lab.json("summary")["trigger"], Value::Null);
}

#[test]
fn a_listener_of_the_same_name_is_a_group_of_its_own() {
    let (lab, mut server) = (Lab::default(), server(400));
    server.events.extend([fork(START, 12, "worker"), event(START, 12, EventKind::SwitchIn)]);
    let mut now = START + WORK;
    assert!(!server.arrivals.is_empty());
    for &arrival in &server.arrivals {
        now = sleep(&mut server.events, (12, 3), (now, arrival, LATENCY), Waker::SoftInterrupt)
            + LATENCY;
    }
    server.events.sort_by_key(|event| event.time);
    lab.write("offcpu.trace", to_recording(header("web"), &server.events, server.end, usize::MAX));
    let spans = lab.json("spans --reason-rule idle=wait_0 --reason-rule idle=wait_3 --comm worker");
    let [workers, listener] = &spans["groups"].as_array().unwrap()[..] else { panic!("{spans:#}") };
    assert_eq!(
        (&workers["name"], number(workers, "count"), number(workers, "p50_ns")),
        (&"worker".into(), 400, USUAL)
    );
    assert!(listener["name"].as_str().unwrap().contains("wait_3"), "{listener:#}");
}
