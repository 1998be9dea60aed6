//! Probes land in the file that the target runs, and the recorder holds no file that nobody runs.

use std::time::{Duration, Instant};

use offtrace_tests::{Background, Lab, MS, shared_lab, wait_until};

use super::{events, marks};

pub fn compile_library(lab: &Lab, output: &str, flags: &str) {
    lab.write("versions", "OLD { global: work; local: *; }; NEW { global: work; } OLD;");
    let library = "-DLIBRARY -shared -fPIC -Wl,--version-script=versions";
    lab.compile_as("plugin", output, &format!("{library} {flags}"));
}

fn span_in(file: &str) -> String {
    format!("--span call=handle@{file},handle%return@{file}")
}

#[track_caller]
fn assert_marked(lab: &Lab, server: &mut Background, span: &str) {
    let line = format!("record {span} -p {} -o marks", server.pid());
    let recorder = lab.start_recording(&line, "marks");
    server.send_line();
    server.ready();
    recorder.signal("TERM");
    recorder.finish().ok();
    assert_eq!(marks(&events(lab, "marks"), 0), ["()".repeat(3), "()".repeat(3)], "{span}");
    std::fs::remove_file(lab.path("marks")).unwrap();
}

#[test]
fn a_path_means_the_file_that_the_target_has_there() {
    let lab = shared_lab!();
    lab.shell("mkdir app image; ln -s app current").ok();
    lab.compile_as("marked", "app/server", "-O1");
    lab.compile_as("marked", "image/server", "");
    let mut server =
        lab.start("unshare --mount sh -c 'mount --bind image app; exec app/server 3 0 on-input'");
    let inside = format!("/proc/{}/root{}", server.ready(), lab.path("app/server").display());
    for file in ["app/server", "current/server", "image/server", &inside] {
        assert_marked(&lab, &mut server, &span_in(file));
    }
}

#[test]
fn a_path_means_the_file_that_the_target_was_started_from() {
    let lab = shared_lab!();
    lab.compile_as("marked", "server", "");
    lab.compile_as("marked", "upgrade", "-O1");
    let mut server = lab.start("./server 3 0 on-input");
    lab.run(&format!("record {} -p {}", span_in("upgrade"), server.ready()))
        .refuses(125, "the target does not run that file");
    for change in ["mv upgrade server", "rm server"] {
        lab.run(change).ok();
        assert_marked(&lab, &mut server, &span_in("server"));
    }
}

#[test]
fn the_upgrade_that_a_target_starts_later_is_probed_too() {
    let lab = shared_lab!();
    lab.compile_as("marked", "server", "");
    lab.compile_as("marked", "upgrade", "-O1");
    let mut shell = lab.start("sh -c './server 3 0 on-input; ./server 2 0'");
    shell.ready();
    lab.run("mv upgrade server").ok();
    let line = format!("record --span call=handle,handle%return -p {}", shell.pid());
    let recorder = lab.start_recording(&line, "offcpu.trace");
    shell.finish().ok();
    recorder.finish().ok();
    assert_eq!(marks(&events(&lab, "offcpu.trace"), 0), ["()()", "()()"]);
}

#[test]
fn a_volume_can_be_unmounted_once_its_program_has_ended_and_its_library_is_unloaded() {
    let lab = shared_lab!();
    lab.compile("plugin");
    lab.compile_as("nap", "nap", "-DNAP=on_the_volume -DMILLIS=50");
    compile_library(&lab, "work.so", "");
    lab.write(
        "run.sh",
        "mkdir volume; mount -t tmpfs none volume; cp nap work.so volume
         exec record -- sh -c 'volume/nap >&2; exec ./plugin volume/work.so'",
    );
    let mut recorder = lab.start("unshare --mount sh -e run.sh");
    let pid = recorder.ready();
    let (unmount, began) = (
        format!("nsenter --mount -t {pid} umount {}", lab.path("volume").display()),
        Instant::now(),
    );
    wait_until("the volume is free", || {
        assert!(began.elapsed() < Duration::from_secs(20), "the volume stays busy");
        std::thread::sleep(Duration::from_millis(100));
        lab.run(&unmount).code == Some(0)
    });
    assert!(recorder.is_running());
    recorder.finish().ok();
    let folded = lab.folded("");
    assert!(folded.time("main;on_the_volume") >= 49 * MS, "{folded:#?}");
    assert!(folded.time("plugin;main;nanosleep") >= 100 * MS, "{folded:#?}");
}
