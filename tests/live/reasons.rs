//! Real programs wait where the rules expect them to.

use offtrace_tests::{Lab, MS, live_lab, number, row, wait_until};

/// The reason with the most blocked time.
fn main_reason(lab: &Lab, comm: &str) -> String {
    let reasons = lab.json(&format!("top --by reason --state S,D --comm ^{comm}$"));
    reasons[0]["reason"].as_str().unwrap().to_owned()
}

#[test]
fn a_kernel_lock_is_known_in_a_thread_that_hung_before_the_recording() {
    let lab = live_lab!();
    lab.compile("kernel_locks");
    let mut workload = lab.start("./kernel_locks");
    lab.record(&format!("-p {} -d 300ms", workload.ready()));
    let calls = "write write_memory seek truncate fallocate chmod setxattr create mkdir unlink rename lookup";
    for call in calls.split(' ') {
        assert_eq!(main_reason(&lab, call), "lock", "{call}: {:#?}", lab.folded("-K"));
    }
    assert_eq!(main_reason(&lab, "hold_file"), "page-fault");
    workload.finish().ok();
}

#[test]
fn the_gil_is_told_from_pythons_locks_with_and_without_symbols() {
    let lab = live_lab!("python3.12", "/usr/bin/python3");
    lab.take("workloads/waits.py");
    for python in ["python3.12", "/usr/bin/python3"] {
        lab.record(&format!("-- {python} waits.py"));
        for (comm, reason) in
            [("lock", "lock"), ("rlock", "lock"), ("consumer", "condition"), ("napper", "gil")]
        {
            assert_eq!(main_reason(&lab, comm), reason, "{python}, {comm}: {:#?}", lab.folded(""));
        }
    }
}

#[test]
fn a_shells_wait_is_for_a_child() {
    let lab = live_lab!();
    for shell in ["dash", "bash"] {
        lab.record(&format!("-- {shell} -c 'sleep 0.2 & wait'"));
        assert_eq!(main_reason(&lab, shell), "child");
    }
}

#[test]
fn redis_parks_its_io_threads_on_mutexes_and_they_are_idle() {
    let lab = live_lab!("redis-server");
    let server = lab.start("redis-server --port 0 --unixsocket socket --io-threads 2");
    let threads = format!("grep -q io_thd /proc/{}/task/*/comm", server.pid());
    wait_until("the I/O thread runs", || lab.shell(&threads).code == Some(0));
    lab.record(&format!("-p {} -d 300ms", server.pid()));
    assert_eq!(main_reason(&lab, "io_thd_1"), "idle");
}

#[test]
fn a_thread_that_waits_for_a_collection_says_so() {
    let lab = live_lab!("jcmd");
    lab.write(
        "Collect.java",
        "class Collect { public static void main(String[] arguments) throws Exception {
            for (int i = 0; i < 20; i++) System.gc();
            Thread.sleep(200);
        } }",
    );
    lab.record("-- java -XX:+UseZGC -XX:-UsePerfData -Xmx64m Collect.java");
    let reasons = lab.json("top --by reason --comm ^java$ --focus ^JVM_GC$");
    assert!(number(row(&reasons, "reason", "gc"), "total_ns") >= MS, "{reasons}");
    for comm in ["ZDirector", "ZStat", "ZUncommitter"] {
        assert_eq!(main_reason(&lab, comm), "idle", "{comm}");
    }
}

for_each_capture!(a_frozen_program_is_stopped_under_either_freezer);
fn a_frozen_program_is_stopped_under_either_freezer(capture: &str) {
    let lab = live_lab!();
    let freezers = [
        ("-t cgroup -O freezer", "freezer.state", ["FROZEN", "THAWED"]),
        ("-t cgroup2", "cgroup.freeze", ["1", "0"]),
    ];
    let mut tried = 0;
    for (mount, file, [freeze, thaw]) in freezers {
        let root = lab.run(&format!("findmnt -nf -o TARGET {mount}")).stdout;
        if root.is_empty() {
            continue;
        }
        lab.shell(&format!(
            "group={}/offtrace-frozen-$$; mkdir $group
            /usr/bin/python3 -c 'import time\nwhile True: time.sleep(0.01)' & napper=$!
            trap 'echo {thaw} >$group/{file}; kill $napper; wait; rmdir $group' EXIT
            echo $napper >$group/cgroup.procs
            record {capture} -p $napper -- sh -c \\
                \"sleep 0.3; echo {freeze} >$group/{file}; sleep 1; echo {thaw} >$group/{file}; sleep 0.3\"",
            root.trim()
        ))
        .ok();
        let reasons = lab.json("top --by reason");
        let time = |reason| number(row(&reasons, "reason", reason), "total_ns");
        assert!((900 * MS..1300 * MS).contains(&time("stopped")), "{file}: {reasons:#}");
        assert!(time("sleep") >= 300 * MS, "{file}: {reasons:#}");
        tried += 1;
    }
    assert!(tried > 0);
}
