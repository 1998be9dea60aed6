//! Frames of real runtimes get their names.

use offtrace_tests::{Folded, Lab, MS, shared_lab, wire};

use crate::OWN_TMP;

/// The time of the stacks that have these parts of names, in this order.
fn time_in(folded: &Folded, parts: &[&str]) -> u64 {
    let has_all = |frames: &[String]| {
        let mut frames = frames.iter();
        parts.iter().all(|part| frames.any(|frame| frame.contains(part)))
    };
    folded.0.iter().filter(|(frames, _)| has_all(frames)).map(|(_, micros)| micros * 1000).sum()
}

/// Each workload waits 20 times for 20 ms.
#[track_caller]
fn assert_named(lab: &Lab, parts: &[&str]) {
    let folded = lab.folded("");
    assert!(time_in(&folded, parts) >= 380 * MS, "{:#?}", lab.folded("--min 15ms --max 40ms"));
}

#[test]
fn a_reused_address_has_the_name_of_its_time_in_the_targets_own_namespaces() {
    let lab = shared_lab!();
    lab.compile("jit");
    lab.record(&format!("-- unshare --pid --fork {OWN_TMP} ./jit"));
    let folded = lab.folded("");
    assert_eq!(folded.heaviest("short_nap")[..4], ["jit", "main", "first tenant", "short_nap"]);
    assert_eq!(
        folded.heaviest("long_nap")[..4],
        ["jit", "main", "second tenant(int, long)", "long_nap"]
    );
}

#[test]
fn a_map_that_is_a_trap_or_a_leftover_is_not_read() {
    let lab = shared_lab!();
    lab.compile("jit");
    lab.write("private", "70000000 40 private content\n");
    for trap in [
        "mkfifo $map",
        "ln -s $PWD/private $map",
        "cp private /tmp/other; ln /tmp/other $map",
        "cp private $map; chown 12345 $map",
        "cp private $map; touch -d -1hour $map",
    ] {
        lab.write("trap.sh", format!("map=/tmp/perf-$$.map; {trap}; exec ./jit quiet"));
        lab.record(&format!("-- {OWN_TMP} sh trap.sh"));
        assert!(!wire::contains(&lab.read("offcpu.trace"), b"private content"), "{trap}");
        lab.analyze("folded").ok().says("JIT frames without names");
    }
}

#[test]
fn node() {
    let lab = shared_lab!("node");
    lab.take("workloads/orders.js");
    lab.record(&format!("--jit -- {OWN_TMP} node orders.js"));
    assert_named(&lab, &["node::Start", "placeOrder", "waitForStock", "Wait"]);
    lab.record("-- node orders.js");
    assert_named(&lab, &["node::Start", "placeOrder", "waitForStock", "Wait"]);
}

#[test]
fn python() {
    let lab = shared_lab!("python3.12");
    lab.take("workloads/orders.py");
    lab.record(&format!("--jit -- {OWN_TMP} python3.12 orders.py"));
    assert_named(
        &lab,
        &["Py_BytesMain", "py::<module>", "py::place_order", "py::wait_for_stock", "nanosleep"],
    );
    lab.record("-- python3.12 orders.py");
    assert_named(&lab, &["Py_BytesMain", "<module>", "place_order", "wait_for_stock", "nanosleep"]);
}

#[test]
fn dotnet_launched_and_running() {
    let lab = shared_lab!("dotnet");
    lab.take("workloads/orders.cs");
    lab.take("workloads/build-dotnet");
    lab.run("bash build-dotnet orders").ok();
    let frames = [
        "coreclr_execute_assembly",
        "Orders.Main",
        "Orders.PlaceOrder",
        "Orders.WaitForStock",
        "System.Threading.Thread.Sleep",
    ];
    lab.record(&format!("--jit -- {OWN_TMP} dotnet orders.dll"));
    assert_named(&lab, &frames);

    for option in ["--jit", ""] {
        let mut target = lab.start(&format!(
            "{OWN_TMP} env TMPDIR={} dotnet orders.dll wait",
            lab.path("").display()
        ));
        std::fs::remove_file(lab.path("offcpu.trace")).unwrap();
        let recorder =
            lab.start_recording(&format!("record {option} -p {}", target.ready()), "offcpu.trace");
        target.finish().ok();
        recorder.finish().ok();
        match option {
            "--jit" => assert_named(&lab, &frames),
            _ => drop(lab.analyze("folded").ok().says("DOTNET_PerfMapEnabled")),
        }
    }
}

#[test]
fn jvm() {
    let lab = shared_lab!("jcmd");
    lab.take("workloads/Orders.java");
    lab.run("javac Orders.java").ok();
    let mut target = lab.start(&format!("{OWN_TMP} java -XX:+PreserveFramePointer -Xcomp -XX:TieredStopAtLevel=1 -XX:-Inline Orders wait"));
    let pid = target.ready();
    lab.run(&format!("nsenter --mount --target {pid} jcmd {pid} Compiler.perfmap")).ok();
    let recorder = lab.start_recording(&format!("record -p {pid}"), "offcpu.trace");
    target.finish().ok();
    recorder.finish().ok();
    let frames = ["Orders.main", "Orders.placeOrder", "Orders.waitForStock", "JVM_Sleep"];
    assert_named(&lab, &frames);
    // The map has named the frames of the switches themselves.
    let dump = lab.analyze("dump").ok().stdout;
    assert!(dump.lines().any(|line| line.contains("native-only") && line.contains(frames[2])));
}

#[test]
fn a_forked_child_has_the_names_that_its_parent_had_at_the_fork() {
    let lab = shared_lab!();
    lab.compile("prefork");
    let callers = |function: &str| {
        let folded = lab.folded("");
        let caller = |(frames, _): &(Vec<String>, u64)| {
            frames[frames.iter().position(|frame| frame == function).unwrap() - 1].clone()
        };
        let callers: std::collections::BTreeSet<_> = folded.through(function).map(caller).collect();
        Vec::from_iter(callers)
    };
    lab.record(&format!("-- {OWN_TMP} ./prefork"));
    assert_eq!(callers("in_parent"), ["of the parent"]);
    assert_eq!(callers("after_compiling"), ["of the child"]);
    assert_eq!(callers("in_grandchild"), ["handler", "of the child"]);
    // A recorder that is late cannot tell on which side of the fork an address was reused.
    let inherited = callers("in_child");
    assert!(inherited.contains(&"handler".into()), "{inherited:?}");
    assert!(!inherited.iter().any(|name| name.starts_with("of the")), "{inherited:?}");

    // The fork comes before the recording, and the parent is not recorded.
    let mut target = lab.start(&format!("{OWN_TMP} ./prefork wait"));
    let line = format!("record -p {} -o attached", target.ready());
    let recorder = lab.start_recording(&line, "attached");
    target.finish().ok();
    recorder.finish().ok();
    let folded = lab.folded("attached");
    assert!(folded.time("main;handler;in_child") >= 20 * MS, "{folded:#?}");
    assert_eq!(folded.time("of the parent"), 0);
}
