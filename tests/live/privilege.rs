//! Less than root, other users, and secrets.

use std::fs;
use std::os::unix::fs::MetadataExt;

use offtrace_tests::{Lab, Run, binary, live_lab, wire};

use crate::ONLY_PERFMON;

/// Lets another user run the recorder, and write here.
fn open_to_all(lab: &Lab) {
    fs::copy(binary("record"), lab.path("record")).unwrap();
    lab.run("chmod 777 .").ok();
}

#[test]
fn cap_perfmon_alone_gives_times_and_stacks_and_says_what_is_missing() {
    let lab = live_lab!();
    open_to_all(&lab);
    lab.compile("phases");
    let run =
        lab.run(&format!("prlimit --memlock=1048576 {ONLY_PERFMON} ./record -- ./phases")).ok();
    let run = run.says("CAP_BPF").says("tracefs is not usable").says("locked memory");
    lab.assert_time(
        lab.folded("").time("main;run_rounds;wait_for_timer"),
        run.truth("wait_for_timer"),
        2.0,
    );
    assert!(lab.json("info")["options"].as_str().unwrap().contains("event=context-switches"));
    assert_eq!(lab.json("top --by reason --focus wait_for_timer")[0]["reason"], "sleep");
}

#[test]
fn check_lists_what_is_allowed_and_fixes_the_rest() {
    let lab = live_lab!();
    open_to_all(&lab);
    let as_root = lab.run("record --check").ok().stdout;
    assert!(
        as_root.contains("yes  wake-ups") && as_root.contains("yes  switches and stacks"),
        "{as_root}"
    );
    let reduced = lab.run(&format!("{ONLY_PERFMON} ./record --check")).ok().stdout;
    assert!(
        reduced.contains("NO   sleep states") && reduced.contains("yes  switches and stacks"),
        "{reduced}"
    );
    let refused = lab.run("setpriv --reuid 65534 ./record --check").exits(125).stdout;
    assert!(
        refused.contains("NO   switches and stacks") && refused.contains("setcap"),
        "{refused}"
    );
    assert!(!lab.path("offcpu.trace").exists());
}

#[test]
fn under_sudo_the_trace_is_the_callers_and_the_command_can_be_anyones() {
    let lab = live_lab!();
    open_to_all(&lab);
    let mut command =
        lab.command("record --user nobody -- sh -c 'id -u; id -G; echo $USER; sleep 0.05'");
    let run = Run::of(command.envs([("SUDO_UID", "1234"), ("SUDO_GID", "567")])).ok();
    assert_eq!(run.stdout, "65534\n65534\nnobody\n");
    let trace = fs::metadata(lab.path("offcpu.trace")).unwrap();
    assert_eq!((trace.uid(), trace.gid(), trace.mode() & 0o777), (1234, 567, 0o600));
    assert!(lab.folded("--reason sleep").time("sleep") > 0);
    lab.run("record --user no-such-user -- true").refuses(125, "no user no-such-user");
}

#[test]
fn no_cmdline_keeps_a_password_out_of_the_trace() {
    let lab = live_lab!();
    for (option, is_stored) in [("", true), ("--no-cmdline", false)] {
        lab.record(&format!("{option} -- sh -c 'sleep 0.2; true' --password=hunter2"));
        assert_eq!(wire::contains(&lab.read("offcpu.trace"), b"hunter2"), is_stored);
    }
}
