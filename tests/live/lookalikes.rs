//! What only looks like a deadlock, a hang, a slow peer or a rival is not called one.

use offtrace_tests::{Limited, MS, assert_near, live_lab, number, row};

use crate::findings::findings;

for_each_capture!(a_wait_for_a_lock_that_ends_is_no_deadlock);
fn a_wait_for_a_lock_that_ends_is_no_deadlock(capture: &str) {
    let lab = live_lab!();
    lab.compile("lookalikes");
    for load in ["mutex", "flock", "timed"] {
        lab.record(&format!("{capture} -- ./lookalikes {load}"));
        let found = findings(&lab);
        assert!(found.iter().any(|it| it["kind"] == "lock"), "{load}: {found:#?}");
        assert!(found.iter().all(|it| it["kind"] != "deadlock"), "{load}: {found:#?}");
    }
}

#[test]
fn a_timeout_on_one_server_is_not_put_down_to_the_next() {
    let lab = live_lab!();
    lab.compile("lookalikes");
    for way in ["", "with-one-socket"] {
        let run =
            lab.record(&format!("--capture ebpf --no-children -- ./lookalikes resolver {way}"));
        let [dead, living] =
            ["dead_port", "living_port"].map(|port| format!(":{}", run.truth(port)));
        let peers = lab.json("top --by peer --reason poll");
        assert!(peers[0]["peer"].to_string().contains(&dead), "{peers:#}");
        lab.assert_time(number(&peers[0], "total_ns"), 800 * MS, 5.0);
        let texts = Vec::from_iter(findings(&lab).iter().map(|it| it["text"].to_string())).concat();
        assert!(texts.contains(&dead) && !texts.contains(&living), "{texts}");
        assert!(texts.contains("did not answer before a timeout"), "{texts}");
    }
}

for_each_capture!(a_server_without_a_backlog_waits_for_requests_and_does_not_hang);
fn a_server_without_a_backlog_waits_for_requests_and_does_not_hang(capture: &str) {
    let lab = live_lab!();
    lab.compile("lookalikes");
    for protocol in ["tcp", "tcp6", "unix"] {
        lab.record(&format!("{capture} --no-children -d 0.9s -- ./lookalikes {protocol}"));
        assert_eq!(findings(&lab), [] as [serde_json::Value; 0], "{protocol}");
        let peers = lab.json("top --by peer");
        assert!(peers[0]["peer"].as_str().unwrap().starts_with("clients of"), "{peers:#}");
    }
}

for_each_capture!(a_quota_is_seen_from_inside_a_cgroup_namespace);
fn a_quota_is_seen_from_inside_a_cgroup_namespace(capture: &str) {
    let lab = live_lab!();
    lab.compile("busy");
    let rivals = [0, 1].map(|_| lab.start("./busy 9000 1 0"));
    // First the host's mounts show the quota. In a container of its own, nothing does.
    let hidden = "unshare --mount --pid --fork --mount-proc sh hide";
    lab.write("hide", "umount --recursive --lazy /sys/fs/cgroup && exec \"$@\"");
    for (container, is_named) in [("", true), (hidden, false)] {
        let tight = Limited::new(&lab, 20);
        // The recorder leaves the quota once it has its namespace, and the load enters it.
        let (outside, inside) = (tight.top_members(), tight.members());
        lab.write("enter", "echo 0 >&9 && exec ./busy 1500 1 0");
        let record = format!("{container} record {capture} -- sh enter");
        lab.write("leave", format!("echo 0 >&8 && exec {record}"));
        lab.shell(&format!(
            "exec 8>{outside} 9>{inside}; echo 0 >&9; exec unshare --cgroup sh leave"
        ))
        .ok();
        let found = &lab.json("summary")["findings"][0];
        assert!(found["cause"]["tid"].is_null(), "{found:#}");
        assert_eq!(found["cause"]["cgroup"] == tight.name, is_named, "{found:#}");
        if is_named || capture.ends_with("ebpf") {
            assert_eq!(found["kind"], "throttled", "{found:#}");
            assert!(found["text"].to_string().contains("20ms in every 100ms"), "{found:#}");
            assert_near(number(found, "cost_ns"), tight.throttled_ns(), 15.0);
        } else {
            // Only the rhythm of the delays tells of this quota, and the rivals blur that.
            assert!(found["text"].to_string().contains("quota"), "{found:#}");
            row(&lab.json("info")["anomalies"], "name", "hidden_quotas");
        }
    }
    drop(rivals);
}
