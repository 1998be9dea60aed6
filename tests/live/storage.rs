//! Why the disk? Each verdict is held to the kernel's counters, on a loop device of the test's own.

use offtrace_tests::{Cgroup, Lab, MS, Run, live_lab, number, row, shared_lab};
use serde_json::Value;

use crate::hangs::{findings, only};
use crate::network::figure;

const SERVICE: &str = "/usr/bin/python3 storage.py";

/// Runs a script with a file system in `disk`, which ends with it. `$DEVICE` has its numbers.
fn play(lab: &Lab, script: &str) -> Run {
    lab.take("workloads/storage.py");
    let disk = "mkdir -p disk memory; mount -t tmpfs none memory; truncate -s 400M memory/image
        mkfs.ext4 -q -b 4096 -E lazy_itable_init=0,lazy_journal_init=0 memory/image
        mount -o loop memory/image disk; DEVICE=$(mountpoint -d disk)
        basename $(findmnt -no SOURCE disk) >device";
    crate::hangs::play(lab, &format!("{disk}\n{script}"))
}

fn device(lab: &Lab) -> String {
    String::from_utf8(lab.read("device")).unwrap().trim().into()
}

#[test]
fn an_io_limit_is_named_with_its_value_unless_it_is_far_away() {
    let lab = shared_lab!("/usr/bin/python3", "mkfs.ext4");
    let cgroup = Cgroup::new(&lab, "blkio");
    let file = cgroup.file(["blkio.throttle.write_iops_device", "io.max"]).unwrap();
    let key = if file.ends_with("io.max") { "wiops=" } else { "" };
    let record = |limit| {
        let service = cgroup.command(&format!("{SERVICE} sync 2"));
        play(&lab, &format!("echo $DEVICE {key}{limit} >{}; record -- {service}", file.display()))
    };
    assert!(record(20).truth("requests") <= 45);
    let limit = format!("{} may make 20 writes a second on {}", cgroup.name, device(&lab));
    let found = only(&lab, "io-throttled", &[&limit, "disk/orders.db", "save_order", "fdatasync"]);
    assert_eq!(found["cause"]["device"], device(&lab));
    assert!(
        number(row(&lab.json("top --by device"), "device", device(&lab)), "total_ns") > 1000 * MS
    );
    record(100_000);
    assert!(findings(&lab).iter().all(|finding| finding["kind"] != "io-throttled"));
}

#[test]
fn a_neighbour_that_fills_the_queue_is_named_unless_it_uses_another_disk() {
    let lab = live_lab!("/usr/bin/python3", "mkfs.ext4");
    let flood = "cp /bin/dd backup; (while ./backup if=/dev/zero of=$TO/copy bs=128M count=2 oflag=direct conv=notrunc status=none; do :; done) &";
    play(&lab, &format!("TO=disk; {flood} record -- {SERVICE} sync 3"));
    let found = only(
        &lab,
        "disk",
        &["backup, run by bash (pid", "not recorded", "fills the queue", &device(&lab)],
    );
    assert_eq!(found["cause"]["device"], device(&lab));
    let other = "mkdir other; truncate -s 400M memory/other; mkfs.ext4 -q memory/other; mount -o loop memory/other other";
    play(&lab, &format!("{other}; TO=other; {flood} record -- {SERVICE} sync 2"));
    assert!(!Value::from(findings(&lab)).to_string().contains("fills the queue"));
}

#[test]
fn a_frozen_file_system_is_no_slow_disk() {
    let lab = shared_lab!("/usr/bin/python3", "mkfs.ext4");
    let freeze = "sh -c 'until [ -s disk/orders.db ]; do sleep 0.1; done; sleep 0.3; fsfreeze -f disk; sleep 1; fsfreeze -u disk' &";
    let truth = play(&lab, &format!("{freeze} record -- {SERVICE} append 2; wait"));
    assert!(truth.truth("longest_ns") > 900 * MS);
    only(&lab, "disk", &["is frozen", "append_log", "fsfreeze --unfreeze"]);
}

#[test]
fn a_cgroup_that_thrashes_lacks_memory_and_one_with_a_cold_cache_does_not() {
    let lab = live_lab!("/usr/bin/python3", "mkfs.ext4");
    let cgroup = Cgroup::new(&lab, "memory");
    cgroup.forbid_swap();
    let record = |limit| {
        cgroup.set(["memory.limit_in_bytes", "memory.max"], limit);
        let fill = "dd if=/dev/zero of=disk/orders.db bs=1M count=128 oflag=direct status=none";
        play(&lab, &format!("{fill}; record -- {}", cgroup.command(&format!("{SERVICE} read 2"))));
    };
    record("1G");
    assert!(findings(&lab).iter().all(|finding| finding["kind"] != "memory-limit"));
    record("32M");
    let found = only(&lab, "memory-limit", &[&cgroup.name, "32 MiB", "thrashes"]);
    let refaulted = cgroup.count(["memory.stat"; 2], "workingset_refault_file") as f64 * 4096.0;
    let unit = if found["text"].as_str().unwrap().contains("GiB again") {
        ("GiB", 30)
    } else {
        ("MiB", 20)
    };
    let told = figure(&found, &format!(" {} again", unit.0)) * f64::from(1 << unit.1);
    // Readings begin once the process has been seen to wait.
    assert!((0.6..1.05).contains(&(told / refaulted)), "{told} of {refaulted}");
}

#[test]
fn an_inodes_lock_is_named_with_its_file_and_its_holder() {
    let lab = live_lab!("/usr/bin/python3", "mkfs.ext4");
    let writer = "import os, time\nfile = os.open('disk/orders.db', os.O_WRONLY | os.O_CREAT)\n\
        def export_table():\n  os.pwrite(file, bytes(250 << 20), 0)\n\
        for _ in range(8):\n  time.sleep(0.1)\n  export_table()";
    lab.write("export.py", writer);
    play(&lab, &format!("record -- sh -c '/usr/bin/python3 export.py & {SERVICE} append 2; wait'"));
    let all = findings(&lab);
    let found =
        all.iter().find(|finding| finding["kind"] == "lock").unwrap_or_else(|| panic!("{all:#?}"));
    for phrase in ["i_rwsem of the inode of", "orders.db", "append_log", "export_table"] {
        assert!(found["text"].as_str().unwrap().contains(phrase), "{found}");
    }
}
