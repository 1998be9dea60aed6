//! Each kind of finding names its planted cause, and stays silent on a healthy twin.

use offtrace_tests::{Lab, Limited, Run, assert_near, live_lab, number, rows, sum};
use serde_json::Value;

/// Without contention for a CPU that a busy machine explains: it names a program that was not
/// recorded, and by `/proc/stat` such programs ran for at least as long as it has cost.
pub fn findings(lab: &Lab) -> Vec<Value> {
    let threads = lab.json("threads");
    let others_ran = lab.busy_time.get().saturating_sub(sum(&threads, "on_cpu_ns"));
    let is_noise = |it: &Value| {
        it["kind"] == "cpu-contention"
            && it["cause"]["tid"].is_u64()
            && rows(&threads, "tid", it["cause"]["tid"].clone()).is_empty()
            && number(it, "cost_ns") <= others_ran
    };
    let found = &lab.json("summary")["findings"];
    found.as_array().unwrap().iter().filter(|it| !is_noise(it)).cloned().collect()
}

/// It is of this kind, has the workload's victim, and the command that it names shows `evidence`.
#[track_caller]
fn worst(lab: &Lab, run: &Run, kind: &str, evidence: &str) -> Value {
    let summary = lab.analyze("").ok().stdout;
    let worst = findings(lab).into_iter().next().unwrap_or_else(|| panic!("{summary}"));
    assert_eq!(worst["kind"], kind, "{summary}");
    let victims = worst["victims"].as_array().unwrap();
    assert!(victims.contains(&run.truth("victim").into()), "{worst:#}");
    assert!(summary.lines().count() <= 40, "{summary}");
    let shown = lab.shell(worst["next"].as_str().unwrap()).ok().stdout;
    assert!(shown.contains(evidence), "{worst:#}\n{shown}");
    worst
}

#[track_caller]
fn assert_silent(lab: &Lab) {
    assert_eq!(findings(lab), [] as [Value; 0], "{}", lab.analyze("").stdout);
}

#[track_caller]
fn assert_cause(finding: &Value, run: &Run, function: &str) {
    assert_eq!(finding["cause"]["tid"], run.truth("culprit"), "{finding:#}");
    for text in [&finding["cause"]["stack"], &finding["text"]] {
        assert!(text.to_string().contains(function), "{finding:#}");
    }
}

/// Plays the twin first, which also brings the program into memory.
#[track_caller]
fn play(lab: &Lab, capture: &str, trouble: &str) -> Run {
    lab.compile("troubles");
    lab.record(&format!("{capture} -- ./troubles {trouble} 0"));
    assert_silent(lab);
    lab.record(&format!("{capture} -- ./troubles {trouble} 1"))
}

for_each_capture!(a_deadlock_has_its_cycle_its_locks_and_its_queue);
fn a_deadlock_has_its_cycle_its_locks_and_its_queue(capture: &str) {
    let lab = live_lab!();
    let run = play(&lab, capture, "deadlock");
    let found = worst(&lab, &run, "deadlock", "pricer");
    let members = [("picker", "stock"), ("biller", "orders"), ("pricer", "prices")];
    assert_eq!(found["cycle"], Value::from_iter(members.map(|(name, _)| run.truth(name))));
    let text = found["text"].as_str().unwrap();
    for (at, (name, held)) in members.into_iter().enumerate() {
        let (tid, wanted) = (run.truth(name), members[(at + 1) % 3].1);
        let clause = format!("{name} (tid {tid}) holds {held}_lock and wants {wanted}_lock");
        assert!(text.contains(&clause), "{text}");
    }
    assert!(text.contains("queued behind them: customer"), "{text}");
    assert_near(number(&found, "cost_ns"), run.truth("cost"), 15.0);
    assert_eq!(findings(&lab).len(), 1);
}

for_each_capture!(a_hang_leads_to_what_the_holder_waits_for);
fn a_hang_leads_to_what_the_holder_waits_for(capture: &str) {
    let lab = live_lab!();
    let run = play(&lab, capture, "hang");
    let found = worst(&lab, &run, "hang", "read_dead_pipe");
    assert_cause(&found, &run, "read_dead_pipe");
    assert_eq!(found["cause"]["object"], "stock_lock");
    assert_near(number(&found, "cost_ns"), run.truth("cost"), 15.0);
}

for_each_capture!(one_contended_mutex_outranks_200_parked_workers);
fn one_contended_mutex_outranks_200_parked_workers(capture: &str) {
    let lab = live_lab!();
    let run = play(&lab, capture, "lock");
    let found = worst(&lab, &run, "lock", "planted_sleep");
    assert_cause(&found, &run, "planted_sleep");
    assert_eq!(found["cause"]["object"], "stock_lock");
    assert_near(number(&found, "cost_ns"), run.truth("cost"), 15.0);
    assert_eq!(findings(&lab).len(), 1);

    let holder = &lab.json("top --by holder")[0];
    assert_eq!(holder["tid"], run.truth("culprit"));
    assert!(number(holder, "inferred_ns") < number(holder, "total_ns") / 2, "{holder}");
    assert!(lab.analyze("").prose().contains("200 × parked-*"));
}

for_each_capture!(contention_for_a_cpu_names_the_rival);
fn contention_for_a_cpu_names_the_rival(capture: &str) {
    let lab = live_lab!();
    let run = play(&lab, capture, "cpu-contention");
    let found = worst(&lab, &run, "cpu-contention", "batch_job");
    assert!(found["text"].to_string().contains("fewer of its threads"), "{found:#}");
    assert_eq!(found["cause"]["tid"], run.truth("culprit"));
    assert_near(number(&found, "cost_ns"), run.truth("cost"), 15.0);
}

for_each_capture!(throttling_names_the_cgroup_and_its_quota);
fn throttling_names_the_cgroup_and_its_quota(capture: &str) {
    let lab = live_lab!();
    lab.compile("busy");
    let ample = Limited::new(&lab, 150);
    lab.record(&format!("{capture} -- {}", ample.command("./busy 500 1 0")));
    assert_silent(&lab);
    drop(ample);

    let tight = Limited::new(&lab, 20);
    lab.record(&format!("{capture} -- {}", tight.command("./busy 1500 1 1")));
    let found = &findings(&lab)[0];
    assert_eq!((&found["kind"], &found["cause"]["tid"]), (&"throttled".into(), &Value::Null));
    assert_eq!(found["cause"]["cgroup"], tight.name);
    assert!(found["text"].as_str().unwrap().contains("20ms in every 100ms"), "{found}");
    assert_near(number(found, "cost_ns"), tight.throttled_ns(), 10.0);
    assert!(lab.shell(found["next"].as_str().unwrap()).ok().stdout.contains("busy"));
    assert!(lab.folded("--reason cpu").total() >= lab.folded("--reason throttled").total());
}

for_each_capture!(a_stall_is_followed_over_two_sockets);
fn a_stall_is_followed_over_two_sockets(capture: &str) {
    let lab = live_lab!();
    let run = play(&lab, capture, "stall");
    // Only eBPF records the socket calls that show requests.
    let kind = if capture == crate::CAPTURES[0] { "slow-call" } else { "stall" };
    let found = worst(&lab, &run, kind, "planted_sleep");
    assert_cause(&found, &run, "planted_sleep");
    assert_near(number(&found, "cost_ns"), run.truth("cost"), 15.0);
    assert_eq!(findings(&lab).len(), 1);
    // These processes serve each other, and are no jobs in a row.
    assert!(!lab.analyze("").prose().contains("set the wall time"));
}

for_each_capture!(a_blocked_event_loop_has_its_call);
fn a_blocked_event_loop_has_its_call(capture: &str) {
    let lab = live_lab!();
    let run = play(&lab, capture, "event-loop");
    let found = worst(&lab, &run, "event-loop", "planted_sleep");
    assert_cause(&found, &run, "planted_sleep");
    assert_near(number(&found, "cost_ns"), run.truth("cost"), 10.0);

    let run = play(&lab, capture, "busy-loop");
    let found = worst(&lab, &run, "event-loop", "running");
    assert_near(number(&found, "cost_ns"), run.truth("cost"), 10.0);
}

for_each_capture!(a_disk_that_holds_a_thread_up_has_its_file);
fn a_disk_that_holds_a_thread_up_has_its_file(capture: &str) {
    let lab = live_lab!();
    let run = play(&lab, capture, "disk");
    let found = worst(&lab, &run, "disk", "fsync");
    assert!(found["text"].as_str().unwrap().contains("/journal in "), "{found:#}");
    assert_near(number(&found, "cost_ns"), run.truth("cost"), 25.0);
}

for_each_capture!(pages_that_must_be_read_in_are_a_lack_of_memory);
fn pages_that_must_be_read_in_are_a_lack_of_memory(capture: &str) {
    let lab = live_lab!();
    lab.shell("head -c 4M /dev/urandom >table; sync table").ok();
    let run = play(&lab, capture, "memory");
    let found = worst(&lab, &run, "memory", "look_up");
    assert!(found["text"].as_str().unwrap().contains("look_up"), "{found:#}");
}

for_each_capture!(an_exhausted_pool_leads_to_what_its_users_do);
fn an_exhausted_pool_leads_to_what_its_users_do(capture: &str) {
    let lab = live_lab!();
    let run = play(&lab, capture, "pool-exhausted");
    let found = worst(&lab, &run, "pool-exhausted", "planted_sleep");
    let text = found["text"].as_str().unwrap();
    for part in ["× handler-*", "borrow_connection", "planted_sleep"] {
        assert!(text.contains(part), "{text}");
    }
    // Somebody waits until the last two have their connections.
    assert_near(number(&found, "cost_ns"), run.truth("cost"), 25.0);
}

for_each_capture!(retries_for_the_gil_are_one_stall_behind_its_holder);
fn retries_for_the_gil_are_one_stall_behind_its_holder(capture: &str) {
    let lab = live_lab!("python3.12");
    lab.take("workloads/gil.py");
    lab.run("python3.12 gil.py 0").ok();
    lab.record(&format!("{capture} -- python3.12 gil.py 0"));
    assert_silent(&lab);
    let run = lab.record(&format!("{capture} -- python3.12 gil.py 1"));
    let found = worst(&lab, &run, "gil", "call_library");
    assert_cause(&found, &run, "call_library");
    assert_near(number(&found, "longest_ns"), run.truth("cost"), 10.0);
    assert_eq!(found["count"], 1, "{found:#}");

    // Here the release wakes nobody.
    let run = lab.record(&format!("{capture} -- taskset -c 0 python3.12 gil.py 2"));
    assert_cause(&worst(&lab, &run, "gil", "call_library"), &run, "call_library");
}

#[test]
fn pauses_for_garbage_collection_agree_with_the_jvm() {
    let lab = live_lab!("jcmd");
    lab.take("workloads/Pauses.java");
    lab.run("javac Pauses.java").ok();
    for collects in [0, 1] {
        let mut jvm = lab.start(&format!("java -XX:+UseParallelGC -Xmx512m Pauses {collects}"));
        let recorder = lab.start_recording(&format!("record -p {}", jvm.ready()), "offcpu.trace");
        jvm.send_line();
        let run = jvm.finish().ok();
        recorder.finish().ok();
        let pauses = Vec::from_iter(findings(&lab).into_iter().filter(|it| it["kind"] == "gc"));
        assert_eq!(pauses.len(), collects, "{}", lab.analyze("").stdout);
        for found in pauses {
            assert_near(number(&found, "cost_ns"), run.truth("cost"), 25.0);
            assert!(!found["text"].as_str().unwrap().contains("also held up: VM Thread"));
        }
        std::fs::remove_file(lab.path("offcpu.trace")).unwrap();
    }
}

for_each_capture!(barriers_idle_workers_parents_and_a_compiler_are_healthy);
fn barriers_idle_workers_parents_and_a_compiler_are_healthy(capture: &str) {
    let lab = live_lab!();
    lab.compile("troubles");
    lab.take("workloads/troubles.c");
    lab.take("workloads/truth.h");
    for command in ["./troubles at-ease 0", "cc -O2 -c troubles.c"] {
        lab.record(&format!("{capture} -- {command}"));
        assert_silent(&lab);
    }
}

#[test]
fn without_wakeups_a_stall_gets_no_culprit() {
    let lab = live_lab!();
    lab.compile("troubles");
    lab.record("--no-wakeups -- ./troubles stall 1");
    let summary = lab.json("summary");
    let victims = Vec::from_iter(findings(&lab).into_iter().filter(|it| it["kind"] == "stall"));
    assert!(!victims.is_empty(), "{summary:#}");
    for found in victims {
        // Only the thread that slept between two requests can be its own cause.
        assert!(found["cause"]["tid"].is_null() || found["cause"]["comm"] == "store", "{found:#}");
    }
    assert!(summary["notes"].to_string().contains("Without wake-ups"), "{summary:#}");
}
