//! Waits that never end lead to whoever could end them, and those of a healthy twin are no finding.

use offtrace_tests::{Lab, Run, row, rows, shared_lab};
use serde_json::{Value, json};

/// Runs a script as the first process of a PID namespace, so that all that hangs ends with it.
/// There `attach PIDS` records for a second, once they have had the time to get stuck.
pub fn play(lab: &Lab, script: &str) -> Run {
    let attach = "attach() { sleep 0.4; record $CAPTURE -p $1 -d 1s; }";
    lab.write("scene", format!("set -e\n{attach}\n{script}\n"));
    lab.run("unshare --pid --fork --mount-proc --kill-child bash scene").ok()
}

/// Others' tests run meanwhile, so a lack of CPU is true, and beside the point.
pub fn findings(lab: &Lab) -> Vec<Value> {
    let all = lab.json("summary")["findings"].as_array().unwrap().clone();
    all.into_iter().filter(|finding| finding["kind"] != "cpu-contention").collect()
}

/// The only finding is of this kind and has these phrases, and its evidence can be shown.
#[track_caller]
pub fn only(lab: &Lab, kind: &str, phrases: &[&str]) -> Value {
    let (found, summary) = (findings(lab), lab.analyze("").stdout);
    let [found] = &found[..] else { panic!("{summary}") };
    assert_eq!(found["kind"], kind, "{summary}");
    for phrase in phrases {
        assert!(found["text"].as_str().unwrap().contains(phrase), "no {phrase:?} in {summary}");
    }
    assert_ne!(lab.shell(found["next"].as_str().unwrap()).ok().stdout, "");
    found.clone()
}

for_each_capture!(a_full_pipe_and_a_wait_for_its_writer_are_a_deadlock);
fn a_full_pipe_and_a_wait_for_its_writer_are_a_deadlock(capture: &str) {
    let lab = shared_lab!("/usr/bin/python3");
    lab.write("job.py", "from subprocess import *\nchild = Popen(['seq', '999999'], stdout=PIPE)\nprint('child', child.pid, flush=True)\nchild.wait()");
    let run = play(
        &lab,
        &format!("CAPTURE='{capture}'; /usr/bin/python3 job.py & echo parent $!; attach $!"),
    );
    let found = only(&lab, "deadlock", &["for its child seq", "for room in a full pipe"]);
    assert_eq!(found["cycle"], Value::from_iter(["parent", "child"].map(|it| run.truth(it))));
}

#[test]
fn a_pipe_leads_to_the_daemon_that_kept_its_other_end_although_that_is_not_recorded() {
    let lab = shared_lab!();
    let run = play(
        &lab,
        "cp /bin/sleep agent; bash -c 'out=$(./agent 60 & echo daemon $! >&2)' 2>&1 & attach $!",
    );
    let found = only(&lab, "hang", &["for data from a pipe", "not recorded", "/dev/null"]);
    assert_eq!(found["cause"]["tid"], run.truth("daemon"));
}

#[test]
fn an_event_loop_and_a_poll_lead_to_the_other_ends_of_their_descriptors() {
    let lab = shared_lab!("node", "/usr/bin/python3");
    lab.write("job.js", "require('child_process').execSync('sleep 60 & echo daemon $! >pids')");
    let run =
        play(&lab, "node job.js & until [ -s pids ]; do sleep 0.1; done; cat pids; attach $!");
    assert_eq!(only(&lab, "hang", &["inherited"])["cause"]["tid"], run.truth("daemon"));

    play(
        &lab,
        "/usr/bin/python3 -c 'import os, select; select.select(os.pipe()[:1], [], [])' & attach $!",
    );
    assert_eq!(findings(&lab), [] as [Value; 0]);
    assert!(lab.analyze("").ok().prose().contains("only its own process can write to"));
}

#[test]
fn a_file_lock_leads_to_whoever_has_its_descriptor_now() {
    let lab = shared_lab!();
    lab.compile("stuck");
    for (holder, waiter, phrase) in [
        ("flock job.lock sh -c 'sleep 60 & echo holder $!'", "flock job.lock true", "inherited"),
        ("./stuck open-file-lock & echo holder $!", "./stuck open-file-lock", "is asleep"),
        ("flock -F job.lock sleep 60 & echo holder $!", "./stuck poll", "poll_for_lock"),
    ] {
        let run = play(&lab, &format!("{holder}; sleep 0.2; {waiter} & attach $!"));
        let found = only(&lab, "hang", &["the lock on /", "job.lock", phrase]);
        assert_eq!(found["cause"]["tid"], run.truth("holder"), "{found:#}");
    }
}

#[test]
fn a_shared_mutex_and_a_full_socket_lead_into_the_other_process() {
    let lab = shared_lab!();
    lab.compile("stuck");
    for (scene, other, phrase) in
        [("shared", "holder", "held by"), ("socket", "collector", "full Unix socket")]
    {
        let run = play(&lab, &format!("./stuck {scene} & attach $!"));
        let found = only(&lab, "hang", &[phrase, "is asleep in", "rest"]);
        assert_eq!(found["cause"]["tid"], run.truth(other), "{found:#}");
    }
}

#[test]
fn a_cycle_has_any_length_and_may_pass_a_join() {
    let lab = shared_lab!();
    lab.compile("stuck");
    play(&lab, "./stuck ring 150 & attach $!");
    assert_eq!(only(&lab, "deadlock", &["150 threads"])["cycle"].as_array().unwrap().len(), 150);
    let run = play(&lab, "./stuck join & echo main $!; attach $!");
    let found = only(&lab, "deadlock", &["to end", "table_lock"]);
    assert_eq!(found["cycle"], Value::from_iter(["main", "flusher"].map(|it| run.truth(it))));
}

#[test]
fn javas_locks_have_the_owners_that_the_jvm_itself_names() {
    let lab = shared_lab!("jcmd", "java21");
    lab.take("workloads/Transfers.java");
    lab.run("javac Transfers.java").ok();
    for java in ["java", "java21", "java -XX:-UseCompressedOops"] {
        let mut jvm = lab.start(&format!("{java} Transfers"));
        lab.record(&format!("-p {} -d 1s", jvm.ready()));
        let found = only(&lab, "deadlock", &[]);
        let (text, truth) = (found["text"].as_str().unwrap(), jvm.finish().ok().stdout);
        assert_eq!(truth.lines().count(), 2, "{truth}");
        for (thread, class) in truth.lines().map(|line| line.split_once(' ').unwrap()) {
            let sentence =
                text.split(". ").find(|it| it.contains(&format!("{thread} (tid"))).unwrap();
            let wanted = sentence.split_once("and wants").unwrap().1;
            assert!(wanted.contains(class.split('$').next().unwrap()), "{java}: {truth}{text}");
        }
    }
}

#[test]
fn a_job_that_is_cut_off_has_a_path_down_to_its_stuck_child() {
    let lab = shared_lab!();
    lab.write("deploy.sh", "sh upload.sh; echo done");
    lab.write("upload.sh", "cat ticket; echo done");
    lab.shell("mkfifo ticket").ok();
    // Children that preempt `timeout` are gone before it waits for them again.
    for job in ["timeout 1.5", "taskset -c 0 timeout 1.5 chrt --fifo 1"] {
        play(&lab, &format!("rm -f offcpu.trace; record -- {job} sh deploy.sh || true"));
        let path = lab.json("path");
        let longest =
            path["steps"].as_array().unwrap().iter().max_by_key(|it| it["duration_ns"].as_u64());
        assert_eq!(longest.unwrap()["comm"], "cat", "{path:#}");
        let summary = lab.analyze("").ok().prose();
        assert!(summary.contains("FIFO ticket, which nobody has open for writing"), "{summary}");
    }
}

#[test]
fn a_supervisor_and_a_quiet_pipeline_are_no_finding_but_are_shown() {
    let lab = shared_lab!();
    for (job, relation, awaited) in [
        ("sh -c 'sleep 60; true'", "child", "sleep"),
        ("sh -c 'tail -f scene | cat' >/dev/null", "pipe-data", "tail"),
    ] {
        play(&lab, &format!("{job} & attach $!"));
        assert_eq!(findings(&lab), [] as [Value; 0]);
        let (tree, text) = (&lab.json("summary")["waiting"], lab.analyze("").ok().prose());
        assert_eq!(
            row(tree, "relation", relation)["parties"][0],
            row(tree, "comm", awaited)["tid"]
        );
        assert!(text.contains("othing ran") && !text.contains("Nothing stands out"), "{text}");
    }
}

#[test]
fn a_stopped_process_is_one_finding_with_the_signals_sender() {
    let lab = shared_lab!();
    lab.compile("shop");
    lab.write("snapshot", "#!/bin/bash\necho sender $$; sleep 0.2; kill -STOP $1; sleep 0.8; kill -CONT $1; sleep 0.1");
    let run =
        play(&lab, "chmod +x snapshot; ./shop 1 100000 & sleep 0.2; record -p $! -- ./snapshot $!");
    let is_stopped = |it: &&Value| it["text"].as_str().unwrap().contains("stopped");
    let stops = Vec::from_iter(findings(&lab).iter().filter(is_stopped).cloned());
    let sender = format!("SIGSTOP from snapshot (pid {})", run.truth("sender"));
    assert!(stops.len() == 1 && stops[0]["text"].as_str().unwrap().contains(&sender), "{stops:#?}");
}

#[test]
fn each_process_has_the_ending_that_its_parent_saw() {
    let lab = shared_lab!();
    let job = "sh -c 'exit 3' & wait $!; echo $! $?; sh -c 'kill -SEGV $$' & wait $!; echo $! $?; \
        sleep 9 & sleep 0.1; kill $!; wait $!; echo $! $?";
    lab.write("job", format!("ulimit -c 0; {job}"));
    let (truth, processes) = (lab.record("-- bash job").stdout, lab.json("processes"));
    assert_eq!(truth.lines().count(), 3);
    for (pid, status) in truth.lines().map(|line| line.split_once(' ').unwrap()) {
        let process = row(&processes, "pid", pid.parse::<u64>().unwrap());
        let expected = match status {
            "139" => json!([null, "SIGSEGV"]),
            "143" => json!([null, "SIGTERM"]),
            _ => json!([status.parse::<u64>().unwrap(), null]),
        };
        assert_eq!(json!([process["exit_status"], process["signal"]]), expected, "{process}");
    }
    assert!(lab.analyze("processes").ok().stdout.contains("SIGTERM from bash"));
    only(&lab, "killed", &["SIGSEGV"]);
}

#[test]
fn a_worker_that_the_oom_killer_takes_and_the_parent_that_waits_for_ever_are_both_told() {
    let lab = shared_lab!("/usr/bin/python3");
    let group = offtrace_tests::Cgroup::new(&lab, "memory");
    group.set(["memory.limit_in_bytes", "memory.max"], "64M");
    group.forbid_swap();
    // Only the worker enters the cgroup: while its memory is being freed, the kernel may kill another member.
    let enter = format!("Path('{}/cgroup.procs').write_text('0')", group.folder.display());
    let grow = format!("def grow(_): {enter}; return len(b'x' * (1 << 28))");
    lab.write("job.py", format!("import multiprocessing\nfrom pathlib import Path\n{grow}\nmultiprocessing.Pool(1).map(grow, [0])"));
    // The recorder outlasts its recording, since it waits for the job.
    play(
        &lab,
        "read -t 30 -r _ < <(record -d 3s -- /usr/bin/python3 job.py 2>&1 | grep --line-buffered next:)",
    );
    assert_eq!(group.count(["memory.oom_control", "memory.events"], "oom_kill"), 1);
    let found = &findings(&lab)[0];
    let text = found["text"].as_str().unwrap();
    assert!(text.contains("OOM killer") && text.contains("has waited ever since"), "{text}");
    assert_eq!(rows(&lab.json("processes"), "signal", "SIGKILL").len(), 1);
}
