//! Less than root, other users, and secrets.

use std::fs;
use std::os::unix::fs::MetadataExt;

use offtrace_tests::{Lab, ONLY_PERFMON, Run, binary, live_lab, row, wire};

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

/// The user has no line in `/etc/passwd`. A script plays the directory service.
#[test]
fn under_sudo_both_commands_run_it_as_the_caller_and_never_with_roots_home() {
    let lab = live_lab!();
    open_to_all(&lab);
    lab.write(
        "getent",
        "#!/bin/sh
        case $* in
        'passwd 70001' | 'passwd ada') echo 'ada:*:70001:70002::/net/ada:/bin/sh' ;;
        'initgroups ada') echo 'ada     70003' ;;
        *) exit 2 ;;
        esac",
    );
    let identity = |uid: &str, line: &str| {
        let script = format!(
            "chmod 755 getent; mount --bind getent /usr/bin/getent
            {line} -- sh -c 'echo $(id -u) $(id -G) ${{USER-none}} ${{HOME-none}}'"
        );
        let mut command = lab.command("unshare --mount sh -ec");
        command.arg(script).envs([("SUDO_UID", uid), ("SUDO_GID", "70002")]);
        let run = Run::of(command.envs([("USER", "root"), ("HOME", "/root")])).ok();
        run.stdout.lines().next().unwrap().to_owned()
    };
    for program in ["record", "offtrace run"] {
        assert_eq!(identity("70001", program), "70001 70002 70003 ada /net/ada");
        assert_eq!(identity("70009", program), "70009 70002 none none");
    }
    assert_eq!(identity("70001", "record --user root"), "0 0 root /root");
    assert_eq!(identity("0", "record --user ada"), "70001 70002 70003 ada /net/ada");
}

#[test]
fn a_password_reaches_the_trace_only_with_cmdline() {
    let lab = live_lab!();
    lab.write("client", "sleep 0.3; true");
    let masked = "sh client --password=*** -p*** ***";
    let whole = "sh client --password=hunter2 -phunter2 hunter2";
    for (option, setting, title) in
        [("", "masked", masked), ("--cmdline", "whole", whole), ("--no-cmdline", "no", "sh")]
    {
        lab.record(&format!("{option} -- {whole}"));
        assert_eq!(wire::contains(&lab.read("offcpu.trace"), b"hunter2"), title == whole);
        assert!(lab.analyze("").ok().stdout.starts_with(&format!("{title} on ")));
        assert!(
            lab.json("info")["options"].as_str().unwrap().contains(&format!("cmdline={setting}"))
        );
        assert_eq!(lab.json("processes")[0]["title"].as_str().unwrap_or("sh"), title);
    }
}

#[test]
fn a_title_is_whole_and_never_runs_on_into_a_variable() {
    let lab = live_lab!();
    lab.compile("title");
    let titled = |line| lab.start(&format!("env -i KEY=hunter2 ROOM={} {line}", "x".repeat(40)));
    let mut targets = ["./title worker fill", "./title 'nginx: worker' clear"].map(titled);
    let [careless, careful] = targets.each_mut().map(|target| target.ready());
    assert!(fs::read_to_string(format!("/proc/{careless}/cmdline")).unwrap().contains("hunter2"));
    for option in ["", "--cmdline"] {
        lab.record(&format!("{option} -p {careless},{careful} -d 300ms"));
        let processes = lab.json("processes");
        row(&processes, "title", "worker");
        row(&processes, "title", "nginx: worker process is shutting down");
        assert!(!wire::contains(&lab.read("offcpu.trace"), b"KEY"));
    }
}

#[test]
fn a_session_id_in_the_path_of_a_locked_file_is_masked_unless_it_is_asked_for() {
    let lab = live_lab!();
    let id = "k3v9q0c7h2m5t8b1n4r6d0f2s7";
    lab.write("queue", format!("flock sess_{id} sleep 0.3 & flock sess_{id} sleep 0.3; wait"));
    lab.record("-- sh queue");
    let trace = lab.read("offcpu.trace");
    assert!(wire::contains(&trace, b"/sess_***") && !wire::contains(&trace, id.as_bytes()));
    lab.record("--cmdline -- sh queue");
    assert!(wire::contains(&lab.read("offcpu.trace"), format!("/sess_{id}").as_bytes()));
}
