//! Goroutines and asyncio's tasks are where their runtimes say that they are.

use std::collections::BTreeMap;

use offtrace_tests::{Lab, MS, number, shared_lab};
use serde_json::Value;

use crate::hangs::{findings, only};

/// How many tasks have each stack.
type Stacks = BTreeMap<String, u64>;

fn attach(lab: &Lab, command: &str, seconds: f64) -> Value {
    let mut target = lab.start(command);
    lab.record(&format!("-d {seconds} -p {}", target.ready()));
    target.finish().ok();
    lab.json("tasks --lines -n 0")
}

fn group<'a>(tasks: &'a Value, reason: &str, function: &str) -> &'a Value {
    let is_it = |group: &&Value| {
        group["reason"] == reason && group["stack"].as_str().unwrap().contains(function)
    };
    tasks["groups"]
        .as_array()
        .unwrap()
        .iter()
        .find(is_it)
        .unwrap_or_else(|| panic!("no {reason} in {tasks:#}"))
}

/// `own` gives a frame as the runtime's dump has it. The main function's task is left out.
fn stacks(tasks: &Value, own: impl Fn(&str) -> Option<String>) -> Stacks {
    let mut all = Stacks::new();
    for group in tasks["groups"].as_array().unwrap() {
        let frames = Vec::from_iter(group["stack"].as_str().unwrap().split(';').filter_map(&own));
        if !frames.is_empty()
            && !frames
                .iter()
                .any(|frame| frame.starts_with("main (") || frame.starts_with("main.main ("))
        {
            *all.entry(frames.join(";")).or_default() += number(group, "count");
        }
    }
    all
}

fn build_waiters(lab: &Lab, go: &str) {
    lab.take("workloads/waiters/main.go");
    lab.shell(&format!("GOCACHE=${{TMPDIR:-/var/tmp}}/offtrace-go-cache CGO_ENABLED=0 {go} build -ldflags='-s -w' -o waiters main.go")).ok();
}

/// The program's own frames in `runtime.Stack`, which has a line for each function and one for its place.
fn goroutine_dump(dump: &str) -> Stacks {
    let mut all = Stacks::new();
    for goroutine in dump.split("\n\n").skip(1) {
        let lines = Vec::from_iter(goroutine.lines().skip(1));
        let own = lines.chunks(2).rev().filter(|pair| pair[0].starts_with("main.")).map(|pair| {
            let place = pair[1].rsplit('/').next().unwrap().split(' ').next().unwrap();
            format!("{} ({place})", pair[0].rsplit_once('(').unwrap().0)
        });
        *all.entry(Vec::from_iter(own).join(";")).or_default() += 1;
    }
    all
}

#[test]
fn goroutines_of_a_stripped_program_are_those_of_its_own_dump_and_have_their_holders() {
    let lab = shared_lab!("go", "go1.19");
    for go in ["go", "go1.19"] {
        build_waiters(&lab, go);
        let tasks = attach(&lab, "./waiters", 2.0);
        // The dump hides the wrappers that the compiler makes for `go`.
        let own = |frame: &str| {
            (frame.starts_with("main.") && !frame.starts_with("main.main."))
                .then(|| frame.to_owned())
        };
        assert_eq!(
            stacks(&tasks, own),
            goroutine_dump(&String::from_utf8(lab.read("truth")).unwrap()),
            "{go}"
        );

        let readers = group(&tasks, "mutex", "main.lookUp");
        assert!(
            readers["holder"].as_str().is_some_and(|it| it.contains("main.audit")),
            "{go}: {readers}"
        );
        assert!(
            (5 * 1350 * MS..5 * 2100 * MS).contains(&number(readers, "waited_ns")),
            "{readers}"
        );
        let senders = group(&tasks, "channel", "main.convert");
        assert!(
            senders["holder"].as_str().is_some_and(|it| it.contains("main.inlinedNap")),
            "{go}: {senders}"
        );
        group(&tasks, "select", "main.choose");
        let address = String::from_utf8(lab.read("address")).unwrap();
        assert!(
            group(&tasks, "network", "main.fetch")["peers"].to_string().contains(&address),
            "{tasks:#}"
        );
        only(&lab, "lock", &["5 goroutines", "main.lookUp", "main.audit"]);
        assert!(lab.folded("--tasks").time("main.audit;main.inlinedNap;time.Sleep") > 1350 * MS);
        assert_eq!(lab.folded("").time("main.lookUp"), 0);
    }
}

#[test]
fn slow_requests_in_go_name_the_line_at_which_their_handlers_wait() {
    let lab = shared_lab!("go");
    build_waiters(&lab, "go");
    lab.record("-- ./waiters serve mutex");
    only(
        &lab,
        "lock",
        &["wait for a mutex in", "main.audit (main.go:30)", "holder is asleep", "main.inlinedNap"],
    );
    lab.record("-- ./waiters serve channel");
    only(&lab, "queueing", &["room in a full channel", "main.convert", "that fill it is asleep"]);
    lab.record("-- ./waiters serve nothing");
    assert!(!Value::from(findings(&lab)).to_string().contains("goroutines"));
}

#[test]
fn a_hundred_thousand_goroutines_are_counted_at_a_rate_that_is_told() {
    let lab = shared_lab!("go");
    build_waiters(&lab, "go");
    let tasks = attach(&lab, "./waiters 100000", 1.2);
    offtrace_tests::assert_near(
        number(group(&tasks, "select", "main.choose"), "count"),
        100_001,
        1.0,
    );
    let rate = tasks["sampling"][0]["per_second"].as_f64().unwrap();
    assert!(
        lab.analyze("tasks").ok().prose().contains(&format!("sampled {rate:.1} times a second"))
    );
}

#[test]
fn asyncios_tasks_are_those_of_all_tasks_and_have_their_holders() {
    let lab = shared_lab!("pythons", "uvloop");
    lab.take("workloads/waiters.py");
    let others = ["python3.14t waiters.py".to_owned(), "python3.12 waiters.py uvloop".into()];
    for command in crate::runtimes::PYTHONS
        .map(|python| format!("{python} waiters.py"))
        .into_iter()
        .chain(others)
    {
        let tasks = attach(&lab, &command, 1.2);
        let mut truth = Stacks::new();
        String::from_utf8(lab.read("truth"))
            .unwrap()
            .lines()
            .for_each(|line| *truth.entry(line.into()).or_default() += 1);
        let without_class = |frame: &str| {
            frame
                .split_once(' ')
                .map(|(name, line)| format!("{} {line}", name.rsplit('.').next().unwrap()))
        };
        assert_eq!(stacks(&tasks, without_class), truth, "{command}");
        let holder = |reason, function| group(&tasks, reason, function)["holder"].to_string();
        assert!(holder("lock", "balance").contains("call_bank"), "{command}: {tasks:#}");
        let has_classes = !["python3.9 ", "python3.10 "].iter().any(|old| command.starts_with(old));
        assert!(
            holder(if has_classes { "semaphore" } else { "lock" }, "convert").contains("queues.py"),
            "{command}: {tasks:#}"
        );
    }
}
