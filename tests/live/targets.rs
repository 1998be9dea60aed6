//! Targets as production has them: in cgroups and namespaces, replaced on disk, and huge.

use std::fs;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use offtrace_tests::{Lab, MS, live_lab, number, row, rows, wire};

use crate::{CAPTURES, ONLY_PERFMON};

/// A cgroup of the test's own, with one below it.
pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn new() -> Self {
        let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
        let mount =
            mounts.lines().find(|line| line.contains(" cgroup2 ")).expect("cgroup2 is mounted");
        let folder = PathBuf::from(mount.split(' ').nth(1).unwrap())
            .join(format!("offtrace-{}", std::process::id()));
        fs::create_dir_all(folder.join("inner")).unwrap();
        Self(folder)
    }

    pub fn name(&self) -> &str {
        self.0.file_name().unwrap().to_str().unwrap()
    }

    pub fn admit(&self, below: &str, pid: u32) {
        fs::write(self.0.join(below).join("cgroup.procs"), pid.to_string()).unwrap();
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(self.0.join("inner")).and_then(|()| fs::remove_dir(&self.0));
    }
}

for_each_capture!(a_cgroup_is_recorded_with_those_who_enter_and_leave_it);
fn a_cgroup_is_recorded_with_those_who_enter_and_leave_it(capture: &str) {
    let lab = live_lab!();
    let cgroup = Cgroup::new();
    lab.compile("phases");
    for name in ["member", "latecomer", "leaver", "stranger"] {
        lab.compile_as("hang", name, "");
    }
    let mut sleepers =
        ["member", "latecomer", "leaver", "stranger"].map(|name| lab.start(&format!("./{name} 0")));
    let [member, latecomer, leaver, _] = [0, 1, 2, 3].map(|at| sleepers[at].ready());
    cgroup.admit("", member);
    cgroup.admit("", leaver);

    let recorder =
        lab.start_recording(&format!("record {capture} -G {}", cgroup.name()), "offcpu.trace");
    cgroup.admit("inner", latecomer);
    cgroup.admit("..", leaver);
    let run = lab
        .shell(&format!(
            "echo $$ > {}/inner/cgroup.procs; sleep 0.5; exec ./phases",
            cgroup.0.display()
        ))
        .ok();
    recorder.signal("INT");
    recorder.finish().ok();

    let (folded, threads) = (lab.folded(""), lab.json("threads"));
    lab.assert_time(folded.time("phases;main;wait_for_pipe"), run.truth("wait_for_pipe"), 2.0);
    assert!(folded.time("member;main;wait_for_input") > 1400 * MS, "{folded:#?}");
    assert!(folded.time("latecomer;main;wait_for_input") > 800 * MS, "{folded:#?}");
    assert!(number(row(&threads, "comm", "leaver"), "observed_ns") < 900 * MS, "{threads:#}");
    assert!(rows(&threads, "comm", "stranger").is_empty());

    let inner = lab.json(&format!("threads --cgroup {}/inner", cgroup.name()));
    let count = |name| rows(&inner, "comm", name).len();
    assert_eq!(["phases", "latecomer", "member"].map(count), [1, 1, 0], "{inner:#}");
    lab.run("record -G no/such/cgroup").refuses(125, "no cgroup is called");
}

#[test]
fn a_cgroup_is_followed_when_it_is_made_anew_and_given_up_when_it_is_not() {
    let lab = live_lab!();
    lab.compile("phases");
    lab.compile_as("nap", "nap", "-DMILLIS=100");
    let mut cgroup = Cgroup::new();
    let files = ["ebpf", "perf"];
    let recorders = files.map(|file| {
        lab.start_recording(
            &format!("record --capture {file} -o {file} -G {}", cgroup.name()),
            file,
        )
    });
    let mut truth = 0;
    for pause in [0, 500] {
        drop(cgroup);
        sleep(Duration::from_millis(pause));
        cgroup = Cgroup::new();
        let script = format!(
            "echo $$ > {}/cgroup.procs; ./nap; sleep 0.3; exec ./phases",
            cgroup.0.display()
        );
        truth += lab.shell(&script).ok().truth("wait_for_pipe");
    }
    drop(cgroup);
    for (recorder, file) in recorders.into_iter().zip(files) {
        recorder.finish().ok().says("cgroup was removed");
        lab.assert_time(lab.folded(file).time("phases;main;wait_for_pipe"), truth, 2.0);
    }
    // The programs follow in the kernel, so they do not even miss the first moments.
    assert!(lab.folded("ebpf").time("main;nap") >= 200 * MS);
}

#[test]
fn a_setuid_program_is_followed_on_whole_cpus_and_otherwise_reported() {
    let lab = live_lab!();
    lab.compile_as("nap", "privileged", "-DMILLIS=200");
    lab.shell("chmod 755 .; chmod 4755 privileged").ok();
    for capture in CAPTURES {
        for recorder in ["record", "unshare --pid --fork --mount-proc record -a"] {
            lab.run(&format!("{recorder} {capture} --user 65534:65534 -- ./privileged")).ok();
            let folded = lab.folded("--strict");
            assert!(folded.time("privileged;main;nap") >= 200 * MS, "{folded:#?}");
        }
    }

    // Without tracefs, each task gets events of its own.
    fs::copy(offtrace_tests::binary("record"), lab.path("record")).unwrap();
    lab.shell("chmod 777 .; rm offcpu.trace*").ok();
    lab.run(&format!("{ONLY_PERFMON} ./record -- ./privileged")).ok();
    lab.analyze("threads --strict").exits(3).says("setuid");
}

#[test]
fn a_process_has_its_title_although_the_thread_that_ran_last_has_ended() {
    let lab = live_lab!();
    lab.compile("brief");
    lab.record("-- ./brief --role worker");
    assert_eq!(lab.json("top --by process")[0]["title"], "./brief --role worker");
}

#[test]
fn a_target_in_other_namespaces_gets_its_own_names() {
    let lab = live_lab!();
    // The same path holds another program outside.
    lab.shell("mkdir inside outside").ok();
    lab.compile_as("nap", "inside/server", "-DNAP=contained -DMILLIS=1500");
    lab.compile_as("nap", "outside/server", "-DNAP=impostor -DMILLIS=1500");
    let script = "mount --bind inside outside; echo ready 1; outside/server; outside/server";
    let mut container = lab
        .start(&format!("unshare --pid --mount --fork --mount-proc --kill-child sh -c '{script}'"));
    container.ready();
    lab.record(&format!("-p {}", container.pid()));
    let folded = lab.folded("--strict");
    assert!(folded.time("server;main;contained") > 2000 * MS, "{folded:#?}");
    assert!(!wire::contains(&lab.read("offcpu.trace"), b"impostor"));
}

#[test]
fn a_replaced_binary_keeps_its_own_names() {
    let lab = live_lab!();
    lab.compile_as("nap", "server", "-DNAP=first_version -DMILLIS=60000");
    let target = lab.start("./server");
    sleep(Duration::from_millis(100));
    fs::remove_file(lab.path("server")).unwrap();
    lab.compile_as("nap", "server", "-g -DNAP=second_version -DMILLIS=50");
    lab.record(&format!("-p {} -d 0.5", target.pid()));
    let run = lab.run("analyze folded").ok();
    assert!(
        run.stdout.contains("main;first_version;") && !run.stdout.contains("second"),
        "{run:?}"
    );

    // In place, and faster than the recorder can open each version.
    lab.compile_as("nap", "one", "-DNAP=nap_of_one -DMILLIS=1");
    lab.compile_as("nap", "two", "-DNAP=nap_of_two -DMILLIS=1");
    let round = "cat one >server; ln -f server as-one; ./as-one; cat two >server; ln -f server as-two; ./as-two";
    lab.record(&format!("-- sh -c 'for i in $(seq 50); do {round}; done'"));
    let folded = lab.folded("");
    assert!(folded.time("as-one") > 0);
    assert_eq!(
        folded.time("as-one;nap_of_two") + folded.time("as-two;nap_of_one"),
        0,
        "{folded:#?}"
    );
}

for_each_capture!(two_thousand_threads_fit_in_256_descriptors);
fn two_thousand_threads_fit_in_256_descriptors(capture: &str) {
    let lab = live_lab!();
    lab.compile("crowd");
    let mut target = lab.start("./crowd 2000 300");
    let pid = target.ready();
    // It goes on creating threads while the recorder attaches.
    let recorder = lab.start_recording(
        &format!("prlimit --nofile=256:256 record {capture} -p {pid}"),
        "offcpu.trace",
    );
    sleep(Duration::from_millis(1500));
    let run = target.finish().ok();
    recorder.finish().ok();

    lab.info_without_loss();
    let threads = lab.json("threads");
    let mut tids: Vec<u64> =
        threads.as_array().unwrap().iter().map(|thread| number(thread, "tid")).collect();
    tids.sort_unstable();
    assert_eq!(tids.len() as u64, run.truth("threads"));
    tids.dedup();
    assert_eq!(tids.len() as u64, run.truth("threads"));
    let stacks = lab.json("top --by thread -n 0 --focus ^stand_by$");
    assert_eq!(stacks.as_array().unwrap().len() as u64, run.truth("threads") - 1);
}

#[test]
fn more_binaries_than_descriptors_all_get_names() {
    let lab = live_lab!();
    lab.compile_as("nap", "nap", "-DMILLIS=1500");
    lab.shell("for i in $(seq 150); do cp nap nap$i; done").ok();
    lab.run(
        "prlimit --nofile=128:128 record -- sh -c 'for i in $(seq 150); do ./nap$i & done; wait'",
    )
    .ok();
    assert_eq!(lab.folded("--reason sleep").through("main;nap").count(), 150);
}

fn broken_binaries(lab: &Lab) -> Vec<Vec<u8>> {
    let whole = lab.read("nap");
    let section_table = u64::from_le_bytes(whole[0x28..0x30].try_into().unwrap()) as usize;
    let mut random = fastrand::Rng::with_seed(1);
    let spoil = |_| {
        // The loader reads no section, so each of them still runs.
        let mut bytes = whole.clone();
        (0..40).for_each(|_| {
            bytes[random.usize(section_table..whole.len())] =
                random.choice([0, 1, 0x7f, 0xff]).unwrap()
        });
        bytes
    };
    (0..60).map(spoil).chain([whole[..section_table].to_vec()]).collect()
}

#[test]
fn a_binary_that_is_broken_or_swapped_for_a_trap_does_no_harm() {
    let lab = live_lab!();
    lab.compile_as("nap", "nap", "-DMILLIS=1");
    lab.compile_as("nap", "private", "-DNAP=private_function");
    for (number, bytes) in broken_binaries(&lab).iter().enumerate() {
        lab.write(&format!("broken{number}"), bytes);
    }
    let traps = "for trap in mkfifo ln\\ -s\\ private; do for i in $(seq 20); do cp nap bait; ./bait; rm bait; $trap bait; sleep 0.02; rm bait; done; done";
    lab.record(&format!(
        "-- sh -c 'chmod +x broken*; for file in broken*; do ./$file; done; {traps}'"
    ));
    assert_eq!(lab.json("info")["complete"], true);
    assert!(lab.folded("--comm ^broken --reason sleep").total() >= 55 * MS);
    assert!(!wire::contains(&lab.read("offcpu.trace"), b"private_function"));
}
