//! The commands that views print run as printed, and show what they were printed for.

use std::collections::BTreeSet;

use offtrace_format::{Header, Nanos};
use offtrace_tests::synthetic::{header, to_recording};
use offtrace_tests::{Lab, MS, number};
use serde_json::Value;

use crate::spans::server;

/// Runs a command line in a shell, as a user who pastes it does.
#[track_caller]
fn pasted(lab: &Lab, line: &str) -> Value {
    serde_json::from_str(&without_debug_files(lab, &format!("{line} --format json"))).unwrap()
}

#[track_caller]
fn without_debug_files(lab: &Lab, line: &str) -> String {
    std::fs::create_dir_all(lab.path("no-debug-files")).unwrap();
    let option = if line.contains("--sysroot") { "" } else { "--sysroot no-debug-files" };
    lab.shell(&format!("{line} {option}")).ok().stdout
}

fn printed_commands(lab: &Lab, view: &str, arguments: &str) -> Vec<String> {
    let text = without_debug_files(lab, &format!("analyze {view} {arguments}"));
    let commands = text.lines().map(str::trim).filter(|line| line.starts_with("analyze "));
    commands.map(str::to_owned).collect()
}

fn length_of_path(path: &Value) -> u64 {
    number(path, "until_ns") - number(path, "from_ns")
}

/// Runs all that the summary and `spans` print, and returns how many those are. `arguments` are
/// read by a shell.
#[track_caller]
pub fn assert_commands_show_their_stalls(lab: &Lab, arguments: &str) -> usize {
    let summary = pasted(lab, &format!("analyze summary {arguments}"));
    let mut done = BTreeSet::new();
    for finding in summary["findings"].as_array().unwrap() {
        let line = finding["next"].as_str().unwrap();
        let shown = pasted(lab, line);
        assert_ne!(shown, Value::Array(Vec::new()), "{line}");
        if line.contains(" --at ") && finding["kind"] == "cpu-contention" {
            // The path covers the whole wait, whose last part is the time on the run queue.
            let last = shown["steps"].as_array().unwrap().last().unwrap();
            assert_eq!(last["duration_ns"], finding["longest_ns"], "{line}");
        } else if line.contains(" --at ") || line.contains(" --span ") {
            // A finding may count only the blocked part of its longest wait.
            let (length, stall) = (length_of_path(&shown), number(finding, "longest_ns"));
            assert!(
                (stall..stall + stall / 5 + 10 * MS).contains(&length),
                "{line}: {length}, {finding}"
            );
        }
        done.insert(line.to_owned());
    }
    for line in ["summary", "spans"].map(|view| printed_commands(lab, view, arguments)).concat() {
        if done.insert(line.clone()) {
            let path = pasted(lab, &line);
            if let Some((_, id)) = line.split_once(" --span ") {
                let length = id.split(['-', ' ']).nth(2).unwrap();
                assert_eq!(length_of_path(&path).to_string(), length, "{line}");
            }
        }
    }
    done.len()
}

#[test]
fn a_folder_is_followed_in_whatever_order_its_names_sort() {
    let lab = Lab::default();
    for (folder, names) in [("up", ["a", "b"]), ("down", ["b", "a"])] {
        std::fs::create_dir(lab.path(folder)).unwrap();
        lab.take_fixture("shop.trace", &format!("{folder}/{}", names[0]));
        lab.take_fixture("hang.trace", &format!("{folder}/{}", names[1]));
        assert!(assert_commands_show_their_stalls(&lab, folder) >= 3);
    }
    lab.write("joined", [lab.read("up/b"), lab.read("up/a")].concat());
    assert!(assert_commands_show_their_stalls(&lab, "joined") >= 3);
}

#[test]
fn a_file_of_any_name_can_be_pasted() {
    let lab = Lab::default();
    lab.take_fixture("hang.trace", "original");
    for name in
        [r#""it's \$HOME; *""#, "./-t", r"$'two\nlines\033[0m\\'", r"$'caf\xe9\u202e'", "top"]
    {
        // Some file systems take only UTF-8.
        if lab.shell(&format!("cp original {name}")).code == Some(0) || cfg!(target_os = "linux") {
            assert!(assert_commands_show_their_stalls(&lab, name) >= 1, "{name}");
        }
    }
}

/// Two hosts run one program with the same tids at the same time. Only the second has a slow request.
#[test]
fn a_thread_is_told_from_its_namesake_on_another_host() {
    let lab = Lab::default();
    let slow = server(200);
    let mut healthy = server(100);
    healthy.end = slow.end;
    for (host, run) in [("host-a", &healthy), ("host-b", &slow)] {
        let header = Header { start_unix: Nanos(1_800_000_000 * 1000 * MS), ..header(host) };
        lab.write(host, to_recording(header, &run.events, run.end, usize::MAX));
    }
    let lines = printed_commands(&lab, "spans", "host-a host-b --name worker");
    let ids = pasted(&lab, "analyze info host-a host-b")["recordings"].clone();
    assert!(!lines.is_empty());
    let (_, id) = lines[0].split_once(" --recording ").unwrap();
    assert!(ids[1]["id"].as_str().unwrap().starts_with(id), "{lines:?}");
    assert!(pasted(&lab, &lines[0])["steps"].to_string().contains("wait_3"));
    let alone = lab.json("threads host-b");
    assert_eq!(lab.json(&format!("threads host-a host-b --recording {id}")), alone);
    lab.analyze("top host-a host-b --recording ffff").refuses(1, "no thread matches");
}

#[test]
fn the_filters_and_rules_that_made_a_finding_go_into_its_command() {
    let lab = Lab::default();
    // No single stall stands for the clerks' queue, so its command covers all that was asked for.
    lab.take_fixture("shop.trace", "offcpu.trace");
    let arguments = "--cmdline shop --from 0.01 --until 0.819 --reason-rule disk=call_the_bank";
    let summary = pasted(&lab, &format!("analyze summary {arguments}"));
    let line = summary["findings"][1]["next"].as_str().unwrap();
    for part in ["--cmdline shop --from 0.010000s --until 0.819000s", "disk=call_the_bank"] {
        assert!(line.contains(part), "{line}");
    }
    assert_ne!(pasted(&lab, line)["heads"], Value::Array(Vec::new()), "{line}");
}
