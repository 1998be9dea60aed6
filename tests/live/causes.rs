//! Reasons, objects and chains of wakers name the real cause.

use offtrace_tests::{MS, Run, live_lab, number, repository, row, rows};
use serde_json::Value;

use crate::findings::findings;

for_each_capture!(each_kind_of_wait_gets_its_reason_and_its_object);
fn each_kind_of_wait_gets_its_reason_and_its_object(capture: &str) {
    let lab = live_lab!();
    lab.compile("reasons");
    let run = lab.record(&format!("{capture} -- ./reasons"));
    let mut reasons =
        vec!["lock", "condition", "pipe", "network", "poll", "sleep", "child", "stopped"];
    reasons.extend((run.truth("can_hold_faults") == 1).then_some("page-fault"));
    for reason in reasons {
        let found = lab.json(&format!("top --by reason --comm ^{reason}$"));
        assert!(number(row(&found, "reason", reason), "total_ns") >= 90 * MS, "{found}");
    }
    let disk = lab.json("top --by reason --focus ^fsync$ --state D");
    assert_eq!(disk[0]["reason"], "disk");

    let object = |comm| {
        lab.json(&format!("top --by object --comm ^{comm}$"))[0]["object"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    assert!(object("pipe").starts_with("pipe:["));
    assert!(object("network").starts_with("socket:["));
    assert_eq!(object("sleep"), "[no object]");
}

#[test]
fn a_lock_is_traced_to_its_sleeping_holder_behind_200_parked_workers() {
    let lab = live_lab!();
    lab.compile("shop");
    let run = lab.record("--waker-stacks -- ./shop 200");

    let objects = lab.json("top --by object --comm clerk --reason lock");
    let folded = lab.folded("");
    for (mutex, function) in [("ledger", "book_sale"), ("catalog", "look_up_price")] {
        // The workload times its locking, and not a preemption in the unlocking after it.
        lab.assert_time(
            folded.time(&format!("{function};pthread_mutex_lock")),
            run.truth(function),
            3.0,
        );
        let blocked = number(
            row(&objects, "object", format!("futex {:#x} ({mutex})", run.truth(mutex))),
            "total_ns",
        );
        assert_eq!(
            blocked,
            offtrace_tests::sum(
                &lab.json(&format!("top --focus {function} --reason lock")),
                "total_ns"
            )
        );
    }

    let head = &lab.json("why --focus book_sale --reason lock")["heads"][0];
    assert_eq!((&head["head"], &head["comm"]), (&"timer".into(), &"auditor".into()), "{head}");
    assert!(
        head["frames"].to_string().contains("call_the_bank") && head["share"].as_f64() > Some(0.6),
        "{head}"
    );
    lab.folded("--wakers").heaviest("clerk;book_sale;--;audit;auditor");

    // A futex alone is never idle, and yet the crowd must not hide the lock.
    assert!(rows(&lab.json("top --by reason"), "reason", "idle").is_empty());
    let summary = lab.analyze("").ok().stdout;
    assert!(summary.lines().count() <= 40, "{summary}");
    let worst = findings(&lab)[0]["text"].to_string();
    assert!(worst.contains("book_sale") && worst.contains("call_the_bank"), "{summary}");
}

for_each_capture!(a_parent_is_woken_by_the_last_thread_of_its_child);
fn a_parent_is_woken_by_the_last_thread_of_its_child(capture: &str) {
    let lab = live_lab!();
    lab.compile("outlive");
    for namespace in ["", "unshare --pid --fork --mount-proc"] {
        lab.run(&format!("{namespace} record {capture} -- sh -c './outlive; true'")).ok();
        assert_eq!(lab.json("longest --reason child")[0]["waker"], "survivor", "{namespace}");
    }
}

#[test]
fn postgres_waits_for_row_locks_and_fsync_is_behind_them() {
    let lab = live_lab!("postgres");
    let run = Run::of(
        lab.command("bash").arg(repository().join("tests/postgres")).args(["offcpu.trace", "6"]),
    )
    .ok();
    let sampled = run.truth("lock_samples") as f64 / run.truth("samples") as f64;

    let summary = lab.analyze("").ok().stdout;
    let first_reason =
        summary.lines().skip_while(|line| !line.starts_with("share")).nth(1).unwrap();
    assert!(first_reason.contains(" lock "), "{summary}");
    let first_stack = summary.lines().skip_while(|it| !it.starts_with("Where")).nth(3).unwrap();
    assert!(first_stack.ends_with("ProcSleep"), "{summary}");

    let backends = "--cmdline bench.*local";
    let observed = offtrace_tests::sum(&lab.json(&format!("threads {backends}")), "observed_ns");
    let found = lab.folded(backends).time("ProcSleep") as f64 / observed as f64;
    assert!(
        (found - sampled).abs() < 0.1,
        "row locks are {found:.2}, and pg_stat_activity says {sampled:.2}"
    );
    assert_eq!(lab.json("top --by reason --focus ^secure_read$ --state S")[0]["reason"], "idle");
    assert!(lab.folded("--hide-idle").time("ProcSleep") > 0);

    let why = lab.json("why --focus ^ProcSleep$");
    let is_sync = |head: &&Value| head["frames"].to_string().contains("sync");
    let sync = rows(&why["heads"], "head", "disk").into_iter().find(is_sync).unwrap();

    let found = findings(&lab);
    assert_eq!(found[0]["kind"], "lock", "{summary}");
    // Where the disk is fast, the holders mostly run or wait for a CPU, and that is the true cause.
    let is_disk_slow = sync["share"].as_f64().unwrap() > 0.4;
    let cause = if is_disk_slow { "fdatasync" } else { "holder" };
    // Row locks are waited for in two places, and each is a finding.
    let names_cause = |it: &Value| it["kind"] == "lock" && it["text"].to_string().contains(cause);
    assert!(found.iter().any(names_cause), "{summary}");
    // The rows pass from session to session, so none is to blame.
    assert!(!summary.contains("pg_terminate_backend"), "{summary}");
}
