//! `--span`: the marks of probes, against what the workloads count themselves.

mod files;
mod functions;

use std::collections::BTreeMap;
use std::fs::File;

use offtrace_format::{Event, EventKind, Item, Reader};
use offtrace_tests::{Lab, live_lab, shared_lab};

use crate::targets::Cgroup;

const USDT: &str = "--span request=usdt:shop:request__start,usdt:shop:request__done";

pub fn events(lab: &Lab, file: &str) -> Vec<Event> {
    let (mut reader, mut events) = (Reader::new(File::open(lab.path(file)).unwrap()), Vec::new());
    while let Some(item) = reader.read().unwrap() {
        if let Item::Chunk(chunk) = item {
            events.extend(chunk.events);
        }
    }
    events
}

/// For each thread with marks: `(` and `)` for those of this span, and `.` where it blocked.
fn rows(events: &[Event], span: u32) -> Vec<String> {
    let mut rows = BTreeMap::<_, String>::new();
    for event in events {
        rows.entry(event.tid).or_default().extend(match &event.kind {
            EventKind::Mark(mark) if mark.span == span => Some(if mark.is_end { ')' } else { '(' }),
            EventKind::SwitchOut(out) if !out.preempted => Some('.'),
            _ => None,
        });
    }
    let marked = rows.into_values().filter(|row| row.contains(['(', ')']));
    marked.map(|row| row.trim_matches('.').to_owned()).collect()
}

/// The same without the waits, of which page faults add some.
fn marks(events: &[Event], span: u32) -> Vec<String> {
    rows(events, span).iter().map(|row| row.replace('.', "")).collect()
}

for_each_capture!(every_kind_of_probe_marks_each_request_around_its_wait);
fn every_kind_of_probe_marks_each_request_around_its_wait(capture: &str) {
    let lab = live_lab!();
    lab.compile("marked");
    let functions = "--span call=handle,handle%return --span jump=forward,forward%return";
    let run =
        lab.record(&format!("{capture} {USDT} {functions} --span lap=handle,handle -- ./marked"));
    assert_eq!(run.truth("requests"), 40);
    let events = events(&lab, "offcpu.trace");
    for span in 0..3 {
        assert_eq!(marks(&events, span), ["()".repeat(20), "()".repeat(20)], "span {span}");
        assert!(rows(&events, span).iter().all(|row| !row.contains("()")), "span {span}");
        let time = |is_end| -> u64 {
            let is_it = |event: &&Event| matches!(event.kind, EventKind::Mark(of) if (of.span, of.is_end) == (span, is_end));
            events.iter().filter(is_it).map(|event| (event.time - events[0].time).0).sum()
        };
        lab.assert_time(time(true) - time(false), run.truth("request_time"), 5.0);
    }
    assert_eq!(marks(&events, 3), [")(".repeat(20), ")(".repeat(20)]);
    let info = lab.analyze("info").ok().stdout;
    assert!(info.contains("call=handle,handle%return"), "{info}");
}

#[test]
fn the_end_of_a_function_is_marked_without_cutting_its_stacks() {
    let lab = live_lab!();
    lab.compile("marked");
    let run = lab.record("--span call=handle,handle%return -- ./marked");
    let time = lab.folded("").time("main;serve;handle;look_up");
    lab.assert_time(time, run.truth("request_time"), 10.0);
}

for_each_capture!(a_running_server_is_marked_and_a_bystander_is_not);
fn a_running_server_is_marked_and_a_bystander_is_not(capture: &str) {
    let lab = live_lab!();
    lab.compile("marked");
    let cgroup = Cgroup::new();
    let [mut server, mut bystander] = [(); 2].map(|()| lab.start("./marked 5 1000 on-input"));
    let (pid, _) = (server.ready(), bystander.ready());
    cgroup.admit("inner", pid);
    for (target, file) in
        [(format!("-p {pid}"), "pid"), (format!("-G {}", cgroup.name()), "cgroup")]
    {
        let recorder =
            lab.start_recording(&format!("record {capture} {USDT} {target} -o {file}"), file);
        for workload in [&mut server, &mut bystander] {
            workload.send_line();
            assert!(workload.ready() > 0, "the semaphore is raised");
        }
        recorder.signal("TERM");
        recorder.finish().ok();
        assert_eq!(marks(&events(&lab, file), 0), ["()".repeat(5), "()".repeat(5)], "{target}");
    }
}

#[test]
fn a_killed_recorder_leaves_no_breakpoint_and_no_semaphore_behind() {
    let lab = shared_lab!();
    lab.compile("marked");
    let mut server = lab.start("./marked 1 0 on-input");
    let pid = server.ready();
    let code = format!(
        "IFS='- ' read -r from to _ < <(grep -m1 r-xp /proc/{pid}/maps)
         dd if=/proc/{pid}/mem bs=4096 skip=$((0x$from / 4096)) count=$(((0x$to - 0x$from) / 4096)) | cksum"
    );
    let mut state = || {
        server.send_line();
        (server.ready() > 0, lab.shell(&code).ok().stdout)
    };
    let before = state();
    let line = format!("record {USDT} --span jump=forward,forward%return -p {pid}");
    let recorder = lab.start_recording(&line, "offcpu.trace");
    let during = state();
    assert!(during.0 && !before.0 && during.1 != before.1);
    recorder.signal("KILL");
    recorder.finish();
    assert_eq!(state(), before);
    assert_eq!(server.finish().ok().truth("requests"), 6);
}

#[test]
fn marks_that_are_dropped_are_counted_and_their_gap_is_covered() {
    let lab = live_lab!();
    lab.compile("marked");
    let mut server = lab.start("./marked 2000 0 on-input");
    let line = format!("record {USDT} --buffer-size 4K --unwind none -p {}", server.ready());
    let recorder = lab.start_recording(&line, "offcpu.trace");
    for signal in ["STOP", "CONT"] {
        recorder.signal(signal);
        server.send_line();
        server.ready();
    }
    let requests = server.finish().ok().truth("requests");
    recorder.finish().ok();

    let (mut kept, mut lost, mut lost_until, mut last) =
        (0, 0, Default::default(), BTreeMap::new());
    for event in events(&lab, "offcpu.trace") {
        match event.kind {
            EventKind::MarksLost(gap) => {
                (lost, lost_until) = (lost + gap.count, gap.until.max(lost_until))
            }
            EventKind::Mark(mark) => {
                kept += 1;
                if let Some((time, was_end)) = last.insert(event.tid, (event.time, mark.is_end)) {
                    assert!(was_end != mark.is_end || lost_until >= time, "an unreported gap");
                }
            }
            _ => {}
        }
    }
    assert!(lost > 1000 && kept > 0, "{kept} kept, {lost} lost");
    assert_eq!(kept + lost, 2 * requests);
}

#[test]
fn exceptions_pass_a_probed_function_and_its_tail_call() {
    let lab = shared_lab!();
    lab.take("workloads/throws.cpp");
    lab.run("c++ -O2 -o throws throws.cpp").ok();
    for function in ["shop::handle", "shop::forward"] {
        let run = lab.record(&format!("--span call={function},{function}%return -- ./throws"));
        assert_eq!(run.truth("thrown"), 10);
        assert_eq!(marks(&events(&lab, "offcpu.trace"), 0), ["()(".repeat(5)], "{function}");
    }
}

#[test]
fn the_return_of_a_go_function_is_refused() {
    let lab = shared_lab!("go");
    lab.take("workloads/inlined.go");
    lab.run("go build -ldflags=-s -o program inlined.go").ok();
    lab.run("record --span all=main.main,main.main%return -- ./program")
        .refuses(125, "a goroutine can return on another thread");
}

#[test]
fn a_probe_that_is_missing_or_harmful_is_refused_before_the_command_runs() {
    let lab = shared_lab!();
    lab.compile("marked");
    for (span, phrase) in [
        ("a=hadle,handle", "near it: handle"),
        ("a=handle,Look_Up%return", "near it: look_up"),
        (
            "a=usdt:shop:request_start,handle",
            "near it: usdt:shop:request__start, usdt:shop:request__done",
        ),
        ("a=request__done,handle", "near it: usdt:shop:request__done"),
        ("a=malloc,free", "every process on the host"),
        ("a=handle@/nowhere,handle", "the file after @ is missing"),
        ("a=handle,handle --span a=serve,serve", "one name"),
        ("a=handle,handle -a", "must name its binary"),
    ] {
        lab.run(&format!("record --span {span} -- ./marked")).refuses(125, phrase);
    }
    assert!(!lab.path("offcpu.trace").exists());
    // The command is a shell, which has neither function.
    lab.record("--span a=serve@marked,serve%return@marked -- sh -c './marked 1 0; true'");
    assert_eq!(marks(&events(&lab, "offcpu.trace"), 0), ["()", "()"]);
}
